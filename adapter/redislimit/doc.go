// Package redislimit shares one limit between processes, on 64-bit Redis 7.0 or
// later or on Valkey, through any go-redis client: single, Sentinel, ring or cluster.
//
//   - [Bucket] is an exact token bucket. Start here.
//   - [Window] is an exact sliding, fixed or calendar window, for quotas such as "1000 a day".
//   - [Leased] is the token bucket for hot keys. Most of its decisions are local, and
//     it may deviate by a tenth of the burst.
//
// The Decide method of each plugs into packages httplimit and grpclimit. Within
// one process, packages atomicbucket and ringwindow are far faster.
//
// # Decisions
//
// A decision is made by an atomic script, on the server's clock, so the nodes'
// clocks do not matter. It matches the algorithm computed in exact fractions, with
// delays rounded up to the microsecond. A rejection writes nothing, and a key expires
// after its whole quota is available again. Costs follow the rules of [weir.Limiter].
// Names and keys may hold any bytes.
//
// Concurrent calls on one limiter share round trips and script invocations, so build
// a limiter once and keep it. An idle limiter runs no goroutine, and only the client
// needs closing. The client's hooks cannot rely on seeing a caller's context.
//
// A sole caller is fastest on a [redis.Client] with ContextTimeoutEnabled. It then
// sends the command itself, and like any other command of that client observes the
// context's deadline, but not a cancellation while it waits for the reply.
//
// # Outages
//
// When the server gives no decision, the call fails with [ErrUnavailable]: it is
// neither a rejection nor an admission. It returns by its context's deadline or the
// config's Timeout, whichever is sooner, whatever the client's options. A command is
// retried only if it is known to have had no effect, so none is applied twice.
//
// With a Fallback, that local limiter decides instead. After a round trip has
// failed, calls go directly to it, while the server is probed four times a second
// in the background. In a cluster or ring only the keys of the failed server are
// affected. OnOutage reports the start, and the end when the server accepts writes.
//
// A server that restarts or fails over loses the usage that it had not saved or
// replicated. A [redis.Ring] fails over by itself: when its heartbeat marks a shard
// down, by default after about 2 s, the outage ends and that shard's keys start on
// the others with a full quota.
//
// # Changing a limit
//
// Deploy the new config under the same Name. Usage carries over, and each node
// evaluates it by its own config, so old and new may run side by side.
package redislimit
