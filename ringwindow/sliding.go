package ringwindow

import (
	"context"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/compose"
	"github.com/weir/weir/internal/slidinglog"
	"github.com/weir/weir/internal/waitqueue"
)

// Sliding is a sliding window, and a [weir.Limiter]. Create one with [NewSliding].
type Sliding struct {
	ring   slidinglog.Limiter
	queues waitqueue.Set
	clock  weir.Clock
}

// NewSliding returns a window with no usage.
func NewSliding(cfg SlidingConfig) (*Sliding, error) {
	limit, err := cfg.toLimit()
	if err != nil {
		return nil, err
	}
	s := &Sliding{clock: cfg.Clock}
	s.ring.Init(limit, clock.New(cfg.Clock))
	return s, nil
}

// Allow is AllowN(1).
func (s *Sliding) Allow() bool { return s.ring.Allow(1) }

// AllowN acquires n if the window has quota for it, and reports whether it did.
func (s *Sliding) AllowN(n int) bool { return s.ring.Allow(n) }

// Decide is AllowN with the details.
func (s *Sliding) Decide(n int) weir.Decision { return weir.Decision(s.ring.Decide(n)) }

// Peek returns what Decide would, but acquires nothing.
func (s *Sliding) Peek(n int) weir.Decision { return weir.Decision(s.ring.Peek(n)) }

// Wait is WaitN(ctx, 1).
func (s *Sliding) Wait(ctx context.Context) error { return s.WaitN(ctx, 1) }

// WaitN blocks until it has acquired n; see [weir.Limiter]. Waiters are served in
// arrival order and acquire only when served, so Allow can overtake them.
func (s *Sliding) WaitN(ctx context.Context, n int) error {
	if s.queues.CanBypass(ctx, 0, n) && s.ring.Allow(n) {
		return nil
	}
	return s.queues.WaitWindow(ctx, 0, n, (*compose.Ring)(&s.ring))
}

// Reconfigure changes Rate.Count without delaying any decision. What was
// admitted still counts. Rate.Per cannot change, except to or from
// [weir.Unlimited], which removes all usage. Buckets must be zero or unchanged,
// and Clock is ignored. On an error nothing changes.
func (s *Sliding) Reconfigure(cfg SlidingConfig) error {
	defer s.queues.DispatchAll()
	return s.Config().reconfigure(cfg, s.ring.Reconfigure)
}

// Config returns the values in force, with defaults filled in.
func (s *Sliding) Config() SlidingConfig { return buildSlidingConfig(s.ring.Limit(), s.clock) }
