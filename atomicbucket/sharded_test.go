package atomicbucket_test

import (
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
)

func TestShardedReadsNoClockOnItsCommonPath(t *testing.T) {
	clockReads := 0
	s, err := atomicbucket.NewSharded(atomicbucket.Config{Rate: weir.PerSecond(1e9), Clock: func() time.Duration {
		clockReads++
		return 0
	}})
	require.NoError(t, err)
	for range 100_000 {
		require.True(t, s.Allow())
	}
	assert.Less(t, clockReads, 1000)
}

func TestShardedKeepsItsBoundAsGOMAXPROCSChanges(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	const burst = 10_000
	var now atomic.Int64
	s, err := atomicbucket.NewSharded(atomicbucket.Config{
		Rate: weir.PerSecond(burst), Clock: func() time.Duration { return time.Duration(now.Load()) },
	})
	require.NoError(t, err)

	for _, procs := range []int{1, 7, 2, 16, 1} {
		runtime.GOMAXPROCS(procs)
		var (
			callers  sync.WaitGroup
			admitted atomic.Int64
		)
		for range 16 {
			callers.Go(func() {
				for s.Allow() {
					admitted.Add(1)
				}
			})
		}
		callers.Wait()
		assert.LessOrEqual(t, admitted.Load(), int64(burst))
		assert.GreaterOrEqual(t, admitted.Load(), int64(burst*9/10))

		// Leave a lease open while idle, which must not add to the next burst.
		now.Add(int64(time.Second))
		require.True(t, s.Allow())
		now.Add(int64(time.Hour))
	}
}

func TestShardedDeliversTheWholeRateAndTheWholeBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := atomicbucket.NewSharded(atomicbucket.Config{Rate: weir.PerSecond(10_000)})
		require.NoError(t, err)
		for range 500 {
			for range 1000 {
				require.True(t, s.Allow())
			}
			time.Sleep(100 * time.Millisecond)
		}

		d := s.Decide(1)
		assert.True(t, d.Allowed)
		assert.InDelta(t, 10_000, d.Remaining, 1000)
		start, peeked := time.Now(), s.Peek(10_000)
		require.NoError(t, s.WaitN(t.Context(), 10_000))
		assert.Equal(t, peeked.RetryAfter, time.Since(start))
		assert.Less(t, time.Since(start), 100*time.Millisecond)
		assert.False(t, s.Allow())
	})
}

func TestShardedPeekPredictsAdmission(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := atomicbucket.NewSharded(atomicbucket.Config{Rate: weir.PerSecond(1000)})
		require.NoError(t, err)
		for range 10 {
			require.True(t, s.Allow())
		}
		time.Sleep(time.Hour)
		time.Sleep(s.Peek(1000).RetryAfter)
		assert.True(t, weir.All(s).AllowN(1000))
	})
}

// runUnderLoad runs f while other goroutines acquire small costs.
func runUnderLoad(s *atomicbucket.Sharded, f func()) {
	var (
		callers sync.WaitGroup
		done    atomic.Bool
	)
	for range 3 {
		callers.Go(func() {
			for !done.Load() {
				for range 100 {
					s.Allow()
				}
				runtime.Gosched()
			}
		})
	}
	defer callers.Wait()
	defer done.Store(true)
	f()
}

func TestShardedServesLargeCostsAmongSmallOnes(t *testing.T) {
	for cost, cfg := range map[int]atomicbucket.Config{
		100_000:     {Rate: weir.PerSecond(1e9), Burst: 100_000},
		math.MaxInt: {Rate: weir.Unlimited},
	} {
		s, err := atomicbucket.NewSharded(cfg)
		require.NoError(t, err)
		runUnderLoad(s, func() {
			for range 500 {
				require.NoError(t, s.WaitN(t.Context(), cost))
				require.True(t, cfg.Rate != weir.Unlimited || s.AllowN(cost))
			}
		})
	}
}
