package conformance

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/logring"
	"github.com/weir/weir/ringwindow"
)

func newTier(parent keyedLimiter, l limit) (keyedLimiter, error) {
	switch parent := parent.(type) {
	case *atomicbucket.Keyed[string]:
		return parent.NewTier(l.bucket(nil))
	case *ringwindow.KeyedFixed[string]:
		return parent.NewTier(l.fixed(nil))
	case *ringwindow.KeyedSliding[string]:
		return parent.NewTier(l.sliding(nil))
	}
	return parent.(*logring.Keyed[string]).NewTier(l.log(nil))
}

// newTiers returns a tier for each of limits, over one table with a manual clock.
func (s fixture) newTiers(t *testing.T, maxKeys int, limits ...limit) ([]keyedLimiter, *time.Duration) {
	t.Helper()
	root, now := s.newKeyedWithManualClock(t, limits[0], maxKeys)
	tiers := []keyedLimiter{root}
	for _, l := range limits[1:] {
		tier, err := newTier(root, l)
		require.NoError(t, err)
		tiers = append(tiers, tier)
	}
	return tiers, now
}

func TestTiersMatchReferenceModel(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		random := rand.New(rand.NewPCG(4, 0))
		drawLimit := func() limit { return newLimit([]int{2, 4, 5, 10}[random.IntN(4)], time.Second) }
		limits := []limit{drawLimit(), drawLimit(), drawLimit()}
		tiers, now := s.newTiers(t, 10, limits...)
		models := []keyModel{s.newKeyModel(limits...), s.newKeyModel(limits...)}
		for range 10_000 {
			// No state has an exact token boundary at these times, so rounding does not matter.
			*now += time.Duration(random.IntN(100e6))
			tier, key, n := random.IntN(3), random.IntN(2), 1+random.IntN(3)
			if random.IntN(40) == 0 {
				next := drawLimit()
				reconfigureKeyed(t, tiers[tier], next)
				models[0], models[1] = models[0].reconfigure(tier, *now, next), models[1].reconfigure(tier, *now, next)
			}
			expected := models[key].viewFrom(tier, *now).Peek(*now, n)
			peeked := tiers[tier].Peek(strconv.Itoa(key), n)
			require.Equal(t, expected.Remaining, peeked.Remaining)
			require.InDelta(t, expected.RetryAfter, peeked.RetryAfter, float64(time.Microsecond))
			require.Equal(t, expected.Allowed, tiers[tier].AllowN(strconv.Itoa(key), n))
			if expected.Allowed {
				models[key] = models[key].charge(tier, *now, n)
			}
		}
	})
}

func TestTiersShareUsageUnderConcurrentCalls(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		tiers, _ := s.newTiers(t, 100, newLimit(100, time.Hour), newLimit(300, time.Hour), newLimit(600, time.Hour))
		var (
			workers  sync.WaitGroup
			admitted [50]atomic.Int64
		)
		for _, tier := range tiers {
			workers.Go(func() {
				for key := range admitted {
					admitted[key].Add(int64(countAdmitted(boundKey{tier, strconv.Itoa(key)}, 700)))
				}
			})
		}
		workers.Wait()
		for key := range admitted {
			require.EqualValues(t, 600, admitted[key].Load(), "the largest quota")
		}
	})
}

func TestTenThousandTiersKeepTheirOwnLimits(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		limits := make([]limit, 10_000)
		for i := range limits {
			limits[i] = newLimit(1+i, time.Hour)
		}
		tiers, _ := s.newTiers(t, len(limits), limits...)
		for i, tier := range tiers {
			require.True(t, tier.AllowN(strconv.Itoa(i), 1+i))
		}
		for i, tier := range tiers {
			require.False(t, tier.Allow(strconv.Itoa(i)))
		}
		assert.Equal(t, len(limits), tiers[0].Len())
	})
}

func TestUnreferencedTierIsCollectedAndItsUsageRemains(t *testing.T) {
	root, err := atomicbucket.NewKeyed[string](newLimit(5, time.Hour).bucket(nil), 10)
	require.NoError(t, err)
	tier, err := root.NewTier(newLimit(10, time.Hour).bucket(nil))
	require.NoError(t, err)
	require.True(t, tier.AllowN("key", 5))
	reference := weak.Make(tier)
	runtime.GC()
	assert.Nil(t, reference.Value())
	assert.False(t, root.Allow("key"))
}

func TestTierChurnUsesBoundedMemory(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		root, now := s.newKeyedWithManualClock(t, newLimit(5, time.Second), 100)
		var heapSizes []int64
		for range 20 {
			for key := range 1000 {
				*now += time.Second
				tier, err := newTier(root, newLimit(1+key, time.Second))
				require.NoError(t, err)
				require.True(t, tier.Allow(strconv.Itoa(key)))
			}
			heapSizes = append(heapSizes, measureLiveHeap())
		}
		assert.Less(t, heapSizes[19]-heapSizes[4], int64(1<<20), "15,000 retained tiers would take more")
		runtime.KeepAlive(root)
	})
}

