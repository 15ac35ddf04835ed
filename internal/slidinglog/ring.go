package slidinglog

import (
	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/backoff"
)

// An entry's first word is its expiry time. Its second is its prefix sum, shifted
// left by stateBits, with one of the states below.
type entry = atomics.Pair

const (
	stateClosed  = 0
	stateOpen    = 1 // the head of a window, whose sum can still increase
	stateFrozen  = 2 // on the guard: the ring is being replaced by a copy
	stateRetired = 3 // on the guard: the ring's key is being evicted

	stateBits = 2
	stateMask = 1<<stateBits - 1
)

func loadExpiry(e *entry) int64   { return int64(e.LoadFirst()) }
func loadSum(e *entry) uint64     { return getSum(e.LoadSecond()) }
func getSum(word uint64) uint64   { return word >> stateBits }
func getState(word uint64) uint64 { return word & stateMask }

type ring struct {
	entries []entry
	params  *params
	head    atomics.Hint

	// The fast path's hints, which are valid for params only. Until rejectUntil no
	// positive cost conforms. maxWord is from the latest admissions, and is an
	// argument for admit that needs no search for the tail.
	rejectUntil, maxWord atomics.Hint
	starvation           backoff.StarvationFlag

	generation uint32 // the highest of any params that the ring was copied for
	tail       atomics.Hint
	notBefore  int64  // entries that expired by this time were not copied
	slotWord   uint64 // for a key's first ring, the word that will refer to it
}

func nextIndex(entries []entry, index int) int {
	if index+1 == len(entries) {
		return 0
	}
	return index + 1
}

// computeDistance returns the number of slots from one index forward to another.
func (r *ring) computeDistance(from, to int) int {
	if to < from {
		return to - from + len(r.entries)
	}
	return to - from
}

// isExhausted reports whether a cost of n is known not to conform under r.params.
func (r *ring) isExhausted(now int64, n int) bool { return uint64(now) < r.rejectUntil.Load() && n > 0 }

// admitByHint is admit under r.params, with the cached bound and for any cost.
func (r *ring) admitByHint(now int64, n int) int64 {
	return inlineHint(func() int64 {
		if uint64(n)-1 >= r.params.maxFastPathCost {
			return 0
		}
		if r.starvation.IsSet() {
			return 0
		}
		return r.admit(r.params, now, uint64(n), r.maxWord.Load(), r.head.Load())
	})
}

// admit is one attempt to add a cost, from 1 to p.count, after the entry at
// headIndex. It returns the expiry time of the admission, or 0 if it failed.
//
// The head's word, increased by cost, may be at most maxWord. If maxWord has
// stateOpen, a cost in the head's bucket must be added to the head.
func (r *ring) admit(p *params, now int64, cost, maxWord, headIndex uint64) int64 {
	return inlineExpiry(func() int64 {
		entries := r.entries
		head := &entries[headIndex]
		headWord, headExpiry := head.LoadSecond(), loadExpiry(head)
		word, expiry := headWord+cost<<stateBits, now+p.per
		if word > maxWord || expiry < headExpiry {
			return 0
		}
		if uint64(expiry-headExpiry) < p.bucketWidth {
			expiry = headExpiry
		} else if p.hasBuckets {
			expiry = p.computeExpiry(now)
		}
		if expiry == headExpiry && maxWord&stateOpen != 0 {
			if getState(headWord) == stateOpen {
				if head.CompareAndSwapSecond(headWord, word) {
					return expiry
				}
			}
			return retryAddToHead(head, expiry, cost, maxWord)
		}

		index := nextIndex(entries, int(headIndex))
		next, nextTail := &entries[index], &entries[nextIndex(entries, index)]
		nextWord := next.LoadSecond()
		if loadExpiry(nextTail) > now || nextWord > headWord || (headWord|nextWord)&stateFrozen != 0 || now > p.maxTime {
			return 0
		}
		if headWord&stateOpen != 0 {
			if !head.CompareAndSwapSecond(headWord, headWord-stateOpen) {
				return 0
			}
		}
		if !next.CompareAndSwap(next.LoadFirst(), nextWord, uint64(expiry), word&^stateMask|p.headState) {
			return 0
		}
		r.head.Store(uint64(index))
		return expiry
	})
}

// retryAddToHead continues admit after another caller's write to an open head that
// expires at expiry. The general path would be slower, and so more likely to fail again.
func retryAddToHead(head *entry, expiry int64, cost, maxWord uint64) int64 {
	var retry backoff.Backoff
	for getState(head.LoadSecond()) == stateOpen {
		retry.Pause()
		headWord := head.LoadSecond()
		word := headWord + cost<<stateBits
		if getState(headWord) != stateOpen || word > maxWord || loadExpiry(head) != expiry {
			break
		}
		if head.CompareAndSwapSecond(headWord, word) {
			return expiry
		}
	}
	return 0
}

func (r *ring) findTail(from, head int, now int64) int {
	return r.exponentialSearch(from, r.computeDistance(from, head), func(e *entry) bool { return loadExpiry(e) <= now })
}

func (r *ring) findHead() int {
	hint := int(r.head.Load())
	hintSum := loadSum(&r.entries[hint])
	return r.exponentialSearch(hint, len(r.entries)-1, func(e *entry) bool { return loadSum(e) > hintSum })
}

// findBlockingExpiry returns the expiry time of the first entry after tail whose
// sum is at least minSum.
func (r *ring) findBlockingExpiry(tail, head int, minSum uint64) int64 {
	return inlineExpiry(func() int64 {
		if oldest := &r.entries[nextIndex(r.entries, tail)]; loadSum(oldest) >= minSum {
			return loadExpiry(oldest)
		}
		last := r.exponentialSearch(tail, r.computeDistance(tail, head), func(e *entry) bool { return loadSum(e) < minSum })
		return loadExpiry(&r.entries[nextIndex(r.entries, last)])
	})
}

// exponentialSearch returns the last index, at most maxDistance after from, up to
// which matches is true. It assumes that it is for from, and takes time logarithmic
// in the distance.
func (r *ring) exponentialSearch(from, maxDistance int, matches func(*entry) bool) int {
	for step, isWidening := 1, true; step > 0; {
		index := from + step
		if index >= len(r.entries) {
			index -= len(r.entries)
		}
		isMatch := step <= maxDistance && matches(&r.entries[index])
		if isMatch {
			from, maxDistance = index, maxDistance-step
		}
		isWidening = isWidening && isMatch
		if isWidening {
			step *= 2
		} else {
			step /= 2
		}
	}
	return from
}
