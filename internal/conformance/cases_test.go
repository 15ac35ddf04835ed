package conformance

import (
	"math"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/atomics"
)

// The tests here cover classes of defect found in other rate limiters.

func TestLimiterDoesNotCreditStaleTimestampTwice(t *testing.T) {
	forEachLimiter(t, allFixtures, func(t *testing.T, s fixture) {
		limiter, now := s.newWithManualClock(t, newLimit(10, time.Second))
		admitted := 0
		for call := range 1000 {
			*now = time.Duration(1-call%2) * time.Second
			admitted += countAdmitted(limiter, 1)
		}
		assert.Equal(t, 10, admitted)
	})
}

func TestLimiterRejectsCallerStalledAcrossWindowBoundary(t *testing.T) {
	forEachLimiter(t, allFixtures, func(t *testing.T, s fixture) {
		var (
			now         time.Duration
			onClockRead atomic.Pointer[func()]
		)
		limiter, err := s.single(newLimit(2, time.Second), func() time.Duration {
			timestamp := now
			callback := onClockRead.Swap(nil)
			if callback != nil {
				(*callback)()
			}
			return timestamp
		})
		require.NoError(t, err)
		require.True(t, limiter.AllowN(2))

		now = 999 * time.Millisecond
		onClockRead.Store(new(func() {
			now = time.Second
			assert.True(t, limiter.AllowN(2))
		}))
		assert.False(t, limiter.Allow())
		now = 1400 * time.Millisecond
		assert.False(t, limiter.Allow())
	})
}

func TestBucketDoesNotAccrueTokensWhileFull(t *testing.T) {
	forEachLimiter(t, exactFixtures, func(t *testing.T, s fixture) {
		limiter, now := s.newWithManualClock(t, newLimit(20, time.Second).withBurst(100))
		*now = 5 * time.Second
		assert.True(t, limiter.AllowN(100))
		assert.False(t, limiter.Allow())
	}, token)
}

func TestLimiterHandlesInvalidAndZeroCosts(t *testing.T) {
	forEachLimiter(t, allFixtures, func(t *testing.T, s fixture) {
		limiter, now := s.newWithManualClock(t, newLimit(3, time.Second))
		*now = 5 * time.Second
		for _, n := range []int{4, math.MaxInt, -1, math.MinInt} {
			assert.False(t, limiter.AllowN(n))
			assert.Equal(t, weir.Decision{Remaining: 3, RetryAfter: weir.Never}, limiter.Decide(n))
			assert.Equal(t, weir.Decision{Remaining: 3, RetryAfter: weir.Never}, limiter.Peek(n))
			require.ErrorIs(t, limiter.WaitN(t.Context(), n), weir.ErrCost)
		}
		assert.True(t, limiter.AllowN(3))
		assert.True(t, limiter.AllowN(0))
		assert.Equal(t, weir.Decision{Allowed: true, ResetAfter: time.Second}, limiter.Decide(0))
		assert.NoError(t, limiter.WaitN(t.Context(), 0))
	})
}

func TestZeroRateRejectsEveryPositiveCost(t *testing.T) {
	forEachLimiter(t, allFixtures, func(t *testing.T, s fixture) {
		limiter, now := s.newWithManualClock(t, newLimit(0, time.Second).withBurst(500))
		for _, *now = range []time.Duration{0, year} {
			assert.False(t, limiter.Allow())
			assert.Equal(t, weir.Decision{RetryAfter: weir.Never}, limiter.Decide(1))
			assert.True(t, limiter.AllowN(0))
			require.ErrorIs(t, limiter.Wait(t.Context()), weir.ErrCost)
		}
	})
}

func TestUnlimitedRateAdmitsEveryValidCost(t *testing.T) {
	forEachLimiter(t, allFixtures, func(t *testing.T, s fixture) {
		limiter, _ := s.newWithManualClock(t, limit{Rate: weir.Unlimited, burst: 500, buckets: 20})
		for _, n := range []int{1, math.MaxInt, math.MaxInt, 0, 1} {
			assert.True(t, limiter.AllowN(n))
			assert.Equal(t, weir.Decision{Allowed: true, Remaining: math.MaxInt}, limiter.Decide(n))
			require.NoError(t, limiter.WaitN(t.Context(), n))
		}
		assert.False(t, limiter.AllowN(-1))
	})
}

func TestBucketPreservesFractionalTokens(t *testing.T) {
	forEachLimiter(t, allFixtures, func(t *testing.T, s fixture) {
		limiter, now := s.newWithManualClock(t, newLimit(10, 13*time.Second).withBurst(1))
		require.True(t, limiter.Allow())
		for k := time.Duration(1); k <= 100_000; k++ {
			*now = k*1300*time.Millisecond - 1
			admittedEarly := limiter.Allow()
			*now++
			if admittedEarly || !limiter.Allow() {
				t.Fatalf("token %d did not become available at exactly %v", k, *now)
			}
		}
	}, token)
}

