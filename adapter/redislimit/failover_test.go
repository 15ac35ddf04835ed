package redislimit_test

import (
	"context"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/adapter/redislimit"
)

// startReplica returns a server that has synchronized with primary.
func startReplica(t *testing.T, primary server) server {
	replica := startServer(t, findFreePorts(t, 1)[0], "--replicaof", "127.0.0.1", primary.port)
	waitUntil(t, "the replica synchronizes", func() bool {
		return strings.Contains(replica.Info(t.Context(), "replication").Val(), "master_link_status:up")
	})
	return replica
}

// fillPools leaves connCount idle connections in each of client's pools.
func fillPools(t *testing.T, client *redis.Client, connCount int) {
	results := make(chan error)
	for range connCount {
		go func() { results <- client.Do(t.Context(), "blpop", "absent", 0.2).Err() }()
		go func() {
			_, err := client.Pipelined(t.Context(), func(p redis.Pipeliner) error { return p.Do(t.Context(), "blpop", "absent", 0.2).Err() })
			results <- err
		}()
	}
	for range 2 * connCount {
		require.ErrorIs(t, <-results, redis.Nil)
	}
	require.GreaterOrEqual(t, int(client.PoolStats().IdleConns), connCount/2)
}

// The dialer simulates DNS: new connections go to the current target, and pooled ones stay.
func TestAddressFailoverRecoversWithStaleConnections(t *testing.T) {
	for name, isAddressLate := range map[string]bool{"address changes first": false, "address changes during the outage": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary := startRealServer(t)
			replica := startReplica(t, primary)
			var target atomic.Value
			target.Store(primary.Options().Addr)
			client := redis.NewClient(&redis.Options{
				Addr: primary.Options().Addr, PoolSize: 32, PoolFIFO: isAddressLate,
				Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
					return new(net.Dialer).DialContext(ctx, network, target.Load().(string))
				},
			})
			defer client.Close()
			l, events := newMonitoredBucket(t, client, testTimeout)
			require.True(t, decideCost(t, l, 300).Allowed)
			waitUntil(t, "the usage is replicated", func() bool { return replica.DBSize(t.Context()).Val() == 1 })
			fillPools(t, client, 16)

			require.NoError(t, replica.Do(t.Context(), "replicaof", "no", "one").Err())
			require.NoError(t, primary.Do(t.Context(), "replicaof", "127.0.0.1", replica.port).Err())
			if isAddressLate {
				require.Less(t, decideCost(t, l, 1).Remaining, 100)
				require.ErrorContains(t, receiveValue(t, events), "READONLY")
				for range 16 { // as other users of the client would
					conn := client.Conn()
					require.NoError(t, conn.Ping(t.Context()).Err())
					defer conn.Close()
				}
			}
			target.Store(replica.Options().Addr)
			if isAddressLate {
				require.Eventually(t, func() bool { return isDecidedByServer(t, l, "k") }, 2*time.Second, 5*time.Millisecond)
				require.NoError(t, receiveValue(t, events))
			}
			assert.InDelta(t, 699, decideCost(t, l, 1).Remaining, 5, "the new primary has the usage")
			for range 10 {
				for _, remaining := range runConcurrentKeys(t, l) {
					require.Greater(t, remaining, 100, "the server decides")
				}
			}
			assert.Empty(t, events)
		})
	}
}

func TestSentinelFailoverKeepsUsage(t *testing.T) {
	t.Parallel()
	primary := startRealServer(t)
	replica := startReplica(t, primary)
	sentinel := startServer(t, findFreePorts(t, 1)[0], "--sentinel")
	require.NoError(t, sentinel.Do(t.Context(), "sentinel", "monitor", "main", "127.0.0.1", primary.port, 1).Err())
	waitUntil(t, "the sentinel monitors the replica", func() bool {
		return strings.Contains(sentinel.Do(t.Context(), "sentinel", "replicas", "main").String(), "master-link-status:ok")
	})
	client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.Options().Addr}})
	defer client.Close()
	l, events := newMonitoredBucket(t, client, time.Second)
	waitUntil(t, "the primary decides", func() bool { return isDecidedByServer(t, l, "k") })
	require.True(t, decideCost(t, l, 300).Allowed)
	waitUntil(t, "the usage is replicated", func() bool { return replica.DBSize(t.Context()).Val() == 1 })

	primary.stopProcess()
	require.False(t, isDecidedByServer(t, l, "k"))
	require.ErrorIs(t, receiveValue(t, events), redislimit.ErrUnavailable)
	require.NoError(t, sentinel.Do(t.Context(), "sentinel", "set", "main", "down-after-milliseconds", 1500, "failover-timeout", 3000).Err())
	waitUntil(t, "the promoted replica decides", func() bool { return isDecidedByServer(t, l, "k") })
	require.NoError(t, receiveValue(t, events))
	assert.InDelta(t, 699, decideCost(t, l, 1).Remaining, 10)
	assert.Empty(t, events)
}

func TestClusterIsolatesKilledMaster(t *testing.T) {
	t.Parallel()
	nodes, addresses := startCluster(t, 0, "--cluster-require-full-coverage", "no", "--cluster-node-timeout", "1500")
	cluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: addresses})
	defer cluster.Close()
	for _, key := range append(edgeCaseKeys, "", "x{tag}y", "x{}{tag}", "{{tag}}") {
		require.EqualValues(t, cluster.ClusterKeySlot(t.Context(), key).Val(), redislimit.ComputeSlot(key), "%.20q", key)
	}

	// A wrapper that embeds the concrete client keeps the isolation.
	l, events := newMonitoredBucket(t, struct{ *redis.ClusterClient }{cluster}, 2*time.Second)
	var failedKeys, healthyKeys []string
	for i := range 60 {
		key := strconv.Itoa(i)
		require.True(t, isDecidedByServer(t, l, key))
		if redislimit.ComputeSlot("weir:{}:bucket:31:TestClusterIsolatesKilledMaster:"+key) < 16384/3 {
			failedKeys = append(failedKeys, key)
		} else {
			healthyKeys = append(healthyKeys, key)
		}
	}
	checkKeys := func() {
		for i, key := range healthyKeys {
			require.False(t, isDecidedByServer(t, l, failedKeys[i%len(failedKeys)]))
			require.True(t, isDecidedByServer(t, l, key))
		}
		time.Sleep(20 * time.Millisecond)
	}

	nodes[0].stopProcess()
	for start := time.Now(); !strings.Contains(nodes[1].ClusterNodes(t.Context()).Val(), "master,fail "); {
		require.Less(t, time.Since(start), testTimeout, "the cluster marks the master as failed")
		checkKeys()
	}
	for start := time.Now(); time.Since(start) < 1500*time.Millisecond; { // the client reloads its map
		checkKeys()
	}
	require.ErrorIs(t, receiveValue(t, events), redislimit.ErrUnavailable)
	assert.Empty(t, events)
}
