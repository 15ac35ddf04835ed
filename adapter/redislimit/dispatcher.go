package redislimit

import (
	"context"
	"errors"
	"time"

	"github.com/weir/weir"
)

const (
	// pollInterval is how often a claim is renewed, and so how soon waiters see a refund,
	// a reset or a cancellation in another process.
	pollInterval = 250 * time.Millisecond
	// claimLifetime is how long the claim of a process that has stopped blocks its key.
	claimLifetime = 1500 * time.Millisecond
	// The bounds on the number of costs that one round offers to the server.
	minGroupSize = 8
	maxGroupSize = 256
)

// A dispatcher is the goroutine that serves one waitQueue, until that is empty.
//
// In each round, the server acquires the longest prefix of the queue that fits, and
// records the next cost as a claim (see claims.lua). Nothing is debited in advance, so
// a cancelled head passes its position to the next waiter, and the limit holds at
// the times that waits return. A waiter that is cancelled during the round that
// acquires its cost is refunded in the next.
type dispatcher struct {
	*waitQueue
	holder    int64 // identifies the claim
	groupSize int

	claimedCost int   // of the claim that the server holds; 0 if there is none
	refund      int64 // acquired for waiters that have left
	refundAt    int64 // the server's time of that acquisition
}

// A round is one 'wait' operation.
type round struct {
	group           []*waiter // a prefix of the queue: the acquirable waiters, and one more to claim for
	acquirableCount int
	isDue           bool // the head is expected to fit; otherwise the round only renews the claim
	canClaim        bool
	operation       []any
}

func (d *dispatcher) runRounds() {
	l := d.limiter
	for {
		r, ok := d.beginRound()
		if !ok {
			return
		}
		result := l.sendRequest(request{ctx: context.Background(), key: d.serverKey, operation: r.operation}, l.fallback != nil)
		delay := d.endRound(r, result)
		if delay > 0 {
			select {
			case <-time.After(min(delay, pollInterval)):
			case <-d.wakeup:
			}
		}
	}
}

// beginRound returns the next round. If there is nothing to send, it deletes the queue.
func (d *dispatcher) beginRound() (r round, ok bool) {
	all := &d.limiter.waiters
	all.mu.Lock()
	defer all.mu.Unlock()
	for all.cache != nil && d.getHead() != nil && all.cache.tryAcquireCached(d.key, d.getHead().cost) {
		d.finishWaiter(d.getHead(), nil)
	}
	isEmpty := d.waiters.Len() == 0
	needsWithdrawal := d.refund != 0 || d.claimedCost != 0 && isEmpty // on behalf of waiters that have left
	if !needsWithdrawal && d.withdrawn != nil {
		close(d.withdrawn)
		d.withdrawn = nil
	}
	if !needsWithdrawal && isEmpty {
		all.deleteQueue(d.waitQueue)
		return round{}, false
	}

	// The first reply precedes any claim, so that a wait that fails with ErrDeadline blocks nobody.
	r.canClaim = d.snapshot.reply != "" || d.claimedCost > 0
	r.isDue = !time.Now().Before(d.headDueAt)
	if r.isDue {
		r.acquirableCount = min(d.groupSize, d.waiters.Len())
	}
	for e := d.waiters.Front(); e != nil && len(r.group) <= r.acquirableCount; e = e.Next() {
		r.group = append(r.group, e.Value.(*waiter))
	}
	r.operation = d.buildOperation(r)
	d.isSending = true
	return r, true
}

func (d *dispatcher) buildOperation(r round) []any {
	var lifetime int64
	if r.canClaim {
		lifetime = claimLifetime.Microseconds()
	}
	operation := []any{"wait", d.holder, lifetime, d.refund, d.refundAt, r.acquirableCount}
	for _, w := range r.group {
		operation = append(operation, w.cost)
	}
	return operation
}

// endRound applies the result of r, and returns the delay before the next round.
func (d *dispatcher) endRound(r round, result callResult) time.Duration {
	l := d.limiter
	l.waiters.mu.Lock()
	defer l.waiters.mu.Unlock()
	// After an error the refund may have been applied, and the claim expires by itself.
	d.isSending, d.refund, d.claimedCost = false, 0, 0
	isUnavailable := errors.Is(result.err, ErrUnavailable)
	switch {
	case result.err == nil:
		d.finishAcquired(r, result)
		return d.scheduleHead(result)
	case isUnavailable && l.fallback != nil:
		return d.serveFromFallback()
	case isUnavailable && len(r.group) == 0:
		return 0 // no waiter took part in the round
	case isUnavailable && !r.isDue:
		return d.computeHeadDelay() // the server may recover before the head is due
	}
	for d.getHead() != nil {
		d.finishWaiter(d.getHead(), result.err)
	}
	return 0
}

// finishAcquired finishes the waiters whose costs r acquired.
func (d *dispatcher) finishAcquired(r round, result callResult) {
	acquired, count := result.reply.getWord(replyAcquired), 0
	cache := d.limiter.waiters.cache
	if cache != nil {
		cache.recordWait(d.key, result, acquired)
	}
	for ; acquired > 0; count++ {
		w := r.group[count]
		acquired -= int64(w.cost)
		if w.element != nil {
			d.finishWaiter(w, nil)
		} else {
			d.refund += int64(w.cost)
		}
	}
	d.refundAt = result.reply.getWord(replyTime)
	if r.canClaim && count < len(r.group) {
		d.claimedCost = r.group[count].cost
	}
	if r.isDue {
		d.groupSize = min(max(2*count, minGroupSize), maxGroupSize)
	}
}

// scheduleHead fails the waiters that result shows to be too late, and returns the delay
// before the next round.
func (d *dispatcher) scheduleHead(result callResult) time.Duration {
	// A waiter that arrives after the first snapshot is checked on arrival.
	checksAll := d.snapshot.reply == ""
	result.remaining += d.refund
	d.snapshot, d.snapshotAt = result, time.Now()
	var costAhead int64
	for e := d.waiters.Front(); e != nil && (checksAll || costAhead == 0); {
		w := e.Value.(*waiter)
		e = e.Next()
		if w.isTooLate(d.estimateAdmission(costAhead + int64(w.cost))) {
			d.finishWaiter(w, weir.ErrDeadline)
		} else {
			costAhead += int64(w.cost)
		}
	}
	head := d.getHead()
	if head == nil {
		d.headDueAt = time.Time{}
		return 0
	}
	d.headDueAt = d.estimateAdmission(int64(head.cost))
	if d.refund > 0 || d.claimedCost != head.cost {
		return 0
	}
	return d.computeHeadDelay()
}

// serveFromFallback finishes the waiters that the Fallback decides, and returns the delay
// before the next round.
func (d *dispatcher) serveFromFallback() time.Duration {
	d.snapshot, d.headDueAt = callResult{}, time.Time{}
	for head := d.getHead(); head != nil; head = d.getHead() {
		decision, err := d.limiter.decideLocally(d.key, head.cost, modeAcquire)
		dueAt := time.Now().Add(decision.RetryAfter)
		switch {
		case err != nil || decision.Allowed:
			d.finishWaiter(head, err)
		case head.isTooLate(dueAt):
			d.finishWaiter(head, weir.ErrDeadline)
		default:
			d.headDueAt = dueAt
			return d.computeHeadDelay()
		}
	}
	return 0
}

func (d *dispatcher) computeHeadDelay() time.Duration { return time.Until(d.headDueAt) }
