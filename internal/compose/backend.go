package compose

import (
	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/gcra"
	"github.com/weir/weir/internal/rate"
	"github.com/weir/weir/internal/slidinglog"
)

// A Backend is a limiter that takes its key as a hash. One with no keys ignores the hash.
type Backend interface {
	// GetLimit returns the current rate and largest cost, or zeros if they are unknown.
	GetLimit() (limitRate rate.Rate, quota int)
	Allow(hash uint64, n int) bool
	Decide(hash uint64, n int) decision.Decision
	Peek(hash uint64, n int) decision.Decision
}

// These are the cores as Backends. A pointer to a core converts to a pointer to one.
type (
	// GCRA is a token bucket or fixed window.
	GCRA gcra.Limiter
	// KeyedGCRA is a keyed token bucket or fixed window.
	KeyedGCRA gcra.Keyed
	// Sharded is a sharded token bucket.
	Sharded gcra.Sharded
	// Ring is a sliding window or log.
	Ring slidinglog.Limiter
	// KeyedRing is a keyed sliding window or log.
	KeyedRing slidinglog.Keyed
)

func describeGCRALimit(limit gcra.Limit) (rate.Rate, int) {
	if limit.Rate.Count == 0 || limit.Rate == rate.Unlimited {
		return limit.Rate, limit.Rate.Count
	}
	return limit.Rate, limit.Burst
}

func describeRingLimit(limit slidinglog.Limit) (rate.Rate, int) { return limit.Rate, limit.Rate.Count }

func (b *GCRA) getCore() *gcra.Limiter { return (*gcra.Limiter)(b) }

// GetLimit implements Backend.
func (b *GCRA) GetLimit() (rate.Rate, int) { return describeGCRALimit(b.getCore().Limit()) }

// Allow implements Backend.
func (b *GCRA) Allow(_ uint64, n int) bool { return b.getCore().Allow(n) }

// Decide implements Backend.
func (b *GCRA) Decide(_ uint64, n int) decision.Decision { return b.getCore().Decide(n) }

// Peek implements Backend.
func (b *GCRA) Peek(_ uint64, n int) decision.Decision { return b.getCore().Peek(n) }

// LoadParams implements waitqueue.Bucket.
func (b *GCRA) LoadParams() *gcra.Params { return b.getCore().LoadParams() }

// UpdateMonotonic implements waitqueue.Bucket.
func (b *GCRA) UpdateMonotonic(_ uint64, transition func(gcra.State) gcra.State) gcra.State {
	return b.getCore().UpdateMonotonic(transition)
}

func (b *KeyedGCRA) getCore() *gcra.Keyed { return (*gcra.Keyed)(b) }

// GetLimit implements Backend.
func (b *KeyedGCRA) GetLimit() (rate.Rate, int) { return describeGCRALimit(b.getCore().Limit()) }

// Allow implements Backend.
func (b *KeyedGCRA) Allow(hash uint64, n int) bool { return b.getCore().Allow(hash, n) }

// Decide implements Backend.
func (b *KeyedGCRA) Decide(hash uint64, n int) decision.Decision { return b.getCore().Decide(hash, n) }

// Peek implements Backend.
func (b *KeyedGCRA) Peek(hash uint64, n int) decision.Decision { return b.getCore().Peek(hash, n) }

// LoadParams implements waitqueue.Bucket.
func (b *KeyedGCRA) LoadParams() *gcra.Params { return b.getCore().LoadParams() }

// UpdateMonotonic implements waitqueue.Bucket.
func (b *KeyedGCRA) UpdateMonotonic(hash uint64, transition func(gcra.State) gcra.State) gcra.State {
	return b.getCore().UpdateMonotonic(hash, transition)
}

// TakeOver implements waitqueue.Tier.
func (b *KeyedGCRA) TakeOver(hash uint64) { b.getCore().TakeOver(hash) }

func (b *Sharded) getCore() *gcra.Sharded { return (*gcra.Sharded)(b) }

// GetLimit implements Backend.
func (b *Sharded) GetLimit() (rate.Rate, int) { return describeGCRALimit(b.getCore().Limit()) }

// Allow implements Backend.
func (b *Sharded) Allow(_ uint64, n int) bool { return b.getCore().Allow(n) }

// Decide implements Backend.
func (b *Sharded) Decide(_ uint64, n int) decision.Decision { return b.getCore().Decide(n) }

// Peek implements Backend.
func (b *Sharded) Peek(_ uint64, n int) decision.Decision { return b.getCore().Peek(n) }

// LoadParams implements waitqueue.Bucket.
func (b *Sharded) LoadParams() *gcra.Params { return b.getCore().LoadParams() }

// UpdateMonotonic implements waitqueue.Bucket.
func (b *Sharded) UpdateMonotonic(_ uint64, transition func(gcra.State) gcra.State) gcra.State {
	return b.getCore().UpdateMonotonic(transition)
}

func (b *Ring) getCore() *slidinglog.Limiter { return (*slidinglog.Limiter)(b) }

// GetLimit implements Backend.
func (b *Ring) GetLimit() (rate.Rate, int) { return describeRingLimit(b.getCore().Limit()) }

// Allow implements Backend.
func (b *Ring) Allow(_ uint64, n int) bool { return b.getCore().Allow(n) }

// Decide implements Backend.
func (b *Ring) Decide(_ uint64, n int) decision.Decision { return b.getCore().Decide(n) }

// Peek implements Backend.
func (b *Ring) Peek(_ uint64, n int) decision.Decision { return b.getCore().Peek(n) }

func (b *KeyedRing) getCore() *slidinglog.Keyed { return (*slidinglog.Keyed)(b) }

// GetLimit implements Backend.
func (b *KeyedRing) GetLimit() (rate.Rate, int) { return describeRingLimit(b.getCore().Limit()) }

// Allow implements Backend.
func (b *KeyedRing) Allow(hash uint64, n int) bool { return b.getCore().Allow(hash, n) }

// Decide implements Backend.
func (b *KeyedRing) Decide(hash uint64, n int) decision.Decision { return b.getCore().Decide(hash, n) }

// Peek implements Backend.
func (b *KeyedRing) Peek(hash uint64, n int) decision.Decision { return b.getCore().Peek(hash, n) }
