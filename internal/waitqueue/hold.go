package waitqueue

import (
	"time"

	"github.com/weir/weir/internal/decision"
)

// A held entry keeps its turn in one queue while its waiter is blocked in another. It is
// never the head: later waiters are served as long as they leave the held cost available.

// minHoldInterval is the least time for which a bucket stays closed to decisions and new
// reservations while its queue has a held entry. That is renewed at half of it.
const minHoldInterval = time.Second

// updateHolds holds or removes each entry but the blocker's, and reports whether any is held.
func (w *compositeWaiter) updateHolds(delay time.Duration, now time.Time) (isHolding bool) {
	blocker := w.turn.blocker
	w.holdTimeout = 0
	if blocker.entry.isHeld && blocker.Bucket != nil && blocker.queue.account.reservations.Len() > 0 {
		// The reservations have outlasted the hold, so close every bucket for longer.
		w.holdInterval = min(2*w.holdInterval, maxPause)
	}
	for i := range w.parts {
		p := &w.parts[i]
		switch {
		case p == blocker:
		case p.entry.isQueued && w.keepsTurn(p, delay):
			p.queue.setHeld(&p.entry, true)
			isHolding = true
			if p.IsShared == blocker.IsShared {
				// A Charge on the blocker signals nobody. The timeout doubles, so a long hold has few.
				w.holdTimeout = max(w.holdTimeout, minHoldInterval, p.lastWait, now.Sub(w.turn.blockedAt))
			}
		default:
			p.dequeue(false)
		}
	}
	return isHolding
}

// keepsTurn reports whether to hold p's entry while waiting for the blocker. That idles its
// cost, so a limit that all keys share is never held for a key's own. Otherwise the one
// with the longer wait is held, which is true of one of any two.
func (w *compositeWaiter) keepsTurn(p *part, delay time.Duration) bool {
	blocker := w.turn.blocker
	switch {
	case !p.hasReturned() || p.holdDelay > 0:
		return false
	case p.IsShared != blocker.IsShared:
		return blocker.IsShared
	}
	// Reservations keep their times, so buckets that have them must be closed together.
	return p.lastWait >= max(blocker.lastWait, delay) || w.holdInterval > minHoldInterval && delay <= w.holdInterval
}

// setHeld moves a queued entry to or from the held ones.
func (q *queue) setHeld(e *entry, isHeld bool) {
	if e.isHeld == isHeld {
		return
	}
	q.selectList(e).remove(e)
	e.isHeld = isHeld
	q.insert(e, false)
	q.headChanged, q.retryEntry = true, nil
}

func (q *queue) selectList(e *entry) *entryList {
	if e.isHeld {
		return &q.held
	}
	return &q.entries
}

// computeHoldDelay returns how long until e can be served and leave the held cost
// available. That is decision.Never if the two never fit together.
func (q *queue) computeHoldDelay(e *entry) time.Duration {
	oldest := q.held.getHead()
	if oldest == nil || oldest.sequence >= e.sequence || e.cost == 0 {
		return 0
	}
	otherCost := int(q.held.backlog.Cost) - oldest.cost
	if !e.isHeld {
		otherCost = addCosts(otherCost, e.cost)
	}
	delay, err := q.checkAfterCost(oldest, otherCost)
	if err != nil {
		return decision.Never
	}
	return delay
}

// getHoldInterval returns for how long a bucket must stay closed for its held entries.
func (q *queue) getHoldInterval() time.Duration {
	if oldest := q.held.getHead(); oldest != nil {
		return oldest.route.waiter.holdInterval
	}
	return 0
}
