package redislimit_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/redislimit"
)

// startWaiter calls WaitN for the key "k" in a goroutine, and returns once it is queued.
func startWaiter(t *testing.T, l limiter, n int) (<-chan error, context.CancelFunc) {
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	result, waiterCount := make(chan error, 1), l.CountWaiters()
	go func() { result <- l.WaitN(ctx, "k", n) }()
	waitUntil(t, "the waiter is queued", func() bool { return l.CountWaiters() > waiterCount })
	return result, cancel
}

// waitForClaim waits until a claim on the key "k" covers its remaining quota.
func waitForClaim(t *testing.T, observer limiter) {
	t.Helper()
	waitUntil(t, "the claim is stored", func() bool { return decideCost(t, observer, 0).Remaining == 0 })
}

// A waitFixture has a stopped clock, and limiters of 100 per hour that act as separate processes.
type waitFixture struct {
	*fixture
	first, second limiter
	observer      limiter // a Bucket or a Window
}

func forEachWaitFixture(t *testing.T, test func(*testing.T, waitFixture)) {
	for name, k := range kinds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, cfg := newFixture(t, startAnyServer(t)), redislimit.BucketConfig{Rate: weir.PerHour(100)}
			observerKind := k
			if name == "leased" {
				observerKind = kinds["bucket"]
			}
			test(t, waitFixture{f, f.buildLimiter(k, cfg), f.buildLimiter(k, cfg), f.buildLimiter(observerKind, cfg)})
		})
	}
}

func TestWaitServesInArrivalOrder(t *testing.T) {
	forEachWaitFixture(t, func(t *testing.T, f waitFixture) {
		require.True(t, decideCost(t, f.observer, 95).Allowed)
		var results []<-chan error
		for _, n := range []int{90, 5, 100, 1} {
			result, _ := startWaiter(t, f.first, n)
			results = append(results, result)
		}
		waitForClaim(t, f.observer)
		assert.False(t, decideCost(t, f.observer, 1).Allowed, "Decide does not overtake")
		assert.Equal(t, 4, f.first.CountWaiters(), "a cost that fits does not overtake")
		for _, group := range [][]<-chan error{results[:2], results[2:3], results[3:]} {
			waiterCount := f.first.CountWaiters()
			require.NoError(t, f.observer.(resetter).Reset(t.Context(), "k"))
			for _, result := range group {
				require.NoError(t, receiveValue(t, result))
			}
			assert.Equal(t, waiterCount-len(group), f.first.CountWaiters())
		}
	})
}

func TestWaitOrdersProcessesAndCancellationConsumesNothing(t *testing.T) {
	forEachWaitFixture(t, func(t *testing.T, f waitFixture) {
		require.True(t, decideCost(t, f.observer, 60).Allowed)
		head, cancelHead := startWaiter(t, f.first, 100)
		waitForClaim(t, f.observer)
		successor, cancelSuccessor := startWaiter(t, f.first, 90)
		remote, _ := startWaiter(t, f.second, 10)

		cancelHead()
		require.Equal(t, context.Canceled, receiveValue(t, head))
		time.Sleep(300 * time.Millisecond) // one poll of the second process
		require.Empty(t, remote, "the successor inherits the head's position")

		cancelSuccessor()
		require.Equal(t, context.Canceled, receiveValue(t, successor))
		require.NoError(t, receiveValue(t, remote))
		assert.Equal(t, 30, decideCost(t, f.observer, 0).Remaining)
	})
}

func TestWaitCancelledDuringAcquisitionIsRefunded(t *testing.T) {
	forEachWaitFixture(t, func(t *testing.T, f waitFixture) {
		require.True(t, decideCost(t, f.observer, 10).Allowed)
		var isIntercepted atomic.Bool
		applied, release := make(chan struct{}), make(chan struct{})
		f.client.AddHook(roundTripHook(func(ctx context.Context, cmds []redis.Cmder, next redis.ProcessPipelineHook) error {
			err := next(ctx, cmds)
			if !isIntercepted.Swap(true) {
				close(applied)
				<-release
			}
			return err
		}))
		result, cancel := startWaiter(t, f.first, 50)
		receiveValue(t, applied)
		require.Equal(t, 40, decideCost(t, f.observer, 0).Remaining)
		cancel()
		require.Equal(t, context.Canceled, receiveValue(t, result))
		close(release)
		waitUntil(t, "the cost is refunded", func() bool { return decideCost(t, f.observer, 0).Remaining == 90 })
	})
}

