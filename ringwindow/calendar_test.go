package ringwindow_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/ringwindow"
)

const losAngeles = "America/Los_Angeles"

// parseLocalTime parses "2006-01-02 15:04" in the named zone.
func parseLocalTime(t *testing.T, zoneName, text string) time.Time {
	t.Helper()
	zone, err := time.LoadLocation(zoneName)
	require.NoError(t, err)
	parsed, err := time.ParseInLocation("2006-01-02 15:04", text, zone)
	require.NoError(t, err)
	return parsed
}

// fixedWindow is the part of Fixed that one key of a KeyedFixed has too.
type fixedWindow interface {
	Decide(n int) weir.Decision
	Peek(n int) weir.Decision
	AllowN(n int) bool
	WaitN(ctx context.Context, n int) error
	Reconfigure(ringwindow.FixedConfig) error
	Config() ringwindow.FixedConfig
}

type oneKeyWindow struct{ *ringwindow.KeyedFixed[int] }

func (w oneKeyWindow) Decide(n int) weir.Decision { return w.KeyedFixed.Decide(1, n) }
func (w oneKeyWindow) Peek(n int) weir.Decision   { return w.KeyedFixed.Peek(1, n) }
func (w oneKeyWindow) AllowN(n int) bool          { return w.KeyedFixed.AllowN(1, n) }
func (w oneKeyWindow) WaitN(ctx context.Context, n int) error {
	return w.KeyedFixed.WaitN(ctx, 1, n)
}

type newWindowFunc func(ringwindow.FixedConfig) fixedWindow

// forEachFixedWindow runs test in a synctest bubble, for Fixed and KeyedFixed.
func forEachFixedWindow(t *testing.T, test func(t *testing.T, newWindow newWindowFunc)) {
	t.Helper()
	t.Run("single", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			test(t, func(cfg ringwindow.FixedConfig) fixedWindow {
				window, err := ringwindow.NewFixed(cfg)
				require.NoError(t, err)
				return window
			})
		})
	})
	t.Run("keyed", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			test(t, func(cfg ringwindow.FixedConfig) fixedWindow {
				window, err := ringwindow.NewKeyedFixed[int](cfg, 8)
				require.NoError(t, err)
				return oneKeyWindow{window}
			})
		})
	})
}

func sleepUntil(instant time.Time) { time.Sleep(time.Until(instant)) }

func TestCalendarDayOf25HoursIsOneWindow(t *testing.T) {
	for name, cfg := range map[string]ringwindow.FixedConfig{
		"Align":    {Rate: weir.PerDay(500), Align: parseLocalTime(t, losAngeles, "2026-10-01 00:00")},
		"TimeZone": {Rate: weir.PerDay(500), TimeZone: losAngeles},
	} {
		t.Run(name, func(t *testing.T) {
			forEachFixedWindow(t, func(t *testing.T, newWindow newWindowFunc) {
				sleepUntil(parseLocalTime(t, losAngeles, "2026-10-20 09:00"))
				window := newWindow(cfg)
				sleepUntil(parseLocalTime(t, losAngeles, "2026-11-01 12:00"))
				assert.True(t, window.AllowN(500))
				sleepUntil(parseLocalTime(t, losAngeles, "2026-11-01 23:30"))
				assert.Equal(t, weir.Decision{RetryAfter: 30 * time.Minute, ResetAfter: 30 * time.Minute}, window.Decide(1))
				time.Sleep(30 * time.Minute)
				assert.True(t, window.AllowN(500))
			})
		})
	}
}

