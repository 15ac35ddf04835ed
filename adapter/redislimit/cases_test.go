package redislimit_test

import (
	"context"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/redislimit"
)

// forEachLimiter runs test on each kind of limiter, with its clock stopped.
func forEachLimiter(t *testing.T, rate weir.Rate, test func(*testing.T, *fixture, limiter)) {
	forEachKind(t, func(t *testing.T, k kind) {
		f := newFixture(t, startAnyServer(t))
		test(t, f, f.buildLimiter(k, redislimit.BucketConfig{Rate: rate}))
	})
}

// forEachBucket does so on the two token buckets.
func forEachBucket(t *testing.T, rate weir.Rate, burst int, test func(*testing.T, *fixture, limiter)) {
	for _, name := range []string{"bucket", "leased"} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, startAnyServer(t))
			test(t, f, f.buildLimiter(kinds[name], redislimit.BucketConfig{Rate: rate, Burst: burst}))
		})
	}
}

// scaleIterations returns n, or less for miniredis, which is slow.
func scaleIterations(n int) int {
	if findServerProgram() == "" {
		return n / 10
	}
	return n
}

func TestClockStepBackAddsNoQuota(t *testing.T) {
	forEachLimiter(t, weir.PerSecond(10), func(t *testing.T, f *fixture, l limiter) {
		admittedCount := 0
		for i := range scaleIterations(1000) {
			f.setClock(time.Duration(1-i%2) * time.Second)
			admittedCount += countAdmissions(t, l, 1, 1)
		}
		assert.Equal(t, 10, admittedCount)
	})
}

func TestRetryAfterIncludesClockStepBack(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	for _, l := range []limiter{f.newBucket(weir.PerSecond(1), 1), f.newWindow(weir.PerSecond(1), 1)} {
		f.setClock(time.Hour)
		require.True(t, decideCost(t, l, 1).Allowed)
		f.setClock(0)
		assert.Equal(t, weir.Decision{RetryAfter: time.Hour + time.Second, ResetAfter: time.Hour + time.Second}, decideCost(t, l, 1))
	}
}

func TestDecideAdmitsExactlyLimitConcurrently(t *testing.T) {
	forEachLimiter(t, weir.PerHour(25), func(t *testing.T, _ *fixture, l limiter) {
		admittedCount := countAdmissions(t, l, 50, 1)
		if leased, ok := l.(*redislimit.Leased); ok {
			admittedCount += leased.WaitForRenewal("k") // a renewal may finish after the last rejection
		}
		assert.Equal(t, 25, admittedCount)
	})
}

func TestDecideNeverRejectsForContention(t *testing.T) {
	forEachLimiter(t, weir.PerHour(1e6), func(t *testing.T, _ *fixture, l limiter) {
		assert.Equal(t, 64*scaleIterations(200), countAdmissions(t, l, 64, scaleIterations(200)))
	})
}

func TestBatchGivesEachCallItsOwnResult(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	roundTrips := countRoundTrips(f.client)
	for _, l := range []limiter{f.newBucket(weir.PerHour(1000), 0), f.newWindow(weir.PerHour(1000), 4)} {
		require.True(t, decideCost(t, l, 100).Allowed)
		roundTrips.Store(0)
		decisions := make([]weir.Decision, 600)
		var wg sync.WaitGroup
		for i := range decisions {
			wg.Go(func() { decisions[i] = decideCost(t, l, 1+i%5) })
		}
		wg.Wait()

		// Ordered by Remaining, the admissions must account for every token.
		left, steps := 900, map[int]int{}
		for i, d := range decisions {
			if d.Allowed {
				steps[d.Remaining+1+i%5] = d.Remaining
			} else {
				assert.Less(t, d.Remaining, 1+i%5)
				assert.Positive(t, d.RetryAfter)
			}
		}
		for range steps {
			require.Contains(t, steps, left)
			left = steps[left]
		}
		assert.Equal(t, left, decideCost(t, l, 0).Remaining)
		assert.Less(t, left, 5)
		assert.Less(t, int(roundTrips.Load()), len(decisions), "no round trip was shared")
	}
}

func TestBucketDiscardsRefillWhileFull(t *testing.T) {
	forEachBucket(t, weir.PerSecond(20), 100, func(t *testing.T, f *fixture, l limiter) {
		require.True(t, decideCost(t, l, 1).Allowed)
		f.setClock(5 * time.Second)
		assert.True(t, decideCost(t, l, 100).Allowed)
		assert.False(t, decideCost(t, l, 1).Allowed)
	})
}

