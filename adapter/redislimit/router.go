package redislimit

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// The kinds of client. A wrapper that embeds the concrete client has the same methods.
type (
	singleClient interface{ Options() *redis.Options }
	ringClient   interface {
		Options() *redis.RingOptions
		GetShardClientForKey(key string) (*redis.Client, error)
	}
	clusterClient interface {
		Options() *redis.ClusterOptions
		ClusterSlots(ctx context.Context) *redis.ClusterSlotsCmd
		ReloadState(ctx context.Context)
	}
)

// A router assigns one limiter's keys to batchers. Each server has its own, so that a
// failed server affects only its own keys. The client still routes every command, so
// an outdated assignment affects only batching and the scope of an outage.
type router struct {
	executor         executor
	quota            int64
	timeout          time.Duration
	honoursDeadlines bool                 // the client returns by a context's deadline
	readClock        func() time.Duration // monotonic
	health           health

	ring    ringClient // nil for other clients
	cluster *slotMap   // nil for other clients

	defaultBatcher batcher  // for a single server, and for keys with no known server
	batchers       sync.Map // from address to *batcher
}

func newRouter(client redis.UniversalClient, p params) *router {
	createdAt := time.Now()
	r := &router{
		executor:  executor{client: client, script: p.script, algorithm: p.algorithm},
		quota:     int64(p.quota),
		timeout:   p.timeout,
		readClock: func() time.Duration { return time.Since(createdAt) },
		health:    health{failedKeys: map[*batcher]string{}, onOutage: p.onOutage},
	}
	r.defaultBatcher.router = r
	switch client := client.(type) {
	case *redis.Client:
		// A negative timeout disables socket deadlines.
		options := client.Options()
		r.honoursDeadlines = options.ContextTimeoutEnabled && options.ReadTimeout >= 0 && options.WriteTimeout >= 0
	case ringClient:
		r.ring = client
	case clusterClient:
		r.cluster = &slotMap{client: client, router: r}
	}
	return r
}

// findBatcher returns the batcher of key's server. It never waits for the network.
func (r *router) findBatcher(key string) *batcher {
	switch {
	case r.cluster != nil:
		return r.cluster.findBatcher(key)
	case r.ring != nil:
		shard, err := r.ring.GetShardClientForKey(key)
		if err == nil { // otherwise the command fails with the same error
			return r.getBatcher(shard.Options().Addr)
		}
	}
	return &r.defaultBatcher
}

// getBatcher returns the batcher of the server at address.
func (r *router) getBatcher(address string) *batcher {
	found, ok := r.batchers.Load(address)
	if !ok {
		found, _ = r.batchers.LoadOrStore(address, &batcher{router: r})
	}
	return found.(*batcher)
}