func TestCalendarBoundariesFollowConfig(t *testing.T) {
	billingDay := parseLocalTime(t, "Europe/Berlin", "2026-01-31 09:00")
	for name, c := range map[string]struct {
		cfg        ringwindow.FixedConfig
		zoneName   string
		boundaries []string // those after 2028-01-15 12:00 UTC
	}{
		"month defaults to UTC": {
			ringwindow.FixedConfig{Rate: weir.PerMonth(3)},
			"UTC", []string{"2028-02-01 00:00", "2028-03-01 00:00", "2028-04-01 00:00"},
		},
		"quarter": {
			ringwindow.FixedConfig{Rate: weir.Rate{Count: 3, Per: 3 * weir.Month}, TimeZone: losAngeles},
			losAngeles, []string{"2028-04-01 00:00", "2028-07-01 00:00", "2028-10-01 00:00", "2029-01-01 00:00"},
		},
		"one per year": {
			ringwindow.FixedConfig{Rate: weir.Rate{Count: 3, Per: 36 * weir.Month}},
			"UTC", []string{"2030-01-01 00:00", "2033-01-01 00:00"},
		},
		"week starts on Monday": {
			ringwindow.FixedConfig{Rate: weir.PerWeek(3), TimeZone: "Asia/Tokyo"},
			"Asia/Tokyo", []string{"2028-01-17 00:00", "2028-01-24 00:00"},
		},
		"billing day is clamped": {
			ringwindow.FixedConfig{Rate: weir.PerMonth(3), Align: billingDay},
			"Europe/Berlin", []string{"2028-01-31 09:00", "2028-02-29 09:00", "2028-03-31 09:00", "2028-04-30 09:00"},
		},
		"TimeZone overrides the location of Align": {
			ringwindow.FixedConfig{Rate: weir.PerMonth(3), Align: billingDay, TimeZone: "Asia/Tokyo"},
			"Asia/Tokyo", []string{"2028-01-31 17:00", "2028-02-29 17:00", "2028-03-31 17:00"},
		},
		"Unix epoch is UTC in any location": {
			ringwindow.FixedConfig{Rate: weir.PerMonth(3), Align: time.Unix(0, 0).In(billingDay.Location())},
			"UTC", []string{"2028-02-01 00:00", "2028-03-01 00:00", "2028-04-01 00:00"},
		},
		"unaligned day starts at construction": {
			ringwindow.FixedConfig{Rate: weir.PerDay(3)},
			"UTC", []string{"2028-01-16 12:00", "2028-01-17 12:00"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			forEachFixedWindow(t, func(t *testing.T, newWindow newWindowFunc) {
				sleepUntil(parseLocalTime(t, "UTC", "2028-01-15 12:00"))
				window := newWindow(c.cfg)
				for _, text := range c.boundaries {
					boundary := parseLocalTime(t, c.zoneName, text)
					require.Equal(t, weir.Decision{Allowed: true, ResetAfter: time.Until(boundary)}, window.Decide(3), text)
					sleepUntil(boundary.Add(-1))
					require.False(t, window.AllowN(1), text)
					require.Equal(t, time.Nanosecond, window.Peek(1).RetryAfter, text)
					time.Sleep(time.Nanosecond)
				}
			})
		})
	}
}

func TestCalendarAdmitsCountPerDateUnderSustainedLoad(t *testing.T) {
	for _, zoneName := range []string{losAngeles, "Australia/Lord_Howe", "America/Sao_Paulo", "Pacific/Apia"} {
		t.Run(zoneName, func(t *testing.T) {
			forEachFixedWindow(t, func(t *testing.T, newWindow newWindowFunc) {
				start := parseLocalTime(t, zoneName, "2011-06-01 00:00")
				sleepUntil(start)
				window := newWindow(ringwindow.FixedConfig{Rate: weir.PerDay(5), TimeZone: zoneName})
				admittedByDate := map[string]int{}
				for range 2 * 24 * 365 {
					if window.AllowN(1) {
						admittedByDate[time.Now().In(start.Location()).Format(time.DateOnly)]++
					}
					time.Sleep(30 * time.Minute)
				}
				require.Len(t, admittedByDate, 365)
				for date, admittedCount := range admittedByDate {
					require.Equal(t, 5, admittedCount, date)
				}
			})
		})
	}
}

