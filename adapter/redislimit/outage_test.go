package redislimit_test

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/redislimit"
	"github.com/weir/weir/atomicbucket"
)

// A fakeServer is a client with no network, for tests in a synctest bubble. Every key
// has its whole quota. Like a default client, it ignores its context.
type fakeServer struct {
	client           *redis.Client
	delay            atomic.Int64 // of each round trip
	isFailing        atomic.Bool
	roundTrips, runs atomic.Int32
}

var errInjected = errors.New("injected failure")

func newFakeServer(t *testing.T) *fakeServer {
	f := &fakeServer{client: redis.NewClient(&redis.Options{
		Addr:   "127.0.0.1:0", // a host name would be looked up
		Dialer: func(context.Context, string, string) (net.Conn, error) { return nil, errInjected },
	})}
	t.Cleanup(func() { f.client.Close() })
	f.client.AddHook(helloHook{})
	f.client.AddHook(roundTripHook(func(_ context.Context, cmds []redis.Cmder, _ redis.ProcessPipelineHook) error {
		f.roundTrips.Add(1)
		f.runs.Add(int32(len(cmds)))
		select {
		case <-time.After(time.Duration(f.delay.Load())):
		case <-t.Context().Done():
		}
		if f.isFailing.Load() {
			return errInjected
		}
		for _, cmd := range cmds {
			cmd.(interface{ SetVal(string) }).SetVal(encodeWords(5, 0, 0, 0, 0, 0))
		}
		return nil
	}))
	return f
}

var fakeConfig = redislimit.BucketConfig{Rate: weir.PerHour(10), Timeout: time.Second}

// forEachFakedKind runs test in a synctest bubble, which also fails on a leaked goroutine.
func forEachFakedKind(t *testing.T, test func(*testing.T, *fakeServer, kind)) {
	forEachKind(t, func(t *testing.T, k kind) {
		synctest.Test(t, func(t *testing.T) { test(t, newFakeServer(t), k) })
	})
}

func newLocalLimiter(t *testing.T, perHour int) weir.Keyed[string] {
	local, err := atomicbucket.NewKeyed[string](atomicbucket.Config{Rate: weir.PerHour(perHour)}, 1000)
	require.NoError(t, err)
	return local
}

func TestCallerReturnsAtOwnDeadline(t *testing.T) {
	forEachFakedKind(t, func(t *testing.T, f *fakeServer, k kind) {
		l := k.buildLimiter(t, f.client, fakeConfig)
		f.delay.Store(int64(time.Hour))
		for deadline, expected := range map[time.Duration]time.Duration{time.Millisecond: time.Millisecond, 50 * time.Millisecond: 50 * time.Millisecond, time.Minute: time.Second} {
			go func() {
				ctx, cancel := context.WithTimeout(t.Context(), deadline)
				defer cancel()
				start := time.Now()
				d, err := l.Decide(ctx, "k", 1)
				assert.Equal(t, expected, time.Since(start))
				assert.Zero(t, d)
				assert.True(t, errors.Is(err, redislimit.ErrUnavailable) && errors.Is(err, context.DeadlineExceeded), err)
			}()
		}
		time.Sleep(time.Minute)
	})
}

func TestCancelledCallIsNotSentAndFailsNoOther(t *testing.T) {
	forEachFakedKind(t, func(t *testing.T, f *fakeServer, k kind) {
		l := k.buildLimiter(t, f.client, fakeConfig)
		f.delay.Store(int64(100 * time.Millisecond))
		ctx, cancel := context.WithCancel(t.Context())
		for _, key := range []string{"a", "b", "c", "d", "e"} { // enough that the last batch is held
			go func() { assert.True(t, decideKey(t, l, key, 1).Allowed) }()
			synctest.Wait()
		}
		time.AfterFunc(time.Microsecond, cancel)
		_, err := l.Decide(ctx, "left", 1)
		require.Equal(t, context.Canceled, err)
		time.Sleep(time.Second)
		assert.EqualValues(t, 5, f.runs.Load())
		assert.Less(t, f.roundTrips.Load(), int32(5))
	})
}

func TestHungRoundTripsDelayNoLaterCall(t *testing.T) {
	forEachFakedKind(t, func(t *testing.T, f *fakeServer, k kind) {
		cfg := fakeConfig
		cfg.OnOutage = func(err error) { t.Errorf("the server has replied since: %v", err) }
		l := k.buildLimiter(t, f.client, cfg)
		f.delay.Store(int64(time.Hour))
		for range 10 {
			go func() { _, _ = l.Decide(t.Context(), "k", 1) }()
			time.Sleep(10 * time.Millisecond)
		}
		f.delay.Store(0)
		start := time.Now()
		assert.True(t, decideCost(t, l, 1).Allowed)
		assert.LessOrEqual(t, time.Since(start), time.Millisecond)
		time.Sleep(time.Minute)
	})
}

func TestFallbackWaitsForOneTimeoutAndRecovers(t *testing.T) {
	forEachFakedKind(t, func(t *testing.T, f *fakeServer, k kind) {
		cfg, events := fakeConfig, make(chan error, 10)
		cfg.Fallback, cfg.OnOutage = newLocalLimiter(t, 3), func(err error) { events <- err }
		l, start := k.buildLimiter(t, f.client, cfg), time.Now()

		f.delay.Store(int64(time.Hour))
		assert.Equal(t, 3, countAdmissions(t, l, 1, 100))
		assert.Equal(t, time.Second, time.Since(start))
		require.ErrorIs(t, <-events, redislimit.ErrUnavailable)

		for range 1000 {
			time.Sleep(10 * time.Millisecond)
			require.False(t, decideCost(t, l, 1).Allowed)
		}
		time.Sleep(10 * time.Millisecond) // for the last probe to be sent
		assert.InDelta(t, 42, f.roundTrips.Load(), 1, "four probes a second")
		assert.Empty(t, events)

		f.delay.Store(0)
		time.Sleep(250 * time.Millisecond)
		assert.False(t, decideCost(t, l, 1).Allowed)
		require.NoError(t, <-events)
		assert.True(t, decideCost(t, l, 1).Allowed)
		time.Sleep(time.Minute)
		assert.Empty(t, events)
	})
}

