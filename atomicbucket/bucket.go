package atomicbucket

import (
	"context"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/compose"
	"github.com/weir/weir/internal/gcra"
	"github.com/weir/weir/internal/waitqueue"
)

// A Bucket is an exact token bucket, and a [weir.Limiter]. Create one with [New].
type Bucket struct {
	limiter gcra.Limiter
	queues  waitqueue.Set
	clock   weir.Clock
}

// New returns a full bucket.
func New(cfg Config) (*Bucket, error) {
	limit, err := cfg.toLimit()
	if err != nil {
		return nil, err
	}
	b := &Bucket{clock: cfg.Clock}
	b.limiter.Init(limit, clock.New(cfg.Clock))
	b.limiter.SetWaitQueues(&b.queues)
	return b, nil
}

// Allow acquires one token, and reports whether there was one.
func (b *Bucket) Allow() bool { return b.limiter.Allow(1) }

// AllowN acquires n tokens or none, and reports which.
func (b *Bucket) AllowN(n int) bool { return b.limiter.Allow(n) }

// Decide is AllowN with the details.
func (b *Bucket) Decide(n int) weir.Decision { return weir.Decision(b.limiter.Decide(n)) }

// Peek returns what Decide would, but acquires nothing.
func (b *Bucket) Peek(n int) weir.Decision { return weir.Decision(b.limiter.Peek(n)) }

// Wait is WaitN(ctx, 1).
func (b *Bucket) Wait(ctx context.Context) error { return b.WaitN(ctx, 1) }

// WaitN blocks until it has acquired n tokens. Waiters are served in arrival order,
// and no later request overtakes them. It fails immediately with [weir.ErrCost] if n
// can never pass, and with [weir.ErrDeadline] if the waiters ahead would take it past
// ctx's deadline. A wait that fails consumes nothing, and those behind it move up.
func (b *Bucket) WaitN(ctx context.Context, n int) error {
	if b.queues.CanBypass(ctx, 0, n) && b.limiter.Allow(n) {
		return nil
	}
	return b.queues.WaitBucket(ctx, 0, n, (*compose.GCRA)(&b.limiter))
}

// AllowUpTo acquires as many tokens as there are, at most n, and returns how many.
func (b *Bucket) AllowUpTo(n int) int { return b.limiter.AllowUpTo(n) }

// Charge acquires n tokens whether or not they are there. The bucket then rejects
// requests and delays its waiters until it has refilled past its debt, which is capped
// at 20 years of refill (1 year at more than 1e9 per second). A negative n does nothing.
func (b *Bucket) Charge(n int) {
	b.limiter.Charge(n)
	b.queues.Wake(0)
}

// Refund returns n tokens, which go to the waiters first. It never fills the bucket
// past Burst, or shortens a Pause. A negative n does nothing.
func (b *Bucket) Refund(n int) {
	b.limiter.Refund(n)
	b.queues.Wake(0)
}

// Pause admits nothing for d, waiters included, as an upstream Retry-After demands.
// The bucket then has one token, and refills at Rate. Overlapping pauses end with the
// latest, and a longer debt is kept. Reservations keep their times. At
// [weir.Unlimited], which counts nothing, only waits are paused.
func (b *Bucket) Pause(d time.Duration) { b.queues.Pause(0, d, (*compose.GCRA)(&b.limiter)) }

// Reconfigure changes Rate and Burst without delaying any decision. Usage is kept,
// rounded up to a nanosecond's refill or to a token if that is less. Usage up to the old
// Burst is clamped to the new one, and debt beyond it is kept in full, so a lower Burst alone
// does not delay the waiters. [weir.Unlimited] removes all usage. Waiters are rescheduled, and
// those whose cost no longer fits fail with [weir.ErrCost]. Reservations and pauses keep
// their times. Clock is ignored. On an error nothing changes.
func (b *Bucket) Reconfigure(cfg Config) error {
	defer b.queues.DispatchAll()
	return cfg.reconfigure(b.limiter.Reconfigure)
}

// Config returns the values in force, with defaults filled in.
func (b *Bucket) Config() Config { return buildConfig(b.limiter.Limit(), b.clock) }
