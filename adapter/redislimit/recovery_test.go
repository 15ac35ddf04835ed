package redislimit_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/redislimit"
)

func TestScriptFlushChangesNoDecision(t *testing.T) {
	forEachLimiter(t, weir.PerHour(10), func(t *testing.T, f *fixture, l limiter) {
		for expected := 8; expected >= 0; expected -= 2 {
			require.NoError(t, f.client.ScriptFlush(t.Context()).Err())
			assert.Equal(t, 2, countAdmissions(t, l, 2, 1))
			assert.Equal(t, expected, decideCost(t, l, 0).Remaining)
		}
	})
}

func TestRestartLosesUsageAndServiceResumes(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		s := startRealServer(t)
		l := k.buildLimiter(t, newClient(t, s.Options().Addr), redislimit.BucketConfig{Rate: weir.PerHour(10)})
		assert.Equal(t, 3, decideCost(t, l, 7).Remaining)
		s.stopProcess()
		startServer(t, s.port)
		assert.Equal(t, 9, decideCost(t, l, 1).Remaining)
	})
}

// newMonitoredBucket returns a bucket of 1000 with a Fallback of 100, and its outages.
func newMonitoredBucket(t *testing.T, client redis.UniversalClient, timeout time.Duration) (limiter, chan error) {
	events := make(chan error, 100)
	return kinds["bucket"].buildLimiter(t, client, redislimit.BucketConfig{
		Rate: weir.PerHour(1000), Timeout: timeout, Fallback: newLocalLimiter(t, 100), OnOutage: func(err error) { events <- err },
	}), events
}

// isDecidedByServer reports whether a newMonitoredBucket limiter's server decides for key.
func isDecidedByServer(t *testing.T, l limiter, key string) bool {
	return decideKey(t, l, key, 0).Remaining > 100
}

func TestUnwritableServerIsOneOutage(t *testing.T) {
	for _, fault := range []struct{ setting, cause string }{{"maxmemory", "OOM"}, {"min-replicas-to-write", "NOREPLICAS"}} {
		for name, fallback := range map[string]weir.Keyed[string]{"alone": nil, "fallback": newLocalLimiter(t, 1)} {
			t.Run(fault.cause+" "+name, func(t *testing.T) {
				t.Parallel()
				s, events := startRealServer(t), make(chan error, 100)
				f := newFixture(t, s.Client)
				l := f.buildLimiter(kinds["bucket"], redislimit.BucketConfig{
					Rate: weir.PerHour(10), Fallback: fallback, OnOutage: func(err error) { events <- err },
				})
				require.True(t, decideKey(t, l, "exhausted", 10).Allowed)
				keys := s.DBSize(t.Context()).Val()

				require.NoError(t, s.ConfigSet(t.Context(), fault.setting, "1").Err())
				for range 50 {
					f.now.Add(int64(time.Second)) // so that a probe is due
					_, err := l.Decide(t.Context(), "k", 1)
					assert.Equal(t, fallback == nil, errors.Is(err, redislimit.ErrUnavailable), err)
					decideKey(t, l, "exhausted", 1)
					time.Sleep(time.Millisecond)
				}
				require.ErrorContains(t, <-events, fault.cause)
				require.Empty(t, events)

				require.NoError(t, s.ConfigSet(t.Context(), fault.setting, "0").Err())
				waitUntil(t, "the outage ends without an acquisition", func() bool {
					f.now.Add(int64(time.Second))
					return decideCost(t, l, 0).Remaining == 10
				})
				require.NoError(t, <-events)
				assert.Equal(t, keys, s.DBSize(t.Context()).Val())
			})
		}
	}
}

func TestWriteProbeChangesNoState(t *testing.T) {
	runOnBothServers(t, func(t *testing.T, client *redis.Client) {
		var isFailing atomic.Bool
		client.AddHook(roundTripHook(func(ctx context.Context, cmds []redis.Cmder, next redis.ProcessPipelineHook) error {
			if isFailing.Swap(false) {
				return errInjected
			}
			return next(ctx, cmds)
		}))
		events := make(chan error, 10)
		l := kinds["bucket"].buildLimiter(t, client, redislimit.BucketConfig{Rate: weir.PerHour(10), OnOutage: func(err error) { events <- err }})
		require.True(t, decideCost(t, l, 1).Allowed)
		isFailing.Store(true)
		_, err := l.Decide(t.Context(), "k", 1)
		require.ErrorIs(t, err, errInjected)
		require.ErrorIs(t, <-events, errInjected)
		assert.Equal(t, 8, decideCost(t, l, 1).Remaining)
		require.NoError(t, <-events)
		assert.Equal(t, 7, decideCost(t, l, 1).Remaining)
	})
}

