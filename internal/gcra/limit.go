package gcra

import (
	"cmp"
	"fmt"
	"time"

	"github.com/weir/weir/internal/fixedpoint"
	"github.com/weir/weir/internal/rate"
	"github.com/weir/weir/internal/validate"
)

// A Limit is a validated configuration, independent of any clock.
type Limit struct {
	Rate  rate.Rate
	Burst int // the capacity in tokens; a window's is Rate.Count

	boundaries *boundaries // nil for a bucket
}

// boundaries positions windows on the wall clock. With neither field set, the first
// starts at construction.
type boundaries struct {
	align     time.Time                 // the start of some window
	windowEnd func(time.Time) time.Time // the first calendar boundary after a time
}

var unaligned boundaries

// NewBucketLimit returns the limit of a bucket that drains at r and holds burst, or
// r.Count if that is 0. Errors refer to burst as burstField.
func NewBucketLimit(r rate.Rate, burst int, burstField string) (Limit, error) {
	if err := validate.CheckRate(r, validate.MaxGCRATokensPerNanosecond); err != nil {
		return Limit{}, err
	}
	if burst < 0 {
		return Limit{}, validate.NewFieldError(burstField, burst, "at least 0")
	}
	burst = cmp.Or(burst, r.Count)
	if r != rate.Unlimited && r.Count > 0 {
		maxRefill := validate.MaxRefillDuration(r)
		if fixedpoint.IsProductGreater(uint64(burst), uint64(r.Per), uint64(maxRefill), uint64(r.Count)) {
			tokensPerNanosecond := fixedpoint.NewRatio(uint64(r.Count), uint64(r.Per))
			maxBurst := tokensPerNanosecond.Floor(uint64(maxRefill))
			return Limit{}, validate.NewFieldError(burstField, burst, fmt.Sprintf("at most %d, which takes %s to refill at %v", maxBurst, validate.FormatYears(maxRefill), r))
		}
	}
	return Limit{Rate: r, Burst: burst}, nil
}

// NewWindowLimit returns the limit of fixed windows, one of which starts at align
// unless that is zero.
func NewWindowLimit(r rate.Rate, align time.Time) (Limit, error) {
	limit := Limit{Rate: r, Burst: r.Count, boundaries: &unaligned}
	if !align.IsZero() {
		limit.boundaries = &boundaries{align: align}
	}
	return limit, validate.CheckWindow(r, validate.MaxGCRATokensPerNanosecond)
}

// NewCalendarLimit returns the limit of windows on the wall clock. windowEnd
// returns the first boundary after its argument, and r.Per is the nominal length.
func NewCalendarLimit(r rate.Rate, windowEnd func(time.Time) time.Time) (Limit, error) {
	limit, err := NewWindowLimit(r, time.Time{})
	limit.boundaries = &boundaries{windowEnd: windowEnd}
	return limit, err
}

func (l Limit) isWindow() bool   { return l.boundaries != nil }
func (l Limit) isCalendar() bool { return l.isWindow() && l.boundaries.windowEnd != nil }
