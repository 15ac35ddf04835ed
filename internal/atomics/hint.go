//go:build amd64 && !purego && !race && !modelcheck

package atomics

import "sync/atomic"

// A Hint is a word for which every value ever stored is safe to load, so that
// stores need no ordering among themselves. On amd64 a store is a plain MOV, which
// is atomic and follows the caller's earlier writes; sync/atomic would add a fence.
type Hint struct{ value uint64 }

// Load returns a value that was stored, or 0.
func (h *Hint) Load() uint64 { return atomic.LoadUint64(&h.value) }

// Store sets the hint.
func (h *Hint) Store(value uint64) { h.value = value }
