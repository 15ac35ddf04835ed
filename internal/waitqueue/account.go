package waitqueue

import (
	"container/list"
	"math"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/gcra"
)

// An account is the part of a queue that a token bucket needs. It keeps the
// bucket's word charged for the waiters; see gcra.Ledger.
type account struct {
	// For the lock-free callers.
	prepaidCost        atomic.Int64
	pauseEnd           atomic.Int64 // a timestamp of the bucket's clock
	activeReserveCalls atomic.Int64
	newReservations    atomics.Pointer[Reservation] // a Treiber stack

	// The queue's mutex guards the rest.
	key          uint64
	bucket       Bucket // the tier of the head, which applies if the key has no usage
	ledger       gcra.Ledger
	schedule     gcra.Schedule
	waiterCost   int64
	routeCosts   routeCosts // part of waiterCost
	reservedCost int64
	reservations list.List // of *Reservation, by due time
	hasOtherTier bool      // some waiter's tier has not been the key's owner
	isStale      bool      // the word must be settled before the mutex is released

	// A custom clock does not control sleeping, so a timestamp has been reached
	// once the timer for it has fired.
	timerDeadline time.Time
	reachedTime   time.Duration

	// The transition, and its inputs and outputs, are fields so that a call through
	// the Bucket interface allocates nothing.
	transition func(gcra.State) gcra.State
	arrival    arrival
	hasArrival bool
	arrivalErr error
	nextLedger gcra.Ledger
}

func newAccount(key uint64, bucket Bucket) *account {
	a := &account{key: key, bucket: bucket, reachedTime: gcra.NoTime}
	a.schedule = gcra.Schedule{DueTime: math.MaxInt64, MaxCatchUp: MaxCatchUp}
	a.pauseEnd.Store(int64(gcra.NoTime))
	a.transition = a.computeNextState
	return a
}

// computePrepayment returns what to charge for a cost of n under p. The word may be
// another tier's, in which an unlimited one must not charge.
func computePrepayment(p *gcra.Params, n int) int {
	if p.IsUnlimited() {
		return 0
	}
	return n
}

// updatePrepayment makes the next settle charge for e as its tier now requires, and reports whether that has changed.
func (a *account) updatePrepayment(e *entry) (changed bool) {
	cost := computePrepayment(e.bucket.LoadParams(), e.cost)
	changed = cost != e.prepaidCost && e.deferral == nil
	if changed {
		a.setPrepayment(e, cost)
	}
	return changed
}

func (a *account) setPrepayment(e *entry, cost int) {
	change := int64(cost - e.prepaidCost)
	e.prepaidCost = cost
	a.waiterCost += change
	if e.route != nil && change != 0 {
		a.routeCosts.record(e.route, change)
	}
}

// settle brings the word and the ledger up to date.
func (a *account) settle() {
	a.collectReservations()
	a.schedule.Head = nil
	if a.waiterCost > 0 {
		a.schedule.Head = a.bucket.LoadParams()
	}
	a.bucket.UpdateMonotonic(a.key, a.transition)
	a.hasOtherTier = a.hasOtherTier || a.schedule.Head != nil && !a.nextLedger.IsOwnedBy(a.schedule.Head)
	a.ledger, a.isStale = a.nextLedger, false
	for first := a.getFirstReservation(); first != nil && first.dueTime <= a.getTime(); first = a.getFirstReservation() {
		a.ledger.Release(first.token.Cost())
		a.removeReservation(first)
	}
	a.prepaidCost.Store(a.ledger.PrepaidCost())
}

