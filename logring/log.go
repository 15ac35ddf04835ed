package logring

import (
	"context"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/compose"
	"github.com/weir/weir/internal/slidinglog"
	"github.com/weir/weir/internal/waitqueue"
)

// A Log is a sliding log, and a [weir.Limiter]. Create one with [New].
type Log struct {
	ring   slidinglog.Limiter
	queues waitqueue.Set
	clock  weir.Clock
}

// New returns an empty log.
func New(cfg Config) (*Log, error) {
	limit, err := cfg.toLimit()
	if err != nil {
		return nil, err
	}
	l := &Log{clock: cfg.Clock}
	l.ring.Init(limit, clock.New(cfg.Clock))
	return l, nil
}

// Allow is AllowN(1).
func (l *Log) Allow() bool { return l.ring.Allow(1) }

// AllowN acquires n if the log has quota for it, and reports whether it did.
func (l *Log) AllowN(n int) bool { return l.ring.Allow(n) }

// Decide is AllowN with the details.
func (l *Log) Decide(n int) weir.Decision { return weir.Decision(l.ring.Decide(n)) }

// Peek returns what Decide would, but acquires nothing.
func (l *Log) Peek(n int) weir.Decision { return weir.Decision(l.ring.Peek(n)) }

// Wait is WaitN(ctx, 1).
func (l *Log) Wait(ctx context.Context) error { return l.WaitN(ctx, 1) }

// WaitN blocks until it has acquired n; see [weir.Limiter]. Waiters are served in
// arrival order and acquire only when served, so Allow can overtake them.
func (l *Log) WaitN(ctx context.Context, n int) error {
	if l.queues.CanBypass(ctx, 0, n) && l.ring.Allow(n) {
		return nil
	}
	return l.queues.WaitWindow(ctx, 0, n, (*compose.Ring)(&l.ring))
}

// Reconfigure changes Rate.Count without delaying any decision. What was
// admitted still counts.
// Rate.Per cannot change, except to or from [weir.Unlimited], which removes all
// usage. Clock is ignored. On an error nothing changes.
func (l *Log) Reconfigure(cfg Config) error {
	defer l.queues.DispatchAll()
	return cfg.reconfigure(l.ring.Reconfigure)
}

// Config returns the values in force.
func (l *Log) Config() Config { return Config{Rate: weir.Rate(l.ring.Limit().Rate), Clock: l.clock} }
