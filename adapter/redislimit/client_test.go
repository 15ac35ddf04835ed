package redislimit_test

import (
	"context"
	"fmt"
	"net"
	"strconv"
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

// runConcurrentKeys decides cost 1 for 64 keys concurrently, and returns each key's Remaining.
func runConcurrentKeys(t *testing.T, l limiter) []int {
	remaining := make([]int, 64)
	var wg sync.WaitGroup
	for i := range remaining {
		wg.Go(func() { remaining[i] = decideKey(t, l, strconv.Itoa(i), 1+i%3).Remaining })
	}
	wg.Wait()
	return remaining
}

// countMultiKeyCommands counts client's script invocations with several keys from now on.
func countMultiKeyCommands(client *redis.Client) *atomic.Int32 {
	var count atomic.Int32
	client.AddHook(roundTripHook(func(ctx context.Context, cmds []redis.Cmder, next redis.ProcessPipelineHook) error {
		if cmds[0].Args()[2].(int) > 1 {
			count.Add(1)
		}
		return next(ctx, cmds)
	}))
	return &count
}

// checkConcurrentKeys checks rounds of runConcurrentKeys on a limiter of 1e6, until isDone.
func checkConcurrentKeys(t *testing.T, l limiter, isDone func(roundCount int) bool) {
	for round := 1; !isDone(round - 1); round++ {
		require.Less(t, round, 5000)
		for i, remaining := range runConcurrentKeys(t, l) {
			require.Equal(t, 1_000_000-round*(1+i%3), remaining, "key %d", i)
		}
	}
}

var slowConfig = redislimit.BucketConfig{Name: "n", Rate: weir.Rate{Count: 1e6, Per: 10 * year}}

func TestKeysShareCommandOnStandaloneServer(t *testing.T) {
	forEachExactKind(t, func(t *testing.T, k kind) {
		f := newFixture(t, startRealServer(t).Client)
		l, multiKeyCount := f.buildLimiter(k, slowConfig), countMultiKeyCommands(f.client)
		for _, kindName := range []string{"bucket", "window"} {
			require.NoError(t, f.client.RPush(t.Context(), "weir:{}:"+kindName+":1:n:list", "x").Err())
		}
		runUntilCleanup(t, func() {
			_, err := l.Decide(context.Background(), "list", 1)
			assert.ErrorIs(t, err, redislimit.ErrFormat)
		})
		runUntilCleanup(t, func() { assert.NoError(t, l.(resetter).Reset(context.Background(), "other")) })
		checkConcurrentKeys(t, l, func(int) bool {
			require.NoError(t, f.client.ScriptFlush(t.Context()).Err())
			return multiKeyCount.Load() >= 20
		})
	})
}

func TestKeysShareNoCommandBehindProxy(t *testing.T) {
	f := newFixture(t, startRealServer(t).Client)
	f.client.AddHook(helloHook{"server": "redis", "mode": "standalone", "id": nil})
	multiKeyCount := countMultiKeyCommands(f.client)
	checkConcurrentKeys(t, f.buildLimiter(kinds["bucket"], slowConfig), func(roundCount int) bool { return roundCount == 20 })
	assert.Zero(t, multiKeyCount.Load())
}

// A sharded service can identify itself as standalone, and reply CROSSSLOT.
func TestKeysAreSeparatedAfterCrossSlot(t *testing.T) {
	f := newFixture(t, startRealServer(t).Client)
	multiKeyCount := countMultiKeyCommands(f.client)
	f.client.AddHook(roundTripHook(func(ctx context.Context, cmds []redis.Cmder, next redis.ProcessPipelineHook) error {
		if cmds[0].Args()[2].(int) > 1 {
			return serverError("CROSSSLOT Keys in request don't hash to the same slot")
		}
		return next(ctx, cmds)
	}))
	l := f.buildLimiter(kinds["bucket"], slowConfig)
	checkConcurrentKeys(t, l, func(int) bool { return multiKeyCount.Load() > 0 })
	before := multiKeyCount.Load()
	runConcurrentKeys(t, l)
	assert.Equal(t, before, multiKeyCount.Load())
}

// A serverError is an error reply.
type serverError string

func (e serverError) Error() string { return string(e) }
func (serverError) RedisError()     {}

func TestManyLimitsShareOneScriptPerAlgorithm(t *testing.T) {
	s := startRealServer(t)
	for count := range 600 {
		for _, k := range kinds {
			decideCost(t, k.buildLimiter(t, s.Client, redislimit.BucketConfig{Rate: weir.PerMinute(1 + count)}), 1)
		}
	}
	assert.Contains(t, s.Info(t.Context(), "errorstats").Val(), "errorstat_NOSCRIPT:count=2\r")
}

func TestDecideAllocatesAtMost12Times(t *testing.T) {
	address := startRealServer(t).Options().Addr
	forEachExactKind(t, func(t *testing.T, k kind) {
		for _, honoursDeadlines := range []bool{false, true} {
			client := redis.NewClient(&redis.Options{Addr: address, ContextTimeoutEnabled: honoursDeadlines})
			l, ctx := k.buildLimiter(t, client, slowConfig), contextWithTimeout(t, time.Hour)
			for _, n := range []int{1, 1000} {
				allocations := testing.AllocsPerRun(200, func() { _, _ = l.Decide(ctx, "k", n) })
				if !isRaceEnabled {
					assert.LessOrEqual(t, allocations, 12.0, "n = %d", n)
				}
			}
			require.NoError(t, client.Close())
		}
	})
}

func TestKeyPrefixSatisfiesDocumentedACL(t *testing.T) {
	s := startRealServer(t)
	require.NoError(t, s.Do(t.Context(), "acl", "setuser", "shop", "on", ">test", "~shop:*", "+eval", "+evalsha", "+get", "+set", "+time").Err())
	client := redis.NewClient(&redis.Options{Addr: s.Options().Addr, Username: "shop", Password: "test"})
	defer client.Close()
	forEachKind(t, func(t *testing.T, k kind) {
		_, err := k.buildLimiter(t, client, redislimit.BucketConfig{Rate: weir.PerHour(9)}).Decide(t.Context(), "k", 1)
		require.ErrorContains(t, err, "NOPERM")

		l := k.buildLimiter(t, client, redislimit.BucketConfig{Rate: weir.PerHour(9), KeyPrefix: "shop:"})
		require.NoError(t, l.WaitN(t.Context(), "k", 2))
		assert.Equal(t, 6, decideCost(t, l, 1).Remaining)
		runConcurrentKeys(t, l)
		r, canReset := l.(resetter)
		if canReset {
			require.NoError(t, r.Reset(t.Context(), "k"))
			assert.Equal(t, 9, decideCost(t, l, 0).Remaining)
		}
	})
}

func TestKeyPrefixWithoutBracesEscapesHashTags(t *testing.T) {
	client := startAnyServer(t)
	for _, prefix := range []string{"shop:", "{shop}:"} {
		l := kinds["bucket"].buildLimiter(t, client, redislimit.BucketConfig{Name: "{n}", Rate: weir.PerHour(1), KeyPrefix: prefix})
		for _, key := range []string{"{a}", "%7Ba%7D"} {
			assert.True(t, decideKey(t, l, key, 1).Allowed)
		}
	}
	assert.ElementsMatch(t, []string{
		"shop:bucket:3:%7Bn%7D:%7Ba%7D", "shop:bucket:3:%7Bn%7D:%257Ba%257D", "{shop}:bucket:3:{n}:{a}", "{shop}:bucket:3:{n}:%7Ba%7D",
	}, client.Keys(t.Context(), "*").Val())
}

func TestInlineCallWithShortDeadlineReportsOnlyRealOutage(t *testing.T) {
	s := startRealServer(t)
	client := redis.NewClient(&redis.Options{Addr: s.Options().Addr, ContextTimeoutEnabled: true})
	defer client.Close()
	l, events := newMonitoredBucket(t, client, time.Second)
	require.True(t, isDecidedByServer(t, l, "k"))
	for _, isHung := range []bool{false, true} {
		s.sendSignal(t, "STOP")
		d, err := l.Decide(contextWithTimeout(t, 20*time.Millisecond), "k", 1)
		require.NoError(t, err)
		require.Less(t, d.Remaining, 100, "the Fallback decides")
		if isHung {
			require.ErrorIs(t, receiveValue(t, events), redislimit.ErrUnavailable)
		}
		s.sendSignal(t, "CONT")
		waitUntil(t, "the server decides", func() bool { return isDecidedByServer(t, l, "k") })
		if isHung {
			require.NoError(t, receiveValue(t, events))
		}
		time.Sleep(300 * time.Millisecond) // until another probe is allowed
		require.Empty(t, events)
	}
}

func TestWrappedClientsDecide(t *testing.T) {
	s := startRealServer(t)
	blocking, err := s.AutoPipeline()
	require.NoError(t, err)
	asynchronous, err := s.AsyncAutoPipeline()
	require.NoError(t, err)
	for i, client := range []redis.UniversalClient{blocking, asynchronous, struct{ redis.UniversalClient }{s.Client}, s} {
		l := kinds["window"].buildLimiter(t, client, redislimit.BucketConfig{Name: fmt.Sprint(i), Rate: slowConfig.Rate})
		checkConcurrentKeys(t, l, func(roundCount int) bool { return roundCount == 3 })
		assert.Equal(t, 999_999, decideCost(t, l, 1).Remaining)
	}
}

func TestLostReplyIsAppliedOnce(t *testing.T) {
	s := startRealServer(t)
	p := startProxy(t, s.Options().Addr)
	proxySlots := []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: p.address}}}}
	pipeliner, err := newClient(t, p.address).AutoPipeline()
	require.NoError(t, err)
	for name, client := range map[string]redis.UniversalClient{
		"single":       newClient(t, p.address),
		"inline":       redis.NewClient(&redis.Options{Addr: p.address, ContextTimeoutEnabled: true}),
		"autopipeline": pipeliner,
		"ring":         redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": p.address}}),
		"cluster": redis.NewClusterClient(&redis.ClusterOptions{
			ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) { return proxySlots, nil },
		}),
	} {
		t.Run(name, func(t *testing.T) {
			defer client.Close()
			cfg := redislimit.BucketConfig{Rate: weir.PerDay(100)}
			b := kinds["bucket"].buildLimiter(t, client, cfg).(*redislimit.Bucket)
			peekRemaining := func(key string) int {
				d, err := b.Peek(t.Context(), key, 1)
				require.NoError(t, err)
				return d.Remaining
			}
			expected := decideCost(t, b, 10).Remaining
			for change, operation := range map[int]func() error{
				-2: func() error { _, err := b.Decide(t.Context(), "k", 2); return err },
				-3: func() error { return b.WaitN(t.Context(), "k", 3) },
				-4: func() error { return b.Charge(t.Context(), "k", 4) },
				+1: func() error { return b.Refund(t.Context(), "k", 1) },
			} {
				p.dropCount.Store(10)
				require.ErrorIs(t, operation(), redislimit.ErrUnavailable)
				p.dropCount.Store(1) // a read is retried
				expected += change
				require.Equal(t, expected, peekRemaining("k"))
			}

			p.dropCount.Store(1000)
			var wg sync.WaitGroup
			for i := range 32 {
				wg.Go(func() { _, _ = b.Decide(t.Context(), strconv.Itoa(i), 1) })
			}
			wg.Wait()
			p.dropCount.Store(0)
			for i := range 32 {
				require.GreaterOrEqual(t, peekRemaining(strconv.Itoa(i)), 99)
			}
		})
	}
}