// listAdmittedSeconds calls Allow once a second, and returns the seconds at which it admitted.
func listAdmittedSeconds(t *testing.T, s fixture, l limit, seconds int) (admitted []int) {
	limiter, now := s.newWithManualClock(t, l)
	for second := range seconds {
		*now = time.Duration(second) * time.Second
		if limiter.Allow() {
			admitted = append(admitted, second)
		}
	}
	return admitted
}

func TestBucketRefillsUnderFrequentCalls(t *testing.T) {
	forEachLimiter(t, allFixtures, func(t *testing.T, s fixture) {
		expected := []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 15, 18, 21, 24, 27}
		assert.Equal(t, expected, listAdmittedSeconds(t, s, newLimit(10, 30*time.Second), 30))
	}, token)
}

func TestLimiterCountsEveryAdmission(t *testing.T) {
	forEachLimiter(t, allFixtures, func(t *testing.T, s fixture) {
		limiter, _ := s.newWithManualClock(t, newLimit(5, time.Second))
		assert.Equal(t, 5, countAdmitted(limiter, 10))
	})
	forEachLimiter(t, allFixtures, func(t *testing.T, s fixture) {
		assert.Equal(t, []int{0, 1, 4, 5, 8, 9}, listAdmittedSeconds(t, s, newLimit(2, 4*time.Second).withBuckets(4), 12))
	}, fixed, sliding, log)
}

func TestEmissionIntervalIsNotTruncated(t *testing.T) {
	forEachLimiter(t, exactFixtures, func(t *testing.T, s fixture) {
		for _, rate := range []int{1001, 80_000, 3e8, 6e8, 1_000_000_001} {
			limiter, now := s.newWithManualClock(t, newLimit(rate, time.Second))
			require.True(t, limiter.AllowN(rate))
			total := 0
			for range 1000 {
				*now += time.Millisecond
				remaining := limiter.Peek(0).Remaining
				require.True(t, limiter.AllowN(remaining))
				total += remaining
			}
			assert.Equal(t, rate, total)
		}
	}, token, fixed)
}

func TestLimiterDoesNotOverflowAfterLongIdleTime(t *testing.T) {
	forEachLimiter(t, exactFixtures, func(t *testing.T, s fixture) {
		idleTimes := []time.Duration{12 * time.Hour, 100 * year, math.MaxInt64}
		for bits := 31; bits < 63; bits++ {
			idleTimes = append(idleTimes, 1<<bits+1)
		}
		count := 1_000_000
		if s.algorithm == log {
			count = 1000 // to keep the test small
		}
		for _, idleTime := range idleTimes {
			limiter, now := s.newWithManualClock(t, newLimit(count, time.Second))
			require.True(t, limiter.AllowN(count))
			*now = idleTime
			assert.False(t, limiter.AllowN(math.MaxInt))
			assert.Equal(t, weir.Decision{Allowed: true, Remaining: count}, limiter.Peek(1), "after %v", idleTime)
			assert.True(t, limiter.AllowN(count), "after %v", idleTime)
			assert.False(t, limiter.Allow(), "after %v", idleTime)
		}
	})
}

func TestRejectionConsumesNoQuota(t *testing.T) {
	forEachLimiter(t, allFixtures, func(t *testing.T, s fixture) {
		limiter, _ := s.newWithManualClock(t, newLimit(3, time.Second))
		assert.Equal(t, []bool{true, false, true}, []bool{limiter.AllowN(2), limiter.AllowN(2), limiter.AllowN(1)})
	})
}

func TestRetryAfterIsExact(t *testing.T) {
	forEachLimiter(t, allFixtures, func(t *testing.T, s fixture) {
		limiter, now := s.newWithManualClock(t, newLimit(7, 1000003*time.Microsecond).withBuckets(3))
		rejectionCount := 0
		for call := range 500 {
			*now += time.Duration(call) * 100_003
			n := 1 + call%7
			d := limiter.Decide(n)
			if !d.Allowed {
				rejectionCount++
				*now += d.RetryAfter - 1
				require.False(t, limiter.AllowN(n))
				*now++
				require.True(t, limiter.AllowN(n))
			}
		}
		assert.Greater(t, rejectionCount, 100)
	})
}

func TestDecisionsDoNotAllocate(t *testing.T) {
	forEachLimiter(t, allFixtures, func(t *testing.T, s fixture) {
		for _, l := range []limit{newLimit(1e6, time.Second), newLimit(1, time.Hour)} {
			appendsToRing := (s.algorithm == sliding || s.algorithm == log) && l.Count > 1
			if atomics.PairAllocates && (s.keyed != nil || appendsToRing) {
				continue // Without a 128-bit CAS, a write to a slot or a ring allocates.
			}
			limiter := s.newLimiter(t, l)
			for _, limiter := range []weir.Limiter{limiter, weir.All(limiter, s.newLimiter(t, l))} {
				assert.Zero(t, testing.AllocsPerRun(100, func() {
					limiter.Allow()
					limiter.AllowN(3)
					limiter.Decide(2)
					limiter.Peek(1)
					if l.Count > 1 {
						_ = limiter.Wait(t.Context())
					}
				}))
			}
		}
	})
}
