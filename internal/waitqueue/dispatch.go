package waitqueue

import (
	"time"

	"github.com/weir/weir/internal/decision"
)

// settle settles the account under the tier of the head, or of bucket if there is none.
func (q *queue) settle(bucket Bucket) {
	if head := q.entries.getHead(); head != nil {
		bucket = head.bucket
	}
	q.account.bucket = bucket
	q.account.settle()
}

// checkAsHead returns the delay that e would have as the head. It acquires nothing.
func (q *queue) checkAsHead(e *entry) (time.Duration, error) { return q.checkAfterCost(e, 0) }

// checkAfterCost is checkAsHead with costAhead added to the cost of e.
func (q *queue) checkAfterCost(e *entry, costAhead int) (longest time.Duration, err error) {
	for ; e != nil && err == nil; e = e.earlier {
		var delay time.Duration
		if q.account != nil {
			delay, err = q.account.checkHead(e.bucket, addCosts(costAhead, e.cost))
		} else {
			delay, err = e.resource.Check(q.key, addCosts(costAhead, e.cost), Backlog{})
		}
		longest = max(longest, delay)
	}
	return longest, err
}

// hasOneRate reports whether a waiter's delay as the head is a lower bound at any position.
func (q *queue) hasOneRate() bool { return q.account == nil || !q.account.hasOtherTier }

// dispatch finishes heads until one has to wait, and sets the timer for that one.
func (q *queue) dispatch() {
	if q.isRemoved {
		return
	}
	if q.account != nil {
		q.settle(q.account.bucket)
	}
	q.serveHeads()
}

func (q *queue) dispatchIfChanged() {
	if q.headChanged {
		q.dispatch()
	}
}

// serveHeads is dispatch for an account that has just been settled.
func (q *queue) serveHeads() {
	delay, head := decision.Never, q.entries.getHead()
	for ; head != nil; head = q.entries.getHead() {
		if head.next != nil {
			head.next.prefetch()
		}
		headDelay, err := q.tryServe(head)
		if err == nil && headDelay > 0 {
			delay = headDelay
			break
		}
		if err == nil && head.isComposite {
			notify(head.signal)
			break
		}
		q.finish(head, err)
	}
	if q.account != nil {
		q.account.setHold(q.getHoldInterval())
	}
	q.headChanged = false
	q.setTimer(delay)
}

// tryServe returns the head's delay. If that is 0, a waiter that is not composite
// has acquired its cost.
func (q *queue) tryServe(head *entry) (delay time.Duration, err error) {
	if err := head.getContextError(); err != nil {
		return 0, err
	}
	switch {
	case q.account != nil:
		q.account.routeCosts.setDeferred(head, false)
		if q.account.updatePrepayment(head) || head.bucket != q.account.bucket {
			q.settle(head.bucket)
		}
	case head == q.retryEntry:
		return max(0, time.Until(q.retryTime)), nil
	case head.isComposite:
		return 0, nil // it checks for itself, since the limiter may be from outside this module
	}
	holdDelay := q.computeHoldDelay(head)
	if q.account != nil || holdDelay > 0 {
		delay, err = q.checkAsHead(head)
	} else {
		delay, err = head.resource.TryAcquire(q.key, head.cost)
	}
	if err != nil {
		return 0, err
	}
	return max(delay, holdDelay), checkDeadline(head.ctx, delay)
}

// reschedule is dispatch after a change to the limiter.
func (q *queue) reschedule() {
	q.retryEntry = nil
	q.dispatch()
}

// recheck is reschedule that also fails each waiter that could not be served even as the head.
func (q *queue) recheck() {
	if q.isRemoved {
		return
	}
	if q.account != nil {
		q.settle(q.account.bucket)
	}
	for _, e := range append(q.entries.collectEntries(), q.held.collectEntries()...) {
		if q.account != nil {
			q.account.updatePrepayment(e)
		}
		delay, err := q.checkAsHead(e)
		if err == nil && q.hasOneRate() {
			err = checkDeadline(e.ctx, delay)
		}
		if err != nil {
			q.finish(e, err)
		} else if e.isComposite {
			notify(e.signal) // it may hold another limit for this one
		}
	}
	q.reschedule()
}

func (q *queue) lockAndRecheck() {
	q.mu.Lock()
	defer q.unlock()
	q.recheck()
}

func (q *queue) wake() {
	if !q.isWakePending.Swap(true) {
		go func() {
			q.mu.Lock()
			defer q.unlock()
			q.isWakePending.Store(false)
			q.reschedule()
		}()
	}
}

// computeBatchInterval returns the least delay of a timer, so that a fast bucket releases
// several waiters with each. Waking another core costs as much as dozens of waiters, so
// a long queue uses the resolution of an idle runtime's timers. Catch-up preserves the rate.
func computeBatchInterval(waiterCount int) time.Duration {
	return min(max(time.Duration(waiterCount)*time.Microsecond, 250*time.Microsecond), time.Millisecond)
}

func (q *queue) setTimer(delay time.Duration) {
	if q.account != nil {
		delay = q.account.scheduleTimer(delay)
		if q.entries.backlog.Count > 1 && !q.isInBubble {
			delay = max(delay, computeBatchInterval(q.entries.backlog.Count))
		}
	} else {
		delay = limitSleep(delay)
	}
	switch {
	case delay == decision.Never:
		q.stopTimer()
	case q.timer == nil:
		q.timer = time.AfterFunc(delay, q.onTimer)
	default:
		q.timer.Reset(delay)
	}
}

// limitSleep shortens a long delay. Go's timers ignore a suspend and a step of the
// wall clock, which a calendar window follows.
func limitSleep(delay time.Duration) time.Duration {
	if delay == decision.Never {
		return delay
	}
	return min(delay, max(time.Minute, delay/1000))
}

func (q *queue) stopTimer() {
	if q.timer != nil {
		q.timer.Stop()
	}
}

func (q *queue) onTimer() {
	q.mu.Lock()
	defer q.unlock()
	if q.account != nil {
		q.account.onTimer()
	}
	q.dispatch()
}
