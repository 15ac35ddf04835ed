package mutex

import (
	"math"
	"time"

	"github.com/weir/weir"
)

// Bucket is the baseline for atomicbucket.Bucket.
type Bucket struct {
	lockedLimiter
	tokens
}

// NewBucket returns a limiter with its full quota.
func NewBucket(rate weir.Rate, clock Clock) *Bucket {
	l := &Bucket{tokens: newTokens(rate)}
	l.init(clock, &l.tokens)
	return l
}

// Allow implements weir.Limiter.
func (l *Bucket) Allow() bool { return l.AllowN(1) }

// AllowN implements weir.Limiter.
func (l *Bucket) AllowN(n int) bool {
	l.mu.Lock()
	ok := l.tryAcquire(l.clock.now(), n)
	l.mu.Unlock()
	return ok
}

type tokens struct {
	available, burst                         float64
	tokensPerNanosecond, nanosecondsPerToken float64
	updatedAt                                time.Duration
}

func newTokens(rate weir.Rate) tokens {
	count, per := float64(rate.Count), float64(rate.Per)
	return tokens{available: count, burst: count, tokensPerNanosecond: count / per, nanosecondsPerToken: per / count}
}

func (t *tokens) tryAcquire(now time.Duration, n int) bool {
	t.available += float64(now-t.updatedAt) * t.tokensPerNanosecond
	if t.available > t.burst {
		t.available = t.burst
	}
	t.updatedAt = now
	if t.available < float64(n) {
		return false
	}
	t.available -= float64(n)
	return true
}

func (t *tokens) buildDecision(_ time.Duration, n int) weir.Decision {
	d := weir.Decision{Allowed: t.available >= float64(n), Remaining: int(t.available), ResetAfter: t.computeRefillTime(t.burst)}
	if !d.Allowed {
		d.RetryAfter = t.computeRefillTime(float64(n))
	}
	return d
}

func (t *tokens) computeRefillTime(available float64) time.Duration {
	return time.Duration(math.Ceil((available - t.available) * t.nanosecondsPerToken))
}