func TestInvalidCostChangesNothing(t *testing.T) {
	forEachLimiter(t, weir.PerSecond(3), func(t *testing.T, _ *fixture, l limiter) {
		for _, n := range []int{4, -1, math.MaxInt, math.MinInt} {
			assert.Equal(t, weir.Decision{Remaining: 3, RetryAfter: weir.Never}, decideCost(t, l, n))
			require.ErrorIs(t, l.WaitN(t.Context(), "k", n), weir.ErrCost)
		}
		assert.True(t, decideCost(t, l, 3).Allowed)
		assert.True(t, decideCost(t, l, 0).Allowed)
	})
}

func TestBucketKeepsFractionalTokens(t *testing.T) {
	forEachBucket(t, weir.Rate{Count: 10, Per: 13 * time.Second}, 1, func(t *testing.T, f *fixture, l limiter) {
		for k := range scaleIterations(1000) {
			instant := time.Duration(k) * 1300 * time.Millisecond
			f.setClock(instant)
			require.True(t, decideCost(t, l, 1).Allowed, instant)
			f.setClock(instant + 1300*time.Millisecond - time.Microsecond)
			require.False(t, decideCost(t, l, 1).Allowed, instant)
		}
	})
}

func TestBucketRefillsUnderFrequentCalls(t *testing.T) {
	forEachBucket(t, weir.Rate{Count: 10, Per: 30 * time.Second}, 10, func(t *testing.T, f *fixture, l limiter) {
		var admittedCount []int
		for second := range 30 {
			f.setClock(time.Duration(second) * time.Second)
			if decideCost(t, l, 1).Allowed {
				admittedCount = append(admittedCount, second)
			}
		}
		assert.Equal(t, []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 15, 18, 21, 24, 27}, admittedCount)
	})
}

func TestBucketDoesNotTruncateInterval(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	for _, rate := range []int{1001, 80_000, 3e8, 6e8, 1_000_000_001} {
		require.NoError(t, f.client.FlushAll(t.Context()).Err())
		f.setClock(0)
		b, total, steps := f.newBucket(weir.PerSecond(rate), 0), 0, time.Duration(scaleIterations(200))
		require.True(t, decideCost(t, b, rate).Allowed)
		for step := range steps {
			f.setClock((step + 1) * time.Second / steps)
			remaining := decideCost(t, b, 0).Remaining
			require.True(t, decideCost(t, b, remaining).Allowed)
			total += remaining
		}
		assert.Equal(t, rate, total)
	}
}

func TestLongIdleTimeDoesNotOverflow(t *testing.T) {
	forEachLimiter(t, weir.PerSecond(1e6), func(t *testing.T, f *fixture, l limiter) {
		for _, now := range []time.Duration{0, 12 * time.Hour, 100 * year} {
			f.setClock(now)
			assert.True(t, decideCost(t, l, 1e6).Allowed, now)
			assert.False(t, decideCost(t, l, 1).Allowed, now)
		}
	})
}

func TestRejectionAcquiresNothing(t *testing.T) {
	forEachLimiter(t, weir.PerHour(3), func(t *testing.T, _ *fixture, l limiter) {
		assert.True(t, decideCost(t, l, 2).Allowed)
		assert.False(t, decideCost(t, l, 2).Allowed)
		assert.True(t, decideCost(t, l, 1).Allowed)
	})
}

func TestRetryAfterIsExact(t *testing.T) {
	forEachLimiter(t, weir.Rate{Count: 7, Per: 999_999_937}, func(t *testing.T, f *fixture, l limiter) {
		require.True(t, decideCost(t, l, 7).Allowed)
		retry := decideCost(t, l, 3).RetryAfter
		f.setClock(retry - time.Microsecond)
		assert.Equal(t, time.Microsecond, decideCost(t, l, 3).RetryAfter)
		f.setClock(retry)
		assert.True(t, decideCost(t, l, 3).Allowed)
	})
}

func TestWaitFailsImmediatelyPastDeadline(t *testing.T) {
	forEachLimiter(t, weir.PerHour(1), func(t *testing.T, f *fixture, l limiter) {
		require.NoError(t, l.WaitN(t.Context(), "k", 1))
		ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
		defer cancel()
		require.ErrorIs(t, l.WaitN(ctx, "k", 1), weir.ErrDeadline)
		f.setClock(time.Hour)
		assert.True(t, decideCost(t, l, 1).Allowed)
	})
}

func TestWaitServesAllWaitersAtRate(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		l, start := k.buildLimiter(t, startAnyServer(t), redislimit.BucketConfig{Rate: weir.Rate{Count: 2, Per: 20 * time.Millisecond}}), time.Now()
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() { assert.NoError(t, l.WaitN(t.Context(), "k", 1)) })
		}
		wg.Wait()
		assert.Greater(t, time.Since(start), 70*time.Millisecond)
	})
}

