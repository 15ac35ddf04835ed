package slidinglog

import (
	"time"

	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/backoff"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/validate"
)

// A Limiter is one ring, of the size that its limit can fill.
type Limiter struct {
	// ring has the params in force. nextParams are those of its next copy, so that
	// a caller that helps Reconfigure completes it.
	ring       atomics.Pointer[ring]
	nextParams atomics.Pointer[params]
	clock      clock.Source
	first      params // inline, to save an allocation and a cache miss

	reconfigureMu atomics.Mutex
}

// Init starts a limiter with no usage.
func (l *Limiter) Init(limit Limit, source clock.Source) {
	l.clock = source
	l.first.init(limit, source, source.Now())
	l.nextParams.Store(&l.first)
	l.ring.Store(newPaddedRing(&l.first, 0))
}

// Limit returns the limit in force.
func (l *Limiter) Limit() Limit { return l.ring.Load().params.limit }

// Allow acquires n if it conforms.
func (l *Limiter) Allow(n int) bool {
	return inlineBool(func() bool { return l.allowAt(l.clock.Now(), n, nil) })
}

// allowAt is the fast path, which uses the ring's hints in place of the tail. receipt may be nil.
func (l *Limiter) allowAt(timestamp time.Duration, n int, receipt *Receipt) bool {
	return inlineAllow(func() bool {
		r := l.ring.Load()
		now := int64(timestamp - r.params.origin)
		if r.isExhausted(now, n) {
			return false
		}
		expiry := r.admitByHint(now, n)
		if expiry == 0 {
			return l.allowSlow(timestamp, n, receipt)
		}
		if receipt != nil {
			receipt.epoch, receipt.expiry, receipt.cost = r.params.epoch, expiry, uint64(n)
		}
		return true
	})
}

//go:noinline
func (l *Limiter) allowSlow(timestamp time.Duration, n int, receipt *Receipt) bool {
	d, acquired := l.acquire(timestamp, n, modeCommit)
	if receipt != nil {
		*receipt = acquired
	}
	return d.Allowed
}

// Decide is Allow with the details.
func (l *Limiter) Decide(n int) decision.Decision {
	return inlineDecision(func() decision.Decision {
		d, _ := l.acquire(l.clock.Now(), n, modeCommit|modeDetails)
		return d
	})
}

// Peek returns the decision for n, and acquires nothing.
func (l *Limiter) Peek(n int) decision.Decision {
	return inlineDecision(func() decision.Decision {
		d, _ := l.acquire(l.clock.Now(), n, modeDetails)
		return d
	})
}

// Acquire is Decide, and also returns the receipt for Rollback.
func (l *Limiter) Acquire(n int) (decision.Decision, Receipt) {
	return l.acquire(l.clock.Now(), n, modeCommit|modeDetails)
}

// acquire is the general path. It retries only after a write to the ring.
func (l *Limiter) acquire(timestamp time.Duration, n int, m mode) (decision.Decision, Receipt) {
	return inlineAcquire(func() (decision.Decision, Receipt) {
		var retry backoff.Backoff
		for {
			r := l.ring.Load()
			p := r.params
			if p.isUnlimited {
				return p.decideUnlimited(n), Receipt{}
			}
			if r.starvation.IsSet() && m&modeCommit != 0 {
				retry.YieldTo(&r.starvation)
			}
			d, result := r.tryAcquire(p, int64(timestamp-p.origin), n, m)
			switch {
			case result >= resultAnswered:
				return d, p.newReceipt(result, n)
			case result == resultConflict:
				retry.PauseOrFlagStarvation(&r.starvation)
			default:
				l.replaceRing(r, Receipt{})
			}
		}
	})
}

// replaceRing freezes r, and reports whether this caller's copy replaced it.
func (l *Limiter) replaceRing(r *ring, withdrawn Receipt) bool {
	r.freeze(r.params, 0)
	if l.ring.Load() != r {
		return false
	}
	p := l.nextParams.Load()
	s := r.loadSnapshot(p, p.readTime())
	return l.ring.CompareAndSwap(r, s.copyTo(newPaddedRing(p, s.countEntries()), withdrawn))
}

// Rollback withdraws an admission. It copies the ring, and must be called at most
// once for each receipt.
func (l *Limiter) Rollback(receipt Receipt) {
	for isDone := receipt.cost == 0; !isDone; {
		isDone = l.replaceRing(l.ring.Load(), receipt)
	}
}

// Reconfigure changes the Count and keeps usage.
func (l *Limiter) Reconfigure(limit Limit) error {
	l.reconfigureMu.Lock()
	defer l.reconfigureMu.Unlock()
	previous := l.nextParams.Load()
	if err := validate.CheckSamePer(previous.limit.Rate, limit.Rate); err != nil || limit == previous.limit {
		return err
	}
	p := previous.withLimit(limit)
	if p.isUnlimited {
		p.epoch++
	}
	l.nextParams.Store(p)
	for r := l.ring.Load(); r.params != p; r = l.ring.Load() {
		l.replaceRing(r, Receipt{})
	}
	return nil
}
