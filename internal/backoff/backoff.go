// Package backoff delays the retries of a failed CAS.
package backoff

import (
	"time"

	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/clock"
)

// Moving a cache line between two dies takes about 200 ns, and a conflict on a
// ring moves several.
const (
	minDelay   = 300 * time.Nanosecond
	maxDelay   = 20 * time.Microsecond
	yieldDelay = 5 * time.Microsecond // covers the first two retries of the starved caller

	// starvationThreshold consecutive CAS failures amount to about 150 µs of delays.
	starvationThreshold = 10
)

// Backoff delays the retries of one call; the zero value is ready. An immediate
// retry takes the cache line from the caller whose CAS succeeded, which makes a
// CAS loop no faster than a mutex. The delay depends on no other goroutine.
type Backoff struct{ casFailures uint32 }

// Pause spins after a failed CAS, four times as long each time, up to maxDelay.
//
//go:noinline
func (b *Backoff) Pause() {
	b.casFailures++
	spin(b.computeDelay(), clock.Nanotime)
}

func (b *Backoff) computeDelay() time.Duration {
	return min(minDelay<<(2*min(b.casFailures-1, 4)), maxDelay)
}

// PauseOrFlagStarvation is Pause for an attempt that loads several cache lines.
// Such an attempt is slower than another caller's whole call, and can fail
// indefinitely. After starvationThreshold consecutive failures, it sets flag and
// resets the delay.
func (b *Backoff) PauseOrFlagStarvation(flag *StarvationFlag) {
	if b.casFailures >= starvationThreshold && !atomics.ModelChecking {
		b.casFailures = 0
		flag.set.Store(true)
	}
	b.Pause()
}

// A StarvationFlag makes the next writer pause once. It affects latency, never
// results, so the model checker, which tries every order, omits it.
type StarvationFlag struct{ set atomics.Bool }

// IsSet reports whether the next writer must call Backoff.YieldTo.
func (f *StarvationFlag) IsSet() bool { return !atomics.ModelChecking && f.set.Load() }

// YieldTo clears flag and pauses, if it is set and this is a call's first attempt. It
// does not wait for the caller that set it.
func (b *Backoff) YieldTo(flag *StarvationFlag) {
	if b.casFailures == 0 && flag.IsSet() && flag.set.Swap(false) {
		spin(yieldDelay, clock.Nanotime)
	}
}

// spin measures delay by a clock, because the length of a spin-wait instruction
// differs tenfold between CPUs. The bound on iterations is reached only if the
// clock has a coarse resolution, as on Windows.
func spin(delay time.Duration, readClock func() int64) {
	if atomics.ModelChecking {
		return
	}
	const minIterationTime = 16 * time.Nanosecond
	deadline := readClock() + int64(delay)
	for range delay / minIterationTime {
		relaxCPU()
		if readClock() >= deadline {
			return
		}
	}
}
