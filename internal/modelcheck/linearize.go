//go:build modelcheck

package modelcheck

// A Call is one finished operation on an object whose model has state S.
type Call[S any] struct {
	// Start and End are the Run's timestamps immediately before and after the call.
	Start, End int
	// Apply returns the possible successor states if the call takes effect in
	// the given state, or none if its result is inconsistent with that state.
	// It must not modify its argument.
	Apply func(S) []S
}

// Linearizable reports whether some sequential order of up to 64 calls, which
// preserves the order of calls that did not overlap, produces every result.
func Linearizable[S any](state S, calls []Call[S]) bool {
	return findLinearization(state, calls, 1<<len(calls)-1)
}

func findLinearization[S any](state S, calls []Call[S], pendingMask uint64) bool {
	for i, call := range calls {
		if pendingMask>>i&1 == 0 || !isMinimal(call, calls, pendingMask) {
			continue
		}
		for _, next := range call.Apply(state) {
			if findLinearization(next, calls, pendingMask&^(1<<i)) {
				return true
			}
		}
	}
	return pendingMask == 0
}

// isMinimal reports whether no call in pendingMask ended before call started.
func isMinimal[S any](call Call[S], calls []Call[S], pendingMask uint64) bool {
	for i, other := range calls {
		if pendingMask>>i&1 == 1 && other.End < call.Start {
			return false
		}
	}
	return true
}
