// Package decision holds the result and error values that the root package
// exports. They are declared here because the root package imports internal
// packages, which therefore cannot import it.
package decision

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"
)

// A Decision has the fields of weir.Decision, and converts to it at no cost.
type Decision struct {
	Allowed    bool
	Remaining  int
	RetryAfter time.Duration
	ResetAfter time.Duration
}

// Never is weir.Never.
const Never = time.Duration(math.MaxInt64)

// The errors that package weir exports and documents.
var (
	ErrCost     = errors.New("weir: cost n is negative or exceeds the limiter's capacity")
	ErrDeadline = fmt.Errorf("weir: required delay exceeds the deadline or maxWait: %w", context.DeadlineExceeded)
	ErrFull     = errors.New("weir: capacity is exhausted")
	ErrClosed   = errors.New("weir: closed")
)
