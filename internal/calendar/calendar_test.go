package calendar_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/calendar"
	"github.com/weir/weir/internal/rate"
)

const firstYear, lastYear = 1985, 2045

var zoneNames = []string{
	"UTC",
	"America/Los_Angeles",
	"Australia/Lord_Howe", // shifts by 30 minutes
	"America/Sao_Paulo",   // skipped midnight until 2018
	"America/Havana",      // skips and repeats midnight
	"America/St_Johns",    // stepped from 00:01 back to the previous date until 2011
	"Pacific/Apia",        // skipped 30 December 2011
	"Pacific/Kiritimati",  // skipped 31 December 1994
	"Asia/Kathmandu",      // UTC+5:45
}

func loadZone(t *testing.T, name string) *time.Location {
	t.Helper()
	zone, err := calendar.LoadZone(name)
	require.NoError(t, err)
	return zone
}

func parseTime(t *testing.T, text string) time.Time {
	t.Helper()
	parsed, err := time.Parse(time.RFC3339, text)
	require.NoError(t, err)
	return parsed
}

// findDayStart is the oracle for midnight: the first instant whose local date is
// at least the given one. Near a transition time.Date may return either of two
// instants, so there it scans the local dates minute by minute.
func findDayStart(year int, month time.Month, day int, zone *time.Location) time.Time {
	start := time.Date(year, month, day, 0, 0, 0, 0, zone)
	_, offsetBefore := start.Add(-rate.Day).Zone()
	_, offsetAfter := start.Add(rate.Day).Zone()
	if offsetBefore == offsetAfter {
		return start
	}
	date := time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Format(time.DateOnly)
	start = start.Add(-2 * rate.Day)
	for start.Format(time.DateOnly) < date {
		start = start.Add(time.Minute)
	}
	return start
}

// checkBoundaries checks the first, the last and a random instant of each
// window. Equal boundaries, which a skipped day causes, count once.
func checkBoundaries(t *testing.T, windows calendar.Calendar, boundaries []time.Time) {
	t.Helper()
	require.Greater(t, len(boundaries), 50)
	random := rand.New(rand.NewPCG(1, 2))
	for index, expectedEnd := range boundaries[1:] {
		expectedStart := boundaries[index]
		length := expectedEnd.Sub(expectedStart)
		if length == 0 {
			continue
		}
		for _, elapsed := range []time.Duration{0, time.Duration(random.Int64N(int64(length))), length - 1} {
			instant := expectedStart.Add(elapsed)
			start, end := windows.FindWindow(instant.UTC())
			if !start.Equal(expectedStart) || !end.Equal(expectedEnd) {
				t.Fatalf("FindWindow(%v) = [%v, %v), expected [%v, %v)", instant, start, end, expectedStart, expectedEnd)
			}
		}
	}
}

func TestFindWindowMatchesLocalMidnights(t *testing.T) {
	for _, name := range zoneNames {
		t.Run(name, func(t *testing.T) {
			zone := loadZone(t, name)
			boundaries := map[time.Duration][]time.Time{}
			for date := time.Date(firstYear, 1, 1, 0, 0, 0, 0, time.UTC); date.Year() <= lastYear; date = date.Add(rate.Day) {
				year, month, day := date.Date()
				start := findDayStart(year, month, day, zone)
				dayIndex := date.Unix() / 86400
				for per, isBoundary := range map[time.Duration]bool{
					rate.Day:        true,
					3 * rate.Day:    dayIndex%3 == 0,
					rate.Week:       date.Weekday() == time.Monday,
					2 * rate.Week:   dayIndex%14 == 4,
					rate.Month:      day == 1,
					3 * rate.Month:  day == 1 && month%3 == 1,
					12 * rate.Month: date.YearDay() == 1,
				} {
					if isBoundary {
						boundaries[per] = append(boundaries[per], start)
					}
				}
			}
			for per, expected := range boundaries {
				checkBoundaries(t, calendar.New(per, zone, time.Time{}), expected)
			}
		})
	}
}