func TestCalendarReleasesWaitersAtMidnight(t *testing.T) {
	forEachFixedWindow(t, func(t *testing.T, newWindow newWindowFunc) {
		sleepUntil(parseLocalTime(t, losAngeles, "2026-10-31 12:00"))
		window := newWindow(ringwindow.FixedConfig{Rate: weir.PerDay(2), TimeZone: losAngeles})
		for _, expected := range []string{"2026-10-31 12:00", "2026-11-01 00:00", "2026-11-02 00:00", "2026-11-03 00:00"} {
			require.NoError(t, window.WaitN(t.Context(), 2))
			assert.WithinDuration(t, parseLocalTime(t, losAngeles, expected), time.Now(), 0)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		assert.ErrorIs(t, window.WaitN(ctx, 1), weir.ErrDeadline)
	})
}

// A custom clock counts from the wall clock's time at construction.
func TestCalendarFollowsCustomClock(t *testing.T) {
	forEachFixedWindow(t, func(t *testing.T, newWindow newWindowFunc) {
		sleepUntil(parseLocalTime(t, losAngeles, "2026-10-31 12:00"))
		const origin = 1000 * time.Hour
		now := origin
		window := newWindow(ringwindow.FixedConfig{Rate: weir.PerDay(2), TimeZone: losAngeles, Clock: func() time.Duration { return now }})
		assert.Equal(t, weir.Decision{Allowed: true, ResetAfter: 12 * time.Hour}, window.Decide(2))
		time.Sleep(100 * time.Hour)
		assert.False(t, window.AllowN(1), "only the custom clock advances the window")

		now += 12 * time.Hour
		assert.Equal(t, weir.Decision{Allowed: true, ResetAfter: 25 * time.Hour}, window.Decide(2))
		for _, step := range []time.Duration{-time.Hour, 2 * time.Hour, -500 * time.Hour, 523 * time.Hour} {
			now += step
			assert.False(t, window.AllowN(1), "a step of %v within or before the window", step)
		}
		now += time.Hour
		assert.True(t, window.AllowN(2))

		now += 10*weir.Day + 6*time.Hour
		assert.Equal(t, weir.Decision{Allowed: true, ResetAfter: 18 * time.Hour}, window.Decide(2))
		assert.False(t, window.AllowN(1), "idle windows do not accumulate")
	})
}

func TestReconfigureThroughUnlimitedKeepsAlignedBoundaries(t *testing.T) {
	for name, c := range map[string]struct {
		cfg                ringwindow.FixedConfig
		expectedResetAfter time.Duration // at 2000-01-03 02:10 UTC
	}{
		"hour": {ringwindow.FixedConfig{Rate: weir.PerHour(2), Align: time.Date(1990, 1, 1, 0, 20, 0, 0, time.UTC)}, 10 * time.Minute},
		"day":  {ringwindow.FixedConfig{Rate: weir.PerDay(2), TimeZone: losAngeles}, 5*time.Hour + 50*time.Minute},
	} {
		for _, initialRate := range []weir.Rate{c.cfg.Rate, weir.Unlimited} {
			t.Run(name+" from "+initialRate.String(), func(t *testing.T) {
				forEachFixedWindow(t, func(t *testing.T, newWindow newWindowFunc) {
					var now time.Duration
					cfg := c.cfg
					cfg.Rate, cfg.Clock = initialRate, func() time.Duration { return now }
					window := newWindow(cfg)
					require.True(t, window.AllowN(2))
					now = 7 * time.Hour
					require.NoError(t, window.Reconfigure(ringwindow.FixedConfig{Rate: weir.Unlimited}))
					require.True(t, window.AllowN(1000))
					now = 50*time.Hour + 10*time.Minute
					require.NoError(t, window.Reconfigure(ringwindow.FixedConfig{Rate: c.cfg.Rate}))
					assert.Equal(t, weir.Decision{Allowed: true, ResetAfter: c.expectedResetAfter}, window.Decide(2))
					now += c.expectedResetAfter
					assert.Equal(t, weir.Decision{Allowed: true, ResetAfter: c.cfg.Rate.Per}, window.Decide(2))
				})
			})
		}
	}
}

func TestCalendarReconfigureKeepsUsageAndBoundaries(t *testing.T) {
	forEachFixedWindow(t, func(t *testing.T, newWindow newWindowFunc) {
		sleepUntil(parseLocalTime(t, losAngeles, "2026-11-01 00:00"))
		window := newWindow(ringwindow.FixedConfig{Rate: weir.PerDay(10), TimeZone: losAngeles})
		require.True(t, window.AllowN(8))
		time.Sleep(time.Hour)
		require.NoError(t, window.Reconfigure(ringwindow.FixedConfig{Rate: weir.PerDay(20)}))
		assert.Equal(t, weir.Decision{Allowed: true, Remaining: 11, ResetAfter: 24 * time.Hour}, window.Decide(1))
		require.NoError(t, window.Reconfigure(ringwindow.FixedConfig{Rate: weir.PerDay(5), TimeZone: losAngeles}))
		assert.Equal(t, weir.Decision{RetryAfter: 24 * time.Hour, ResetAfter: 24 * time.Hour}, window.Decide(1))
		time.Sleep(24 * time.Hour)
		assert.Equal(t, weir.Decision{Allowed: true, ResetAfter: 24 * time.Hour}, window.Decide(5))
		assert.Equal(t, ringwindow.FixedConfig{Rate: weir.PerDay(5), TimeZone: losAngeles}, window.Config())
	})
}

func TestReconfigureRejectsChangeOfCalendar(t *testing.T) {
	forEachFixedWindow(t, func(t *testing.T, newWindow newWindowFunc) {
		daily, raised := weir.PerDay(1), weir.PerDay(2)
		midnight := parseLocalTime(t, losAngeles, "2026-07-01 00:00")
		for expected, c := range map[string]struct{ initial, next ringwindow.FixedConfig }{
			`invalid TimeZone "UTC": must be "America/Los_Angeles"`:        {ringwindow.FixedConfig{Rate: daily, TimeZone: losAngeles}, ringwindow.FixedConfig{Rate: raised, TimeZone: "UTC"}},
			`invalid TimeZone "Asia/Tokyo": must be "America/Los_Angeles"`: {ringwindow.FixedConfig{Rate: daily, Align: midnight}, ringwindow.FixedConfig{Rate: raised, TimeZone: "Asia/Tokyo"}},
			`invalid TimeZone "UTC": must be ""`:                           {ringwindow.FixedConfig{Rate: daily}, ringwindow.FixedConfig{Rate: raised, TimeZone: "UTC"}},
			`invalid TimeZone "Asia/Tokyo": must be "UTC"`:                 {ringwindow.FixedConfig{Rate: weir.PerMonth(1)}, ringwindow.FixedConfig{Rate: weir.PerMonth(2), TimeZone: "Asia/Tokyo"}},
			"invalid Align":    {ringwindow.FixedConfig{Rate: daily, TimeZone: losAngeles}, ringwindow.FixedConfig{Rate: raised, Align: midnight.Add(time.Hour)}},
			"invalid Rate.Per": {ringwindow.FixedConfig{Rate: daily, TimeZone: losAngeles}, ringwindow.FixedConfig{Rate: weir.PerMonth(2)}},
		} {
			window := newWindow(c.initial)
			require.ErrorContains(t, window.Reconfigure(c.next), expected)
			assert.Equal(t, c.initial.Rate, window.Config().Rate)
		}

		// Naming the default zone is no change.
		require.NoError(t, newWindow(ringwindow.FixedConfig{Rate: daily, Align: midnight}).Reconfigure(ringwindow.FixedConfig{Rate: raised, TimeZone: losAngeles}))
		require.NoError(t, newWindow(ringwindow.FixedConfig{Rate: weir.PerMonth(1)}).Reconfigure(ringwindow.FixedConfig{Rate: weir.PerMonth(2), TimeZone: "UTC"}))
	})
}

func TestCalendarTiersShareBoundaries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sleepUntil(parseLocalTime(t, losAngeles, "2026-10-20 09:00"))
		free, err := ringwindow.NewKeyedFixed[int](ringwindow.FixedConfig{Rate: weir.PerDay(2), TimeZone: losAngeles}, 8)
		require.NoError(t, err)
		sleepUntil(parseLocalTime(t, losAngeles, "2026-11-01 00:00"))
		paid, err := free.NewTier(ringwindow.FixedConfig{Rate: weir.PerDay(10)})
		require.NoError(t, err)
		assert.Equal(t, losAngeles, paid.Config().TimeZone)

		require.True(t, free.AllowN(1, 2))
		assert.Equal(t, weir.Decision{Allowed: true, ResetAfter: 25 * time.Hour}, paid.Decide(1, 8))
		time.Sleep(25*time.Hour - 1)
		assert.False(t, paid.Allow(1))
		assert.False(t, free.Allow(1))
		time.Sleep(time.Nanosecond)
		assert.Equal(t, weir.Decision{Allowed: true, ResetAfter: 24 * time.Hour}, free.Decide(1, 2))

		_, err = paid.NewTier(ringwindow.FixedConfig{Rate: weir.PerDay(10), TimeZone: "UTC"})
		require.ErrorContains(t, err, `invalid TimeZone "UTC"`)
		_, err = paid.NewTier(ringwindow.FixedConfig{Rate: weir.PerDay(10), Align: time.Now()})
		require.ErrorContains(t, err, "invalid Align")
	})
}

