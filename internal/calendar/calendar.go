// Package calendar computes the boundaries of windows that follow the civil
// calendar of a time zone. It reads no clock.
package calendar

import (
	"time"

	"github.com/weir/weir/internal/rate"
)

const secondsPerDay = int64(rate.Day / time.Second)

// A Calendar divides time into windows of a whole number of days or months.
// It is immutable.
//
// A civil time is a date and a time of day with no zone. This package stores
// one as the time.Time that has the same fields in UTC.
type Calendar struct {
	zone   *time.Location
	origin time.Time // the civil time at which window 0 starts

	// The length of a window. Exactly one is positive.
	dayCount, monthCount int
}

// IsWholeDays reports whether per is a positive whole number of days.
func IsWholeDays(per time.Duration) bool { return per > 0 && per%rate.Day == 0 }

// IsWholeMonths reports whether per is a positive whole number of months.
func IsWholeMonths(per time.Duration) bool { return per > 0 && per%rate.Month == 0 }

// New returns the calendar whose windows have length per, which must satisfy
// IsWholeDays or IsWholeMonths. One window starts at the civil time of align in
// zone. A zero align means midnight on 1 January 1970 or, if per is a whole
// number of weeks, on the Monday after it.
func New(per time.Duration, zone *time.Location, align time.Time) Calendar {
	c := Calendar{zone: zone, origin: time.Unix(0, 0).UTC()}
	if IsWholeMonths(per) {
		c.monthCount = int(per / rate.Month)
	} else {
		c.dayCount = int(per / rate.Day)
	}
	switch {
	case !align.IsZero():
		c.origin = c.toCivilTime(align)
	case per%rate.Week == 0:
		c.origin = time.Date(1970, time.January, 5, 0, 0, 0, 0, time.UTC)
	}
	return c
}

// FindWindow returns the window that contains t: start <= t < end.
func (c Calendar) FindWindow(t time.Time) (start, end time.Time) {
	index := c.estimateIndex(t)
	start = c.computeStart(index)
	for start.After(t) {
		index--
		start = c.computeStart(index)
	}
	end = c.computeStart(index + 1)
	for !end.After(t) {
		index++
		start, end = end, c.computeStart(index+1)
	}
	return start, end
}

// FindWindowEnd returns the first boundary after t.
func (c Calendar) FindWindowEnd(t time.Time) time.Time {
	_, end := c.FindWindow(t)
	return end
}

// estimateIndex returns the index of the window that contains t, or of one near it.
func (c Calendar) estimateIndex(t time.Time) int {
	civil := c.toCivilTime(t)
	if c.monthCount > 0 {
		elapsedMonths := (civil.Year()-c.origin.Year())*12 + int(civil.Month()-c.origin.Month())
		return elapsedMonths / c.monthCount
	}
	// Time.Sub saturates at 292 years.
	elapsedDays := (civil.Unix() - c.origin.Unix()) / secondsPerDay
	return int(elapsedDays) / c.dayCount
}

// computeStart returns the start of the window with the given index. It never
// decreases as index increases; a day that the zone skips is an empty window.
func (c Calendar) computeStart(index int) time.Time {
	if c.monthCount > 0 {
		return c.toInstant(addMonths(c.origin, index*c.monthCount))
	}
	return c.toInstant(c.origin.AddDate(0, 0, index*c.dayCount))
}

// addMonths adds monthCount to a civil time, and clamps the day to the last of
// the resulting month.
func addMonths(civil time.Time, monthCount int) time.Time {
	result := civil.AddDate(0, monthCount, 0)
	if result.Day() != civil.Day() {
		// AddDate carried the excess days into the following month.
		return result.AddDate(0, 0, -result.Day())
	}
	return result
}

func (c Calendar) toCivilTime(t time.Time) time.Time { return t.UTC().Add(c.getOffset(t)) }

// toInstant resolves a civil time as RFC 5545 does: a repeated time is its first
// occurrence, and a skipped time takes the UTC offset from before the gap.
// time.Date leaves both cases unspecified.
func (c Calendar) toInstant(civil time.Time) time.Time {
	// No UTC offset reaches 24 hours, so these precede and follow the result.
	offsetBefore := c.getOffset(civil.Add(-rate.Day))
	offsetAfter := c.getOffset(civil.Add(rate.Day))
	for _, offset := range [...]time.Duration{offsetBefore, offsetAfter} {
		instant := civil.Add(-offset)
		if c.getOffset(instant) == offset {
			return instant.In(c.zone)
		}
	}
	return civil.Add(-offsetBefore).In(c.zone)
}

func (c Calendar) getOffset(t time.Time) time.Duration {
	_, seconds := t.In(c.zone).Zone()
	return time.Duration(seconds) * time.Second
}
