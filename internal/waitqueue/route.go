package waitqueue

import (
	"cmp"
	"container/list"
	"hash/maphash"
	"time"

	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/fixedpoint"
	"github.com/weir/weir/internal/rate"
)

// A route is the queues of a waiter that has several. Waiters with equal routes are
// served in order, whereas another limit may let any other waiter overtake them.
type route struct {
	hash   uint64
	waiter *compositeWaiter
}

func newRoute(w *compositeWaiter) *route {
	r := &route{waiter: w}
	for i := range w.parts {
		r.hash = w.parts[i].extendHash(r.hash)
	}
	return r
}

var routeSeed = maphash.MakeSeed()

// extendHash returns the hash of a list of queues that ends with p's, given that of the others.
func (p *part) extendHash(previous uint64) uint64 {
	type step struct {
		queues        *Set
		key, previous uint64
		isFree        bool // a cost of 0 waits for nobody
	}
	return maphash.Comparable(routeSeed, step{p.Queues, p.Key, previous, p.Cost == 0})
}

// routeCosts describes, by route, the waiters that are queued at one bucket.
type routeCosts struct {
	prepaidCost int64
	byHash      map[uint64]*routeCost
}

type routeCost struct {
	prepaidCost int64
	byPart      []int64   // what the prepaid waiters need of each of their limits
	deferred    list.List // of *entry
}

// find returns the description of r, or nil if r is nil or has no waiter here.
func (c *routeCosts) find(r *route) *routeCost {
	if r == nil {
		return nil
	}
	return c.byHash[r.hash]
}

// modify applies change to the description of r, which exists only while it has a waiter.
func (c *routeCosts) modify(r *route, change func(*routeCost)) {
	if c.byHash == nil {
		c.byHash = map[uint64]*routeCost{}
	}
	if c.byHash[r.hash] == nil {
		c.byHash[r.hash] = &routeCost{byPart: make([]int64, len(r.waiter.parts))}
	}
	cost := c.byHash[r.hash]
	change(cost)
	if cost.prepaidCost == 0 && cost.deferred.Len() == 0 {
		delete(c.byHash, r.hash)
	}
}

// record follows a change to the prepayment of a waiter with r, to or from 0.
func (c *routeCosts) record(r *route, change int64) {
	c.prepaidCost += change
	c.modify(r, func(cost *routeCost) {
		cost.prepaidCost += change
		for i := range r.waiter.parts {
			cost.byPart[i] += int64(cmp.Compare(change, 0) * r.waiter.parts[i].Cost)
		}
	})
}

// setDeferred starts or ends the deferral of an entry that is not prepaid.
func (c *routeCosts) setDeferred(e *entry, isDeferred bool) {
	switch {
	case isDeferred && e.deferral == nil:
		c.modify(e.route, func(cost *routeCost) { e.deferral = cost.deferred.PushBack(e) })
	case !isDeferred && e.deferral != nil:
		c.modify(e.route, func(cost *routeCost) { cost.deferred.Remove(e.deferral) })
		e.deferral = nil
	}
}

func (c *routeCosts) findFirstDeferred(r *route) *entry {
	if cost := c.find(r); cost != nil && cost.deferred.Len() > 0 {
		return cost.deferred.Front().Value.(*entry)
	}
	return nil
}

// computeOtherCost returns the prepaid cost of the routes other than r.
func (c *routeCosts) computeOtherCost(r *route) int64 {
	if cost := c.find(r); cost != nil {
		return c.prepaidCost - cost.prepaidCost
	}
	return c.prepaidCost
}

// isDelayedElsewhere reports whether, on its turn at blocker, another limit will still
// delay the waiter because of those ahead of it with the same route.
func (r *route) isDelayedElsewhere(blocker *part) bool {
	a := blocker.queue.account
	if a == nil || a.routeCosts.find(r) == nil {
		return false
	}
	turnDelay := blocker.computeDelayAfter(a.waiterCost + a.reservedCost)
	for i, costAhead := range a.routeCosts.find(r).byPart {
		if p := &r.waiter.parts[i]; p != blocker && p.computeDelayAfter(costAhead) > turnDelay {
			return true
		}
	}
	return false
}

// computeDelayAfter estimates how long p's limit takes to admit costAhead and then p.
func (p *part) computeDelayAfter(costAhead int64) time.Duration {
	switch {
	case p.Rate == rate.Unlimited || p.Rate.Count == 0 || p.Cost == 0:
		return 0
	case p.Bucket != nil:
		return p.queue.account.ledger.ComputeDelay(p.Bucket.LoadParams(), costAhead, p.Cost)
	}
	totalCost, count := uint64(costAhead)+uint64(p.Cost), uint64(p.Rate.Count)
	fullWindows := (totalCost - 1) / count
	firstDelay := p.Window.Peek(p.Key, int(totalCost-fullWindows*count)).RetryAfter
	return firstDelay + time.Duration(fixedpoint.MulAtMost(fullWindows, uint64(p.Rate.Per), uint64(decision.Never-firstDelay)))
}
