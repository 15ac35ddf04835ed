package redislimit

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// helloTimeout bounds the query for a server's topology.
const helloTimeout = 5 * time.Second

// The states of a topology.
const (
	topologyUnknown int32 = iota
	topologyQuerying
	topologyUnsharded
	topologySharded
)

// A topology records whether one command may carry unrelated keys. The client's type does
// not show that: one address can be a cluster node, a sharded service that replies
// CROSSSLOT, or a proxy that sends a script to its first key's shard without an error.
// So keys share a command only after HELLO has identified a standalone server.
type topology struct{ state atomic.Int32 }

// isUnsharded reports whether client is known to lead to one standalone server. It
// queries an unknown server in the background.
func (t *topology) isUnsharded(client redis.UniversalClient) bool {
	if t.state.Load() == topologyUnknown && t.state.CompareAndSwap(topologyUnknown, topologyQuerying) {
		go func() { t.state.Store(queryTopology(client)) }()
	}
	return t.state.Load() == topologyUnsharded
}

func (t *topology) markSharded() { t.state.Store(topologySharded) }

func queryTopology(client redis.UniversalClient) int32 {
	_, isSingle := client.(singleClient)
	if !isSingle {
		return topologySharded
	}
	ctx, cancel := context.WithTimeout(context.Background(), helloTimeout)
	defer cancel()
	hello := redis.NewMapStringInterfaceCmd(ctx, "hello")
	err := client.Process(ctx, hello)
	_, isErrorReply := errors.AsType[redis.Error](err)
	// A proxy that answers HELLO itself has another name, or no connection ID to report.
	fields := hello.Val()
	_, hasConnectionID := fields["id"].(int64)
	switch {
	case err != nil && !isErrorReply:
		return topologyUnknown
	case hasConnectionID && fields["mode"] == "standalone" && (fields["server"] == "redis" || fields["server"] == "valkey"):
		return topologyUnsharded
	}
	return topologySharded
}
