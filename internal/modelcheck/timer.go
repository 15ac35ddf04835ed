//go:build modelcheck

package modelcheck

import (
	"math"
	"time"
)

// NotScheduled is the expiry time of a FakeTimer that is not set.
const NotScheduled = time.Duration(math.MaxInt64)

// A FakeTimer is a manually advanced clock with one timer, which expires at At.
type FakeTimer struct {
	Clock, At time.Duration

	run      *Run
	onExpire func()
}

// NewFakeTimer returns a timer that is not set. On expiry it calls onExpire, which
// must take no steps.
func (r *Run) NewFakeTimer(onExpire func()) *FakeTimer {
	return &FakeTimer{At: NotScheduled, run: r, onExpire: onExpire}
}

// Set is a step that replaces the expiry time.
func (t *FakeTimer) Set(at time.Duration) {
	t.run.Step(true)
	t.At = at
	t.Advance(0)
}

// Advance adds d to the clock, and fires the timer if it is due.
func (t *FakeTimer) Advance(d time.Duration) {
	t.Clock += d
	if t.At <= t.Clock {
		t.At = NotScheduled
		t.onExpire()
	}
}

// Elapse starts a thread that advances the clock by d.
func (t *FakeTimer) Elapse(d time.Duration) {
	t.run.Go("time", func() {
		t.run.Step(false)
		t.Advance(d)
	})
}

// Jump advances the clock to the expiry time, and reports whether the timer was set.
func (t *FakeTimer) Jump() bool {
	if t.At == NotScheduled {
		return false
	}
	t.Advance(t.At - t.Clock)
	return true
}
