//go:build modelcheck

package atomics

import (
	"sync"
	"sync/atomic"
)

// ModelChecking reports whether this build runs under the model checker.
const ModelChecking = true

// A Scheduler decides which goroutine takes the next step.
type Scheduler interface {
	// Step returns when the caller may take one step, which may write.
	Step(writes bool)
	// Load is a step that only loads a word, and so commutes with another.
	Load()
	// Await is a step that can be taken only while ready reports true.
	Await(ready func() bool)
	// Spawn starts a background goroutine.
	Spawn(f func())
}

// Current is the active scheduler, or nil outside a model check.
var Current Scheduler

// Go starts a goroutine.
func Go(f func()) {
	if Current == nil {
		go f()
		return
	}
	Current.Step(true)
	Current.Spawn(f)
}

//nolint:revive // the replacements for sync/atomic's types
type (
	Uint64         = integer[uint64]
	Int64          = integer[int64]
	Uint32         = integer[uint32]
	Int32          = integer[int32]
	Bool           = cell[bool]
	Pointer[T any] = cell[*T]
)

// A cell has the size of its value, so layouts match the normal build's. Only
// one goroutine runs at a time during a model check; the lock serves the
// ordinary tests that share the build.
type cell[T comparable] struct {
	_     [0]atomic.Uint32 // lets vet flag copies
	value T
}

var memory sync.Mutex

func (c *cell[T]) update(writes bool, next func(T) T) T {
	switch {
	case Current == nil:
		memory.Lock()
		defer memory.Unlock()
	case writes:
		Current.Step(true)
	default:
		Current.Load()
	}
	old := c.value
	c.value = next(old)
	return old
}

func (c *cell[T]) Load() T    { return c.update(false, func(old T) T { return old }) }
func (c *cell[T]) Store(v T)  { c.Swap(v) }
func (c *cell[T]) Swap(v T) T { return c.update(true, func(T) T { return v }) }

func (c *cell[T]) CompareAndSwap(expected, v T) bool {
	return expected == c.update(true, func(old T) T {
		if old == expected {
			return v
		}
		return old
	})
}

type integer[T uint64 | int64 | uint32 | int32] struct{ cell[T] }

func (i *integer[T]) Add(n T) T    { return n + i.update(true, func(old T) T { return old + n }) }
func (i *integer[T]) Or(bits T) T  { return i.update(true, func(old T) T { return old | bits }) }
func (i *integer[T]) And(bits T) T { return i.update(true, func(old T) T { return old & bits }) }

// Mutex replaces sync.Mutex. The model checker sees its waiters as blocked.
type Mutex struct {
	mu   sync.Mutex
	held bool
}

// Lock takes the mutex.
func (m *Mutex) Lock() {
	if Current == nil {
		m.mu.Lock()
		return
	}
	Current.Await(func() bool { return !m.held })
	m.held = true
}

// Unlock releases the mutex.
func (m *Mutex) Unlock() {
	if Current == nil {
		m.mu.Unlock()
		return
	}
	m.held = false
}