func TestFindWindowClampsBillingDay(t *testing.T) {
	for _, name := range zoneNames {
		for billingDay := 28; billingDay <= 31; billingDay++ {
			t.Run(fmt.Sprintf("%s/day=%d", name, billingDay), func(t *testing.T) {
				zone := loadZone(t, name)
				var expected []time.Time
				for month := time.January; month <= 12*(lastYear-firstYear); month++ {
					lastDay := time.Date(firstYear, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
					expected = append(expected, findDayStart(firstYear, month, min(billingDay, lastDay), zone))
				}
				// Windows precede and follow align.
				align := time.Date(2015, time.July, billingDay, 0, 0, 0, 0, zone)
				checkBoundaries(t, calendar.New(rate.Month, zone, align), expected)
			})
		}
	}
}

func TestFindWindowKeepsLocalTimeOfAlign(t *testing.T) {
	for _, name := range zoneNames[:6] { // none skips or repeats 09:30
		zone := loadZone(t, name)
		for _, alignYear := range []int{1, 2015, 9000} {
			align := time.Date(alignYear, time.May, 6, 9, 30, 15, 7, zone)
			var expected []time.Time
			for day := 1; day <= 20*365; day++ {
				boundary := time.Date(2005, time.January, day, 9, 30, 15, 7, zone)
				if boundary.Weekday() == align.Weekday() {
					expected = append(expected, boundary)
				}
			}
			checkBoundaries(t, calendar.New(rate.Week, zone, align.UTC()), expected)
		}
	}
}

func TestFindWindowAtTransitions(t *testing.T) {
	for name, c := range map[string]struct{ zone, align, start, end string }{
		"25 hours":                {"America/Los_Angeles", "2026-01-01T00:00:00-08:00", "2026-11-01T00:00:00-07:00", "2026-11-02T00:00:00-08:00"},
		"23 hours":                {"America/Los_Angeles", "2026-01-01T00:00:00-08:00", "2026-03-08T00:00:00-08:00", "2026-03-09T00:00:00-07:00"},
		"skipped time":            {"America/Los_Angeles", "2026-01-01T02:30:00-08:00", "2026-03-08T03:30:00-07:00", "2026-03-09T02:30:00-07:00"},
		"repeated time":           {"America/Los_Angeles", "2026-01-01T01:30:00-08:00", "2026-11-01T01:30:00-07:00", "2026-11-02T01:30:00-08:00"},
		"repeated time, east":     {"Europe/Berlin", "2026-01-01T02:30:00+01:00", "2026-10-25T02:30:00+02:00", "2026-10-26T02:30:00+01:00"},
		"skipped midnight":        {"America/Sao_Paulo", "2018-06-01T00:00:00-03:00", "2018-11-04T01:00:00-02:00", "2018-11-05T00:00:00-02:00"},
		"skipped day, from noon":  {"Pacific/Apia", "2011-12-01T12:00:00-10:00", "2011-12-29T12:00:00-10:00", "2011-12-31T12:00:00+14:00"},
		"24 hours and 30 minutes": {"Australia/Lord_Howe", "2026-01-01T00:00:00+11:00", "2026-04-05T00:00:00+11:00", "2026-04-06T00:00:00+10:30"},
	} {
		windows := calendar.New(rate.Day, loadZone(t, c.zone), parseTime(t, c.align))
		for instant := parseTime(t, c.start); instant.Before(parseTime(t, c.end)); instant = instant.Add(10 * time.Minute) {
			start, end := windows.FindWindow(instant)
			require.Equal(t, c.start, start.Format(time.RFC3339), name)
			require.Equal(t, c.end, end.Format(time.RFC3339), name)
			require.Equal(t, end, windows.FindWindowEnd(instant), name)
		}
	}
}

func TestFindWindowDoesNotAllocate(t *testing.T) {
	for _, per := range []time.Duration{rate.Day, rate.Month} {
		windows := calendar.New(per, loadZone(t, "America/Los_Angeles"), time.Time{})
		instant := time.Date(2060, time.March, 14, 12, 0, 0, 0, time.UTC)
		assert.Zero(t, testing.AllocsPerRun(100, func() { windows.FindWindow(instant) }))
	}
}

func TestGetZoneName(t *testing.T) {
	instant := time.Date(2026, time.July, 1, 0, 0, 0, 0, time.UTC)
	assert.Equal(t, "Europe/Berlin", calendar.GetZoneName(instant.In(loadZone(t, "Europe/Berlin"))))
	assert.Empty(t, calendar.GetZoneName(instant))
	// The IANA zone CET has daylight saving; this location does not.
	assert.Empty(t, calendar.GetZoneName(instant.In(time.FixedZone("CET", 3600))))
}
