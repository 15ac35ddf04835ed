package redislimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
)

var (
	// ErrUnavailable reports that the server gave no result: it was unreachable,
	// timed out, or replied with an error. The returned error also wraps the
	// cause. The operation was applied once or not at all.
	ErrUnavailable = errors.New("redislimit: server unavailable")

	// ErrFormat reports a key that holds something other than state of the
	// version that this package knows. The key is left unchanged. This is not an
	// outage, so a Fallback does not decide.
	ErrFormat = errors.New("redislimit: stored state is not format version 1")

	errFallbackCost = wrapUnavailable(errors.New("cost n exceeds the capacity of the Fallback"))
	errOutage       = wrapUnavailable(errors.New("the last round trip failed"))
)

func wrapUnavailable(cause error) error { return fmt.Errorf("%w: %w", ErrUnavailable, cause) }

// convertContextError returns the error of a call whose ctx ended before the server
// replied. A deadline counts against the server; a cancellation does not.
func convertContextError(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return wrapUnavailable(ctx.Err())
	}
	return ctx.Err()
}

// wrapConfigError prefixes err, if it is not nil, with the package name.
func wrapConfigError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("redislimit: %w", err)
}

// newFieldError returns the error for a config field whose value violates constraint.
func newFieldError[T any](field string, value T, constraint string) error {
	return fmt.Errorf("invalid %s %v: must be %s", field, value, constraint)
}

// stripPackagePrefix removes the package name from the error of a local limiter's config.
// An error that wraps no other is returned unchanged.
func stripPackagePrefix(err error) error { return cmp.Or(errors.Unwrap(err), err) }
