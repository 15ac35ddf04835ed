package weir_test

import (
	"math"
	"math/rand/v2"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/logring"
	"github.com/weir/weir/ringwindow"
)

func newWindow(t *testing.T, r weir.Rate) weir.Limiter {
	t.Helper()
	limiter, err := ringwindow.NewFixed(ringwindow.FixedConfig{Rate: r})
	require.NoError(t, err)
	return limiter
}

func TestAllMergesMemberDecisions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hourly := newWindow(t, weir.PerHour(3))
		all := weir.All(hourly, nil, newWindow(t, weir.PerSecond(2)))
		assert.Equal(t, weir.Decision{Allowed: true, ResetAfter: time.Hour}, all.Decide(2))
		assert.Equal(t, weir.Decision{RetryAfter: time.Second, ResetAfter: time.Hour}, all.Decide(1))
		assert.False(t, all.Allow())
		assert.Equal(t, 1, hourly.Peek(1).Remaining, "a rejection acquires nothing")
		assert.Equal(t, weir.Never, all.Peek(3).RetryAfter)
		require.ErrorIs(t, all.WaitN(t.Context(), 3), weir.ErrCost)

		start := time.Now()
		for _, expected := range []time.Duration{time.Second, time.Hour, time.Hour, time.Hour + time.Second} {
			require.NoError(t, all.Wait(t.Context()))
			assert.Equal(t, expected, time.Since(start))
		}
	})
}

func TestAllWithNoMembersAdmits(t *testing.T) {
	assert.Equal(t, weir.Decision{Allowed: true, Remaining: math.MaxInt}, weir.All().Decide(5))
	assert.False(t, weir.All().AllowN(-1))
}

// drainedAfterPeek loses its quota just after each Peek, as if to a racing caller.
type drainedAfterPeek struct{ weir.Limiter }

func (r drainedAfterPeek) Peek(n int) weir.Decision {
	d := r.Limiter.Peek(n)
	r.AllowN(d.Remaining)
	return d
}

func TestAllRollsBackAfterLostRace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ample := newWindow(t, weir.PerHour(100))
		assert.False(t, weir.All(ample, drainedAfterPeek{newWindow(t, weir.PerSecond(2))}).Allow())
		d := weir.All(ample, drainedAfterPeek{newWindow(t, weir.PerSecond(2))}).Decide(1)
		assert.Equal(t, weir.Decision{RetryAfter: time.Second, ResetAfter: time.Second}, d)
		assert.Equal(t, 100, ample.Peek(0).Remaining)
	})
}

func TestAllKeyedWithGlobalLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		perKey, err := ringwindow.NewKeyedFixed[int](ringwindow.FixedConfig{Rate: weir.PerSecond(1)}, 10)
		require.NoError(t, err)
		global := weir.AnyKey[int](newWindow(t, weir.PerSecond(2)))
		all := weir.AllKeyed(perKey, global)
		assert.Equal(t, []bool{true, false, true, false}, []bool{all.Allow(1), all.Allow(1), all.Allow(2), all.Allow(3)})
		assert.False(t, global.Allow(4))

		start := time.Now()
		require.NoError(t, all.Wait(t.Context(), 3))
		require.NoError(t, global.Wait(t.Context(), 3))
		require.NoError(t, global.WaitN(t.Context(), 3, 2))
		assert.Equal(t, 2*time.Second, time.Since(start))
	})
}

