// Package atomics declares the type of every word that goroutines share. In a
// normal build these are sync/atomic's types. Under the build tag "modelcheck"
// each operation first yields to the model checker, which therefore runs the
// production code.
package atomics

// StoreMax sets word to value if that is greater. On a word that only increases,
// a caller may be suspended for any time before it: a late call does nothing.
func StoreMax(word *Uint64, value uint64) {
	old := word.Load()
	for old < value && !word.CompareAndSwap(old, value) {
		old = word.Load()
	}
}

// Load returns both words as of one instant, provided that the first word does
// not change and change back during the call.
func (p *Pair) Load() (first, second uint64) {
	for {
		first, second = p.LoadFirst(), p.LoadSecond()
		if p.LoadFirst() == first {
			return first, second
		}
	}
}
