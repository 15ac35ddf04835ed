package waitqueue

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/clock"
)

// A queue is the waiters of one key.
type queue struct {
	set           *Set
	key           uint64
	account       *account // nil unless the limiter is a token bucket
	isInBubble    bool     // of testing/synctest
	isWakePending atomic.Bool

	mu        sync.Mutex // guards the rest
	isRemoved bool
	entries   entryList
	held      entryList          // see hold.go
	cohorts   map[uint64]*cohort // those of which this is the home
	timer     *time.Timer
	// headChanged is set if a composite waiter has left the head without a timer.
	headChanged bool
	// If retryEntry is the head, it has found that its turn is not before retryTime.
	retryEntry *entry
	retryTime  time.Time
	// The entries that have finished since mu was locked. Each waiter signals the
	// next, so they return in order and the mutex is not held for the wake-ups.
	firstFinished, lastFinished *entry
}

func newQueue(set *Set, key uint64, bucket Bucket) *queue {
	q := &queue{set: set, key: key, isInBubble: clock.InSynctestBubble()}
	if bucket != nil {
		q.account = newAccount(key, bucket)
	}
	return q
}

func (q *queue) newEntry(ctx context.Context, n int) *entry {
	var e *entry
	if !q.isInBubble { // a channel cannot enter or leave a bubble
		e = entryPool.Get().(*entry)
		e.isPooled = true
	} else {
		e = &entry{signal: make(chan struct{}, 1)}
	}
	e.ctx, e.cost, e.sequence = ctx, n, lastSequence.Add(1)
	return e
}

func (q *queue) hasEntries() bool { return q.entries.backlog.Count+q.held.backlog.Count > 0 }

// unlock removes the queue from its Set if it is idle, releases the mutex and
// wakes the finished waiters.
func (q *queue) unlock() {
	if q.account != nil {
		q.account.flush()
	}
	if !q.hasEntries() && len(q.cohorts) == 0 && !q.isRemoved && (q.account == nil || q.account.isIdle()) {
		q.isRemoved = true
		q.stopTimer()
		q.set.removeQueue(q)
	}
	finished := q.firstFinished
	q.firstFinished, q.lastFinished = nil, nil
	q.mu.Unlock()
	if finished != nil {
		finished.signal <- struct{}{}
	}
}

// admit serves, rejects or queues a new waiter.
func (q *queue) admit(e *entry) (mustAwait bool, err error) {
	isHead := !q.hasEntries()
	var delay time.Duration
	if isHead {
		delay, err = e.resource.TryAcquire(q.key, e.cost)
	} else {
		delay, err = e.resource.Check(q.key, e.cost, q.entries.backlog)
	}
	if err == nil {
		err = checkDeadline(e.ctx, delay)
	}
	if err != nil || isHead && delay == 0 {
		return false, err
	}
	q.entries.insert(e)
	if isHead {
		q.setTimer(delay)
	} else if e == q.entries.getHead() {
		q.serveHeads() // only held entries are ahead
	}
	return true, nil
}

// admitPrepaid is admit for a token bucket.
func (q *queue) admitPrepaid(e *entry) (mustAwait bool, err error) {
	isHead := q.entries.backlog.Count == 0
	if isHead {
		q.account.bucket = e.bucket
	}
	if err := q.account.prepay(e); err != nil {
		return false, err
	}
	q.entries.insert(e)
	if isHead {
		q.serveHeads()
	}
	return true, nil
}

// await blocks, without the mutex, until a queued entry has finished.
func (q *queue) await(e *entry, done <-chan struct{}) error {
	if done == nil {
		<-e.signal
	} else {
		select {
		case <-e.signal:
		case <-done:
			q.cancel(e)
			<-e.signal
		}
	}
	e.wakeSuccessor()
	return e.err
}

// cancel finishes an entry whose context is done, unless it was served first.
func (q *queue) cancel(e *entry) {
	q.mu.Lock()
	defer q.unlock()
	if e.isQueued && (e == q.entries.getHead() || e.getContextError() == nil) {
		q.dispatch()
	}
	if e.isQueued {
		wasHead := e == q.entries.getHead()
		q.finish(e, e.ctx.Err())
		if wasHead {
			q.dispatch()
		}
	}
}

// insert adds a composite entry, at the position of its sequence number.
func (q *queue) insert(e *entry, isDeferred bool) {
	q.selectList(e).insert(e)
	q.headChanged = q.headChanged || e == q.entries.getHead()
	q.prepayEntry(e, isDeferred)
}

// prepayEntry makes a bucket charge for a queued composite entry, or defer that.
func (q *queue) prepayEntry(e *entry, isDeferred bool) {
	if q.account != nil {
		q.account.routeCosts.setDeferred(e, isDeferred)
		q.account.updatePrepayment(e)
		q.settle(e.bucket)
		q.account.recordTier(e)
	}
}

func (q *queue) remove(e *entry, wasServed bool) {
	wasHead := e == q.entries.getHead() || e.isHeld
	q.headChanged = q.headChanged || wasHead
	if e.isHeld {
		q.retryEntry = nil // its time may be that of the hold
	}
	q.selectList(e).remove(e)
	e.isHeld = false
	if q.account != nil {
		q.account.removeWaiter(e, wasHead, wasServed)
	}
}

// setRetry makes a composite entry wait for its turn here, and not before retryTime.
func (q *queue) setRetry(e *entry, retryTime time.Time) {
	q.setHeld(e, false)
	if e == q.entries.getHead() {
		q.retryEntry, q.retryTime, q.headChanged = e, retryTime, true
	}
}

// finish removes an entry and reports its result.
func (q *queue) finish(e *entry, err error) {
	q.remove(e, err == nil)
	e.err = err
	switch {
	case e.isComposite:
		notify(e.signal)
	case q.lastFinished == nil:
		q.firstFinished, q.lastFinished = e, e
	default:
		q.lastFinished.next = e
		q.lastFinished = e
	}
}
