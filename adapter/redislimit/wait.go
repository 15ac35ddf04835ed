package redislimit

import (
	"container/list"
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir"
)

// maxWithdrawalWait is how long the last waiter of a key, when cancelled, waits for the
// withdrawal of its claim, so that its caller's next request is not blocked by it.
const maxWithdrawalWait = 50 * time.Millisecond

// A tokenCache holds tokens that the server has already debited.
type tokenCache interface {
	// tryAcquireCached acquires n of key's cached tokens if they are available.
	tryAcquireCached(key string, n int) bool
	// recordWait reports key's state after the server granted acquired tokens to waiters.
	recordWait(key string, result callResult, acquired int64)
}

// waitQueues holds a limiter's waiters, in a FIFO queue for each key that has any.
type waitQueues struct {
	cache      tokenCache   // nil except in a Leased
	queueCount atomic.Int64 // len(queues), for reading without mu

	mu     sync.Mutex // also guards every waitQueue and waiter; never held across I/O
	queues map[string]*waitQueue
}

type waiter struct {
	cost     int
	deadline time.Time     // zero if there is none
	element  *list.Element // nil after the waiter has left its queue
	result   chan error    // buffered
}

// isTooLate reports whether w's deadline is not after admitAt.
func (w *waiter) isTooLate(admitAt time.Time) bool {
	return !w.deadline.IsZero() && !w.deadline.After(admitAt)
}

// waitForCost implements WaitN.
func (l *limiter) waitForCost(ctx context.Context, key string, n int) error {
	switch {
	case ctx.Err() != nil || n == 0:
		return ctx.Err()
	case !l.isValidCost(n):
		return weir.ErrCost
	case !isFiniteRate(l.rate):
		return nil
	case l.waiters.cache != nil && l.waiters.queueCount.Load() == 0 && l.waiters.cache.tryAcquireCached(key, n):
		return nil
	}
	w := &waiter{cost: n, result: make(chan error, 1)}
	w.deadline, _ = ctx.Deadline()
	queue := l.enqueueWaiter(key, w)
	select {
	case err := <-w.result:
		return err
	case <-ctx.Done():
	}
	withdrawn := queue.cancelWaiter(ctx, w)
	if withdrawn != nil {
		select {
		case <-withdrawn:
		case <-time.After(maxWithdrawalWait):
		}
	}
	return <-w.result
}

// enqueueWaiter appends w to key's queue, and starts the queue's dispatcher if it is new.
func (l *limiter) enqueueWaiter(key string, w *waiter) *waitQueue {
	serverKey, all := l.keys.encodeKey(key), &l.waiters
	all.mu.Lock()
	defer all.mu.Unlock()
	q := all.queues[serverKey]
	if q == nil {
		q = &waitQueue{limiter: l, key: strings.Clone(key), serverKey: serverKey, wakeup: make(chan struct{}, 1)}
		if all.queueCount.Add(1) == 1 {
			all.queues = map[string]*waitQueue{}
		}
		all.queues[serverKey] = q
		// Holders up to maxExact are leases.
		d := &dispatcher{waitQueue: q, holder: maxExact + 1 + rand.Int64N(maxExact), groupSize: maxGroupSize}
		go d.runRounds()
	}
	w.element = q.waiters.PushBack(w)
	q.totalCost += int64(w.cost)
	if !w.deadline.IsZero() && w.isTooLate(q.estimateAdmission(q.totalCost)) {
		q.finishWaiter(w, weir.ErrDeadline)
	}
	return q
}

// rescheduleKey has the waiters for serverKey, if any, retry immediately.
func (all *waitQueues) rescheduleKey(serverKey string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	q := all.queues[serverKey]
	if q != nil {
		q.rescheduleHead()
	}
}

// deleteQueue removes an empty queue. The caller holds mu.
func (all *waitQueues) deleteQueue(q *waitQueue) {
	delete(all.queues, q.serverKey)
	if all.queueCount.Add(-1) == 0 {
		all.queues = nil // a map never shrinks
	}
}

// A waitQueue is one limiter's waiters for one key.
type waitQueue struct {
	limiter        *limiter
	key, serverKey string
	wakeup         chan struct{} // interrupts the dispatcher's sleep

	waiters   list.List
	totalCost int64
	isSending bool          // the dispatcher is waiting for the server
	withdrawn chan struct{} // if set, closed when the server holds nothing for departed waiters

	snapshot   callResult // the server's latest reply; empty if there is none that is current
	snapshotAt time.Time
	headDueAt  time.Time // when the head is expected to fit; zero if that is unknown
}

func (q *waitQueue) getHead() *waiter {
	if q.waiters.Len() == 0 {
		return nil
	}
	return q.waiters.Front().Value.(*waiter)
}

// estimateAdmission returns the earliest time at which cost, the sum of a prefix of the
// queue, can have been acquired. It is zero if that is unknown.
func (q *waitQueue) estimateAdmission(cost int64) time.Time {
	if q.snapshot.reply == "" {
		return q.headDueAt
	}
	return q.snapshotAt.Add(q.limiter.computeDelay(q.snapshot, cost))
}

// finishWaiter removes w, whose WaitN then returns err.
func (q *waitQueue) finishWaiter(w *waiter, err error) {
	q.waiters.Remove(w.element)
	w.element = nil
	q.totalCost -= int64(w.cost)
	w.result <- err
}

// rescheduleHead discards the estimates, and wakes the dispatcher.
func (q *waitQueue) rescheduleHead() {
	q.snapshot, q.headDueAt = callResult{}, time.Time{}
	q.wakeDispatcher()
}

func (q *waitQueue) wakeDispatcher() {
	select {
	case q.wakeup <- struct{}{}:
	default:
	}
}

// cancelWaiter finishes w, whose ctx has ended, unless it is already finished. It
// returns a channel if the caller is to wait for the withdrawal of the claim.
func (q *waitQueue) cancelWaiter(ctx context.Context, w *waiter) (withdrawn <-chan struct{}) {
	l := q.limiter
	l.waiters.mu.Lock()
	defer l.waiters.mu.Unlock()
	if w.element == nil {
		return nil
	}
	if w == q.getHead() {
		q.headDueAt = time.Time{}
		q.wakeDispatcher()
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		q.finishWaiter(w, q.resolveDeadline(ctx, w))
		return nil
	}
	q.finishWaiter(w, ctx.Err())
	if q.waiters.Len() > 0 {
		return nil
	}
	if q.withdrawn == nil {
		q.withdrawn = make(chan struct{})
	}
	return q.withdrawn
}

// resolveDeadline returns the result of w, whose deadline has passed. If the server has
// yet to reply, the result is that of Decide after a timeout.
func (q *waitQueue) resolveDeadline(ctx context.Context, w *waiter) error {
	switch {
	case !q.isSending || q.snapshot.reply != "":
		return ctx.Err()
	case q.limiter.fallback == nil:
		return convertContextError(ctx)
	}
	d, err := q.limiter.decideLocally(q.key, w.cost, modeAcquire)
	if err != nil || d.Allowed {
		return err
	}
	return weir.ErrDeadline
}
