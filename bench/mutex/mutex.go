// Package mutex has a baseline for each weir limiter, optimized but built on
// a sync.Mutex: constant work for each admission, no allocation, no defer on
// the hot path, and the same decisions. They exist for the benchmarks,
// and do not validate their configuration.
package mutex

import (
	"context"
	"sync"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/clock"
)

// A Clock reads the time since its creation.
type Clock struct {
	start  time.Time
	source *clock.Source
	origin time.Duration
}

// NewGoClock returns a clock that reads time.Since, the fastest in the standard library.
func NewGoClock() Clock { return Clock{start: time.Now()} }

// NewWeirClock returns weir's own clock, to separate its effect from that of the lock.
func NewWeirClock() Clock {
	source := clock.New(nil)
	return Clock{source: &source, origin: source.Now()}
}

func (c *Clock) now() time.Duration {
	if c.source != nil {
		return c.source.Now() - c.origin
	}
	return time.Since(c.start)
}

// An algorithm is a limiter's state with no locking. Timestamps never decrease.
type algorithm interface {
	// tryAcquire acquires n if it is available.
	tryAcquire(now time.Duration, n int) bool
	// buildDecision evaluates n, immediately after a tryAcquire at the same time.
	buildDecision(now time.Duration, n int) weir.Decision
}

// lockedLimiter is the part that the baselines share. Each has its own AllowN, so that the
// call that is timed most makes no indirect call.
type lockedLimiter struct {
	mu        sync.Mutex
	clock     Clock
	state     algorithm
	queueHead chan struct{} // a semaphore, held by the waiter at the head of the queue
}

func (l *lockedLimiter) init(clock Clock, state algorithm) {
	l.clock, l.state, l.queueHead = clock, state, make(chan struct{}, 1)
}

func decide(state algorithm, now time.Duration, n int, acquire bool) weir.Decision {
	if !acquire {
		state.tryAcquire(now, 0)
	} else if state.tryAcquire(now, n) {
		n = 0
	}
	return state.buildDecision(now, n)
}

func (l *lockedLimiter) decideLocked(n int, acquire bool) weir.Decision {
	l.mu.Lock()
	d := decide(l.state, l.clock.now(), n, acquire)
	l.mu.Unlock()
	return d
}

// Decide implements weir.Limiter.
func (l *lockedLimiter) Decide(n int) weir.Decision { return l.decideLocked(n, true) }

// Peek implements weir.Limiter.
func (l *lockedLimiter) Peek(n int) weir.Decision { return l.decideLocked(n, false) }

// Wait implements weir.Limiter.
func (l *lockedLimiter) Wait(ctx context.Context) error { return l.WaitN(ctx, 1) }

// WaitN implements weir.Limiter. Waiters queue on a channel, in FIFO order.
func (l *lockedLimiter) WaitN(ctx context.Context, n int) error {
	err := ctx.Err()
	if err != nil {
		return err
	}
	if len(l.queueHead) == 0 && l.acquireOrGetDelay(n) == 0 {
		return nil
	}
	select {
	case l.queueHead <- struct{}{}:
		defer func() { <-l.queueHead }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for retry := l.acquireOrGetDelay(n); retry > 0; retry = l.acquireOrGetDelay(n) {
		select {
		case <-time.After(retry):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// acquireOrGetDelay acquires n and returns 0, or else returns the required delay.
func (l *lockedLimiter) acquireOrGetDelay(n int) (retry time.Duration) {
	l.mu.Lock()
	now := l.clock.now()
	if !l.state.tryAcquire(now, n) {
		retry = l.state.buildDecision(now, n).RetryAfter
	}
	l.mu.Unlock()
	return retry
}
