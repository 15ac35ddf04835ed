package peers_test

import (
	"context"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/redislimit"
	"github.com/weir/weir/bench/workload"
)

const redisCallerCount = 64

// redisNonLimitingConfig admits every call. Its rate is low enough that redis_rate's floating
// point registers each admission, so that both implementations write every one.
var redisNonLimitingConfig = redislimit.BucketConfig{Name: "bench", Rate: weir.PerSecond(100), Burst: 1e9}

// BenchmarkRedisSingle has one caller on one key, with a client that honours context deadlines.
// The bare script is weir's own command with no limiter around it; the empty script only returns.
func BenchmarkRedisSingle(b *testing.B) {
	w := redisWorkload{config: redisNonLimitingConfig, callerCount: 1, keyCount: 1, honoursDeadlines: true}
	w.runBenchmarks(b, redisWeir, redisRate, redisBareScript, redisEmptyScript)
}

// BenchmarkRedisSingleDefaultClient is the same with a client that ignores context deadlines.
// To return by the deadline, weir then needs a goroutine, as bare-script-goroutine has.
// redis_rate has none, and can overrun the deadline.
func BenchmarkRedisSingleDefaultClient(b *testing.B) {
	w := redisWorkload{config: redisNonLimitingConfig, callerCount: 1, keyCount: 1}
	w.runBenchmarks(b, redisWeir, redisRate, redisBareScriptOnGoroutine)
}

// BenchmarkRedisHot has 64 callers on one key, which admits every call.
func BenchmarkRedisHot(b *testing.B) { compareConcurrentRedis(b, redisNonLimitingConfig, 1) }

// BenchmarkRedisKeys has 64 callers on 10,000 keys, which admit every call.
func BenchmarkRedisKeys(b *testing.B) { compareConcurrentRedis(b, redisNonLimitingConfig, 10_000) }

// BenchmarkRedisOverLimit has 64 callers on one key, which rejects most calls.
func BenchmarkRedisOverLimit(b *testing.B) {
	compareConcurrentRedis(b, redislimit.BucketConfig{Name: "bench", Rate: weir.PerSecond(1000), Burst: 1000}, 1)
}

func compareConcurrentRedis(b *testing.B, cfg redislimit.BucketConfig, keyCount int) {
	w := redisWorkload{config: cfg, callerCount: redisCallerCount, keyCount: keyCount}
	w.runBenchmarks(b, redisWeir, redisWeirLeased, redisRate, redisRateAutoPipeline)
}

type redisAllowFunc func(ctx context.Context, key string) (bool, error)

type redisImplementation struct {
	name  string
	build func(*testing.B, *redis.Client, redislimit.BucketConfig) redisAllowFunc
}

var (
	redisWeir = redisImplementation{"weir", func(b *testing.B, client *redis.Client, cfg redislimit.BucketConfig) redisAllowFunc {
		bucket, err := redislimit.NewBucket(client, cfg)
		require.NoError(b, err)
		return adaptRedisDecide(bucket.Decide)
	}}
	redisWeirLeased = redisImplementation{"weir-leased", func(b *testing.B, client *redis.Client, cfg redislimit.BucketConfig) redisAllowFunc {
		leased, err := redislimit.NewLeased(client, cfg)
		require.NoError(b, err)
		return adaptRedisDecide(leased.Decide)
	}}
	redisRate = redisImplementation{"redis_rate", func(_ *testing.B, client *redis.Client, cfg redislimit.BucketConfig) redisAllowFunc {
		return buildRedisRate(client, cfg)
	}}
	redisRateAutoPipeline = redisImplementation{"redis_rate-autopipeline", func(b *testing.B, client *redis.Client, cfg redislimit.BucketConfig) redisAllowFunc {
		pipeliner, err := client.AutoPipeline()
		require.NoError(b, err)
		return buildRedisRate(pipeliner, cfg)
	}}
	redisBareScript = redisImplementation{"bare-script", func(b *testing.B, client *redis.Client, cfg redislimit.BucketConfig) redisAllowFunc {
		args := recordWeirCommand(b, client.Options().Addr, cfg)
		return func(ctx context.Context, _ string) (bool, error) { return true, client.Do(ctx, args...).Err() }
	}}
	redisBareScriptOnGoroutine = redisImplementation{"bare-script-goroutine", func(b *testing.B, client *redis.Client, cfg redislimit.BucketConfig) redisAllowFunc {
		allow := redisBareScript.build(b, client, cfg)
		return func(ctx context.Context, key string) (bool, error) {
			result := make(chan error, 1)
			go func() {
				_, err := allow(ctx, key)
				result <- err
			}()
			select {
			case err := <-result:
				return true, err
			case <-ctx.Done():
				return false, ctx.Err()
			}
		}
	}}
	redisEmptyScript = redisImplementation{"empty-script", func(_ *testing.B, client *redis.Client, _ redislimit.BucketConfig) redisAllowFunc {
		script := redis.NewScript("return 1")
		return func(ctx context.Context, key string) (bool, error) {
			return true, script.Run(ctx, client, []string{key}).Err()
		}
	}}
)

func adaptRedisDecide(decide func(context.Context, string, int) (weir.Decision, error)) redisAllowFunc {
	return func(ctx context.Context, key string) (bool, error) {
		d, err := decide(ctx, key, 1)
		return d.Allowed, err
	}
}

