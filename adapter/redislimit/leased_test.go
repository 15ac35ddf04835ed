package redislimit_test

import (
	"context"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/redislimit"
)

// runLeasedCalls makes calls of cost 1, waits for each renewal, and returns how many were admitted.
func runLeasedCalls(t *testing.T, l *redislimit.Leased, calls int) (admittedCount int) {
	for range calls {
		if decideCost(t, l, 1).Allowed {
			admittedCount++
		}
		l.WaitForRenewal("k")
	}
	return admittedCount
}

func TestLeaseAvoidsRoundTrips(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	l, roundTrips := f.newLeased(weir.PerHour(1e7), 0), countRoundTrips(f.client)
	require.Equal(t, 100_000, runLeasedCalls(t, l, 100_000))
	assert.Less(t, int(roundTrips.Load()), 30)

	held := l.WaitForRenewal("k")
	assert.Equal(t, int(1e7)-100_000-held, decideCost(t, f.newBucket(weir.PerHour(1e7), 0), 0).Remaining, "every token was debited first")
}

func TestLeaseAdmitsWithoutAllocating(t *testing.T) {
	l, key := newFixture(t, startAnyServer(t)).newLeased(weir.PerHour(1e7), 0), strings.Repeat("k", 128)
	for range 10 {
		decideKey(t, l, key, 1000)
		l.WaitForRenewal(key)
	}
	assert.Zero(t, testing.AllocsPerRun(100, func() { _, _ = l.Decide(t.Context(), key, 1) }))
}

func TestLateReplyDoesNotReplaceNewerSnapshot(t *testing.T) {
	for _, gap := range []time.Duration{0, time.Second} {
		f := newFixture(t, startAnyServer(t))
		l := f.newLeased(weir.PerHour(10), 0)
		decideCost(t, l, 0) // loads the script

		var delayed atomic.Bool
		ran, release, late := make(chan struct{}), make(chan struct{}), make(chan weir.Decision)
		f.client.AddHook(roundTripHook(func(ctx context.Context, cmds []redis.Cmder, next redis.ProcessPipelineHook) error {
			first, err := !delayed.Swap(true), next(ctx, cmds)
			if first {
				close(ran)
				<-release
			}
			return err
		}))
		go func() { late <- decideCost(t, l, 1) }()
		<-ran
		f.setClock(gap)
		assert.Equal(t, 2, decideCost(t, l, 7).Remaining)
		close(release)
		assert.Equal(t, 9, (<-late).Remaining)

		roundTrips := countRoundTrips(f.client)
		assert.Equal(t, 2, decideCost(t, l, 10).Remaining)
		assert.Zero(t, roundTrips.Load())
	}
}

func TestLeaseFollowsDemandAndIsRenewedAhead(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	l := f.newLeased(weir.PerSecond(1e6), 0)
	runLeasedCalls(t, l, 1)
	assert.Zero(t, l.WaitForRenewal("k"), "one request does not start a lease")
	for i := range scaleIterations(1000) {
		f.setClock(time.Duration(i+1) * 100 * time.Millisecond)
		require.Equal(t, 5, runLeasedCalls(t, l, 5))
		require.Positive(t, l.WaitForRenewal("k"))
		require.LessOrEqual(t, l.WaitForRenewal("k"), 75, "about a second at 50 a second")
	}
}

func TestIdleLeasesHoldAtMostTenthOfBurst(t *testing.T) {
	const burst = 2000
	f := newFixture(t, startAnyServer(t))
	admittedCount, unusedTokens := 0, 0
	for range 20 {
		node := f.newLeased(weir.PerHour(1), burst)
		admittedCount += runLeasedCalls(t, node, 40)
		unusedTokens += node.WaitForRenewal("k")
	}
	require.Equal(t, 20*40, admittedCount)
	assert.Greater(t, unusedTokens, burst/20)
	assert.LessOrEqual(t, unusedTokens, burst/10)
	assert.Equal(t, burst-admittedCount-unusedTokens, decideCost(t, f.newBucket(weir.PerHour(1), burst), 0).Remaining)
}

func TestNodesPastMaxLeasesDecideOnServer(t *testing.T) {
	const maxLeases, callCount = 128, 5
	f, leaseCount := newFixture(t, startAnyServer(t)), 0
	for range maxLeases + 5 {
		node := f.newLeased(weir.PerHour(1e6), 1e6)
		require.Equal(t, callCount, runLeasedCalls(t, node, callCount))
		leaseCount += min(node.WaitForRenewal("k"), 1)
	}
	assert.Equal(t, maxLeases, leaseCount)
}