func TestWaitDeadlineCountsWaitersAheadAndLeavesNoClaim(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	b := f.newBucket(weir.PerMinute(1), 10)
	require.True(t, decideCost(t, b, 9).Allowed)
	require.ErrorIs(t, b.WaitN(contextWithTimeout(t, time.Minute), "k", 3), weir.ErrDeadline)
	require.Equal(t, 1, decideCost(t, b, 0).Remaining)
	startWaiter(t, b, 10)
	require.ErrorIs(t, b.WaitN(contextWithTimeout(t, 5*time.Minute), "k", 1), weir.ErrDeadline)
}

func TestChargeAndRefundRescheduleWaiters(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	b := f.newBucket(weir.PerMinute(1), 10)
	require.True(t, decideCost(t, b, 9).Allowed)
	ctx, withDeadline := contextWithTimeout(t, time.Hour), make(chan error, 1)
	go func() { withDeadline <- b.WaitN(ctx, "k", 2) }()
	waitForClaim(t, b)
	withoutDeadline, _ := startWaiter(t, b, 2)
	require.NoError(t, b.Charge(t.Context(), "k", 100))
	require.ErrorIs(t, receiveValue(t, withDeadline), weir.ErrDeadline)
	require.NoError(t, b.Refund(t.Context(), "k", 101))
	require.NoError(t, receiveValue(t, withoutDeadline))
}

func TestClaimOfStoppedProcessExpires(t *testing.T) {
	forEachExactKind(t, func(t *testing.T, k kind) {
		f, cfg := newFixture(t, startAnyServer(t)), redislimit.BucketConfig{Rate: weir.PerHour(100)}
		observer, client := f.buildLimiter(k, cfg), newClient(t, f.client.Options().Addr)
		stopped := k.buildLimiter(t, client, cfg)
		stopped.UseClock(f.readClock)
		require.True(t, decideCost(t, observer, 60).Allowed)
		startWaiter(t, stopped, 100)
		waitForClaim(t, observer)
		require.NoError(t, client.Close())
		f.setClock(1500 * time.Millisecond)
		assert.True(t, decideCost(t, observer, 40).Allowed)
	})
}

func TestProcessesPastMaxClaimsAreServed(t *testing.T) {
	const processCount = 256 + 4
	f, cfg := newFixture(t, startAnyServer(t)), redislimit.BucketConfig{Rate: weir.PerHour(1000)}
	observer := f.newBucket(cfg.Rate, 0)
	require.True(t, decideCost(t, observer, 1000).Allowed)
	results := make([]<-chan error, processCount)
	for i := range results {
		results[i], _ = startWaiter(t, f.newBucket(cfg.Rate, 0), 1)
	}
	require.NoError(t, observer.Refund(t.Context(), "k", processCount))
	for _, result := range results {
		require.NoError(t, <-result)
	}
	assert.Zero(t, decideCost(t, observer, 0).Remaining)
}

func TestWaitCatchUpIsLimitedTo50Milliseconds(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	b := f.newBucket(weir.PerSecond(100), 1)
	require.True(t, decideCost(t, b, 1).Allowed)
	for range 20 {
		startWaiter(t, b, 1)
	}
	for _, step := range []struct {
		now         time.Duration
		waiterCount int
	}{{35 * time.Millisecond, 17}, {40 * time.Millisecond, 16}, {time.Second, 10}} {
		f.setClock(step.now)
		waitUntil(t, "the due waiters return", func() bool { return b.CountWaiters() <= step.waiterCount })
		time.Sleep(30 * time.Millisecond) // several rounds
		require.Equal(t, step.waiterCount, b.CountWaiters())
	}
}

