package slidinglog

import (
	"unsafe"

	"github.com/weir/weir/internal/percpu"
)

// A writer fills a ring that no other goroutine can reach yet.
type writer struct {
	ring   *ring
	head   int
	expiry int64
	sum    uint64
}

// startWriting makes the first entry a tail that expires at notBefore.
func (r *ring) startWriting(notBefore int64) writer {
	r.notBefore = notBefore
	r.entries[0].Init(uint64(notBefore), 0)
	return writer{ring: r, expiry: notBefore}
}

func (w *writer) append(expiry int64, cost uint64) {
	if cost == 0 {
		return
	}
	if expiry != w.expiry {
		w.head++
	}
	w.expiry, w.sum = expiry, w.sum+cost
	w.ring.entries[w.head].Init(uint64(expiry), w.sum<<stateBits)
}

func (w *writer) finish() *ring {
	if w.head > 0 {
		w.ring.head.Store(uint64(w.head))
		w.ring.entries[w.head].Init(uint64(w.expiry), w.sum<<stateBits|w.ring.params.headState)
	}
	return w.ring
}

// A paddedRing fills a block of 128 bytes. Go aligns it to that, alone or after smallRingSize entries.
type paddedRing struct {
	ring
	_ [128 - unsafe.Sizeof(ring{})]byte
}

// smallRingSize is the most entries that are in one allocation with their paddedRing.
const smallRingSize = 16

// newPaddedRing returns an empty ring that never needs to grow under p, on cache
// lines of its own.
func newPaddedRing(p *params, entryCount int) *ring {
	size := max(p.computeMaxSize(), entryCount+2)
	if size > smallRingSize {
		const padding = len(percpu.CacheLinePad{}) / 16
		padded := &paddedRing{params: p, entries: make([]entry, padding+size+padding)[padding:][:size]}
		return &padded.ring
	}
	inline := new(struct {
		entries [smallRingSize]entry
		padded  paddedRing
	})
	inline.padded.params, inline.padded.entries = p, inline.entries[:size]
	return &inline.padded.ring
}

// minRingSize is the size of a key's first ring, which is one allocation.
const minRingSize = 4

// newCompactRing returns an empty ring with free slots for about entryCount more entries.
func newCompactRing(p *params, entryCount int) *ring {
	size := max(min(2*entryCount+2, p.computeMaxSize()), entryCount+2)
	if size > minRingSize {
		return &ring{params: p, entries: make([]entry, size)}
	}
	inline := new(struct {
		entries [minRingSize]entry // first, for alignment
		ring    ring
	})
	inline.ring.params, inline.ring.entries = p, inline.entries[:]
	return &inline.ring
}
