// Package validate checks the ranges of configuration fields, and formats the errors.
package validate

import (
	"fmt"
	"time"

	"github.com/weir/weir/internal/fixedpoint"
	"github.com/weir/weir/internal/rate"
)

// Year is 365 days.
const Year = 365 * rate.Day

// The highest rates, in cost per nanosecond.
const (
	MaxGCRATokensPerNanosecond = 20
	MaxRingTokensPerNanosecond = 1
)

// CheckRate rejects a rate that is malformed, below 1 per year, or above
// maxTokensPerNanosecond. It accepts a Count of 0 and weir.Unlimited.
func CheckRate(r rate.Rate, maxTokensPerNanosecond uint64) error {
	count, per, year := uint64(r.Count), uint64(r.Per), Year
	if r.Per%rate.Month == 0 {
		year = 12 * rate.Month // a calendar year
	}
	switch {
	case r == rate.Unlimited:
		return nil
	case r == rate.Rate{}:
		return NewFieldError("Rate", r, "set, for example to weir.PerSecond(100) or weir.Unlimited")
	case r.Count < 0:
		return NewFieldError("Rate.Count", r.Count, "at least 0")
	case r.Per <= 0:
		return NewFieldError("Rate.Per", r.Per, "positive")
	case count > 0 && fixedpoint.IsProductGreater(per, 1, uint64(year), count):
		return NewFieldError("Rate", r, "at least 1 per year")
	case fixedpoint.IsProductGreater(count, 1, maxTokensPerNanosecond, per):
		return NewFieldError("Rate", r, fmt.Sprintf("at most %de9 per second", maxTokensPerNanosecond))
	}
	return nil
}

// CheckWindow is CheckRate for a limiter whose quota refills over Per.
func CheckWindow(r rate.Rate, maxTokensPerNanosecond uint64) error {
	err := CheckRate(r, maxTokensPerNanosecond)
	if err != nil {
		return err
	}
	maxPer := MaxRefillDuration(r)
	if r.Per > maxPer {
		return NewFieldError("Rate.Per", r.Per, "at most "+FormatYears(maxPer))
	}
	return nil
}

// CheckSamePer rejects a change of a window's length. Unlimited has no length.
func CheckSamePer(old, next rate.Rate) error {
	if old.Per == next.Per || old == rate.Unlimited || next == rate.Unlimited {
		return nil
	}
	return NewImmutableFieldError("Rate.Per", next.Per, old.Per)
}

// MaxRefillDuration returns the longest that a refill, a debt or a wait may take.
func MaxRefillDuration(r rate.Rate) time.Duration {
	if int64(r.Count) > int64(r.Per) {
		return Year
	}
	return 20 * Year
}

// FormatYears formats a whole number of years for an error message.
func FormatYears(duration time.Duration) string {
	if duration == Year {
		return "1 year"
	}
	return fmt.Sprintf("%d years", duration/Year)
}

// NewFieldError returns the error for a field whose value violates requirement.
func NewFieldError[T any](field string, value T, requirement string) error {
	return fmt.Errorf("invalid %s %v: must be %s", field, value, requirement)
}

// NewImmutableFieldError returns the error for a field that Reconfigure cannot change.
func NewImmutableFieldError[T any](field string, value, current T) error {
	return NewFieldError(field, value, fmt.Sprintf("%v (immutable after construction)", current))
}

// PrefixError prefixes an error, if there is one, with the package that reports it.
func PrefixError(pkg string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", pkg, err)
	}
	return nil
}
