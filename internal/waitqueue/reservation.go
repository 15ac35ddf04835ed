package waitqueue

import (
	"container/list"
	"slices"
	"time"

	"github.com/weir/weir/internal/combiner"
	"github.com/weir/weir/internal/gcra"
)

// A ReserveCall tells a bucket's queue of a reservation, so that the waiters ahead
// are not delayed by it and their cancellation does not give its time to another
// caller. Its methods are lock-free.
type ReserveCall struct {
	Queues *Set
	Key    uint64
	queue  *queue
}

// Register must be called between each load of the word and its CAS.
func (c *ReserveCall) Register() {
	if q := c.Queues.findQueue(c.Key); q != c.queue {
		c.unregister()
		c.queue = q
		if q != nil {
			q.account.activeReserveCalls.Add(1)
		}
	}
}

func (c *ReserveCall) unregister() {
	if c.queue != nil {
		c.queue.account.activeReserveCalls.Add(-1)
		c.queue.wake()
	}
}

// Finish ends the call. If the reservation is behind waiters, it returns its record.
func (c *ReserveCall) Finish(token *gcra.ReservationToken) *Reservation {
	if c.queue == nil {
		return nil
	}
	defer c.unregister()
	if token.Delay() == 0 {
		return nil
	}
	r := &Reservation{queue: c.queue, token: *token, dueTime: token.DueTime()}
	combiner.Push(&c.queue.account.newReservations, r, &r.next)
	return r
}

// A Reservation is a fixed time in a bucket's queue.
type Reservation struct {
	queue   *queue
	token   gcra.ReservationToken
	dueTime time.Duration
	next    *Reservation  // in account.newReservations
	element *list.Element // in account.reservations, until it is due or cancelled
}

// Cancel returns the reservation's cost, and reports false if it was already due.
func (r *Reservation) Cancel() bool {
	q := r.queue
	q.mu.Lock()
	defer q.unlock()
	if q.isRemoved {
		return false
	}
	q.account.settle()
	isPending := r.element != nil
	if isPending {
		q.account.removeReservation(r)
	}
	q.dispatch()
	return isPending
}

func (a *account) hasUnrecordedReservation() bool {
	return a.activeReserveCalls.Load() > 0 || a.newReservations.Load() != nil
}

func (a *account) getFirstReservation() *Reservation {
	if first := a.reservations.Front(); first != nil {
		return first.Value.(*Reservation)
	}
	return nil
}

func (a *account) collectReservations() {
	if a.newReservations.Load() == nil {
		return
	}
	var collected []*Reservation
	for r := a.newReservations.Swap(nil); r != nil; r = r.next {
		collected = append(collected, r)
	}
	for _, r := range slices.Backward(collected) {
		r.next = nil
		a.ledger.AddPrepaid(r.token.Cost())
		a.reservedCost += int64(r.token.Cost())
		previous := a.reservations.Back()
		for previous != nil && previous.Value.(*Reservation).dueTime > r.dueTime {
			previous = previous.Prev()
		}
		if previous == nil {
			r.element = a.reservations.PushFront(r)
		} else {
			r.element = a.reservations.InsertAfter(r, previous)
		}
	}
	a.updateLastReservation()
}

func (a *account) removeReservation(r *Reservation) {
	a.reservations.Remove(r.element)
	r.element = nil
	a.reservedCost -= int64(r.token.Cost())
	a.updateLastReservation()
	a.isStale = true
}

func (a *account) updateLastReservation() {
	a.schedule.LastReservation = gcra.ReservationToken{}
	if last := a.reservations.Back(); last != nil {
		a.schedule.LastReservation = last.Value.(*Reservation).token
	}
}
