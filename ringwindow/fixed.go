package ringwindow

import (
	"context"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/compose"
	"github.com/weir/weir/internal/gcra"
	"github.com/weir/weir/internal/waitqueue"
)

// Fixed is a fixed window, and a [weir.Limiter]. Create one with [NewFixed].
type Fixed struct {
	limiter       gcra.Limiter
	queues        waitqueue.Set
	initialConfig FixedConfig
	_             [72]byte // to 512 bytes, as gcra.Limiter requires
}

// NewFixed returns a window with no usage.
func NewFixed(cfg FixedConfig) (*Fixed, error) {
	limit, err := cfg.toLimit()
	if err != nil {
		return nil, err
	}
	f := &Fixed{initialConfig: cfg}
	f.limiter.Init(limit, clock.New(cfg.Clock))
	return f, nil
}

// Allow is AllowN(1).
func (f *Fixed) Allow() bool { return f.limiter.Allow(1) }

// AllowN acquires n if the window has quota for it, and reports whether it did.
func (f *Fixed) AllowN(n int) bool { return f.limiter.Allow(n) }

// Decide is AllowN with the details.
func (f *Fixed) Decide(n int) weir.Decision { return weir.Decision(f.limiter.Decide(n)) }

// Peek returns what Decide would, but acquires nothing.
func (f *Fixed) Peek(n int) weir.Decision { return weir.Decision(f.limiter.Peek(n)) }

// Wait is WaitN(ctx, 1).
func (f *Fixed) Wait(ctx context.Context) error { return f.WaitN(ctx, 1) }

// WaitN blocks until it has acquired n; see [weir.Limiter]. Waiters are served in
// arrival order and acquire only when served, so Allow can overtake them.
func (f *Fixed) WaitN(ctx context.Context, n int) error {
	if f.queues.CanBypass(ctx, 0, n) && f.limiter.Allow(n) {
		return nil
	}
	return f.queues.WaitWindow(ctx, 0, n, (*compose.GCRA)(&f.limiter))
}

// Reconfigure changes Rate.Count without delaying any decision. The current
// window's usage still counts. Rate.Per cannot change, except to or
// from [weir.Unlimited], which removes all usage. Align and TimeZone must be zero or
// unchanged, and Clock is ignored. On an error nothing changes.
func (f *Fixed) Reconfigure(cfg FixedConfig) error {
	defer f.queues.DispatchAll()
	return f.initialConfig.reconfigure(cfg, f.limiter.Reconfigure)
}

// Config returns the values in force.
func (f *Fixed) Config() FixedConfig { return f.initialConfig.buildConfig(f.limiter.Limit()) }
