package redislimit

import (
	"hash/maphash"
	"strings"
	"sync/atomic"
)

// maxProbeDistance is the number of adjacent slots that a key may occupy.
const maxProbeDistance = 8

// A leaseTable is a lock-free cache of leases, of fixed size. It may evict any key,
// because the server has the usage: eviction costs a round trip and leaves the
// lease unused, but never admits more.
type leaseTable struct {
	seed  maphash.Seed
	slots []atomic.Pointer[lease]
}

func newLeaseTable(size int) leaseTable {
	return leaseTable{maphash.MakeSeed(), make([]atomic.Pointer[lease], size)}
}

// getLease returns key's lease, which is new and empty if there was none.
func (t *leaseTable) getLease(key string) *lease {
	width := min(maxProbeDistance, len(t.slots))
	first := int(maphash.String(t.seed, key) >> 32 * uint64(len(t.slots)-width+1) >> 32)
	candidates := t.slots[first : first+width]
	// The CAS fails only if another insertion succeeded, possibly of the same key.
	for {
		var slot *atomic.Pointer[lease]
		var evicted *lease
		for i := range candidates {
			ls := candidates[i].Load()
			if ls == nil { // slots are never emptied, so the key is not in a later one
				slot, evicted = &candidates[i], nil
				break
			}
			if ls.key == key {
				return ls
			}
			if evicted == nil || ls.getRetentionPriority() < evicted.getRetentionPriority() {
				slot, evicted = &candidates[i], ls
			}
		}
		inserted := &lease{key: strings.Clone(key)}
		if slot.CompareAndSwap(evicted, inserted) {
			return inserted
		}
	}
}
