//go:build (amd64 || arm64) && !purego && !modelcheck

package atomics

import "sync/atomic"

// PairAllocates reports whether a write to a [Pair] allocates in this build.
const PairAllocates = false

// A Pair is two words that one 128-bit CAS can replace. The words are loaded
// separately, so a caller must detect torn reads. The zero value is (0, 0).
//
// The CPU requires 16-byte alignment, which Go's allocator provides to a heap
// object whose size is a multiple of 16, if it has no pointers or is at most 512
// bytes. A Pair must be at an offset in such an object that is a multiple of 16.
type Pair struct {
	_             [0]atomic.Uint64 // lets vet report copies
	first, second uint64
}

// Init sets a Pair that no other goroutine can reach yet.
func (p *Pair) Init(first, second uint64) { p.first, p.second = first, second }

// LoadFirst loads the first word.
func (p *Pair) LoadFirst() uint64 { return atomic.LoadUint64(&p.first) }

// LoadSecond loads the second word.
func (p *Pair) LoadSecond() uint64 { return atomic.LoadUint64(&p.second) }

// CompareAndSwapSecond is a 64-bit CAS on the second word.
func (p *Pair) CompareAndSwapSecond(old, next uint64) bool {
	return atomic.CompareAndSwapUint64(&p.second, old, next)
}

// CompareAndSwap is a 128-bit CAS on both words.
func (p *Pair) CompareAndSwap(oldFirst, oldSecond, first, second uint64) bool {
	return compareAndSwap128(p, oldFirst, oldSecond, first, second)
}

// Without a noescape directive p is always on the heap, and therefore aligned.
func compareAndSwap128(p *Pair, oldFirst, oldSecond, first, second uint64) bool
