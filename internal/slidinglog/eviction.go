package slidinglog

import (
	"math"
	"time"

	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/keytable"
)

// loadFloor returns the floor of the group that contains index, for a request at now.
// That is one entry with the highest usage and latest expiry time of the evicted keys. A
// request is evaluated no earlier than the latest eviction, so that an older timestamp
// gains nothing from entries that were dropped as expired.
func (k *keyedState) loadFloor(p *params, index int, now int64) usage {
	group := k.table.Group(index)
	expiry, cost := group.Floor.Load()
	floor := usage{now: min(max(now, int64(group.EvictedAt.Load())), p.maxTime)}
	if int64(expiry) > floor.now {
		// The bound applies only to a floor that was raised under a longer Per.
		floor.expiry, floor.cost = min(int64(expiry), p.computeExpiry(floor.now)), cost
	}
	return floor
}

// recordEvictionTime precedes the eviction of a key with usage u.
func (k *keyedState) recordEvictionTime(index int, u usage) {
	atomics.StoreMax(&k.table.Group(index).EvictedAt, uint64(min(u.now, u.expiry)))
}

// tryRetire starts the eviction of the ring at index, unless it has changed since s.
// The time is recorded first, so that a helper with an older timestamp does not add
// expired entries to the floor.
func (k *keyedState) tryRetire(index int, s *snapshot) bool {
	k.recordEvictionTime(index, s.usage)
	return s.tryFreeze(stateRetired)
}

// raiseFloor makes the floor of the group that contains index cover u.
func (k *keyedState) raiseFloor(index int, u usage) {
	group := k.table.Group(index)
	for isDone := u.cost == 0; !isDone; {
		oldExpiry, oldCost := group.Floor.Load()
		expiry, cost := max(oldExpiry, uint64(u.expiry)), u.cost
		if int64(oldExpiry) > u.now {
			cost = max(cost, oldCost)
		}
		isDone = expiry == oldExpiry && cost == oldCost || group.Floor.CompareAndSwap(oldExpiry, oldCost, expiry, cost)
	}
}

// clearEntries removes the entries that have no epoch: those of slots and floors.
func (k *keyedState) clearEntries() {
	size := k.table.Size()
	for index := 0; index < size.SlotCount(); {
		slot := k.table.Load(index)
		if !slot.IsFound() || hasRing(slot) || k.table.Delete(slot) {
			index++
		}
	}
	for group := range size.Groups {
		floor := &k.table.Group(group << size.GroupBits).Floor
		for expiry, cost := floor.Load(); expiry != 0 && !floor.CompareAndSwap(expiry, cost, 0, 0); {
			expiry, cost = floor.Load()
		}
	}
}

// claimSlot returns a key's slot, and inserts the key if Find did not find it. floor
// is then its usage. The result is not found if the caller must start again.
func (k *keyedState) claimSlot(p *params, slot keytable.Slot, hash uint64, floor usage) keytable.Slot {
	if slot.IsFound() {
		return slot
	}
	// victimRing is the snapshot of the slot with the least excess, which Insert selects.
	var victimRing snapshot
	minExcess := uint64(math.MaxUint64)
	measureExcess := func(victim keytable.Slot) uint64 {
		if !hasRing(victim) {
			return p.decodeInline(victim.Word, floor.now).computeExcess(floor)
		}
		var s snapshot
		if r := k.loadRing(victim); r != nil {
			s = r.loadSnapshot(p, floor.now)
		}
		if s.computeExcess(floor) < minExcess {
			victimRing, minExcess = s, s.computeExcess(floor)
		}
		return s.computeExcess(floor)
	}
	evict := func(victim keytable.Slot) bool {
		if hasRing(victim) {
			k.evictRing(p, victim, &victimRing)
			return false // the next attempt finds the slot empty
		}
		u := p.decodeInline(victim.Word, floor.now)
		k.recordEvictionTime(victim.Index, u)
		k.raiseFloor(victim.Index, u)
		return true
	}
	return k.table.Insert(slot, hash, p.getTier(), measureExcess, evict)
}

// evictRing empties slot, unless its ring has changed since s.
func (k *keyedState) evictRing(p *params, slot keytable.Slot, s *snapshot) {
	switch {
	case s.ring == nil:
	case s.isFinal():
		k.replaceRing(s.ring.params, slot, s.ring, s.now, Receipt{})
	case k.tryRetire(slot.Index, s):
		k.deleteSlot(p, slot, s.ring)
	}
}

// deleteSlot completes the eviction of a slot whose ring r is retired.
func (k *keyedState) deleteSlot(p *params, slot keytable.Slot, r *ring) {
	s := r.loadSnapshot(p, int64(k.table.Group(slot.Index).EvictedAt.Load()))
	k.raiseFloor(slot.Index, s.usage)
	k.table.Delete(slot)
	k.rings[slot.Index].CompareAndSwap(r, nil)
}

// computeSweepInterval returns the time between two calls of sweepGroup, which covers
// the table once per period if that takes a negligible share of the time.
func (k *keyedState) computeSweepInterval(p *params) int64 {
	return max(p.per/int64(k.table.Size().Groups), int64(time.Millisecond))
}

// sweep releases the unused memory of one group. Admissions call it, so memory
// follows live entries with no goroutine. After idle time, each admission sweeps
// a group until the whole table has been covered.
func (k *keyedState) sweep(p *params, now int64) {
	size, interval, due := k.table.Size(), k.computeSweepInterval(p), k.nextSweepAt.Load()
	if now < due || !k.nextSweepAt.CompareAndSwap(due, max(due, now-interval*int64(size.Groups))+interval) {
		return
	}
	first := int(k.sweptGroups.Add(1)%uint64(size.Groups)) << size.GroupBits
	floor := k.loadFloor(p, first, now)
	for index := first; index < first+1<<size.GroupBits; index++ {
		if k.rings[index].Load() != nil {
			k.sweepSlot(p, k.table.Load(index), floor)
		}
	}
}

func (k *keyedState) sweepSlot(p *params, slot keytable.Slot, floor usage) {
	r := k.loadRing(slot)
	if r == nil || !hasRing(slot) {
		return
	}
	s := r.loadSnapshot(p, floor.now)
	switch {
	// While the floor has usage, a key with none needs its slot.
	case s.cost == 0 && floor.cost == 0 && k.tryRetire(slot.Index, &s):
		k.deleteSlot(p, slot, r)
	case len(r.entries) > 4*s.countEntries()+2*minRingSize:
		k.replaceRing(r.params, slot, r, floor.now, Receipt{})
	}
}
