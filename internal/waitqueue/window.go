package waitqueue

import (
	"context"
	"time"

	"github.com/weir/weir/internal/decision"
)

// A Window is a limiter that cannot be charged ahead of time, so its waiters
// acquire only when they are served.
type Window interface {
	Peek(key uint64, n int) decision.Decision
	Decide(key uint64, n int) decision.Decision
}

// WaitWindow is Wait for a window or log. For decision.ErrDeadline it does not count
// the waiters ahead.
func (s *Set) WaitWindow(ctx context.Context, key uint64, n int, window Window) error {
	return s.wait(ctx, key, n, func(e *entry) {
		e.window = windowResource{window}
		e.resource = &e.window
	}, nil)
}

type windowResource struct{ Window }

func (w *windowResource) Check(key uint64, n int, _ Backlog) (time.Duration, error) {
	return toDelay(w.Peek(key, n))
}

func (w *windowResource) TryAcquire(key uint64, n int) (time.Duration, error) {
	return toDelay(w.Decide(key, n))
}

// pollInterval is the delay for a rejection that has no RetryAfter, which only a
// limiter from outside this module returns.
const pollInterval = 10 * time.Millisecond

func toDelay(d decision.Decision) (time.Duration, error) {
	switch {
	case d.Allowed:
		return 0, nil
	case d.RetryAfter == decision.Never:
		return 0, decision.ErrCost
	case d.RetryAfter <= 0:
		return pollInterval, nil
	}
	return d.RetryAfter, nil
}