// runUntilCleanup runs work in a loop until the test ends.
func runUntilCleanup(t *testing.T, work func()) {
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	wg.Go(func() {
		for t.Context().Err() == nil {
			work()
		}
	})
}

func TestWaitForLargeCostIsNotStarved(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		t.Parallel()
		client, cfg := startRealServer(t).Client, redislimit.BucketConfig{Rate: weir.PerSecond(1000)}
		l := k.buildLimiter(t, client, cfg)
		require.NoError(t, l.WaitN(t.Context(), "k", 1000))
		for _, node := range []limiter{l, l, k.buildLimiter(t, client, cfg), k.buildLimiter(t, client, cfg)} {
			runUntilCleanup(t, func() { _ = node.WaitN(t.Context(), "k", 50) })
		}
		poller := k.buildLimiter(t, client, cfg)
		runUntilCleanup(t, func() {
			_, _ = poller.Decide(t.Context(), "k", 1)
			time.Sleep(time.Millisecond)
		})
		waitUntil(t, "the small costs are queued", func() bool { return l.CountWaiters() == 2 })
		require.NoError(t, l.WaitN(contextWithTimeout(t, 5*time.Second), "k", 500))
	})
}

// The burst covers a second, so that a stall of the test's process loses no tokens.
func TestWaitDeliversRateWhileWaitersAreCancelled(t *testing.T) {
	const rate = 500
	client, cfg := startRealServer(t).Client, redislimit.BucketConfig{Rate: weir.PerSecond(rate)}
	observer := kinds["bucket"].buildLimiter(t, client, cfg)
	beforeDrain := time.Now()
	require.True(t, decideCost(t, observer, rate).Allowed)
	afterDrain := time.Now()

	ctx, stop := context.WithCancel(t.Context())
	var delivered, cancelledCount atomic.Int64
	var wg sync.WaitGroup
	for nodeIndex := range 3 {
		node := kinds["bucket"].buildLimiter(t, client, cfg)
		for callerIndex := range 20 {
			wg.Go(func() {
				random := rand.New(rand.NewPCG(uint64(nodeIndex), uint64(callerIndex)))
				for ctx.Err() == nil {
					n, isPersistent := 1+random.IntN(5), nodeIndex == 0 && callerIndex == 0
					waitContext, cancel := context.WithCancel(ctx)
					if !isPersistent {
						time.AfterFunc(time.Duration(random.IntN(20))*time.Millisecond, cancel)
					}
					err := node.WaitN(waitContext, "k", n)
					cancel()
					switch {
					case err == nil:
						delivered.Add(int64(n))
					case errors.Is(err, context.Canceled):
						cancelledCount.Add(1)
					default:
						t.Errorf("WaitN returned %v", err)
						return
					}
				}
			})
		}
	}
	time.Sleep(1500 * time.Millisecond)
	stop()
	wg.Wait()
	assert.Greater(t, cancelledCount.Load(), delivered.Load())
	assert.LessOrEqual(t, float64(delivered.Load()), rate*time.Since(beforeDrain).Seconds())
	assert.Greater(t, float64(delivered.Load()), 0.8*1.5*rate)
	waitUntil(t, "every token was delivered or is still in the bucket", func() bool {
		refilled := int(rate * time.Since(afterDrain).Seconds())
		remaining := decideCost(t, observer, 0).Remaining
		require.Less(t, remaining, rate, "tokens were lost")
		return int(delivered.Load())+remaining >= refilled
	})
}

func TestWaitSharesRoundTripsWhenQuotaIsAvailable(t *testing.T) {
	forEachLimiter(t, weir.PerHour(1000), func(t *testing.T, f *fixture, l limiter) {
		decideCost(t, l, 0) // loads the script
		release := make(chan struct{})
		roundTrips := countRoundTrips(f.client)
		f.client.AddHook(roundTripHook(func(ctx context.Context, cmds []redis.Cmder, next redis.ProcessPipelineHook) error {
			<-release
			return next(ctx, cmds)
		}))
		var wg sync.WaitGroup
		for range 500 {
			wg.Go(func() { assert.NoError(t, l.WaitN(t.Context(), "k", 1)) })
		}
		waitUntil(t, "all waiters are queued", func() bool { return l.CountWaiters() == 500 })
		close(release)
		wg.Wait()
		assert.Less(t, roundTrips.Load(), int32(100), "500 waiters, and the renewals of a lease")
	})
}

