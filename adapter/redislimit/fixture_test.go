package redislimit_test

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/redislimit"
)

// origin is a fixture's time zero, since the Unix epoch: a midnight far enough
// ahead that no key really expires.
const origin = 47_500 * 24 * time.Hour

const year = 365 * 24 * time.Hour

type limiter interface {
	Decide(ctx context.Context, key string, n int) (weir.Decision, error)
	WaitN(ctx context.Context, key string, n int) error
	CountWaiters() int
	UseClock(readClock func() time.Duration)
}

// A kind builds one of the limiters from the fields that they all have.
type kind func(redis.UniversalClient, redislimit.BucketConfig) (limiter, error)

var kinds = map[string]kind{
	"bucket": func(c redis.UniversalClient, cfg redislimit.BucketConfig) (limiter, error) {
		return redislimit.NewBucket(c, cfg)
	},
	"leased": func(c redis.UniversalClient, cfg redislimit.BucketConfig) (limiter, error) {
		return redislimit.NewLeased(c, cfg)
	},
	"window": func(c redis.UniversalClient, cfg redislimit.BucketConfig) (limiter, error) {
		return redislimit.NewWindow(c, redislimit.WindowConfig{
			Name: cfg.Name, Rate: cfg.Rate, Timeout: cfg.Timeout, Fallback: cfg.Fallback, OnOutage: cfg.OnOutage, KeyPrefix: cfg.KeyPrefix,
		})
	},
}

func forEachKind(t *testing.T, test func(*testing.T, kind)) {
	for name, k := range kinds {
		t.Run(name, func(t *testing.T) { test(t, k) })
	}
}

// buildLimiter returns a limiter, named after the test and with testTimeout unless cfg says otherwise.
func (k kind) buildLimiter(t *testing.T, client redis.UniversalClient, cfg redislimit.BucketConfig) limiter {
	cfg.Name, cfg.Timeout = cmp.Or(cfg.Name, t.Name()), cmp.Or(cfg.Timeout, testTimeout)
	l, err := k(client, cfg)
	require.NoError(t, err)
	return l
}

// A fixture is a server and limiters on a clock that the test sets.
type fixture struct {
	t      *testing.T
	client *redis.Client
	now    atomic.Int64
}

func newFixture(t *testing.T, client *redis.Client) *fixture {
	f := &fixture{t: t, client: client}
	f.setClock(0)
	return f
}

func (f *fixture) setClock(now time.Duration) {
	f.now.Store(int64(now))
	micros := origin.Microseconds() + now.Microseconds()
	require.NoError(f.t, f.client.HSet(f.t.Context(), redislimit.ClockKey, "s", micros/1e6, "us", micros%1e6).Err())
}

func (f *fixture) readClock() time.Duration { return time.Duration(f.now.Load()) }

func (f *fixture) buildLimiter(k kind, cfg redislimit.BucketConfig) limiter {
	l := k.buildLimiter(f.t, f.client, cfg)
	l.UseClock(f.readClock)
	return l
}

func (f *fixture) newBucket(rate weir.Rate, burst int) *redislimit.Bucket {
	return f.buildLimiter(kinds["bucket"], redislimit.BucketConfig{Rate: rate, Burst: burst}).(*redislimit.Bucket)
}

func (f *fixture) newLeased(rate weir.Rate, burst int) *redislimit.Leased {
	return f.buildLimiter(kinds["leased"], redislimit.BucketConfig{Rate: rate, Burst: burst}).(*redislimit.Leased)
}

func (f *fixture) newWindow(rate weir.Rate, buckets int) *redislimit.Window {
	w, err := redislimit.NewWindow(f.client, redislimit.WindowConfig{Name: f.t.Name(), Rate: rate, Buckets: buckets, Timeout: testTimeout})
	require.NoError(f.t, err)
	w.UseClock(f.readClock)
	return w
}

// decideCost requests n of the key "k".
func decideCost(t *testing.T, l limiter, n int) weir.Decision {
	t.Helper()
	return decideKey(t, l, "k", n)
}

func decideKey(t *testing.T, l limiter, key string, n int) weir.Decision {
	t.Helper()
	d, err := l.Decide(t.Context(), key, n)
	assert.NoError(t, err)
	return d
}

// countAdmissions runs concurrent callers, each making calls of cost 1, and returns how many were admitted.
func countAdmissions(t *testing.T, l limiter, callers, calls int) int {
	var admittedCount atomic.Int32
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			for range calls {
				if decideCost(t, l, 1).Allowed {
					admittedCount.Add(1)
				}
			}
		})
	}
	wg.Wait()
	return int(admittedCount.Load())
}

// A roundTripHook intercepts a client's round trips that run scripts, pipelined or not.
type roundTripHook func(ctx context.Context, cmds []redis.Cmder, next redis.ProcessPipelineHook) error

func (roundTripHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h roundTripHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	pipelineHook := h.ProcessPipelineHook(func(ctx context.Context, cmds []redis.Cmder) error { return next(ctx, cmds[0]) })
	return func(ctx context.Context, cmd redis.Cmder) error { return pipelineHook(ctx, []redis.Cmder{cmd}) }
}

func (h roundTripHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if !strings.HasPrefix(cmds[0].Name(), "eval") {
			return next(ctx, cmds)
		}
		return h(ctx, cmds, next)
	}
}

// countRoundTrips counts client's round roundTrips from now on.
func countRoundTrips(client *redis.Client) *atomic.Int32 {
	var roundTrips atomic.Int32
	client.AddHook(roundTripHook(func(ctx context.Context, cmds []redis.Cmder, next redis.ProcessPipelineHook) error {
		roundTrips.Add(1)
		return next(ctx, cmds)
	}))
	return &roundTrips
}

// A helloHook replies to the limiter's HELLO with its own entries.
type helloHook map[string]any

func (helloHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (helloHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h helloHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() != "hello" || len(cmd.Args()) > 1 {
			return next(ctx, cmd)
		}
		cmd.(*redis.MapStringInterfaceCmd).SetVal(h)
		return nil
	}
}

// receiveValue returns the next value of a channel, or fails after testTimeout.
func receiveValue[T any](t *testing.T, values <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-values:
	case <-time.After(testTimeout):
		require.FailNow(t, "no value within testTimeout")
	}
	return value
}

// contextWithTimeout returns a context that is also cancelled when the test ends.
func contextWithTimeout(t *testing.T, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

// A resetter is a Bucket or a Window.
type resetter interface {
	Reset(ctx context.Context, key string) error
}

// forEachExactKind runs test for a Bucket and a Window.
func forEachExactKind(t *testing.T, test func(*testing.T, kind)) {
	for _, name := range []string{"bucket", "window"} {
		t.Run(name, func(t *testing.T) { test(t, kinds[name]) })
	}
}
