package concurrency

import "context"

// A Limiter has a fixed number of permits. Create one with [New].
type Limiter struct{ permits semaphore }

// New returns a limiter with every permit free.
func New(cfg Config) (*Limiter, error) {
	l := new(Limiter)
	if err := l.Reconfigure(cfg); err != nil {
		return nil, err
	}
	return l, nil
}

// TryAcquire returns a permit if one is free and there is no waiter.
func (l *Limiter) TryAcquire() (Permit, bool) {
	if l.permits.tryAcquire() {
		return Permit{owner: l}, true
	}
	return Permit{}, false
}

// Acquire waits for a permit, in arrival order. It fails with ctx's error, or
// immediately with [weir.ErrFull] if MaxWaiters callers are already waiting.
func (l *Limiter) Acquire(ctx context.Context) (Permit, error) {
	if err := l.permits.acquire(ctx); err != nil {
		return Permit{}, err
	}
	return Permit{owner: l}, nil
}

func (l *Limiter) releasePermit(uint64, bool) {
	inlineRelease(func() {
		l.permits.decrement()
		l.permits.dispatch()
	})
}

// InFlight returns the number of permits held.
func (l *Limiter) InFlight() int { return l.permits.getInFlight() }

// Limit returns the limit in force.
func (l *Limiter) Limit() int { return l.permits.getLimit() }

// Reconfigure applies cfg. A higher Limit serves waiters immediately. A lower Limit
// revokes no permit, and a lower MaxWaiters fails no waiter.
func (l *Limiter) Reconfigure(cfg Config) error {
	if err := cfg.Validate(); err != nil {
		return err
	}
	l.permits.maxWaiters.Store(int64(cfg.MaxWaiters))
	l.permits.setLimit(cfg.Limit)
	l.permits.dispatch()
	return nil
}