func TestLeaseExpires(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	l := f.newLeased(weir.PerMinute(1000), 0)
	runLeasedCalls(t, l, 100)
	f.setClock(time.Minute - time.Microsecond)
	require.Positive(t, l.WaitForRenewal("k"))
	f.setClock(time.Minute)
	require.True(t, decideCost(t, f.newBucket(weir.PerMinute(1000), 0), 1000).Allowed)
	assert.Zero(t, runLeasedCalls(t, l, 1))
	f.setClock(time.Minute + 6*time.Second)
	assert.Equal(t, 100, runLeasedCalls(t, l, 200), "a new lease restores no expired token")
}

func TestRejectionIsCachedUntilRetryTime(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	l := f.newLeased(weir.PerSecond(1), 100)
	require.True(t, decideCost(t, f.newBucket(weir.PerSecond(1), 100), 100).Allowed)
	require.Equal(t, 3*time.Second, decideCost(t, l, 3).RetryAfter)
	roundTrips := countRoundTrips(f.client)
	f.setClock(time.Second)
	for range 100 {
		require.Equal(t, weir.Decision{RetryAfter: 2 * time.Second, ResetAfter: 99 * time.Second}, decideCost(t, l, 3))
	}
	assert.Zero(t, roundTrips.Load())
	assert.True(t, decideCost(t, l, 1).Allowed, "the cached rejection does not apply to a smaller cost")
}

func TestLeasedPausesOnEmptyBucket(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	l := f.newLeased(weir.PerSecond(1e6), 0)
	require.True(t, decideCost(t, l, 1e6).Allowed)
	assert.Equal(t, 10*time.Millisecond, decideCost(t, l, 1).RetryAfter)
	f.setClock(10 * time.Millisecond)
	assert.Equal(t, 10_000, runLeasedCalls(t, l, 11_000))
}

func TestLeaseServesDuringOutageUntilExhausted(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	l := f.newLeased(weir.PerHour(1000), 0)
	runLeasedCalls(t, l, 100)
	held := l.WaitForRenewal("k")
	require.Positive(t, held)
	require.NoError(t, f.client.Close())
	assert.Equal(t, held, runLeasedCalls(t, l, held))
	_, err := l.Decide(t.Context(), "k", 1)
	require.ErrorIs(t, err, redislimit.ErrUnavailable)
}

// Nodes that idle and burst at random must fit a bucket a tenth larger: that is
// the bound on every interval.
func TestLeasesStayWithinIntervalBound(t *testing.T) {
	const burst = 400
	f, rate, random := newFixture(t, startAnyServer(t)), weir.PerSecond(300), rand.New(rand.NewPCG(1, 2))
	var nodes []*redislimit.Leased
	for range 8 {
		nodes = append(nodes, f.newLeased(rate, burst))
	}
	bound := &bucketModel{rate: rate}
	minRemaining := burst
	for round := range scaleIterations(60) {
		now := f.readClock() + time.Duration(random.IntN(1500))*time.Millisecond
		f.setClock(now)
		for _, i := range random.Perm(len(nodes)) {
			admittedCount := runLeasedCalls(t, nodes[i], random.IntN([]int{15, 150}[round%2]))
			d := decideOnModel(bound, burst+burst/10, now, admittedCount, true)
			require.True(t, d.Allowed, "round %d", round)
			minRemaining = min(minRemaining, d.Remaining)
		}
	}
	assert.Less(t, minRemaining, burst/10, "the nodes never exceeded Burst, so the bound was not exercised")
}

func TestLeaseTableOverflowPreservesUsage(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	l := f.buildLimiter(kinds["leased"], redislimit.BucketConfig{Rate: weir.PerHour(1000), MaxKeys: 16}).(*redislimit.Leased)
	require.True(t, decideKey(t, l, "exhausted", 1000).Allowed)
	runLeasedCalls(t, l, 100)
	held := l.WaitForRenewal("k")
	for i := range scaleIterations(2000) {
		f.now.Add(1)
		require.True(t, decideKey(t, l, strconv.Itoa(i), 1).Allowed)
	}
	assert.LessOrEqual(t, l.CountLeases(), 16)
	assert.False(t, decideKey(t, l, "exhausted", 1).Allowed)
	assert.Equal(t, held, l.WaitForRenewal("k"), "a lease in use outlives keys seen once")
}
