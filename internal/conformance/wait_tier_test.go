package conformance

import (
	"context"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/logring"
)

func TestWaitSharesQueueAcrossBucketTiers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow, err := atomicbucket.NewKeyed[string](atomicbucket.Config{Rate: weir.Every(time.Second)}, 10)
		require.NoError(t, err)
		fast, err := slow.NewTier(atomicbucket.Config{Rate: weir.PerSecond(10), Burst: 1})
		require.NoError(t, err)
		require.True(t, slow.Allow("key"))
		var (
			group   waiterGroup
			waiters []*waiter
		)
		for _, tier := range []weir.Keyed[string]{slow, fast, fast, slow} {
			waiters = append(waiters, group.start(t, weir.BindKey(tier, "key"), 1))
		}
		assert.InDeltaSlice(t, []float64{1, 2, 2.1, 2.2}, group.waitForSeconds(t, waiters...), 1e-6)
	})
}

func TestWaitSharesQueueAcrossLogTiers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		small, err := logring.NewKeyed[string](logring.Config{Rate: weir.PerSecond(1)}, 10)
		require.NoError(t, err)
		large, err := small.NewTier(logring.Config{Rate: weir.PerSecond(10)})
		require.NoError(t, err)
		require.True(t, small.Allow("key"))
		var group waiterGroup
		first, second := group.start(t, weir.BindKey(small, "key"), 1), group.start(t, weir.BindKey(large, "key"), 1)
		assert.Equal(t, []float64{1, 1}, group.waitForSeconds(t, first, second))
	})
}

// newBucketTiers returns a tier for each of limits. clock may be nil.
func newBucketTiers(t *testing.T, clock weir.Clock, limits ...limit) []*atomicbucket.Keyed[string] {
	t.Helper()
	root, err := atomicbucket.NewKeyed[string](limits[0].bucket(clock), 10)
	require.NoError(t, err)
	tiers := []*atomicbucket.Keyed[string]{root}
	for _, l := range limits[1:] {
		tier, err := root.NewTier(l.bucket(nil))
		require.NoError(t, err)
		tiers = append(tiers, tier)
	}
	return tiers
}

// The reference makes only the calls of the waits that succeed, each after its RetryAfter.
func TestWaitAcrossTiersMatchesDecisions(t *testing.T) {
	limits := []limit{
		newLimit(1, time.Second).withBurst(10), newLimit(10, time.Second).withBurst(5), newLimit(4, time.Second).withBurst(20),
		{Rate: weir.Unlimited}, newLimit(0, time.Second),
	}
	for seed := range uint64(30) {
		synctest.Test(t, func(t *testing.T) {
			random, start := rand.New(rand.NewPCG(seed, 1)), time.Now()
			var now time.Duration
			tiers, references := newBucketTiers(t, nil, limits...), newBucketTiers(t, func() time.Duration { return now }, limits...)
			for range 20 {
				var (
					group          waiterGroup
					waiters        []*waiter
					indexes, costs []int
				)
				for i := range 1 + random.IntN(6) {
					indexes, costs = append(indexes, random.IntN(len(tiers))), append(costs, 1+random.IntN(12))
					waiters = append(waiters, group.start(t, weir.BindKey[string](tiers[indexes[i]], "key"), costs[i]))
				}
				for range random.IntN(3) {
					pickRandom(random, waiters).cancel()
					synctest.Wait()
				}
				group.Wait()
				arrival := now
				for i, w := range waiters {
					if reference := references[indexes[i]]; w.err == nil {
						now += reference.Peek("key", costs[i]).RetryAfter
						require.True(t, reference.AllowN("key", costs[i]))
						require.InDelta(t, now-arrival, w.elapsed, 100, "seed %d", seed)
					}
				}
				synctest.Sleep(time.Duration(random.IntN(2000)) * time.Millisecond)
				now = time.Since(start)
				require.InDelta(t, references[0].Peek("key", 0).ResetAfter, tiers[0].Peek("key", 0).ResetAfter, 100, "seed %d", seed)
			}
		})
	}
}

func TestPauseHoldsInEveryTier(t *testing.T) {
	limits := []limit{newLimit(1, time.Second).withBurst(100), newLimit(2, time.Second).withBurst(5), {Rate: weir.Unlimited}, newLimit(0, time.Second)}
	for pausing := range limits {
		for owner := range 3 { // the unlimited tier leaves the key without a slot
			synctest.Test(t, func(t *testing.T) {
				tiers := newBucketTiers(t, nil, limits...)
				require.True(t, tiers[owner].Allow("key"))
				tiers[pausing].Pause("key", 10*time.Second)
				require.ErrorIs(t, tiers[1].WaitN(t.Context(), "key", 6), weir.ErrCost)
				require.ErrorIs(t, tiers[3].Wait(t.Context(), "key"), weir.ErrCost)
				tiers[1].Refund("key", 100)
				synctest.Sleep(4 * time.Second)
				assert.Equal(t, 6*time.Second, tiers[0].Decide("key", 1).RetryAfter, "tier %d paused a key of tier %d", pausing, owner)
				assert.Zero(t, tiers[0].AllowUpTo("key", 100)+tiers[1].AllowUpTo("key", 100))
				synctest.Sleep(6 * time.Second)
				assert.True(t, tiers[0].Allow("key"))
			})
		}
	}
}