func TestFixedConfigRejectsInvalidTimeZone(t *testing.T) {
	for expected, cfg := range map[string]ringwindow.FixedConfig{
		`ringwindow: invalid TimeZone "Mars/Olympus": must be an IANA name`: {Rate: weir.PerDay(1), TimeZone: "Mars/Olympus"},
		`invalid TimeZone "PST"`:    {Rate: weir.Unlimited, TimeZone: "PST"},
		`invalid TimeZone "../UTC"`: {Rate: weir.PerDay(1), TimeZone: "../UTC"},
		"invalid Rate.Per 1h0m0s: must be a whole number of days or months": {Rate: weir.PerHour(1), TimeZone: losAngeles},
	} {
		require.ErrorContains(t, cfg.Validate(), expected)
		_, err := ringwindow.NewKeyedFixed[int](cfg, 1)
		require.ErrorContains(t, err, expected)
		_, err = cfg.LoadCalendar()
		require.ErrorContains(t, err, expected)
	}
}

func TestLoadCalendarIsNilForConstantDuration(t *testing.T) {
	for _, cfg := range []ringwindow.FixedConfig{
		{},
		{Rate: weir.PerDay(1)},
		{Rate: weir.PerHour(1), Align: time.Unix(0, 0)},
		{Rate: weir.Unlimited, TimeZone: losAngeles},
	} {
		calendar, err := cfg.LoadCalendar()
		require.NoError(t, err)
		assert.Nil(t, calendar)
	}
}
