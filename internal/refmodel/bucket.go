package refmodel

import (
	"math/big"
	"time"

	"github.com/weir/weir"
)

// Bucket is the token bucket, represented by its token deficit. It also models the
// leaky bucket, whose backlog is the deficit: a task's delay is the ResetAfter
// from before its own cost was acquired.
type Bucket struct {
	rate      weir.Rate
	burst     int
	deficit   *big.Rat
	updatedAt time.Duration
}

// NewBucket returns a full token bucket, or an empty leaky one.
func NewBucket(rate weir.Rate, burst int) Bucket {
	if rate.Count == 0 {
		burst = 0
	}
	return Bucket{rate: rate, burst: burst, deficit: new(big.Rat)}
}

// computeDeficit returns the token deficit at now. If now precedes updatedAt, the
// deficit includes the tokens that are refilled between the two.
func (b Bucket) computeDeficit(now time.Duration) *big.Rat {
	refill := mul(newRational(now-b.updatedAt, 1), newRational(b.rate.Count, int64(b.rate.Per)))
	return clampToZero(sub(b.deficit, refill))
}

// computeRefillTime returns the time needed to refill tokens.
func (b Bucket) computeRefillTime(tokens *big.Rat) time.Duration {
	switch {
	case tokens.Sign() <= 0:
		return 0
	case b.rate.Count == 0:
		return weir.Never
	}
	return time.Duration(ceil(mul(tokens, newRational(b.rate.Per, int64(b.rate.Count)))))
}

// Peek implements Model.
func (b Bucket) Peek(now time.Duration, n int) weir.Decision {
	deficit := b.computeDeficit(now)
	tokens := sub(newRational(b.burst, 1), deficit)
	d := weir.Decision{Remaining: int(floor(clampToZero(tokens))), ResetAfter: b.computeRefillTime(deficit)}
	switch {
	case n < 0 || n > b.burst:
		d.RetryAfter = weir.Never
	case n > d.Remaining:
		d.RetryAfter = b.computeRefillTime(sub(newRational(n, 1), tokens))
	default:
		d.Allowed = true
	}
	return d
}

// Acquire implements Model.
func (b Bucket) Acquire(now time.Duration, n int) Model {
	b.deficit, b.updatedAt = add(b.computeDeficit(now), newRational(n, 1)), now
	return b
}

// Refund implements Model.
func (b Bucket) Refund(now time.Duration, n int) Model {
	deficit := b.computeDeficit(now)
	if deficit.Sign() > 0 {
		b.deficit, b.updatedAt = clampToZero(sub(deficit, newRational(n, 1))), now
	}
	return b
}

// Reconfigure implements Model.
func (b Bucket) Reconfigure(now time.Duration, rate weir.Rate, burst int) Model {
	next := NewBucket(rate, burst)
	next.deficit, next.updatedAt = b.computeDeficit(now), now
	return next
}

// ClampUsage returns the bucket with its usage within the current burst reduced to
// at most burst. Debt beyond the current burst is kept.
func (b Bucket) ClampUsage(now time.Duration, burst int) Bucket {
	used := b.computeDeficit(now)
	debt := clampToZero(sub(used, newRational(b.burst, 1)))
	excess := clampToZero(sub(sub(used, debt), newRational(burst, 1)))
	b.deficit, b.updatedAt = sub(used, excess), now
	return b
}
