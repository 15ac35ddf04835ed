package gcra

import (
	"math/big"
	"time"

	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/clock"
)

// A timeline is what all of a limiter's Params have in common.
type timeline struct {
	clock     clock.Source
	createdAt time.Duration
	queues    WaitQueues // nil for a window
	// lastAcquireTime is the latest time since createdAt at which a TAT increased.
	// It is recorded only for a custom clock.
	lastAcquireTime atomics.Uint64

	// reconfigureMu serializes changes of configuration, and guards the fields below.
	reconfigureMu atomics.Mutex
	windowLength  time.Duration // of the latest windows; 0 if there have been none
	windowStart   time.Duration // the start of one of them
}

func (t *timeline) init(source clock.Source) { t.clock, t.createdAt = source, source.Now() }

// recordAcquireTime precedes a CAS that increases a TAT. An older timestamp can only
// make a request conform less. But a refund or a conversion as of an older
// timestamp would drain the time since then twice; see clampToLastAcquire.
func (t *timeline) recordAcquireTime(s State) {
	if s.params.hasCustomClock {
		t.storeAcquireTime(s.now)
	}
}

//go:noinline
func (t *timeline) storeAcquireTime(now time.Duration) {
	atomics.StoreMax(&t.lastAcquireTime, uint64(max(0, now-t.createdAt)))
}

// clampToLastAcquire returns now, or the time of the latest acquisition if that is later.
func (t *timeline) clampToLastAcquire(p *Params, now time.Duration) time.Duration {
	if !p.hasCustomClock {
		return now
	}
	return t.createdAt + max(now-t.createdAt, time.Duration(t.lastAcquireTime.Load()))
}

// readConversionTime returns a timestamp of p's clock that is no older than any TAT
// that the caller has loaded.
func (t *timeline) readConversionTime(p *Params) time.Duration {
	return t.clampToLastAcquire(p, p.clock.NowOrdered())
}

// applyTransition returns the state after transition, which the caller must then store.
func (t *timeline) applyTransition(s State, transition func(State) State) State {
	return inlineState(func() State {
		next := transition(s)
		if s.params.hasCustomClock {
			next = t.completeOnCustomClock(s, next, transition)
		}
		return next
	})
}

// completeOnCustomClock records the time of an increase, or repeats a decrease at the latest such time.
func (t *timeline) completeOnCustomClock(s, next State, transition func(State) State) State {
	switch {
	case next.tat > s.tat:
		t.recordAcquireTime(s)
	case next.tat < s.tat:
		next = transition(s.params.newState(s.tat, t.clampToLastAcquire(s.params, s.now)))
	}
	return next
}

// findWindowStart returns the origin for windows under limit, which run on
// windowClock. now is a timestamp of t's clock. All windows of one length have the
// same boundaries, in every generation and tier.
func (t *timeline) findWindowStart(limit *Limit, windowClock clock.Source, now time.Duration) time.Duration {
	length := limit.Rate.Per
	if t.windowLength != length {
		t.windowLength, t.windowStart = length, t.createdAt
		if limit.isCalendar() {
			t.windowStart = windowClock.NowMonotonic()
		} else if !limit.boundaries.align.IsZero() {
			t.windowStart = now - computeWindowAge(t.clock.ToWallClock().NowMonotonic(), limit.boundaries.align, length)
		}
	}
	if limit.isCalendar() {
		return t.windowStart
	}
	return t.windowStart + max(0, now-t.windowStart).Truncate(length)
}

// computeWindowAge returns (unixTime - align) mod length. Time.Sub would saturate
// at 292 years.
func computeWindowAge(unixTime time.Duration, align time.Time, length time.Duration) time.Duration {
	age := big.NewInt(-align.Unix())
	age.Mul(age, big.NewInt(int64(time.Second)))
	age.Add(age, big.NewInt(int64(unixTime)-int64(align.Nanosecond())))
	return time.Duration(age.Mod(age, big.NewInt(int64(length))).Int64())
}
