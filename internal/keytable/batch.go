package keytable

import "fmt"

// batchSize is enough keys to overlap their cache misses, and few enough that one
// timestamp serves them all.
const batchSize = 64

// A Batch is up to batchSize requests. It is passed by value so that Hashes does
// not escape to the heap.
type Batch struct {
	Hashes  [batchSize]uint64
	Allowed []bool // the results; its length is the number of requests
	costs   []int
}

// Cost returns the cost of request i.
func (b *Batch) Cost(i int) int {
	if b.costs == nil {
		return 1
	}
	return b.costs[i]
}

// AllowBatch hashes keys, prefetches their slots, and passes them to decide, one Batch
// at a time. It returns the number of requests allowed. costs may be nil.
func (h *Hasher[K]) AllowBatch(keys []K, costs []int, allowed []bool, decide func(Batch)) (allowedCount int) {
	if len(allowed) != len(keys) || costs != nil && len(costs) != len(keys) {
		panic(fmt.Sprintf("weir: AllowBatch needs slices of equal length, but len(keys) is %d, len(costs) is %d and len(allowed) is %d",
			len(keys), len(costs), len(allowed)))
	}
	var batch Batch
	for start := 0; start < len(keys); start += batchSize {
		end := min(start+batchSize, len(keys))
		batch.Allowed = allowed[start:end]
		if costs != nil {
			batch.costs = costs[start:end]
		}
		for i, key := range keys[start:end] {
			batch.Hashes[i] = h.Sum(key)
			if h.table.NeedsPrefetch() {
				h.table.prefetch(batch.Hashes[i])
			}
		}
		decide(batch)
		for i, isAllowed := range batch.Allowed {
			if isAllowed {
				allowedCount++
				h.Retain(keys[start+i], batch.Hashes[i])
			}
		}
	}
	return allowedCount
}
