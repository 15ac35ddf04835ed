package gcra

import "github.com/weir/weir/internal/decision"

// A mode says what the caller of a fast path needs. It is a constant at each call
// site, so inlining removes the code of the other modes.
type mode uint8

const (
	modeCommit  mode = 1 << iota // acquire the cost if it conforms
	modeDetails                  // compute the whole Decision, not only Allowed
)

func (s State) acquireIf(n int, m mode) State {
	if m&modeCommit == 0 {
		return s
	}
	return s.Acquire(n)
}

// canUseFastPath reports whether a cost of n under p needs no special case. Such a cost
// cannot overflow even a word of the wrong generation.
func (m mode) canUseFastPath(p *Params, n int, shared *SharedTime) bool {
	if m == modeDetails {
		n = max(n, 1) // a peek has the same State for every cost
	}
	return uint64(n)-1 < p.maxFastPathCost && (shared == nil || p.clock == shared.clock)
}

// report returns the result of a fast path that evaluated s.
func (m mode) report(s State, n int, conforms bool) decision.Decision {
	return inlineReport(func() decision.Decision {
		if m&modeDetails == 0 {
			return decision.Decision{Allowed: conforms}
		}
		return s.buildDecision(n, m&modeCommit != 0)
	})
}
