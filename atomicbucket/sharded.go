package atomicbucket

import (
	"context"
	"runtime"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/compose"
	"github.com/weir/weir/internal/gcra"
	"github.com/weir/weir/internal/waitqueue"
)

// Sharded is a token bucket for one limit that many cores use concurrently, and a
// [weir.Limiter]. While the bucket has enough tokens each core admits from a small
// lease of its own, with no clock read and no shared write. Create one with [NewSharded].
//
// Like a [Bucket], it never admits more than Burst + Rate*T in any interval T, and
// it delivers the whole rate over time. Unlike one, it may reject while up to a
// tenth of Burst is unused, and a Decision's figures are estimates.
//
// Leases come out of Burst, so it is faster when Burst is some hundreds of requests
// for each core. With a Burst under 80, or near its limit, it decides as a
// Bucket does, a little more slowly.
type Sharded struct {
	bucket gcra.Sharded
	queues waitqueue.Set
	clock  weir.Clock
}

// NewSharded returns a full bucket.
func NewSharded(cfg Config) (*Sharded, error) {
	limit, err := cfg.toLimit()
	if err != nil {
		return nil, err
	}
	s := &Sharded{clock: cfg.Clock}
	shardCount, leaseSize := gcra.ComputeShardLayout(limit, max(runtime.GOMAXPROCS(0), runtime.NumCPU()))
	s.bucket.Init(limit, clock.New(cfg.Clock), shardCount, leaseSize)
	s.bucket.SetWaitQueues(&s.queues)
	return s, nil
}

// Allow acquires one token, and reports whether there was one.
func (s *Sharded) Allow() bool { return s.bucket.Allow(1) }

// AllowN acquires n tokens or none, and reports which.
func (s *Sharded) AllowN(n int) bool { return s.bucket.Allow(n) }

// Decide is AllowN with estimates of the details, for which it reads the clock.
func (s *Sharded) Decide(n int) weir.Decision { return weir.Decision(s.bucket.Decide(n)) }

// Peek estimates Decide's result, but acquires nothing.
func (s *Sharded) Peek(n int) weir.Decision { return weir.Decision(s.bucket.Peek(n)) }

// Wait is WaitN(ctx, 1).
func (s *Sharded) Wait(ctx context.Context) error { return s.WaitN(ctx, 1) }

// WaitN is [Bucket.WaitN].
func (s *Sharded) WaitN(ctx context.Context, n int) error {
	if s.queues.CanBypass(ctx, 0, n) && s.bucket.Allow(n) {
		return nil
	}
	return s.queues.WaitBucket(ctx, 0, n, (*compose.Sharded)(&s.bucket))
}

// Config returns the values in force, with defaults filled in.
func (s *Sharded) Config() Config { return buildConfig(s.bucket.Limit(), s.clock) }
