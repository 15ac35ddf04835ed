package weir

import (
	"iter"
	"slices"

	"github.com/weir/weir/internal/compose"
	"github.com/weir/weir/internal/decision"
)

// A Policy describes one limit as it is configured now. For a limiter from
// outside this module, Rate and Quota are zero.
type Policy struct {
	// Name is the one given to [WithName], or empty.
	Name string
	// Rate is the configured rate.
	Rate Rate
	// Quota is the largest cost that can pass: a token bucket's Burst, or Rate.Count.
	Quota int
}

// Inspect yields the policy of each limit that l applies to key, with that
// limit's own Peek of its share of cost n, in the order of the combinators'
// arguments. It acquires nothing. For a nil l it yields nothing.
func Inspect[K comparable](l Keyed[K], key K, n int) iter.Seq2[Policy, Decision] {
	return func(yield func(Policy, Decision) bool) {
		if compose.IsNil(l) {
			return
		}
		calls, request := resolveCalls(getNode(l), key, n)
		defer request.Release()
		each := request.BorrowDecisions()
		calls.Peek(each)
		for i, call := range calls {
			var policy Policy
			policy.describeMember(call.Member)
			if !yield(policy, Decision(each[i])) {
				return
			}
		}
	}
}

// A PolicyDecision is one limit's part in a [DecideEach].
type PolicyDecision struct {
	Policy   Policy
	Decision Decision
}

// DecideEach is l.Decide(key, n), and also appends each limit's own result to
// dst, in the order of [Inspect]. If the request is rejected, Allowed is false
// for the limits that rejected it, and Remaining does not count the request. A nil l has no limits.
func DecideEach[K comparable](dst []PolicyDecision, l Keyed[K], key K, n int) (Decision, []PolicyDecision) {
	if compose.IsNil(l) {
		l = AllKeyed[K]()
	}
	node := getNode(l)
	if node.Plan != nil {
		return decideCalls(dst, node.Plan.AppendCalls(compose.NewBuffer(), key, n), make([]decision.Decision, compose.MaxPlanMembers))
	}
	calls, request := resolveCalls(node, key, n)
	defer request.Release()
	calls.Sort()
	return decideCalls(dst, calls, request.BorrowDecisions())
}

// decideCalls is DecideEach for a transaction. It uses each as a buffer.
func decideCalls(dst []PolicyDecision, calls compose.Transaction, each []decision.Decision) (Decision, []PolicyDecision) {
	merged, first := calls.Decide(each), len(dst)
	dst = slices.Grow(dst, len(calls))[:first+len(calls)]
	for i, call := range calls {
		result := &dst[first+call.Index]
		result.Policy.describeMember(call.Member)
		result.Decision = Decision(each[i])
	}
	return Decision(merged), dst
}

// describeMember sets p in place, which is measurably faster than returning a Policy.
func (p *Policy) describeMember(member *compose.Member) {
	limitRate, quota := member.Backend.GetLimit()
	p.Name, p.Rate, p.Quota = member.Name, Rate(limitRate), quota
}