func buildRedisRate(client redis.UniversalClient, cfg redislimit.BucketConfig) redisAllowFunc {
	limiter := redis_rate.NewLimiter(client)
	limit := redis_rate.Limit{Rate: cfg.Rate.Count, Period: cfg.Rate.Per, Burst: cfg.Burst}
	return func(ctx context.Context, key string) (bool, error) {
		result, err := limiter.Allow(ctx, key, limit)
		return err == nil && result.Allowed > 0, err
	}
}

// A commandRecorder is a hook that keeps the arguments of the latest command.
type commandRecorder struct{ args []any }

func (*commandRecorder) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*commandRecorder) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (r *commandRecorder) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		r.args = slices.Clone(cmd.Args())
		return next(ctx, cmd)
	}
}

// recordWeirCommand returns the EVALSHA command that weir sends for one decision.
func recordWeirCommand(b *testing.B, address string, cfg redislimit.BucketConfig) []any {
	client, recorder := redis.NewClient(&redis.Options{Addr: address}), new(commandRecorder)
	defer client.Close()
	client.AddHook(recorder)
	allow := redisWeir.build(b, client, cfg)
	for range 2 { // the first call may load the script
		_, err := allow(b.Context(), "client-0")
		require.NoError(b, err)
	}
	require.Equal(b, "evalsha", recorder.args[0])
	return recorder.args
}

type redisWorkload struct {
	config                redislimit.BucketConfig
	callerCount, keyCount int
	honoursDeadlines      bool
}

// runBenchmarks times each implementation on the same server.
func (w redisWorkload) runBenchmarks(b *testing.B, implementations ...redisImplementation) {
	address := startRedisServer(b)
	keys := make([]string, w.keyCount)
	for i := range keys {
		keys[i] = "client-" + strconv.Itoa(i)
	}
	for _, implementation := range implementations {
		workload.Run(b, "algo=redis/impl="+implementation.name, func(b *testing.B) {
			// A connection for each caller, so that redis_rate never queues for one.
			client := redis.NewClient(&redis.Options{Addr: address, PoolSize: redisCallerCount, ContextTimeoutEnabled: w.honoursDeadlines})
			defer client.Close()
			require.NoError(b, client.FlushAll(b.Context()).Err())
			allow := implementation.build(b, client, w.config)
			w.runCalls(b, allow, keys, max(w.keyCount, 2*w.config.Rate.Count, 1000)) // connect, load the script, store the keys
			serverCPU := readServerCPU(b, client)
			b.ReportAllocs()
			b.ResetTimer()
			admittedCount := w.runCalls(b, allow, keys, b.N)
			b.StopTimer()
			if w.config.Burst == redisNonLimitingConfig.Burst {
				require.Equal(b, b.N, admittedCount)
			}
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "decisions/s")
			b.ReportMetric(float64(admittedCount)/b.Elapsed().Seconds(), "admitted/s")
			b.ReportMetric(float64(readServerCPU(b, client)-serverCPU)/float64(b.N), "server-cpu-ns/op")
		})
	}
}

// runCalls divides callCount among the callers, and returns how many were admitted.
// Each caller iterates over the keys from its own offset, under its own context.
func (w redisWorkload) runCalls(b *testing.B, allow redisAllowFunc, keys []string, callCount int) int {
	var total atomic.Int64
	var callers sync.WaitGroup
	for caller := range w.callerCount {
		callers.Go(func() {
			ctx, cancel := context.WithCancel(b.Context())
			defer cancel()
			admittedCount, keyIndex := int64(0), caller*len(keys)/w.callerCount
			for i := caller; i < callCount; i += w.callerCount {
				isAdmitted, err := allow(ctx, keys[keyIndex])
				if err != nil {
					b.Error(err)
					return
				}
				if isAdmitted {
					admittedCount++
				}
				keyIndex = (keyIndex + 1) % len(keys)
			}
			total.Add(admittedCount)
		})
	}
	callers.Wait()
	return int(total.Load())
}

// readServerCPU returns the user and system time that the server has consumed.
func readServerCPU(b *testing.B, client *redis.Client) (total time.Duration) {
	info := client.InfoMap(b.Context(), "cpu")
	for _, field := range []string{"used_cpu_user", "used_cpu_sys"} {
		duration, err := time.ParseDuration(info.Item("CPU", field) + "s")
		require.NoError(b, err)
		total += duration
	}
	return total
}

// startRedisServer runs a server on loopback until tb ends, and returns its address.
func startRedisServer(tb testing.TB) string {
	program, err := exec.LookPath("redis-server")
	if err != nil {
		program, err = exec.LookPath("valkey-server")
	}
	if err != nil {
		require.Empty(tb, os.Getenv("WEIR_REQUIRE_REDIS"), "WEIR_REQUIRE_REDIS is set, but no server is on PATH")
		tb.Skip("neither redis-server nor valkey-server is on PATH")
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(tb, err)
	address := listener.Addr().(*net.TCPAddr)
	require.NoError(tb, listener.Close())

	server := exec.Command(program, "--bind", "127.0.0.1", "--port", strconv.Itoa(address.Port), "--save", "", "--dir", tb.TempDir())
	require.NoError(tb, server.Start())
	tb.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	require.Eventually(tb, func() bool {
		conn, err := net.Dial("tcp", address.String())
		return err == nil && conn.Close() == nil
	}, 10*time.Second, 5*time.Millisecond, "%s did not start", program)
	return address.String()
}