func TestShortDeadlineUsesFallbackWithoutOutage(t *testing.T) {
	forEachFakedKind(t, func(t *testing.T, f *fakeServer, k kind) {
		cfg := fakeConfig
		cfg.Fallback, cfg.OnOutage = newLocalLimiter(t, 3), func(err error) { t.Error(err) }
		l := k.buildLimiter(t, f.client, cfg)
		f.delay.Store(int64(100 * time.Millisecond))
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		d, err := l.Decide(ctx, "k", 1)
		require.NoError(t, err)
		assert.Equal(t, 2, d.Remaining)
		assert.Equal(t, 9, decideCost(t, l, 1).Remaining)
	})
}

func TestBlockedOnOutageMergesReports(t *testing.T) {
	forEachFakedKind(t, func(t *testing.T, f *fakeServer, k kind) {
		cfg, events := fakeConfig, make(chan error)
		cfg.OnOutage = func(err error) { events <- err }
		l := k.buildLimiter(t, f.client, cfg)
		for range 100 {
			f.isFailing.Store(true)
			_, err := l.Decide(t.Context(), "k", 1)
			require.ErrorIs(t, err, errInjected)
			f.isFailing.Store(false)
			assert.True(t, decideCost(t, l, 1).Allowed)
		}
		for range 2 { // the bubble fails if a third report is left blocked
			require.ErrorIs(t, <-events, errInjected)
			require.NoError(t, <-events)
		}
	})
}

func TestCostAboveFallbackCapacityIsUnavailable(t *testing.T) {
	forEachFakedKind(t, func(t *testing.T, f *fakeServer, k kind) {
		cfg := fakeConfig
		cfg.Fallback = newLocalLimiter(t, 3)
		l := k.buildLimiter(t, f.client, cfg)
		f.isFailing.Store(true)
		for range 2 { // before the outage is known, and after
			d, err := l.Decide(t.Context(), "k", 4)
			require.ErrorIs(t, err, redislimit.ErrUnavailable)
			assert.Zero(t, d)
		}
		require.ErrorIs(t, l.WaitN(t.Context(), "k", 4), redislimit.ErrUnavailable)
		assert.True(t, decideCost(t, l, 3).Allowed)
		time.Sleep(time.Minute)
	})
}

func TestZeroAndInvalidCostsNeedNoServer(t *testing.T) {
	for _, fallback := range []int{0, 3, 100} {
		forEachFakedKind(t, func(t *testing.T, f *fakeServer, k kind) {
			cfg := fakeConfig
			if fallback > 0 {
				cfg.Fallback = newLocalLimiter(t, fallback)
			}
			l, start := k.buildLimiter(t, f.client, cfg), time.Now()
			f.delay.Store(int64(time.Hour))
			require.NoError(t, l.WaitN(t.Context(), "k", 0))
			require.ErrorIs(t, l.WaitN(t.Context(), "k", 11), weir.ErrCost)
			require.ErrorIs(t, l.WaitN(t.Context(), "k", -1), weir.ErrCost)
			assert.Zero(t, time.Since(start))

			for _, n := range []int{11, -1} {
				assert.Equal(t, weir.Decision{Remaining: fallback, RetryAfter: weir.Never}, decideCost(t, l, n))
				assert.Equal(t, weir.Decision{Allowed: true, Remaining: fallback}, decideCost(t, l, 0))
			}
			assert.Equal(t, cfg.Timeout, time.Since(start), "only the first waits")
			time.Sleep(time.Minute)
		})
	}
}

func TestPeekOnFallbackAcquiresNothing(t *testing.T) {
	f := newFakeServer(t)
	f.isFailing.Store(true)
	b := kinds["bucket"].buildLimiter(t, f.client, redislimit.BucketConfig{Rate: fakeConfig.Rate, Fallback: newLocalLimiter(t, 3)}).(peeker)
	for range 2 {
		d, err := b.Peek(t.Context(), "k", 1)
		require.NoError(t, err)
		assert.Equal(t, weir.Decision{Allowed: true, Remaining: 3}, d)
	}
}

func TestUnresponsiveServerTimesOutForEveryClient(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		address := listenOnLoopback(t).Addr().String() // connects, but never replies
		for _, client := range []redis.UniversalClient{
			redis.NewClient(&redis.Options{Addr: address, ReadTimeout: -1}),
			redis.NewClient(&redis.Options{Addr: address, ReadTimeout: -1, ContextTimeoutEnabled: true}),
			redis.NewClient(&redis.Options{Addr: address, ReadTimeout: -2, ContextTimeoutEnabled: true}),
			redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{address}, ReadTimeout: -1}),
		} {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			_, err := k.buildLimiter(t, client, redislimit.BucketConfig{Rate: fakeConfig.Rate, Timeout: time.Hour}).Decide(ctx, "k", 1)
			cancel()
			require.ErrorIs(t, err, redislimit.ErrUnavailable)

			_, err = k.buildLimiter(t, client, redislimit.BucketConfig{Rate: fakeConfig.Rate, Timeout: 50 * time.Millisecond}).Decide(t.Context(), "k", 1)
			require.ErrorIs(t, err, redislimit.ErrUnavailable)
			client.Close()
		}
	})
}
