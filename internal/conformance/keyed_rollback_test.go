package conformance

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
)

// rejectsAfterCall is a foreign member that passes a peek, and then calls a function and rejects.
type rejectsAfterCall struct {
	weir.Limiter
	call func()
}

func (r rejectsAfterCall) AllowN(int) bool {
	r.call()
	return false
}

func TestRollbackSurvivesCallsOnOtherTiers(t *testing.T) {
	hourly := func(count int) limit { return newLimit(count, time.Hour) }
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		for name, call := range map[string]func(first, second keyedLimiter){
			"peek":      func(_, second keyedLimiter) { second.Peek("key", 1) },
			"rejection": func(_, second keyedLimiter) { second.Decide("key", 3) },
			"unlimited": func(first, _ keyedLimiter) { reconfigureKeyed(t, first, limit{Rate: weir.Unlimited}) },
		} {
			tiers, _ := s.newTiers(t, 10, hourly(10), hourly(2))
			reconfigureKeyed(t, tiers[1], hourly(3))
			rollBackAfter(t, tiers[0], 1, func() { call(tiers[0], tiers[1]) })
			assert.Equal(t, 3, tiers[1].Peek("key", 0).Remaining, name)
		}
	})
}

// Another key takes the slot of the one that was reset, which then gets a slot with an equal tag.
func TestRollbackAfterResetAndMoveRefundsNothing(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		for range 300 { // each table has its own hash seed
			keys, _ := s.newKeyedWithManualClock(t, newLimit(5, time.Hour), 24)
			rollBackAfter(t, keys, 5, func() {
				keys.Reset("key")
				for other := range 20 {
					keys.Allow(strconv.Itoa(other))
				}
				require.True(t, keys.AllowN("key", 5))
			})
			require.Zero(t, keys.Peek("key", 0).Remaining)
		}
	})
}

// The word does not show that the Refund removed the charge, and the rollback must stay within its own cost.
func TestRollbackAfterRefundReturnsAtMostItsOwnCost(t *testing.T) {
	keys, err := atomicbucket.NewKeyed[string](newLimit(100, time.Hour).bucket(func() time.Duration { return 0 }), 10)
	require.NoError(t, err)
	const expected = 60
	for _, refund := range []int{0, 5, 50} {
		keys.Reset("key")
		rollBackAfter(t, keys, 5, func() {
			keys.Refund("key", refund)
			require.True(t, keys.AllowN("key", 40))
		})
		assert.GreaterOrEqual(t, keys.Peek("key", 0).Remaining, expected)
		assert.LessOrEqual(t, keys.Peek("key", 0).Remaining, expected+min(refund, 5))
	}
}

// rollBackAfter acquires n for "key", makes call, and then rolls back.
func rollBackAfter(t *testing.T, keys keyedLimiter, n int, call func()) {
	t.Helper()
	require.False(t, weir.AllKeyed(keys, weir.AnyKey[string](rejectsAfterCall{weir.All(), call})).AllowN("key", n))
}

// The counts include those at which a counter of 6 or 8 bits wraps.
func TestRollbackDependsOnlyOnResetsOfItsKey(t *testing.T) {
	const quota = 1000
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		for _, count := range []int{1, 2, 32, 64, 256} {
			tiers, _ := s.newTiers(t, 10, newLimit(quota, time.Hour), newLimit(quota, time.Hour))
			rollBackAfter(t, tiers[0], 5, func() {
				for i := range count {
					require.True(t, tiers[1-i%2].Allow("key"))
					require.True(t, tiers[0].Allow("other"))
					tiers[0].Reset("other")
				}
			})
			assert.Equal(t, quota-count, tiers[0].Peek("key", 0).Remaining, "after %d changes of tier", count)

			rollBackAfter(t, tiers[0], 5, func() {
				for range count {
					tiers[0].Reset("key")
					require.True(t, tiers[0].AllowN("key", 5))
				}
			})
			assert.Equal(t, quota-5, tiers[0].Peek("key", 0).Remaining, "after %d resets", count)
		}
	})
}

func TestRollbackAfterEvictionReturnsItsCost(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		for _, laterCost := range []int{0, 1} { // a later admission inserts the key again
			keys, now := s.newKeyedWithManualClock(t, newLimit(100, time.Hour), 1)
			var remaining int
			rollBackAfter(t, keys, 5, func() {
				if s.algorithm != token { // which would drain a part of the cost
					*now += time.Minute
				}
				for other := range 65 { // one more than the slots
					require.True(t, keys.AllowN(strconv.Itoa(other), 10))
				}
				require.True(t, keys.AllowN("key", laterCost))
				remaining = keys.Peek("key", 0).Remaining
			})
			require.Less(t, remaining, 94, "the key has the usage of the floor")
			assert.Equal(t, remaining+5, keys.Peek("key", 0).Remaining)
		}
	})
}

func TestRollbackAfterUnlimitedRefundsNothing(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		hourly := newLimit(5, time.Hour)
		keys, _ := s.newKeyedWithManualClock(t, hourly, 10)
		rollBackAfter(t, keys, 5, func() {
			reconfigureKeyed(t, keys, limit{Rate: weir.Unlimited})
			reconfigureKeyed(t, keys, hourly)
			require.True(t, keys.AllowN("key", 5))
		})
		assert.Zero(t, keys.Peek("key", 0).Remaining)
	})
}

func TestRollbackReturnsOnlyWhatBucketStillHolds(t *testing.T) {
	var now time.Duration
	slow, fast := newLimit(1, time.Second).withBurst(100), newLimit(1000, time.Second).withBurst(100)
	for name, test := range map[string]struct {
		call      func(first, second keyedLimiter)
		remaining int
	}{
		"drained by a faster tier": {call: func(_, second keyedLimiter) {
			require.True(t, second.Allow("key"))
			now += time.Second
			require.True(t, second.AllowN("key", 100))
		}},
		"removed by a lower burst": {remaining: 90, call: func(first, _ keyedLimiter) { reconfigureKeyed(t, first, slow.withBurst(10)) }},
		"kept by another tier": {remaining: 49, call: func(first, second keyedLimiter) {
			require.True(t, second.Allow("key"))
			reconfigureKeyed(t, first, limit{Rate: weir.Unlimited})
		}},
	} {
		tiers := newBucketTiers(t, func() time.Duration { return now }, slow, fast)
		require.True(t, tiers[0].AllowN("key", 50))
		rollBackAfter(t, tiers[0], 10, func() { test.call(tiers[0], tiers[1]) })
		assert.Equal(t, test.remaining, tiers[1].Peek("key", 0).Remaining, name)
	}
}
