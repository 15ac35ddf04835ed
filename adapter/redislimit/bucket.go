package redislimit

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir"
)

// A Bucket is a token bucket for each key, stored on the server. Each starts
// full, refills continuously at Rate and holds at most Burst. Every decision is
// exact and takes a round trip; [Leased] avoids most round trips, within a bounded
// error. A Bucket is safe for concurrent use.
type Bucket struct {
	limiter *limiter
	config  BucketConfig
}

// NewBucket returns a token bucket on client's server. It does not connect, and
// fails only for an invalid config.
func NewBucket(client redis.UniversalClient, cfg BucketConfig) (*Bucket, error) {
	l, err := newBucketLimiter(client, cfg)
	if err != nil {
		return nil, err
	}
	return &Bucket{l, cfg.applyDefaults()}, nil
}

// Decide acquires n of key's tokens if they are available. An error means that there
// is no decision: see [ErrUnavailable] and [ErrFormat]. A context that has already
// ended acquires nothing, and its error is returned.
//
// A cost of 0 is admitted, and an invalid one rejected, even in an outage. The server
// supplies only their Remaining and ResetAfter, and is not waited for after a round
// trip has failed. Those fields are then the Fallback's, or 0.
func (b *Bucket) Decide(ctx context.Context, key string, n int) (weir.Decision, error) {
	return b.limiter.decideCost(ctx, key, n, modeAcquire)
}

// Peek returns the Allowed and RetryAfter that Decide would, but acquires nothing.
func (b *Bucket) Peek(ctx context.Context, key string, n int) (weir.Decision, error) {
	return b.limiter.decideCost(ctx, key, n, modePeek)
}

// WaitN blocks until it has acquired n of key's tokens, or fails as Decide does. It
// fails with [weir.ErrCost] if n is invalid, and with [weir.ErrDeadline] as soon as
// ctx is known to expire first, counting the waiters ahead. A cost of 0 returns
// immediately. A cancelled wait consumes nothing.
//
// The waiters of one Bucket are served in arrival order. Different Buckets, in any
// process, take turns, and Decide does not overtake them, so a large n is not starved.
func (b *Bucket) WaitN(ctx context.Context, key string, n int) error {
	return b.limiter.waitForCost(ctx, key, n)
}

// Charge debits n of key's tokens whether or not they are available, for example
// when a request cost more than its estimate. The key then admits nothing until the
// debt has refilled. Debt is capped at 20 years of refill, or 1e15 tokens.
//
// A negative n fails with [weir.ErrCost]. In an outage, a Fallback with the Charge and
// Refund methods of atomicbucket.Keyed is charged instead; otherwise the error is
// [ErrUnavailable]. The server applies a charge at most once.
func (b *Bucket) Charge(ctx context.Context, key string, n int) error {
	maxUsed := int64(b.config.Burst) + computeMaxDebt(b.config.Rate)
	return b.adjustUsage(ctx, key, n, usageAdjuster.Charge, "charge", min(int64(n), maxUsed), maxUsed)
}

// Refund returns n tokens to key, but never fills the bucket past Burst. It fails,
// and uses a Fallback, as Charge does.
func (b *Bucket) Refund(ctx context.Context, key string, n int) error {
	return b.adjustUsage(ctx, key, n, usageAdjuster.Refund, "refund", n)
}

// Reset fills key's bucket and clears its debt, in a Fallback with a Reset method too.
// It fails with [ErrUnavailable] unless the server confirms it, even with a Fallback.
func (b *Bucket) Reset(ctx context.Context, key string) error {
	return b.limiter.resetKey(ctx, key, "refund", int64(math.MaxInt64))
}

// Config returns the config in force, with defaults applied.
func (b *Bucket) Config() BucketConfig { return b.config }

// A usageAdjuster is a Fallback that supports Charge and Refund.
type usageAdjuster interface {
	Charge(key string, n int)
	Refund(key string, n int)
}

// adjustUsage applies operation on the server, or in an outage adjustLocally on the Fallback.
func (b *Bucket) adjustUsage(ctx context.Context, key string, n int, adjustLocally func(usageAdjuster, string, int), operation ...any) error {
	switch {
	case n < 0:
		return fmt.Errorf("redislimit: %s of n = %d: %w", operation[0], n, weir.ErrCost)
	case n == 0:
		return ctx.Err()
	}
	fallback, canAdjustLocally := b.config.Fallback.(usageAdjuster)
	err := b.limiter.updateUsage(ctx, key, canAdjustLocally, operation...)
	if canAdjustLocally && errors.Is(err, ErrUnavailable) {
		adjustLocally(fallback, key, n)
		return nil
	}
	return err
}

// computeMaxDebt returns the most tokens that Charge may debit beyond Burst.
func computeMaxDebt(rate weir.Rate) int64 {
	return int64(min(float64(rate.Count)*float64(20*year)/float64(rate.Per), float64(maxExact)))
}

func newBucketLimiter(client redis.UniversalClient, cfg BucketConfig) (*limiter, error) {
	err := cfg.validateLimit()
	if err != nil {
		return nil, wrapConfigError(err)
	}
	cfg = cfg.applyDefaults()
	refill := newRationalRate(cfg.Rate.Count, cfg.Rate)
	return newLimiter(client, params{
		keys:      newKeyEncoder(cfg.KeyPrefix, "bucket", cfg.Name),
		rate:      cfg.Rate,
		quota:     cfg.Burst,
		algorithm: &tokenBucket{refill, encodeWords(refill.num, refill.den, int64(cfg.Burst))},
		script:    bucketScript,
		timeout:   cfg.Timeout,
		fallback:  cfg.Fallback,
		onOutage:  cfg.OnOutage,
	})
}

// bucketFraction is the index of the reply's word for the refilled fraction of the next token.
const bucketFraction = replyExtra

type tokenBucket struct {
	refill   rationalRate
	limitArg any
}

func (t *tokenBucket) getLimitArg() any         { return t.limitArg }
func (t *tokenBucket) updateLimitArg(int64) any { return t.limitArg }

func (t *tokenBucket) computeDelay(r reply, remaining, required int64) time.Duration {
	return convertMicroseconds(r.getWord(replyLag)) + t.refill.computeDuration(required-remaining, r.getWord(bucketFraction))
}
