package timerwheel

import (
	"time"
	"unsafe"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/atomics"
)

// A Timer is one function on a wheel. Get one from [Wheel.AfterFunc]. It is
// safe for concurrent use.
type Timer struct {
	shard         *shard
	state         atomics.Uint64 // next to shard, so that Reset touches one cache line
	position      position       // guarded by the combiner lock
	isExpedited   atomics.Bool
	next          *Timer // owned by the caller that sets enqueuedBit, then by the driver
	f             func()
	nextExpedited *Timer // owned by the caller that sets isExpedited, then by the driver
}

func newTimer(s *shard, f func(), deadline time.Duration) *Timer {
	t := &Timer{shard: s, f: f}
	// No other goroutine can see t yet, and an atomic store costs as much as a CAS.
	*(*state)(unsafe.Pointer(&t.state)) = newEnqueuedState(deadline)
	return t
}

// Stop prevents the timer from firing, and reports whether it was pending. False
// means that it has fired, been stopped, or been dropped by Close. Stop does not
// wait for a function that has been fired.
func (t *Timer) Stop() bool {
	if t.isDropped() {
		return false
	}
	// A failed CAS means that another caller, or the driver, changed the state.
	previous := t.loadState()
	for previous.isPending() && !t.casState(previous, enqueuedBit) {
		previous = t.loadState()
	}
	if !previous.isPending() {
		return false
	}
	t.shard.pendingCount.Add(-1)
	if !previous.isEnqueued() {
		t.enqueue(weir.Never) // so that the driver releases the timer
	}
	t.shard.wheel.ensurePass(wakeLazily)
	return true
}

// Reset makes the timer fire once d has elapsed. If it was pending, that replaces
// its deadline and Reset reports true. Otherwise the function will run again,
// possibly concurrently with an earlier run. After Close, Reset only reports false.
func (t *Timer) Reset(d time.Duration) bool {
	if t.isDropped() {
		return false
	}
	w := t.shard.wheel
	deadline := w.computeDeadline(d)
	previous := t.loadState()
	for !t.casState(previous, previous.applyReset(deadline)) {
		previous = t.loadState()
	}
	if previous.isPostponedBy(deadline) {
		return true
	}
	if !previous.isPending() {
		t.shard.pendingCount.Add(1)
	}
	if previous.isEnqueued() {
		t.expediteIfNear(d)
	} else {
		t.enqueue(d)
	}
	w.publishDeadline(d, deadline)
	return previous.isPending()
}

// isDropped reports whether t has no open wheel. A nil or zero Timer has none.
func (t *Timer) isDropped() bool {
	return t == nil || t.shard == nil || t.shard.wheel.closed.Load()
}

func (t *Timer) loadState() state { return state(t.state.Load()) }

func (t *Timer) casState(expected, next state) bool {
	return t.state.CompareAndSwap(uint64(expected), uint64(next))
}