// newMixedMembers returns memberCount limits of every kind, each shared or per key, and some behind a combinator.
func newMixedMembers(t *testing.T, seed uint64, memberCount int) []weir.Keyed[int] {
	t.Helper()
	random, members := rand.New(rand.NewPCG(seed, 0)), make([]weir.Keyed[int], memberCount)
	for i := range members {
		var (
			shared weir.Limiter
			err    error
		)
		switch rate := weir.PerSecond(3 + random.IntN(8)); random.IntN(6) {
		case 0:
			members[i], err = atomicbucket.NewKeyed[int](atomicbucket.Config{Rate: rate}, 10)
		case 1:
			members[i], err = ringwindow.NewKeyedFixed[int](ringwindow.FixedConfig{Rate: rate}, 10)
		case 2:
			members[i], err = logring.NewKeyed[int](logring.Config{Rate: rate}, 10)
		case 3:
			shared, err = atomicbucket.New(atomicbucket.Config{Rate: rate})
		case 4:
			shared, err = atomicbucket.NewSharded(atomicbucket.Config{Rate: rate})
		default:
			shared, err = logring.New(logring.Config{Rate: rate})
		}
		require.NoError(t, err)
		if shared != nil {
			members[i] = weir.AnyKey[int](shared)
		}
		switch random.IntN(8) {
		case 0:
			members[i] = weir.MapKey(members[i], func(key int) int { return key / 2 })
		case 1:
			members[i] = weir.MapCostKeyed(members[i], func(key, n int) int { return key * n })
		case 2:
			members[i] = weir.AnyKey[int](weir.BindKey(members[i], 1))
		case 3, 4:
			members[i] = weir.WithName(strconv.Itoa(i), members[i])
		}
	}
	return members
}

// A few built-in members have a plan, and so may the result of a Select. DecideEach resolves that on every call.
func TestPlannedMembersMatchResolvedOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for seed := range uint64(100) {
			memberCount, random := 2+int(seed%9), rand.New(rand.NewPCG(seed, 1))
			members, others := newMixedMembers(t, seed, memberCount), weir.AllKeyed(newMixedMembers(t, seed, memberCount)...)
			halves := []weir.Keyed[int]{weir.AllKeyed(members[:memberCount/2]...), weir.AllKeyed(members[memberCount/2:]...)}
			if index := int(seed % 4); index < len(halves) {
				selected := halves[index]
				halves[index] = weir.Select(func(int) weir.Keyed[int] { return selected })
			}
			planned := weir.WithName("rest", weir.AllKeyed(halves...))
			resolved := weir.WithName("rest", weir.AllKeyed(weir.Select(func(int) weir.Keyed[int] { return others })))
			for step := range 200 {
				synctest.Sleep(time.Duration(random.IntN(3)) * 70 * time.Millisecond)
				key, n := random.IntN(3), random.IntN(5)-1
				expected, expectedEach := weir.DecideEach(nil, resolved, key, n)
				switch step % 3 {
				case 0:
					require.Equal(t, expected.Allowed, planned.AllowN(key, n), "seed %d", seed)
				case 1:
					require.Equal(t, expected, planned.Decide(key, n), "seed %d", seed)
				default:
					_, each := weir.DecideEach(nil, planned, key, n)
					require.Equal(t, expectedEach, each, "seed %d", seed)
				}
				require.Equal(t, resolved.Peek(key, 1), planned.Peek(key, 1), "seed %d", seed)
			}
		}
	})
}

func TestMapKeyCallsItsFunctionOncePerRequest(t *testing.T) {
	for memberCount := 1; memberCount <= 2; memberCount++ {
		callCount := 0
		limiter := weir.AllKeyed(weir.MapKey(weir.AllKeyed(newMixedMembers(t, 0, memberCount)...), func(key int) int {
			callCount++
			return key
		}))
		limiter.Allow(1)
		limiter.Decide(1, 1)
		assert.Equal(t, 2, callCount)
	}
}

// The same bucket is also the last member, so that one passes its check and then rejects.
func TestAllOfShardedBucketsChargesOnlyAdmissions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, err := atomicbucket.NewSharded(atomicbucket.Config{Rate: weir.PerHour(10_000)})
		require.NoError(t, err)
		second, err := atomicbucket.NewSharded(atomicbucket.Config{Rate: weir.PerHour(1001)})
		require.NoError(t, err)
		all, admittedCount := weir.All(first, second, second), 0
		for range 1000 {
			if all.Allow() {
				admittedCount++
			}
		}
		assert.InDelta(t, 475, admittedCount, 25, "up to a tenth of the burst may stay unused")
		assert.Equal(t, []bool{true, false}, []bool{first.AllowN(10_000 - admittedCount), first.Allow()})
		assert.Equal(t, []bool{true, false}, []bool{second.AllowN(1001 - 2*admittedCount), second.Allow()})
	})
}

func TestDecideEachOnNilHasNoLimits(t *testing.T) {
	d, each := weir.DecideEach(nil, weir.AnyKey[string](nil), "key", 1)
	assert.True(t, d.Allowed)
	assert.Empty(t, each)
}