func TestNewTierRejectsChangedWindowLength(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		root, _ := s.newKeyedWithManualClock(t, newLimit(5, time.Second), 1)
		_, err := newTier(root, newLimit(5, time.Minute))
		assert.ErrorContains(t, err, "Rate.Per")
	}, fixed, sliding, log)
}

func TestFirstTierOfUnlimitedMayHaveAnyWindowLength(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		root, now := s.newKeyedWithManualClock(t, newLimit(5, time.Hour), 1)
		require.True(t, root.AllowN("key", 5))
		reconfigureKeyed(t, root, limit{Rate: weir.Unlimited})
		tier, err := newTier(root, newLimit(2, time.Minute))
		require.NoError(t, err)
		require.True(t, tier.AllowN("key", 2))
		assert.False(t, tier.Allow("key"))
		*now += time.Minute
		assert.True(t, tier.AllowN("key", 2))
		_, err = newTier(root, newLimit(5, time.Hour))
		assert.ErrorContains(t, err, "Rate.Per")
	}, fixed, sliding, log)
}

func TestNewTierFailsPastMaxTiers(t *testing.T) {
	const maxTiers = 262_144
	tiers, _ := keyedFixtures[token].newTiers(t, 1, slices.Repeat([]limit{newLimit(5, time.Second)}, maxTiers)...)
	_, err := newTier(tiers[0], newLimit(5, time.Second))
	require.ErrorContains(t, err, "at most 262144")
	assert.True(t, tiers[maxTiers-1].Allow("key"))
	runtime.KeepAlive(tiers)
}

// A key without a slot may be an evicted one of the slow tier, whose usage drains at that rate.
func TestFloodOfSlowTierDelaysNewKeysUntilOneTokenDrains(t *testing.T) {
	const keyCount = 1000
	var now time.Duration
	daily, err := atomicbucket.NewKeyed[int](atomicbucket.Config{Rate: weir.PerDay(100), Clock: func() time.Duration { return now }}, 10)
	require.NoError(t, err)
	minutely, err := daily.NewTier(atomicbucket.Config{Rate: weir.PerMinute(100)})
	require.NoError(t, err)
	for key := range keyCount {
		daily.AllowN(key, 100)
	}
	now = 14 * time.Minute
	assert.False(t, minutely.Allow(keyCount))
	now = 15 * time.Minute
	assert.True(t, minutely.Allow(keyCount))
	now += time.Minute
	assert.True(t, minutely.AllowN(keyCount, 100), "an admitted key drains at its own tier's rate")
}

func TestNewTierDoesNotSeeForgottenUsage(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		hourly := newLimit(5, time.Hour)
		root, now := s.newKeyedWithManualClock(t, hourly, 10)
		for range 2 {
			require.True(t, root.AllowN("key", 2))
			*now += 10 * time.Minute
		}
		reconfigureKeyed(t, root, limit{Rate: weir.Unlimited})
		reconfigureKeyed(t, root, hourly)
		tier, err := newTier(root, hourly)
		require.NoError(t, err)
		assert.True(t, tier.AllowN("key", 4))
		assert.Equal(t, 1, root.Peek("key", 0).Remaining)
	})
}

func TestUnlimitedTierAdmitsAnyCostAndResets(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		tiers, now := s.newTiers(t, 10, newLimit(1, time.Hour), limit{Rate: weir.Unlimited})
		require.True(t, tiers[0].Allow("key"))
		assert.True(t, tiers[1].AllowN("key", math.MaxInt))
		tiers[1].Reset("key")
		assert.Equal(t, []bool{true, false}, []bool{tiers[0].Allow("key"), tiers[0].Allow("key")})
		*now = time.Hour
		assert.True(t, tiers[0].Allow("key"))
	})
}

// A write to a slot's tag would allocate, to retain the pointer again.
func TestRepeatedRejectionsOnAlternatingTiersDoNotAllocate(t *testing.T) {
	first, err := logring.NewKeyed[*int](logring.Config{Rate: weir.PerHour(2)}, 10)
	require.NoError(t, err)
	second, err := first.NewTier(logring.Config{Rate: weir.PerHour(1)})
	require.NoError(t, err)
	require.NoError(t, first.Reconfigure(logring.Config{Rate: weir.PerHour(1)}))
	key := new(int)
	require.True(t, first.Allow(key))
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		if second.Decide(key, 1).Allowed || first.Decide(key, 1).Allowed {
			t.Error("unexpected admission")
		}
	}))
}

func reconfigureKeyed(t *testing.T, limiter keyedLimiter, l limit) {
	t.Helper()
	reconfigure(t, boundKey{keyedLimiter: limiter}, l)
}