func TestEndedContextAcquiresNothing(t *testing.T) {
	forEachLimiter(t, weir.PerHour(1), func(t *testing.T, _ *fixture, l limiter) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := l.Decide(ctx, "k", 1)
		require.ErrorIs(t, err, context.Canceled)
		assert.True(t, decideCost(t, l, 1).Allowed)
	})
}

func TestRaisedRateAppliesToExistingUsage(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	require.True(t, decideCost(t, f.newBucket(weir.PerHour(1), 1), 1).Allowed)
	f.setClock(2 * time.Second)
	assert.True(t, decideCost(t, f.newBucket(weir.PerSecond(1), 1), 1).Allowed)
}

func TestChangedRateKeepsFractionalToken(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	old := f.newBucket(weir.PerSecond(1), 2)
	require.True(t, decideCost(t, old, 2).Allowed)
	f.setClock(1250 * time.Millisecond)
	require.True(t, decideCost(t, old, 1).Allowed)
	assert.Equal(t, 45*time.Second, decideCost(t, f.newBucket(weir.PerMinute(1), 2), 1).RetryAfter)
}

func TestDrasticallyLoweredRateDoesNotWrap(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	require.True(t, decideCost(t, f.newBucket(weir.PerSecond(2e9), 0), 2e9).Allowed)
	d := decideCost(t, f.newBucket(weir.Every(year), 1), 1)
	assert.Equal(t, weir.Decision{RetryAfter: 100 * year, ResetAfter: 100 * year}, d)
}

func TestLoweredLimitDoesNotWrap(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	require.True(t, decideCost(t, f.newWindow(weir.PerSecond(10), 1), 8).Allowed)
	lowered := f.newWindow(weir.PerSecond(5), 1)
	assert.Equal(t, weir.Decision{RetryAfter: time.Second, ResetAfter: time.Second}, decideCost(t, lowered, 1))
	assert.True(t, decideCost(t, lowered, 0).Allowed)
	f.setClock(time.Second)
	assert.Equal(t, 5, countAdmissions(t, lowered, 1, 8))
}

func TestChangedWindowKeepsItsCounts(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	old := f.newWindow(weir.PerMinute(10), 6)
	for _, now := range []time.Duration{5 * time.Second, 35 * time.Second} {
		f.setClock(now)
		require.True(t, decideCost(t, old, 5).Allowed)
	}
	d := decideCost(t, f.newWindow(weir.Rate{Count: 10, Per: 40 * time.Second}, 40), 1)
	assert.Equal(t, weir.Decision{RetryAfter: 10 * time.Second, ResetAfter: 40 * time.Second}, d)
}

func TestMixedConfigsAddNoQuota(t *testing.T) {
	forEachLimiter(t, weir.PerSecond(10), func(t *testing.T, f *fixture, l limiter) {
		require.True(t, decideCost(t, l, 10).Allowed)
		var other limiter = f.newBucket(weir.PerSecond(20), 10)
		if _, ok := l.(*redislimit.Window); ok {
			other = f.newWindow(weir.Rate{Count: 10, Per: 500 * time.Millisecond}, 3)
		}
		for range 5 {
			assert.Zero(t, countAdmissions(t, other, 4, 2)+countAdmissions(t, l, 4, 2))
		}
	})
}

func TestKeyMayAliasABuffer(t *testing.T) {
	forEachLimiter(t, weir.PerHour(100), func(t *testing.T, _ *fixture, l limiter) {
		admittedCount := 0
		for range 120 {
			buffer := []byte("k")
			if decideKey(t, l, unsafe.String(&buffer[0], 1), 1).Allowed {
				admittedCount++
			}
			buffer[0] = 'x'
		}
		assert.Equal(t, 100, admittedCount)
	})
}

var edgeCaseKeys = []string{
	"a", "a:", ":a", "a:1:a", "1:a:", "{a}", "{}", "}{", "a\x00", "\xff\r\n", "lease", "')--", "%d",
	strings.Repeat("x", 128), strings.Repeat("x", 129), strings.Repeat("x", 1<<16), strings.Repeat("x", 1<<16) + "y",
}

func TestNamesAndKeysCannotCollide(t *testing.T) {
	client := startAnyServer(t)
	keys := slices.Concat(edgeCaseKeys, []string{""})
	for _, name := range edgeCaseKeys[:7] {
		for _, k := range []kind{kinds["leased"], kinds["window"]} {
			l := k.buildLimiter(t, client, redislimit.BucketConfig{Name: name, Rate: weir.PerHour(1)})
			for _, key := range keys {
				require.True(t, decideKey(t, l, key, 1).Allowed, "%.20q %.20q", name, key)
				require.False(t, decideKey(t, l, key, 1).Allowed, "%.20q %.20q", name, key)
			}
		}
	}
	for _, stored := range client.Keys(t.Context(), "*").Val() {
		assert.Less(t, len(stored), 256)
	}
}
