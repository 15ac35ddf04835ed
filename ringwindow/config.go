package ringwindow

import (
	"cmp"
	"strconv"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/gcra"
	"github.com/weir/weir/internal/rate"
	"github.com/weir/weir/internal/slidinglog"
	"github.com/weir/weir/internal/validate"
)

// FixedConfig describes a fixed window.
//
// The windows follow the civil calendar if Rate.Per is a whole number of
// [weir.Month], or is a whole number of [weir.Day] and TimeZone or Align is set.
// They then start at local midnight: on Monday for weeks, and on the 1st for
// months. A day of 23 or 25 hours is one window. Windows of several days or
// months count from January 1970, so 3 months are a quarter and 12 a year.
// Boundaries stay on the wall clock after a suspend, and a backward step of the
// wall clock never renews a quota.
//
// All other windows have the constant duration Rate.Per, on the monotonic clock.
type FixedConfig struct {
	// Rate allows Count in each window of Per. It is required.
	Rate weir.Rate `json:"rate" yaml:"rate"`
	// Align is an instant, past or future, at which a window starts. Calendar
	// windows start at its local time of day, and on its weekday or day of the
	// month; a day that a month lacks becomes that month's last. Other windows
	// read the wall clock once, and by default start at construction.
	Align time.Time `json:"align,omitzero" yaml:"align,omitempty"`
	// TimeZone is the IANA name of the calendar's time zone, such as
	// "America/Los_Angeles". It requires a Rate.Per of whole days or months. The
	// default is Align's location, or UTC if Align is zero or the Unix epoch.
	// JSON and YAML store only Align's UTC offset, so set TimeZone in a file.
	TimeZone string `json:"timeZone,omitempty" yaml:"timeZone,omitempty"`
	// Clock replaces the built-in clock.
	Clock weir.Clock `json:"-" yaml:"-"`
}

// Validate returns the error that [NewFixed] would return for c, without
// constructing a limiter.
func (c FixedConfig) Validate() error {
	_, err := c.toLimit()
	return err
}

func (c FixedConfig) toLimit() (gcra.Limit, error) {
	limit, err := gcra.NewWindowLimit(rate.Rate(c.Rate), c.Align)
	if err != nil {
		return limit, wrapError(err)
	}
	calendar, err := c.LoadCalendar()
	if calendar == nil {
		return limit, err
	}
	limit, err = gcra.NewCalendarLimit(rate.Rate(c.Rate), calendar.windows.FindWindowEnd)
	return limit, wrapError(err)
}

// deriveConfig returns c with the Rate of next, for Reconfigure and NewTier. The
// Align and TimeZone of next must each be zero or unchanged.
func (c FixedConfig) deriveConfig(next FixedConfig) (FixedConfig, error) {
	c.Rate = next.Rate
	if !next.Align.IsZero() && !next.Align.Equal(c.Align) {
		return c, wrapError(validate.NewImmutableFieldError("Align", next.Align, c.Align))
	}
	zoneName := cmp.Or(c.TimeZone, c.normalizeAlign().Location().String())
	if !c.isCalendarWindow() && c.Rate != weir.Unlimited {
		zoneName = c.TimeZone
	}
	if next.TimeZone != "" && next.TimeZone != zoneName {
		return c, wrapError(validate.NewImmutableFieldError("TimeZone", strconv.Quote(next.TimeZone), strconv.Quote(zoneName)))
	}
	return c, nil
}

// reconfigure applies next to a limiter that was constructed from c.
func (c FixedConfig) reconfigure(next FixedConfig, apply func(gcra.Limit) error) error {
	next, err := c.deriveConfig(next)
	if err != nil {
		return err
	}
	limit, err := next.toLimit()
	if err != nil {
		return err
	}
	return wrapError(apply(limit))
}

// buildConfig returns c with the Rate of limit, and the default TimeZone filled in.
func (c FixedConfig) buildConfig(limit gcra.Limit) FixedConfig {
	c.Rate = weir.Rate(limit.Rate)
	c.TimeZone = c.getZoneName()
	return c
}

// SlidingConfig describes a sliding window.
type SlidingConfig struct {
	// Rate allows Count in any Buckets consecutive buckets. It is
	// required, and may be up to 1e9 per second.
	Rate weir.Rate `json:"rate" yaml:"rate"`
	// Buckets is the number of equal parts of Per; the default is 10. More give
	// a finer resolution and cost 16 bytes each. There may be up to 2^24, each
	// at least a nanosecond long.
	Buckets int `json:"buckets,omitempty" yaml:"buckets,omitempty"`
	// Clock replaces the built-in clock.
	Clock weir.Clock `json:"-" yaml:"-"`
}

// Validate returns the error that [NewSliding] would return for c, without
// constructing a limiter.
func (c SlidingConfig) Validate() error {
	_, err := c.toLimit()
	return err
}

func (c SlidingConfig) toLimit() (slidinglog.Limit, error) {
	limit, err := slidinglog.NewWindowLimit(rate.Rate(c.Rate), c.Buckets)
	return limit, wrapError(err)
}

// deriveLimit returns the limit of next, whose Buckets must be zero or those of c.
func (c SlidingConfig) deriveLimit(next SlidingConfig) (slidinglog.Limit, error) {
	if next.Buckets != 0 && next.Buckets != c.Buckets {
		return slidinglog.Limit{}, wrapError(validate.NewImmutableFieldError("Buckets", next.Buckets, c.Buckets))
	}
	next.Buckets = c.Buckets
	return next.toLimit()
}

// reconfigure applies next to a limiter whose configuration is c.
func (c SlidingConfig) reconfigure(next SlidingConfig, apply func(slidinglog.Limit) error) error {
	limit, err := c.deriveLimit(next)
	if err != nil {
		return err
	}
	return wrapError(apply(limit))
}

func buildSlidingConfig(limit slidinglog.Limit, clock weir.Clock) SlidingConfig {
	return SlidingConfig{Rate: weir.Rate(limit.Rate), Buckets: int(limit.Span), Clock: clock}
}

func wrapError(err error) error { return validate.PrefixError("ringwindow", err) }
