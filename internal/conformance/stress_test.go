package conformance

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// runConcurrently calls one limiter from several goroutines, and returns the cost admitted.
// The clock is constant, and often yields between a caller's load and its CAS.
func runConcurrently(t *testing.T, s fixture, l limit, goroutineCount, callCount, maxCost int) int {
	var clockReadCount, activeReaders, overlapCount, admitted atomic.Int64
	limiter, err := s.single(l, func() time.Duration {
		if activeReaders.Add(1) > 1 {
			overlapCount.Add(1)
		}
		n := clockReadCount.Add(1)
		if n < 100 || n%8 == 0 {
			runtime.Gosched()
		}
		activeReaders.Add(-1)
		return 0
	})
	require.NoError(t, err)

	var callers sync.WaitGroup
	start := make(chan struct{})
	for g := range goroutineCount {
		callers.Go(func() {
			<-start
			for call := range callCount {
				n := 1 + (g+call)%maxCost
				if call%2 == 0 && limiter.AllowN(n) || call%2 == 1 && limiter.Decide(n).Allowed {
					admitted.Add(int64(n))
				}
			}
		})
	}
	close(start)
	callers.Wait()
	require.Positive(t, overlapCount.Load(), "no two calls overlapped")
	return int(admitted.Load())
}

func TestLimiterAdmitsExactQuotaUnderContention(t *testing.T) {
	forEachLimiter(t, allFixtures, func(t *testing.T, s fixture) {
		for range 20 {
			require.Equal(t, 25, runConcurrently(t, s, newLimit(25, time.Second), 50, 1, 1))
			require.Equal(t, 70, runConcurrently(t, s, newLimit(70, time.Second), 8, 80, 3))
		}
	})
}

func TestLimiterDoesNotRejectOnContention(t *testing.T) {
	forEachLimiter(t, allFixtures, func(t *testing.T, s fixture) {
		assert.Equal(t, 64_000, runConcurrently(t, s, newLimit(1e6, time.Second), 64, 1000, 1))
	})
}

// On the built-in clock, a timestamp that decreases or is read early would make the
// last unit of quota appear to be used.
func TestBuiltInClockCausesNoFalseRejection(t *testing.T) {
	forEachLimiter(t, allFixtures, func(t *testing.T, s fixture) {
		for range 3000 {
			limiter := s.newLimiter(t, newLimit(2, time.Hour))
			var (
				other        sync.WaitGroup
				ready        atomic.Bool
				otherAllowed bool
			)
			other.Go(func() {
				ready.Store(true)
				otherAllowed = limiter.Allow()
			})
			for spins := 0; !ready.Load() && spins < 1e4; spins++ { //nolint:revive // synchronizes the two calls
			}
			allowed := limiter.Allow()
			other.Wait()
			require.True(t, allowed && otherAllowed)
		}
	})
}
