package waitqueue

import (
	"time"

	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/gcra"
)

// This file decides whether a bucket queues a new waiter, and charges for it.

// An arrival is what the transition needs of a new waiter. It is computed beforehand,
// which keeps the calls shallow enough that a new goroutine's stack does not grow.
type arrival struct {
	cost    int // to prepay
	timeout time.Duration
	params  *gcra.Params
	// uncertainCost is that of the waiters ahead that another limiter may let this one overtake.
	uncertainCost int64
}

// prepay charges for a new waiter, unless it cannot be served before its deadline.
func (a *account) prepay(e *entry) error {
	if err := a.setArrival(e); err != nil {
		return err
	}
	a.hasArrival = true
	a.settle()
	a.hasArrival = false
	if a.arrivalErr == nil {
		a.setPrepayment(e, a.arrival.cost)
		a.recordTier(e)
	}
	return a.arrivalErr
}

// recordTier follows the arrival of e. Once a waiter of another tier is served the rate
// changes, so only the head's delay is then a lower bound.
func (a *account) recordTier(e *entry) {
	if !a.ledger.IsOwnedBy(e.bucket.LoadParams()) {
		a.hasOtherTier, a.isStale = true, true
	}
}

func (a *account) setArrival(e *entry) error {
	p := e.bucket.LoadParams()
	a.arrival = arrival{computePrepayment(p, e.cost), RemainingTimeout(e.ctx), p, a.routeCosts.computeOtherCost(e.route)}
	if !p.IsValidCost(e.cost) {
		return decision.ErrCost
	}
	return nil
}

// checkNewWaiter is prepay without the charge, as of the latest settle.
func (a *account) checkNewWaiter(e *entry) error {
	if err := a.setArrival(e); err != nil {
		return err
	}
	return a.checkArrival(&a.ledger)
}

// checkArrival returns why the arrival cannot be served behind all the present waiters.
func (a *account) checkArrival(ledger *gcra.Ledger) error {
	n, timeout, costAhead := a.arrival.cost, a.arrival.timeout, a.waiterCost
	if !ledger.HasPadding() {
		costAhead += a.reservedCost // there is no unused time ahead of the reservations
	}
	switch {
	case ledger.ExceedsMaxDebt(costAhead + int64(n)):
		return decision.ErrDeadline
	case timeout == decision.Never || costAhead > 0 && a.hasOtherTier:
		return nil
	case ledger.ComputeDelay(a.arrival.params, costAhead-a.arrival.uncertainCost, n) > max(0, timeout):
		return decision.ErrDeadline
	}
	return nil
}
