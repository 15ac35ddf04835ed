package compose

import (
	"math"

	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/gcra"
	"github.com/weir/weir/internal/percpu"
)

// A Transaction is one call on each of several members, all or nothing. Those that
// acquire need the order of Sort.
type Transaction []Call

// Sort puts the calls in the order of acquisition.
func (t Transaction) Sort() {
	for i := 1; i < len(t); i++ {
		for j := i; j > 0 && t[j-1].kind > t[j].kind; j-- {
			t[j-1], t[j] = t[j], t[j-1]
		}
	}
}

// Allow acquires every member's cost or none, and reports which.
func (t Transaction) Allow() bool {
	if len(t) < 2 {
		return len(t) == 0 || t[0].Backend.Allow(t[0].hash, t[0].cost)
	}
	var shared gcra.SharedTime
	return t.mayConform(&shared) && t.allowAt(&shared)
}

// sumCost returns the cost that must conform for the call at index. That includes the
// earlier calls on the same key of the same limiter, unless their tier charges nothing.
func (t Transaction) sumCost(index int) int {
	return inlineCost(func() int {
		call, cost := &t[index], t[index].cost
		for i := range t[:index] {
			if t[i].queues == call.queues && t[i].hash == call.hash && cost > 0 && t[i].isCharged() {
				cost += t[i].cost // negative, and so invalid, on overflow
			}
		}
		return cost
	})
}

// mayConform checks every member but the first. It may be wrong only by returning
// true, which costs a rollback.
func (t Transaction) mayConform(shared *gcra.SharedTime) bool {
	conforms := true
	for i := 1; i < len(t) && conforms; i++ {
		call := &t[i]
		if cost := t.sumCost(i); cost != call.cost {
			*shared = gcra.SharedTime{} // the check that it records is not this call's
			conforms = call.Backend.Peek(call.hash, cost).Allowed
			continue
		}
		switch backend := call.Backend.(type) {
		case *GCRA:
			conforms = backend.getCore().ConformsAt(call.cost, shared)
		case *KeyedGCRA:
			conforms = backend.getCore().ConformsAt(call.hash, call.cost, shared)
		case *Sharded:
			conforms = backend.getCore().MayConform(percpu.ProcID(), call.cost)
		case *Ring:
			conforms = backend.getCore().MayConform(call.cost)
		default:
			conforms = backend.Peek(call.hash, call.cost).Allowed
		}
	}
	return conforms
}

// allowAt acquires from the first of at least two members, and then from the rest.
func (t Transaction) allowAt(shared *gcra.SharedTime) (allowed bool) {
	first, last := &t[0], &t[len(t)-1]
	if first.kind == kindSharded && last.kind == kindSharded {
		return t.allowSharded()
	}
	var r receipt
	switch backend := first.Backend.(type) {
	case *KeyedGCRA:
		allowed = backend.getCore().AllowAt(first.hash, first.cost, shared, &r.gcra)
	case *GCRA:
		allowed = backend.getCore().AllowAt(first.cost, shared, &r.gcra)
	default:
		allowed = first.acquireAt(shared, &r, false).Allowed
	}
	switch {
	case !allowed:
		return false
	case len(t) > 2:
		allowed = t[1:].allowAt(shared)
	case last.kind == kindGCRA:
		allowed = last.Backend.(*GCRA).getCore().AllowChecked(last.cost, shared)
	case last.kind == kindKeyedGCRA:
		allowed = last.Backend.(*KeyedGCRA).getCore().AllowAt(last.hash, last.cost, shared, nil)
	default:
		allowed = last.Backend.Allow(last.hash, last.cost)
	}
	if !allowed {
		first.rollback(&r)
	}
	return allowed
}

// allowSharded is allowAt for members that are all sharded buckets, and so cannot block.
func (t Transaction) allowSharded() bool {
	core := t[0].Backend.(*Sharded).getCore()
	if len(t) == 1 {
		return core.Allow(t[0].cost)
	}
	allowed, rolledBack := core.AllowIf(percpu.ProcID(), t[0].cost, t[1:].allowSharded)
	if rolledBack {
		t[0].queues.Wake(0)
	}
	return allowed
}

// Decide is Allow with the details. Unless each is nil, it sets each call's own result there.
func (t Transaction) Decide(each []decision.Decision) decision.Decision {
	var shared gcra.SharedTime
	if !t.mayConform(&shared) {
		if merged := t.Peek(each); !merged.Allowed {
			return merged
		}
	}
	return t.acquireFrom(0, &shared, each)
}

// acquireFrom is Decide with no peek, for the members from index on.
func (t Transaction) acquireFrom(index int, shared *gcra.SharedTime, each []decision.Decision) decision.Decision {
	if index == len(t) {
		return t.peekFrom(index, each)
	}
	var r receipt
	call, isLast := &t[index], index == len(t)-1
	own := call.acquireAt(shared, &r, isLast)
	rest := own
	switch {
	case isLast:
	case !own.Allowed:
		rest = t.peekFrom(index+1, each)
	default:
		rest = t.acquireFrom(index+1, shared, each)
		if !rest.Allowed && call.kind != kindForeign {
			call.rollback(&r)
			own = call.Backend.Peek(call.hash, call.cost)
		}
	}
	if each != nil {
		each[index] = own
	}
	return mergeDecisions(own, rest)
}

// Peek returns what Decide would, and acquires nothing.
func (t Transaction) Peek(each []decision.Decision) decision.Decision { return t.peekFrom(0, each) }

func (t Transaction) peekFrom(index int, each []decision.Decision) decision.Decision {
	merged := decision.Decision{Allowed: true, Remaining: math.MaxInt}
	for ; index < len(t); index++ {
		own := t[index].Backend.Peek(t[index].hash, t.sumCost(index))
		if each != nil {
			each[index] = own
		}
		merged = mergeDecisions(merged, own)
	}
	return merged
}

func mergeDecisions(a, b decision.Decision) decision.Decision {
	return decision.Decision{
		Allowed: a.Allowed && b.Allowed, Remaining: min(a.Remaining, b.Remaining),
		RetryAfter: max(a.RetryAfter, b.RetryAfter), ResetAfter: max(a.ResetAfter, b.ResetAfter),
	}
}
