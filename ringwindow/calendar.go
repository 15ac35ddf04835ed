package ringwindow

import (
	"fmt"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/calendar"
	"github.com/weir/weir/internal/validate"
)

// A Calendar gives the boundaries of a fixed window that follows the civil
// calendar, for example to display a billing period. It is immutable and safe
// for concurrent use. Obtain one from [FixedConfig.LoadCalendar].
type Calendar struct{ windows calendar.Calendar }

// FindWindow returns the window that contains t, so that start <= t < end. Both
// results are in the calendar's time zone. It does not allocate.
func (c *Calendar) FindWindow(t time.Time) (start, end time.Time) { return c.windows.FindWindow(t) }

// LoadCalendar returns the calendar that a limiter with this config follows, or
// nil if its windows have a constant duration. It returns an error for an
// invalid TimeZone; [FixedConfig.Validate] checks the other fields too.
func (c FixedConfig) LoadCalendar() (*Calendar, error) {
	zone, err := c.loadZone()
	if err != nil {
		return nil, wrapError(err)
	}
	if c.isCalendarWindow() {
		return &Calendar{calendar.New(c.Rate.Per, zone, c.Align)}, nil
	}
	if c.TimeZone != "" && c.Rate != weir.Unlimited {
		requirement := fmt.Sprintf("a whole number of days or months when TimeZone is set (%q); use Align for other windows", c.TimeZone)
		return nil, wrapError(validate.NewFieldError("Rate.Per", c.Rate.Per, requirement))
	}
	return nil, nil
}

func (c FixedConfig) isCalendarWindow() bool {
	isAligned := c.TimeZone != "" || !c.Align.IsZero()
	return calendar.IsWholeMonths(c.Rate.Per) || isAligned && calendar.IsWholeDays(c.Rate.Per)
}

func (c FixedConfig) loadZone() (*time.Location, error) {
	if c.TimeZone == "" {
		return c.normalizeAlign().Location(), nil
	}
	zone, err := calendar.LoadZone(c.TimeZone)
	if err != nil {
		return nil, fmt.Errorf(`invalid TimeZone %q: must be an IANA name such as "Europe/Berlin" (import time/tzdata if the system has no zone database): %w`, c.TimeZone, err)
	}
	return zone, nil
}

// normalizeAlign returns Align in the location that is the default time zone.
// time.Unix(0, 0) denotes midnight UTC, although its location is time.Local.
func (c FixedConfig) normalizeAlign() time.Time {
	if c.Align.IsZero() || c.Align.Equal(time.Unix(0, 0)) {
		return c.Align.UTC()
	}
	return c.Align
}

// getZoneName returns TimeZone or, for a calendar window, the name of its default.
func (c FixedConfig) getZoneName() string {
	if c.TimeZone == "" && c.isCalendarWindow() {
		return calendar.GetZoneName(c.normalizeAlign())
	}
	return c.TimeZone
}