func (a *account) computeNextState(s gcra.State) gcra.State {
	a.schedule.QueuedCost = a.waiterCost + a.reservedCost
	a.schedule.PauseEnd = time.Duration(a.pauseEnd.Load())
	// s may include a reservation that is not recorded yet, and must keep its time.
	a.schedule.RaisesTAT = a.hasUnrecordedReservation()
	if !a.hasArrival || a.waiterCost == 0 || !a.nextLedger.TryAdvance(&a.ledger, s, &a.schedule) {
		a.nextLedger.Settle(&a.ledger, s, &a.schedule)
	}
	if a.hasArrival {
		a.arrivalErr = a.checkArrival(&a.nextLedger)
		if a.arrivalErr == nil {
			a.nextLedger.Prepay(a.arrival.cost)
		}
	}
	return a.nextLedger.State()
}

// checkHead returns the delay that a head with a cost of n has, as of the latest settle.
func (a *account) checkHead(bucket Bucket, n int) (time.Duration, error) {
	p := bucket.LoadParams()
	if !p.IsValidCost(n) {
		return 0, decision.ErrCost
	}
	cost := computePrepayment(p, n)
	delay := a.ledger.ComputeDelay(p, 0, cost)
	if delay == decision.Never {
		return 0, decision.ErrDeadline
	}
	now := a.ledger.State().Now()
	dueTime := max(now+delay, a.schedule.PauseEnd)
	// Each reservation is timed behind the one before, so only the first can conflict.
	if first := a.getFirstReservation(); first != nil && cost > 0 && a.ledger.ComputeDelay(first.token.Params(), int64(cost), first.token.Cost()) > first.dueTime-now {
		dueTime = max(dueTime, first.dueTime)
	}
	if n == 0 {
		return 0, nil
	}
	return max(0, dueTime-a.getTime()), nil
}

// removeWaiter ends a prepayment, which becomes usage if the waiter was served.
func (a *account) removeWaiter(e *entry, wasHead, wasServed bool) {
	n := e.prepaidCost
	a.setPrepayment(e, 0)
	a.routeCosts.setDeferred(e, false)
	if !wasServed {
		if next := a.routeCosts.findFirstDeferred(e.route); next != nil && n > 0 {
			a.routeCosts.setDeferred(next, false)
			a.updatePrepayment(next)
		}
		if wasHead {
			a.ledger.WithdrawHead()
		}
		a.isStale = true
		return
	}
	a.ledger.Release(n)
	if n > 0 && !a.ledger.IsOwnedBy(e.bucket.LoadParams()) {
		e.bucket.(Tier).TakeOver(a.key)
		a.settle()
	}
}

// setHold closes the bucket for blockFor from each settle, or reopens it if that is 0.
func (a *account) setHold(blockFor time.Duration) {
	a.isStale = a.isStale || blockFor != a.schedule.BlockFor
	a.schedule.BlockFor = blockFor
}

// flush completes the changes that were made under the mutex.
func (a *account) flush() {
	for a.isStale {
		a.settle()
	}
	a.prepaidCost.Store(a.ledger.PrepaidCost())
}

func (a *account) getTime() time.Duration { return max(a.ledger.State().Now(), a.reachedTime) }

// scheduleTimer returns the delay until the head's turn or the account's next
// event, whichever is first.
func (a *account) scheduleTimer(delay time.Duration) time.Duration {
	now := a.getTime()
	if first := a.getFirstReservation(); first != nil {
		delay = min(delay, first.dueTime-now)
	}
	if a.schedule.PauseEnd > now {
		delay = min(delay, a.schedule.PauseEnd-now)
	}
	if a.schedule.BlockFor > 0 {
		delay = min(delay, a.schedule.BlockFor/2)
	}
	if delay != decision.Never {
		a.schedule.DueTime, a.timerDeadline = now+delay, time.Now().Add(delay)
	}
	return delay
}

// onTimer ignores a timer that fired just before it was reset.
func (a *account) onTimer() {
	if time.Until(a.timerDeadline) <= 0 {
		a.reachedTime = a.schedule.DueTime
	}
}

// isIdle reports whether the account can be discarded once it has no waiters.
func (a *account) isIdle() bool {
	return a.reservations.Len() == 0 && !a.hasUnrecordedReservation() && time.Duration(a.pauseEnd.Load()) <= a.getTime()
}
