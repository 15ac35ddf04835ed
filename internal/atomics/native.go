//go:build !modelcheck

package atomics

import (
	"sync"
	"sync/atomic"
)

// ModelChecking reports whether this build runs under the model checker.
const ModelChecking = false

//nolint:revive // the standard types, under the names that the model checker's build replaces
type (
	Uint64         = atomic.Uint64
	Int64          = atomic.Int64
	Uint32         = atomic.Uint32
	Int32          = atomic.Int32
	Bool           = atomic.Bool
	Pointer[T any] = atomic.Pointer[T]
	Mutex          = sync.Mutex
)

// Go starts a goroutine.
func Go(f func()) { go f() }
