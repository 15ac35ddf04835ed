package concurrency

import (
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/waitqueue"
)

// waiters is a limiter's queues, and the half of a waitqueue.Resource that bounds them.
type waiters struct {
	queues     waitqueue.Set
	maxWaiters atomic.Int64
}

// Check implements waitqueue.Resource.
func (w *waiters) Check(_ uint64, _ int, ahead waitqueue.Backlog) (time.Duration, error) {
	maxWaiters := w.maxWaiters.Load()
	if maxWaiters > 0 && int64(ahead.Count) >= maxWaiters {
		return 0, decision.ErrFull
	}
	return decision.Never, nil
}

// computeDelay returns the delay that a waitqueue.Resource reports for an attempt.
func computeDelay(isAcquired bool) time.Duration {
	if isAcquired {
		return 0
	}
	return decision.Never
}
