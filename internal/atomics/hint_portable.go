//go:build !amd64 || purego || race || modelcheck

package atomics

// A Hint is a word for which every value ever stored is safe to load.
type Hint = Uint64
