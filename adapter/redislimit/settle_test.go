package redislimit_test

import (
	"math"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/redislimit"
)

func TestChargeAndRefundSettleEstimate(t *testing.T) {
	runOnBothServers(t, func(t *testing.T, client *redis.Client) {
		f := newFixture(t, client)
		b := f.newBucket(weir.PerSecond(10), 100)
		require.True(t, decideCost(t, b, 80).Allowed)
		require.NoError(t, b.Refund(t.Context(), "k", 30))
		assert.Equal(t, 50, decideCost(t, b, 0).Remaining)

		require.NoError(t, b.Charge(t.Context(), "k", 250))
		assert.Equal(t, weir.Decision{RetryAfter: 20100 * time.Millisecond, ResetAfter: 30 * time.Second}, decideCost(t, b, 1))
		assert.Equal(t, originSeconds+31, f.readStoredWords(f.findOnlyKey("bucket"))[1], "the key outlives its debt")

		f.setClock(50 * time.Millisecond)
		require.NoError(t, b.Refund(t.Context(), "k", 200))
		assert.Equal(t, 50*time.Millisecond, decideCost(t, b, 1).RetryAfter, "the fractional token is kept")

		require.NoError(t, b.Refund(t.Context(), "k", math.MaxInt))
		assert.Equal(t, weir.Decision{Allowed: true, Remaining: 100}, decideCost(t, b, 0))
	})
}

func TestChargeAfterIdleTimeStartsFromFullBucket(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	b := f.newBucket(weir.PerSecond(10), 100)
	require.NoError(t, b.Charge(t.Context(), "k", 1))
	f.setClock(time.Hour + 50*time.Millisecond)
	require.NoError(t, b.Charge(t.Context(), "k", 100))
	assert.Equal(t, 100*time.Millisecond, decideCost(t, b, 1).RetryAfter)
}

func TestChargeCapsDebtAndResetClearsIt(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	b := f.newBucket(weir.PerSecond(1), 10)
	for range 3 {
		require.NoError(t, b.Charge(t.Context(), "k", math.MaxInt))
	}
	assert.Equal(t, 20*year+time.Second, decideCost(t, b, 1).RetryAfter)
	require.NoError(t, b.Reset(t.Context(), "k"))
	assert.Equal(t, originSeconds+1, f.readStoredWords(f.findOnlyKey("bucket"))[1], "the expiry moves back")
	assert.True(t, decideCost(t, b, 10).Allowed)
}

func TestSettlementRejectsNegativeCostAndCreatesNoKey(t *testing.T) {
	client := startAnyServer(t)
	for _, rate := range []weir.Rate{weir.PerHour(5), weir.PerHour(0), weir.Unlimited} {
		b := kinds["bucket"].buildLimiter(t, client, redislimit.BucketConfig{Rate: rate}).(*redislimit.Bucket)
		require.ErrorIs(t, b.Charge(t.Context(), "k", -1), weir.ErrCost)
		require.ErrorContains(t, b.Refund(t.Context(), "k", -2), "refund of n = -2")
		require.NoError(t, b.Charge(t.Context(), "k", 0))
		require.NoError(t, b.Refund(t.Context(), "k", 1))
		require.NoError(t, b.Reset(t.Context(), "k"))
		require.NoError(t, kinds["window"].buildLimiter(t, client, redislimit.BucketConfig{Rate: rate}).(resetter).Reset(t.Context(), "k"))
	}
	assert.Empty(t, client.Keys(t.Context(), "*").Val())
}

func TestResetClearsOnlyItsKey(t *testing.T) {
	forEachExactKind(t, func(t *testing.T, k kind) {
		f := newFixture(t, startAnyServer(t))
		l := f.buildLimiter(k, redislimit.BucketConfig{Rate: weir.PerHour(10)})
		require.True(t, decideCost(t, l, 5).Allowed)
		f.setClock(10 * time.Minute)
		require.True(t, decideCost(t, l, 5).Allowed)
		require.True(t, decideKey(t, l, "other", 10).Allowed)
		require.NoError(t, l.(resetter).Reset(t.Context(), "k"))
		assert.Equal(t, weir.Decision{Allowed: true, Remaining: 10}, decideCost(t, l, 0))
		assert.Equal(t, 10, countAdmissions(t, l, 1, 12))
		assert.False(t, decideKey(t, l, "other", 1).Allowed)
	})
}

func TestResetKeepsLeaseRecordsAndReachesLeased(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	leased, b := f.newLeased(weir.PerHour(100), 0), f.newBucket(weir.PerHour(100), 0)
	require.Equal(t, 100, runLeasedCalls(t, leased, 101))
	require.NoError(t, b.Reset(t.Context(), "k"))
	assert.Len(t, f.readStoredWords(f.findOnlyKey("bucket")), 9)
	f.setClock(2 * time.Second)
	assert.True(t, decideCost(t, leased, 50).Allowed, "a rejection is cached for at most 2 s")
}

func TestSettlementInOutageUsesFallback(t *testing.T) {
	server, fallback := newFakeServer(t), newLocalLimiter(t, 10)
	server.isFailing.Store(true)
	b := kinds["bucket"].buildLimiter(t, server.client, redislimit.BucketConfig{Rate: fakeConfig.Rate, Fallback: fallback}).(*redislimit.Bucket)
	require.NoError(t, b.Charge(t.Context(), "k", 7))
	require.NoError(t, b.Refund(t.Context(), "k", 2))
	assert.Equal(t, 5, decideCost(t, b, 0).Remaining)
	require.ErrorIs(t, b.Reset(t.Context(), "k"), redislimit.ErrUnavailable)
	assert.Equal(t, 10, decideCost(t, b, 0).Remaining)

	withoutFallback := kinds["bucket"].buildLimiter(t, server.client, fakeConfig).(*redislimit.Bucket)
	require.ErrorIs(t, withoutFallback.Charge(t.Context(), "k", 1), redislimit.ErrUnavailable)
}
