//go:build (!amd64 && !arm64) || purego

package atomics

// PairAllocates reports whether a write to a [Pair] allocates in this build.
const PairAllocates = true

// A Pair is two words that one CAS can replace. Without a 128-bit CAS it is a
// pointer to an immutable array. The zero value is (0, 0).
type Pair struct{ words Pointer[[2]uint64] }

func dereference(words *[2]uint64) [2]uint64 {
	if words == nil {
		return [2]uint64{}
	}
	return *words
}

// Init sets a Pair that no other goroutine can reach yet.
func (p *Pair) Init(first, second uint64) { p.words.Store(&[2]uint64{first, second}) }

// LoadFirst loads the first word.
func (p *Pair) LoadFirst() uint64 { return dereference(p.words.Load())[0] }

// LoadSecond loads the second word.
func (p *Pair) LoadSecond() uint64 { return dereference(p.words.Load())[1] }

// CompareAndSwapSecond is a CAS on the second word.
func (p *Pair) CompareAndSwapSecond(old, next uint64) bool {
	for {
		current := p.words.Load()
		words := dereference(current)
		if words[1] != old {
			return false
		}
		if p.words.CompareAndSwap(current, &[2]uint64{words[0], next}) {
			return true
		}
	}
}

// CompareAndSwap is a CAS on both words.
func (p *Pair) CompareAndSwap(oldFirst, oldSecond, first, second uint64) bool {
	for {
		current := p.words.Load()
		if dereference(current) != [2]uint64{oldFirst, oldSecond} {
			return false
		}
		if p.words.CompareAndSwap(current, &[2]uint64{first, second}) {
			return true
		}
	}
}
