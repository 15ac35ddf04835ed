package weir

import (
	"context"

	"github.com/weir/weir/internal/compose"
)

// All returns a limiter that admits what every one of the limiters admits, such as
// 10 a second and 1,000 an hour. Nil limiters, typed or not, are omitted. A limiter
// that is a member twice is charged twice. The Decision has the members' least
// Remaining and longest delays.
//
// A request is all-or-nothing: if it is rejected or its wait fails, no member of this
// module stays charged, although a concurrent caller may see a charge before it is
// rolled back. Any other Limiter, including a type that embeds one of this module,
// cannot be rolled back and is charged last.
//
// A wait takes its turn among the direct waiters of each member of this module, and
// acquires from all members at one time. It queues only at a member that delays it.
// These guarantees hold through any nesting of this package's combinators.
func All(limiters ...Limiter) Limiter {
	members := make([]Keyed[noKey], len(limiters))
	for i, l := range limiters {
		members[i] = AnyKey[noKey](l)
	}
	combined := newAll(members)
	general := &boundKey[noKey]{limiter: combined}
	if combined.node.Plan == nil {
		return general
	}
	return &plannedAll{general, combined.node.Plan}
}

// A plannedAll is an All that has a plan, which it calls directly.
type plannedAll struct {
	*boundKey[noKey]
	plan *compose.Plan[noKey]
}

func (a *plannedAll) Allow() bool       { return a.plan.Allow(noKey{}, 1) }
func (a *plannedAll) AllowN(n int) bool { return a.plan.Allow(noKey{}, n) }

// AllKeyed is [All] for keyed limiters, each of which gets the same key. Use
// [AnyKey] to put a global limit among them, and [MapKey] for a limit on another key.
// A waiter that its own key's limit delays does not delay other keys at a global one.
func AllKeyed[K comparable](limiters ...Keyed[K]) Keyed[K] { return newAll(limiters) }

type all[K comparable] struct {
	node    compose.Node[K]
	members []allMember[K]
}

type allMember[K comparable] struct {
	*compose.Node[K]
	selector *selector[K] // if this is a Select, whose results may have plans
}

func newAll[K comparable](limiters []Keyed[K]) *all[K] {
	combined := new(all[K])
	var plans []*compose.Plan[K]
	for _, l := range limiters {
		if !compose.IsNil(l) {
			node := getNode(l)
			combined.members = append(combined.members, allMember[K]{node, findSelector(l)})
			plans = append(plans, node.Plan)
		}
	}
	if len(combined.members) == 0 {
		combined.members = []allMember[K]{{Node: newNegativeCostNode[K]()}}
	}
	combined.node = compose.Node[K]{Resolve: combined.resolve, Plan: compose.JoinPlans(plans)}
	return combined
}

// newNegativeCostNode returns a node that rejects a negative cost, and otherwise has no member.
func newNegativeCostNode[K comparable]() *compose.Node[K] {
	rejecting := newForeignNode[K](rejectAll[K]{})
	return &compose.Node[K]{Resolve: func(request *compose.Request, key K, n int) {
		if n < 0 {
			rejecting.Resolve(request, key, n)
		}
	}}
}

func (a *all[K]) getNode() any { return &a.node }

func (a *all[K]) resolve(request *compose.Request, key K, n int) {
	for _, member := range a.members {
		member.Resolve(request, key, n)
	}
}

// bindCalls returns the transaction of a decision. It is in buffer if every member has a
// plan for key. Otherwise it is in request, which the caller must release.
func (a *all[K]) bindCalls(buffer compose.Transaction, key K, n int) (calls compose.Transaction, request *compose.Request) {
	if a.node.Plan != nil {
		return a.node.Plan.AppendCalls(buffer, key, n), nil
	}
	calls = buffer
	for _, member := range a.members {
		var selected Keyed[K]
		node := member.Node
		if member.selector != nil {
			selected = member.selector.selectLimiter(key)
			node = findNode[K](selected)
		}
		if node != nil && node.Plan.FitsIn(calls) {
			calls = node.Plan.AppendCalls(calls, key, n)
			continue
		}
		if request == nil {
			request = compose.NewRequest()
		}
		if node != nil {
			node.Resolve(request, key, n)
		} else {
			addForeignMember(request, &member.selector.foreignQueues, selected, key, n)
		}
	}
	if request != nil {
		calls = request.BuildTransaction(calls)
	}
	calls.Sort()
	return calls, request
}

func (a *all[K]) Allow(key K) bool { return a.AllowN(key, 1) }

func (a *all[K]) AllowN(key K, n int) bool {
	if a.node.Plan != nil {
		return a.node.Plan.Allow(key, n)
	}
	calls, request := a.bindCalls(compose.NewBuffer(), key, n)
	allowed := calls.Allow()
	request.Release()
	return allowed
}

func (a *all[K]) Decide(key K, n int) Decision {
	calls, request := a.bindCalls(compose.NewBuffer(), key, n)
	merged := calls.Decide(nil)
	request.Release()
	return Decision(merged)
}

func (a *all[K]) Peek(key K, n int) Decision {
	calls, request := a.bindCalls(compose.NewBuffer(), key, n)
	merged := calls.Peek(nil)
	request.Release()
	return Decision(merged)
}

func (a *all[K]) Wait(ctx context.Context, key K) error { return a.WaitN(ctx, key, 1) }

func (a *all[K]) WaitN(ctx context.Context, key K, n int) error {
	calls, request := resolveCalls(&a.node, key, n)
	defer request.Release()
	calls.Sort()
	return calls.Wait(ctx)
}
