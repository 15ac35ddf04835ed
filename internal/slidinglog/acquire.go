package slidinglog

import (
	"github.com/weir/weir/internal/decision"
)

// A mode says what a caller of acquire needs.
type mode uint8

const (
	modeCommit  mode = 1 << iota // acquire the cost if it conforms
	modeDetails                  // compute the whole Decision, not only Allowed
	modeReceipt                  // complete a key's Receipt
)

// The results of tryAcquire, other than the positive expiry time of an admission.
const (
	resultAnswered = -iota // the Decision is valid, and nothing was acquired
	resultConflict         // another caller wrote to the ring
	resultReplace          // the cost conforms, but the ring is frozen or retired, or has no free slot
)

// tryAcquire is one attempt of the general path. It evaluates a cost of n under p,
// which must not be unlimited.
func (r *ring) tryAcquire(p *params, requestTime int64, n int, m mode) (decision.Decision, int64) {
	return inlineAttempt(func() (decision.Decision, int64) {
		entries, head := r.entries, int(r.head.Load())
		headWord, headExpiry := entries[head].LoadSecond(), loadExpiry(&entries[head])
		now, reportTime := requestTime, requestTime
		if now < max(headExpiry-p.per, r.notBefore) || now > p.maxTime || headWord&stateOpen < p.headState {
			now = r.adjustTime(p, now, headWord, headExpiry)
			reportTime = p.getReportTime(requestTime, now)
		}
		tail := r.locateTail(head, now)
		cost, maxSum := uint64(n), loadSum(&entries[tail])+p.count
		sum := getSum(headWord) + cost

		var retryAt int64
		switch {
		case cost-1 >= p.count:
		case sum > maxSum:
			retryAt = r.findBlockingExpiry(tail, head, sum-p.count)
		case m&modeCommit != 0:
			r.tail.Store(uint64(tail))
			expiry := r.admit(p, now, cost, headWord+cost<<stateBits, uint64(head))
			if expiry == 0 {
				return decision.Decision{}, r.explainFailure(head, headWord)
			}
			if p == r.params {
				r.maxWord.Store(maxSum<<stateBits | p.headState)
			}
			return decision.Decision{Allowed: true, Remaining: int(maxSum - sum), ResetAfter: p.durationUntil(expiry, reportTime)}, expiry
		}
		if r.tail.Load() != uint64(tail) {
			r.tail.Store(uint64(tail))
		}
		if r.hasAppended(head, headWord) {
			return decision.Decision{}, resultConflict
		}
		if m&modeDetails == 0 && cost == 1 && p == r.params && retryAt > 0 {
			r.rejectUntil.Store(uint64(min(retryAt, p.maxTime)))
		}
		return p.buildDecision(n, getSum(headWord)+p.count-maxSum, reportTime, headExpiry, retryAt), resultAnswered
	})
}

// maxLinearSteps is how far locateTail moves before it uses a search.
const maxLinearSteps = 4

// locateTail returns the index of the newest entry that has expired by now.
func (r *ring) locateTail(head int, now int64) int {
	return inlineIndex(func() int {
		entries, tail := r.entries, int(r.tail.Load())
		if loadExpiry(&entries[tail]) > now {
			tail = nextIndex(entries, head)
		}
		// On a busy log, how many entries expire between two calls is unpredictable, so
		// the first two are counted without a branch.
		if tail+2 < len(entries) && uint(head-tail) > 2 {
			tail += countIfExpired(&entries[tail+1], now) + countIfExpired(&entries[tail+2], now)
		}
		for step := 0; tail != head; step++ {
			next := nextIndex(entries, tail)
			if loadExpiry(&entries[next]) > now {
				break
			}
			if step == maxLinearSteps {
				tail = r.findTail(next, head, now)
				break
			}
			tail = next
		}
		return tail
	})
}

func countIfExpired(e *entry, now int64) int { return int(uint64(loadExpiry(e)-now-1) >> 63) }

// explainFailure returns the result for a conforming cost that admit did not add.
func (r *ring) explainFailure(head int, headWord uint64) int64 {
	if r.hasAppended(head, headWord) || r.entries[head].LoadSecond() != headWord {
		return resultConflict
	}
	return resultReplace
}

// adjustTime returns the time at which to evaluate a request that read now.
func (r *ring) adjustTime(p *params, now int64, headWord uint64, headExpiry int64) int64 {
	now = max(now, headExpiry-p.per, r.notBefore)
	// The caller that closed a window's head was in a later bucket. Another entry for
	// the head's bucket would need a slot that the ring may not have.
	if headWord&stateOpen < p.headState && uint64(now+p.per-headExpiry) <= p.bucketWidth {
		now = max(now, int64(p.clock.NowOrdered()-p.origin))
	}
	return min(now, p.maxTime)
}

// hasAppended reports whether there is an entry after the one at head, and repairs
// the hint if so. If not, everything that the caller has loaded since headWord is
// consistent with it, since only an append overwrites an entry.
func (r *ring) hasAppended(head int, headWord uint64) bool {
	return inlineBool(func() bool {
		if loadSum(&r.entries[nextIndex(r.entries, head)]) <= getSum(headWord) {
			return false
		}
		if r.head.Load() == uint64(head) {
			r.head.Store(uint64(r.findHead()))
		}
		return true
	})
}