func TestRingLosesUsageOfFailedShard(t *testing.T) {
	holder, other := miniredis.RunT(t), miniredis.RunT(t)
	ring := redis.NewRing(&redis.RingOptions{
		Addrs: map[string]string{"a": holder.Addr(), "b": other.Addr()}, HeartbeatFrequency: 20 * time.Millisecond,
		MaxRetries: -1, DialerRetries: 1,
	})
	defer ring.Close()
	l := kinds["bucket"].buildLimiter(t, ring, redislimit.BucketConfig{Rate: weir.PerHour(5)})
	require.True(t, decideCost(t, l, 5).Allowed)
	require.False(t, decideCost(t, l, 5).Allowed)
	if len(holder.Keys()) == 0 {
		holder = other
	}
	holder.Close()
	waitUntil(t, "the key has a new quota", func() bool {
		d, _ := l.Decide(t.Context(), "k", 5)
		return d.Allowed
	})
}

func TestRingAddressChangeEndsOutage(t *testing.T) {
	ring := redis.NewRing(&redis.RingOptions{
		Addrs: map[string]string{"only": listenOnLoopback(t).Addr().String()}, HeartbeatFrequency: time.Hour,
	})
	defer ring.Close()
	l, events := newMonitoredBucket(t, ring, 300*time.Millisecond)
	assert.False(t, isDecidedByServer(t, l, "k"))
	require.Error(t, <-events)
	ring.SetAddrs(map[string]string{"only": miniredis.RunT(t).Addr()})
	waitUntil(t, "the new shard decides", func() bool { return isDecidedByServer(t, l, "k") })
	require.NoError(t, <-events)
}

func TestCluster(t *testing.T) {
	t.Parallel()
	all, addresses := startCluster(t, 1)
	nodes, replica := all[:3], all[3]
	cluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: addresses, ReadTimeout: 2 * time.Second})
	defer cluster.Close()

	t.Run("braces select no node", func(t *testing.T) {
		forEachKind(t, func(t *testing.T, k kind) {
			l := k.buildLimiter(t, cluster, redislimit.BucketConfig{Name: "{" + t.Name() + "}", Rate: weir.PerHour(1)})
			for _, node := range nodes {
				require.NoError(t, node.FlushAll(t.Context()).Err())
				require.NoError(t, node.ScriptFlush(t.Context()).Err())
			}
			for i := range 60 {
				key := "{same}" + strconv.Itoa(i)
				assert.True(t, decideKey(t, l, key, 1).Allowed)
				assert.False(t, decideKey(t, l, key, 1).Allowed)
			}
			for _, node := range nodes {
				assert.Positive(t, node.DBSize(t.Context()).Val())
			}
		})
	})

	t.Run("the documented ACL is sufficient", func(t *testing.T) {
		for _, node := range all {
			require.NoError(t, node.Do(t.Context(), "acl", "setuser", "limiter", "on", ">test", "~weir:*",
				"+eval", "+evalsha", "+get", "+set", "+time", "+cluster|slots", "+cluster|shards", "+asking").Err())
		}
		restricted := redis.NewClusterClient(&redis.ClusterOptions{Addrs: addresses, Username: "limiter", Password: "test"})
		defer restricted.Close()
		require.NoError(t, restricted.Do(t.Context(), "cluster", "slots").Err())
		l := kinds["window"].buildLimiter(t, restricted, slowConfig)
		checkConcurrentKeys(t, l, func(roundCount int) bool { return roundCount == 3 })
	})

	l, events := newMonitoredBucket(t, cluster, time.Second)
	keyOn := map[string]string{}
	for i := range 60 {
		key := strconv.Itoa(i)
		decideKey(t, l, key, 1)
		master, err := cluster.MasterForKey(t.Context(), "weir:{}:bucket:11:TestCluster:"+key)
		require.NoError(t, err)
		keyOn[master.Options().Addr] = key
	}
	first, second := keyOn[addresses[0]], keyOn[addresses[1]]

	t.Run("a hung node affects only its own keys", func(t *testing.T) {
		nodes[0].sendSignal(t, "STOP")
		require.False(t, isDecidedByServer(t, l, first))
		require.ErrorIs(t, <-events, redislimit.ErrUnavailable)
		assert.True(t, isDecidedByServer(t, l, second))
		assert.False(t, isDecidedByServer(t, l, first))
		assert.Empty(t, events)

		nodes[0].sendSignal(t, "CONT")
		waitUntil(t, "the node decides again", func() bool { return isDecidedByServer(t, l, first) })
		require.NoError(t, <-events)
	})

	t.Run("service resumes after a failover", func(t *testing.T) {
		require.NoError(t, replica.ClusterReplicate(t.Context(), nodes[0].ClusterMyID(t.Context()).Val()).Err())
		nodes[0].sendSignal(t, "STOP")
		require.False(t, isDecidedByServer(t, l, first))
		require.ErrorIs(t, <-events, redislimit.ErrUnavailable)

		require.NoError(t, replica.Do(t.Context(), "cluster", "failover", "takeover").Err())
		waitUntil(t, "the replica decides", func() bool { return isDecidedByServer(t, l, first) })
		require.NoError(t, <-events)
	})
}
