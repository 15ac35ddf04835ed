package weir

import "github.com/weir/weir/internal/decision"

var (
	// ErrCost reports a cost that can never be admitted: it is negative, or above
	// the limiter's quota.
	ErrCost = decision.ErrCost

	// ErrDeadline reports a wait that was rejected or abandoned because its delay
	// exceeds its deadline. Nothing was acquired. It matches
	// [context.DeadlineExceeded] under [errors.Is].
	ErrDeadline = decision.ErrDeadline

	// ErrFull reports a leaky bucket with no capacity for the load, or a concurrency
	// limiter with no capacity for another waiter or key.
	ErrFull = decision.ErrFull

	// ErrClosed reports a leaky bucket or timing wheel that has been closed.
	ErrClosed = decision.ErrClosed
)
