package gcra

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/keytable"
	"github.com/weir/weir/internal/rate"
)

const testHash = 0x0135_79bd_f024_68ad

var testSize = keytable.Size{Groups: 1, GroupBits: 2}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newHourlyBucket(count int) Limit {
	return must(NewBucketLimit(rate.Rate{Count: count, Per: time.Hour}, 0, "Burst"))
}

func newManualClock(now *time.Duration) clock.Source {
	return clock.New(func() time.Duration { return *now })
}

func TestAllowGroupReadsEachLimitersOwnClock(t *testing.T) {
	var (
		fast, slow         Limiter
		fastTime, slowTime time.Duration
	)
	fast.Init(newHourlyBucket(1), newManualClock(&fastTime))
	slow.Init(newHourlyBucket(1), newManualClock(&slowTime))
	group := []*Limiter{&fast, &slow}
	allowed, _ := AllowGroup(group, 1)
	require.True(t, allowed)
	fastTime = time.Hour
	allowed, rolledBack := AllowGroup(group, 1)
	assert.False(t, allowed || rolledBack)
}

// Reconfigure can change between the wall clock and the monotonic one during a batch.
func TestKeyedIgnoresSharedTimeOfAnotherClock(t *testing.T) {
	var (
		k   Keyed
		now time.Duration
	)
	k.Init(newHourlyBucket(1), newManualClock(&now), testSize)
	require.True(t, k.Allow(testHash, 1))
	otherTime := time.Hour
	allowed := k.acquire(testHash, 1, modeCommit, &SharedTime{clock: newManualClock(&otherTime), now: otherTime, isSet: true}, nil).Allowed
	assert.False(t, allowed)
}

func TestLoweredWindowKeepsUsageAboveOnePerNanosecond(t *testing.T) {
	var (
		l   Limiter
		now time.Duration
	)
	newLimit := func(count int) Limit { return must(NewWindowLimit(rate.Rate{Count: count, Per: 10}, time.Time{})) }
	l.Init(newLimit(100), newManualClock(&now))
	require.True(t, l.Allow(90))
	require.NoError(t, l.Reconfigure(newLimit(5)))
	require.NoError(t, l.Reconfigure(newLimit(100)))
	assert.Equal(t, 10, l.Peek(1).Remaining)
	now = 10
	assert.Equal(t, 100, l.Peek(1).Remaining)
}

func TestCalendarTierGrantsNoSecondQuotaAfterBackwardStep(t *testing.T) {
	var (
		base, tier Keyed
		now        time.Duration
	)
	const day = 24 * time.Hour
	newLimit := func(count int) Limit {
		return must(NewCalendarLimit(rate.Rate{Count: count, Per: day}, func(t time.Time) time.Time { return t.Truncate(day).Add(day) }))
	}
	base.Init(newLimit(2), newManualClock(&now), testSize)
	require.NoError(t, tier.InitTier(&base, newLimit(3)))
	now = day
	require.True(t, base.Allow(testHash, 2))
	now = 0
	require.True(t, tier.Allow(testHash, 1))
	now = day
	assert.False(t, tier.Allow(testHash, 1))
}

// The counts include those at which the tag's counter wraps, and the slot's count of its carries.
func TestKeyedCancelAfterResetsRefundsOnlyOtherKeys(t *testing.T) {
	const otherHash = testHash + 1
	for _, resetCount := range []int{1, 64, 1 << 16, 1 << 20} {
		var (
			k   Keyed
			now time.Duration
		)
		k.Init(newHourlyBucket(2), newManualClock(&now), keytable.Size{Groups: 1, GroupBits: 1})
		var token ReservationToken
		require.NoError(t, k.Reserve(&token, testHash, 2, decision.Never, func() {}))
		var otherToken ReservationToken
		require.NoError(t, k.Reserve(&otherToken, otherHash, 2, decision.Never, func() {}))
		for range resetCount {
			k.Reset(testHash)
			k.Charge(testHash, 2)
		}
		k.Cancel(testHash, token)
		assert.Zero(t, k.Peek(testHash, 0).Remaining, "after %d resets", resetCount)
		if resetCount < 1<<20 {
			k.Cancel(otherHash, otherToken)
			assert.Equal(t, 2, k.Peek(otherHash, 0).Remaining, "after %d resets of another key", resetCount)
		}
	}
}

// Each reservation changes the tier, so some make the tag's counter carry.
func TestKeyedCancelRefundsUntilTierChanges(t *testing.T) {
	var (
		tiers [2]Keyed
		now   time.Duration
	)
	tiers[0].Init(newHourlyBucket(100), newManualClock(&now), testSize)
	require.NoError(t, tiers[1].InitTier(&tiers[0], newHourlyBucket(100)))
	for i := range 64 {
		var token ReservationToken
		require.NoError(t, tiers[i%2].Reserve(&token, testHash, 2, decision.Never, func() {}))
		tiers[i%2].Cancel(testHash, token)
		require.Equal(t, 100, tiers[0].Peek(testHash, 0).Remaining)
	}

	var token ReservationToken
	require.NoError(t, tiers[0].Reserve(&token, testHash, 2, decision.Never, func() {}))
	for i := range 64 {
		tiers[1-i%2].Charge(testHash, 1)
		tiers[0].Refund(testHash, 1)
	}
	tiers[0].Cancel(testHash, token)
	assert.Equal(t, 98, tiers[0].Peek(testHash, 0).Remaining)
}

func TestKeyedReconfigureMigratesAllKeysAtOneInstant(t *testing.T) {
	var (
		k         Keyed
		now, step time.Duration
	)
	k.Init(newHourlyBucket(2), clock.New(func() time.Duration {
		now += step
		return now
	}), testSize)
	require.True(t, k.Allow(1, 2))
	require.True(t, k.Allow(2, 2))
	step = time.Minute
	require.NoError(t, k.Reconfigure(newHourlyBucket(4)))
	step = 0
	assert.Equal(t, k.Peek(1, 4), k.Peek(2, 4))
}
