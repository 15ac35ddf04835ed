package slidinglog

import (
	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/keytable"
)

// This file removes usage from a key before it expires.

// Rollback is Limiter.Rollback for a key. It does nothing after a Reset of that key.
func (k *Keyed) Rollback(hash uint64, receipt Receipt) {
	for isDone := receipt.cost == 0; !isDone; {
		slot := k.table.Find(hash)
		if !hasRing(slot) {
			isDone = !k.moveToRing(slot, hash)
		} else if r := k.loadRing(slot); r != nil {
			atomics.StoreMax(k.getRemovedExpiry(slot), uint64(receipt.expiry))
			isDone = receipt.lastReset.PrecedesReset(hash) || k.replaceRing(r.params, slot, r, 0, receipt)
		}
	}
}

// Reset removes a key's usage.
func (k *Keyed) Reset(hash uint64) {
	for isDone := false; !isDone; {
		p := k.params.Load()
		slot := k.table.Find(hash)
		if !hasRing(slot) {
			isDone = !k.moveToRing(slot, hash)
		} else if r := k.loadRing(slot); r != nil {
			isDone = k.resetRing(p, slot, hash, r)
		}
	}
}

// resetRing replaces r by an empty ring. The key keeps its slot, since without one it
// would have the floor's usage.
func (k *keyedState) resetRing(p *params, slot keytable.Slot, hash uint64, r *ring) bool {
	s, ok := k.freezeSlot(p, slot, r, p.readTime())
	if !ok {
		return false
	}
	s.tail = s.head
	atomics.StoreMax(k.getRemovedExpiry(slot), uint64(s.expiry))
	k.resets.Append(hash)
	return k.rings[slot.Index].CompareAndSwap(r, s.copyTo(newCompactRing(r.params, 0), Receipt{}))
}
