package conformance

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

func reconfigure(t *testing.T, limiter weir.Limiter, l limit) {
	t.Helper()
	require.NoError(t, getReconfigureFunc(limiter)(l))
}

func TestReconfigureAppliesHigherRate(t *testing.T) {
	forEachLimiter(t, exactFixtures, func(t *testing.T, s fixture) {
		limiter, now := s.newWithManualClock(t, newLimit(1, time.Hour))
		require.True(t, limiter.Allow())
		*now = time.Second
		reconfigure(t, limiter, newLimit(1, time.Second))
		// The deficit is still 3599/3600 of a token.
		assert.Equal(t, 999_722_223*time.Nanosecond, limiter.Peek(1).RetryAfter)
		*now = 2 * time.Second
		assert.True(t, limiter.Allow())
	}, token)
}

func TestReconfigureToLowerLimitDoesNotUnderflow(t *testing.T) {
	forEachLimiter(t, exactFixtures, func(t *testing.T, s fixture) {
		limiter, now := s.newWithManualClock(t, newLimit(10, time.Second))
		require.True(t, limiter.AllowN(8))
		reconfigure(t, limiter, newLimit(5, time.Second))
		d := limiter.Decide(1)
		assert.False(t, d.Allowed)
		assert.Zero(t, d.Remaining)

		reconfigure(t, limiter, newLimit(10, time.Second))
		expectedRemaining := 2
		if s.algorithm == token {
			expectedRemaining = 5 // usage was clamped to the lower burst
		}
		assert.Equal(t, expectedRemaining, limiter.Peek(1).Remaining, "usage is preserved when the limit is raised again")
		reconfigure(t, limiter, newLimit(5, time.Second))
		*now = max(time.Second, d.ResetAfter)
		assert.Equal(t, 5, countAdmitted(limiter, 10))
	})
}

func TestReconfigureToZeroRatePreservesUsage(t *testing.T) {
	forEachLimiter(t, exactFixtures, func(t *testing.T, s fixture) {
		limiter, _ := s.newWithManualClock(t, newLimit(10, time.Second))
		require.True(t, limiter.AllowN(7))
		reconfigure(t, limiter, newLimit(0, time.Second))
		assert.False(t, limiter.Allow())
		reconfigure(t, limiter, newLimit(10, time.Second))
		assert.Equal(t, 3, countAdmitted(limiter, 10))
	})
}

func TestReconfigureSwitchesToAndFromUnlimited(t *testing.T) {
	forEachLimiter(t, exactFixtures, func(t *testing.T, s fixture) {
		limiter, now := s.newWithManualClock(t, limit{Rate: weir.Unlimited})
		for _, per := range []time.Duration{time.Second, time.Hour} {
			assert.Equal(t, 100, countAdmitted(limiter, 100))
			reconfigure(t, limiter, newLimit(3, per))
			assert.Equal(t, 3, countAdmitted(limiter, 100))
			*now += per
			assert.Equal(t, 3, countAdmitted(limiter, 100))
			reconfigure(t, limiter, limit{Rate: weir.Unlimited})
		}
	})
}

func TestReconfigureToHighRateRestartsLifetime(t *testing.T) {
	forEachLimiter(t, exactFixtures, func(t *testing.T, s fixture) {
		limiter, now := s.newWithManualClock(t, newLimit(1, time.Microsecond))
		*now = 90 * year
		reconfigure(t, limiter, newLimit(20_000, time.Microsecond))
		for _, *now = range []time.Duration{90 * year, 95 * year, 100 * year} {
			assert.True(t, limiter.AllowN(20_000))
			assert.False(t, limiter.Allow())
		}
	}, token, fixed)
}

func TestReconfigureToSameRatePreservesFractionalTokens(t *testing.T) {
	forEachLimiter(t, exactFixtures, func(t *testing.T, s fixture) {
		o := newOracle(t, s, newLimit(700_000_001, time.Second))
		o.checkAllow(700_000_001)
		for burst := range 1000 {
			*o.now += 3
			o.reconfigureQuota(700_000_000 + burst)
			o.checkPeek(o.limit.burst)
		}
	}, token)
}

func TestReconfigureUnderLoadDoesNotOverAdmit(t *testing.T) {
	forEachLimiter(t, exactFixtures, func(t *testing.T, s fixture) {
		limits := [2]limit{newLimit(10, time.Second), newLimit(7, time.Second)}
		if s.algorithm == token {
			limits[1] = newLimit(20, time.Second).withBurst(10)
		}
		limiter, _ := s.newWithManualClock(t, limits[0])
		require.True(t, limiter.AllowN(10))

		var (
			callers                  sync.WaitGroup
			callCount, admittedCount atomic.Int64
			done                     atomic.Bool
		)
		for range 3 {
			callers.Go(func() {
				for ; !done.Load(); callCount.Add(1) {
					admittedCount.Add(int64(countAdmitted(limiter, 1)))
				}
			})
		}
		defer done.Store(true)
		for i := 0; i < 2000 || callCount.Load() < 2000; i++ {
			reconfigure(t, limiter, limits[i%2])
		}
		done.Store(true)
		callers.Wait()
		assert.Zero(t, admittedCount.Load())
	})
}

func TestReconfigureDoesNotRetainOldGenerations(t *testing.T) {
	forEachLimiter(t, exactFixtures, func(t *testing.T, s fixture) {
		limiter, now := s.newWithManualClock(t, newLimit(1000, time.Hour))
		before := measureLiveHeap()
		for i := range 900 {
			*now += time.Millisecond
			reconfigure(t, limiter, newLimit(1000+i%2, time.Hour))
			require.True(t, limiter.Allow())
		}
		assert.Less(t, measureLiveHeap()-before, int64(200<<10))
		assert.Equal(t, 101, countAdmitted(limiter, 200))
	})
}

func TestReconfigureRejectsChangedWindowLength(t *testing.T) {
	forEachLimiter(t, exactFixtures, func(t *testing.T, s fixture) {
		limiter, _ := s.newWithManualClock(t, newLimit(1, time.Second))
		assert.ErrorContains(t, getReconfigureFunc(limiter)(newLimit(1, time.Minute)), "invalid Rate.Per 1m0s: must be 1s (immutable after construction)")
	}, windows...)
}

func TestReconfigureAtStaleTimestampDoesNotOverAdmit(t *testing.T) {
	forEachLimiter(t, exactFixtures, func(t *testing.T, s fixture) {
		next := newLimit(10, time.Second)
		if s.algorithm == token {
			next = newLimit(1000, time.Second).withBurst(10)
		}
		limiter, now := s.newWithManualClock(t, newLimit(10, time.Second))
		*now = 5 * time.Second
		require.True(t, limiter.AllowN(10))
		*now = 2 * time.Second
		reconfigure(t, limiter, next)
		*now = 5 * time.Second
		assert.False(t, limiter.Allow())
	})
}

func TestReconfigureThroughUnlimitedPreservesWindowPhase(t *testing.T) {
	forEachLimiter(t, exactFixtures, func(t *testing.T, s fixture) {
		limiter, now := s.newWithManualClock(t, newLimit(10, time.Second))
		*now = 7300 * time.Millisecond
		reconfigure(t, limiter, limit{Rate: weir.Unlimited})
		reconfigure(t, limiter, newLimit(10, time.Second))
		assert.Equal(t, 700*time.Millisecond, limiter.Decide(1).ResetAfter)
	}, fixed)
}
