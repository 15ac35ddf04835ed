//go:build (amd64 || arm64) && !purego && modelcheck

package atomics

// PairAllocates reports whether a write to a [Pair] allocates in this build.
const PairAllocates = false

// A Pair models the 128-bit CAS. Each word is loaded in a step of its own, so the
// model checker produces torn reads.
type Pair struct{ words cell[[2]uint64] }

// Init sets a Pair that no other goroutine can reach yet.
func (p *Pair) Init(first, second uint64) { p.words.value = [2]uint64{first, second} }

// LoadFirst loads the first word.
func (p *Pair) LoadFirst() uint64 { return p.words.Load()[0] }

// LoadSecond loads the second word.
func (p *Pair) LoadSecond() uint64 { return p.words.Load()[1] }

// CompareAndSwapSecond is a 64-bit CAS on the second word.
func (p *Pair) CompareAndSwapSecond(old, next uint64) bool {
	previous := p.words.update(true, func(words [2]uint64) [2]uint64 {
		if words[1] == old {
			words[1] = next
		}
		return words
	})
	return previous[1] == old
}

// CompareAndSwap is a 128-bit CAS on both words.
func (p *Pair) CompareAndSwap(oldFirst, oldSecond, first, second uint64) bool {
	return p.words.CompareAndSwap([2]uint64{oldFirst, oldSecond}, [2]uint64{first, second})
}