func TestErrorsWithoutEffectAreRetried(t *testing.T) {
	errs := []error{&net.OpError{Op: "dial", Err: errInjected}, redis.ErrPoolTimeout}
	for text := range strings.SplitSeq("LOADING x,READONLY x,MASTERDOWN x,NOREPLICAS x,CLUSTERDOWN x,TRYAGAIN x,ERR max number of clients reached", ",") {
		errs = append(errs, serverError(text))
	}
	address := startAnyServer(t).Options().Addr
	for _, injected := range errs {
		client, failureCount := newClient(t, address), new(atomic.Int32)
		client.AddHook(roundTripHook(func(ctx context.Context, cmds []redis.Cmder, next redis.ProcessPipelineHook) error {
			if failureCount.Add(-1) >= 0 {
				return injected
			}
			return next(ctx, cmds)
		}))
		l := kinds["bucket"].buildLimiter(t, client, redislimit.BucketConfig{Name: injected.Error(), Rate: weir.PerHour(10)})
		failureCount.Store(3)
		assert.Equal(t, 9, decideCost(t, l, 1).Remaining, injected)
		failureCount.Store(100)
		_, err := l.Decide(t.Context(), "k", 1)
		require.ErrorIs(t, err, injected)
		assert.Greater(t, failureCount.Load(), int32(90), "retries are bounded")
	}
}