func TestUnlimitedTierWaitsForPauseAndKeepsUsage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tiers := newBucketTiers(t, nil, newLimit(1, time.Second).withBurst(10), limit{Rate: weir.Unlimited})
		require.True(t, tiers[0].AllowN("key", 10))
		tiers[0].Pause("key", time.Second)
		var group waiterGroup
		first, second := group.start(t, weir.BindKey[string](tiers[1], "key"), 1e9), group.start(t, weir.BindKey[string](tiers[0], "key"), 10)
		assert.Equal(t, []float64{1, 10}, group.waitForSeconds(t, first, second))
	})
}

// A wait through two tiers of one table charges the key twice, as a decision does.
func TestAllWaitAppliesEachTierOfOneKey(t *testing.T) {
	forEachLimiterInBubble(t, keyedFixtures, func(t *testing.T, s fixture) {
		large, err := s.keyed(newLimit(10, 10*time.Second), nil, 10)
		require.NoError(t, err)
		small, err := newTier(large, newLimit(4, 10*time.Second))
		require.NoError(t, err)
		unlimited, err := newTier(large, limit{Rate: weir.Unlimited})
		require.NoError(t, err)
		for _, members := range [][]weir.Keyed[string]{{large, small}, {small, large}, {unlimited, small}, {small, unlimited}} {
			all := weir.AllKeyed(members...)
			require.ErrorIs(t, all.WaitN(t.Context(), "key", 5), weir.ErrCost)
			require.True(t, small.AllowN("key", 4))
			start := time.Now()
			require.NoError(t, all.Wait(t.Context(), "key"))
			assert.Positive(t, time.Since(start))
			assert.Positive(t, small.Peek("key", 0).ResetAfter)
			synctest.Sleep(time.Minute)
		}
	})
}

// newFreeAndProTiers returns tiers of 1 and 10 a second, with bursts of 3 and 10.
func newFreeAndProTiers(t *testing.T) (free, pro *atomicbucket.Keyed[string]) {
	t.Helper()
	tiers := newBucketTiers(t, nil, newLimit(1, time.Second).withBurst(3), newLimit(10, time.Second))
	return tiers[0], tiers[1]
}

func TestReserveInSlowerTierKeepsEndOfPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		free, pro := newFreeAndProTiers(t)
		pro.Pause("key", time.Minute)
		reservation, err := free.Reserve("key", 1, weir.Never)
		require.NoError(t, err)
		assert.Equal(t, time.Minute+700*time.Millisecond, reservation.Delay(), "the pause, and then 7 of the 9 tokens in use")
	})
}

func TestWaitBehindFasterTierMeetsItsDeadline(t *testing.T) {
	for _, wrap := range []func(...weir.Limiter) weir.Limiter{func(l ...weir.Limiter) weir.Limiter { return l[0] }, weir.All} {
		synctest.Test(t, func(t *testing.T) {
			free, pro := newFreeAndProTiers(t)
			require.True(t, free.AllowN("key", 3))
			var group waiterGroup
			group.start(t, weir.BindKey[string](pro, "key"), 8)
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			start := time.Now()
			require.NoError(t, wrap(weir.BindKey[string](free, "key")).WaitN(ctx, 3))
			assert.Equal(t, 2*time.Second, time.Since(start))
		})
	}
}

func TestAllowOfLargerTierDoesNotOvertakeWaiter(t *testing.T) {
	for owner, expected := range []float64{1, 0.1} {
		synctest.Test(t, func(t *testing.T) {
			free, pro := newFreeAndProTiers(t)
			require.True(t, []weir.Keyed[string]{free, pro}[owner].AllowN("key", 3))
			var group waiterGroup
			w := group.start(t, weir.BindKey[string](free, "key"), 1)
			synctest.Sleep(50 * time.Millisecond)
			d := pro.Decide("key", 1)
			require.False(t, d.Allowed)
			synctest.Sleep(d.RetryAfter)
			assert.True(t, pro.Allow("key"))
			assert.Equal(t, []float64{expected}, group.waitForSeconds(t, w))
		})
	}
}

func TestChargeThroughZeroRateTierStillDrains(t *testing.T) {
	tiers := newBucketTiers(t, func() time.Duration { return 0 }, newLimit(1, time.Second), newLimit(0, time.Second))
	require.True(t, tiers[0].Allow("key"))
	tiers[1].Charge("key", 3)
	assert.Equal(t, 4*time.Second, tiers[0].Peek("key", 1).RetryAfter)
}

func TestReserveInLargerTierDoesNotDelayWaiter(t *testing.T) {
	for _, pause := range []time.Duration{0, 5 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			tiers := newBucketTiers(t, nil, newLimit(1, time.Second), newLimit(1, time.Second).withBurst(1000))
			require.True(t, tiers[0].Allow("key"))
			tiers[0].Pause("key", pause)
			var group waiterGroup
			w := group.start(t, weir.BindKey[string](tiers[0], "key"), 1)
			reservation, err := tiers[1].Reserve("key", 500, weir.Never)
			require.NoError(t, err)
			group.Wait()
			assert.Equal(t, max(pause, time.Second), w.elapsed)
			assert.Equal(t, w.elapsed+time.Second, reservation.Delay())
			synctest.Sleep(time.Second)
			assert.Equal(t, 500, tiers[1].Peek("key", 0).Remaining)
		})
	}
}

func TestLowerBurstOfOwnerKeepsUsageForWaiterOfOtherTier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hundred := newLimit(1, time.Second).withBurst(100)
		tiers := newBucketTiers(t, nil, hundred, hundred.withBurst(1))
		require.True(t, tiers[0].AllowN("key", 50))
		var group waiterGroup
		w := group.start(t, weir.BindKey[string](tiers[1], "key"), 1)
		reconfigureKeyed(t, tiers[0], hundred.withBurst(60))
		assert.Equal(t, []float64{50}, group.waitForSeconds(t, w))
	})
}
