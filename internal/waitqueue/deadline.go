package waitqueue

import (
	"context"
	"time"

	"github.com/weir/weir/internal/decision"
)

// RemainingTimeout returns the time until ctx's deadline, or decision.Never.
func RemainingTimeout(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return time.Until(deadline)
	}
	return decision.Never
}

// checkDeadline returns decision.ErrDeadline if a known delay outlasts ctx.
func checkDeadline(ctx context.Context, delay time.Duration) error {
	if delay > 0 && delay != decision.Never && delay > RemainingTimeout(ctx) {
		return decision.ErrDeadline
	}
	return nil
}