func TestWaitUsesLease(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	l, roundTrips := f.newLeased(weir.PerHour(1e7), 0), countRoundTrips(f.client)
	for range 10_000 {
		require.NoError(t, l.WaitN(t.Context(), "k", 1))
		l.WaitForRenewal("k")
	}
	assert.Less(t, roundTrips.Load(), int32(30))
}

func TestWaitInOutageUsesFallbackInOrder(t *testing.T) {
	forEachFakedKind(t, func(t *testing.T, server *fakeServer, k kind) {
		cfg := fakeConfig
		cfg.Fallback = newLocalLimiter(t, 3)
		l, start := k.buildLimiter(t, server.client, cfg), time.Now()
		server.isFailing.Store(true)
		var wg sync.WaitGroup
		for _, c := range []struct {
			cost     int
			expected time.Duration
		}{{3, 0}, {2, 40 * time.Minute}, {1, time.Hour}} {
			wg.Go(func() {
				err := l.WaitN(t.Context(), "k", c.cost)
				assert.InDelta(t, c.expected, time.Since(start), float64(time.Millisecond))
				assert.NoError(t, err)
			})
			synctest.Wait()
		}
		require.ErrorIs(t, l.WaitN(contextWithTimeout(t, time.Minute), "k", 1), weir.ErrDeadline)
		wg.Wait()
		synctest.Sleep(time.Minute)
	})
}

func TestWaitOnHungServerReturnsByDeadlineOrTimeout(t *testing.T) {
	forEachFakedKind(t, func(t *testing.T, server *fakeServer, k kind) {
		l := k.buildLimiter(t, server.client, fakeConfig)
		server.delay.Store(int64(time.Hour))
		for _, timeout := range []time.Duration{time.Millisecond, time.Minute} {
			start := time.Now()
			require.ErrorIs(t, l.WaitN(contextWithTimeout(t, timeout), "k", 1), redislimit.ErrUnavailable)
			assert.Equal(t, min(timeout, fakeConfig.Timeout), time.Since(start))
			synctest.Sleep(time.Minute)
		}
	})
}

func TestWaitSurvivesOutageBeforeItIsDue(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	b := f.newBucket(weir.PerHour(100), 0)
	require.True(t, decideCost(t, b, 60).Allowed)
	result, _ := startWaiter(t, b, 100)
	waitForClaim(t, b)
	var hasFailed atomic.Bool
	f.client.AddHook(roundTripHook(func(ctx context.Context, cmds []redis.Cmder, next redis.ProcessPipelineHook) error {
		if !hasFailed.Swap(true) {
			return errInjected
		}
		return next(ctx, cmds)
	}))
	waitUntil(t, "a renewal of the claim fails", hasFailed.Load)
	f.setClock(time.Hour)
	require.NoError(t, receiveValue(t, result))
}

func TestWaitCatchUpIsSharedByProcesses(t *testing.T) {
	f := newFixture(t, startAnyServer(t))
	first, second := f.newBucket(weir.PerSecond(1000), 1), f.newBucket(weir.PerSecond(1000), 1)
	require.True(t, decideCost(t, first, 1).Allowed)
	for range 25 {
		startWaiter(t, first, 1)
		startWaiter(t, second, 1)
	}
	waitUntil(t, "both processes hold a claim", func() bool { return len(f.readStoredWords(f.findOnlyKey("bucket"))) == 12 })
	f.setClock(40 * time.Millisecond)
	countWaiters := func() int { return first.CountWaiters() + second.CountWaiters() }
	waitUntil(t, "40 ms of refill is delivered", func() bool { return countWaiters() <= 10 })
	time.Sleep(30 * time.Millisecond) // several rounds
	assert.Equal(t, 10, countWaiters())
	assert.False(t, decideCost(t, first, 1).Allowed)
}
