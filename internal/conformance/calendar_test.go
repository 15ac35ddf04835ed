package conformance

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/calendar"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/gcra"
	"github.com/weir/weir/internal/keytable"
	"github.com/weir/weir/internal/rate"
	"github.com/weir/weir/ringwindow"
)

// A calendarWindow is a Fixed, or one key of a KeyedFixed.
type calendarWindow struct {
	decide      func(n int) weir.Decision
	allow       func(n int) bool
	reconfigure func(ringwindow.FixedConfig) error
}

var calendarWindowConstructors = map[string]func(*testing.T, ringwindow.FixedConfig) calendarWindow{
	"single": func(t *testing.T, cfg ringwindow.FixedConfig) calendarWindow {
		limiter, err := ringwindow.NewFixed(cfg)
		require.NoError(t, err)
		return calendarWindow{limiter.Decide, limiter.AllowN, limiter.Reconfigure}
	},
	"keyed": func(t *testing.T, cfg ringwindow.FixedConfig) calendarWindow {
		limiter, err := ringwindow.NewKeyedFixed[int](cfg, 8)
		require.NoError(t, err)
		return calendarWindow{
			func(n int) weir.Decision { return limiter.Decide(1, n) },
			func(n int) bool { return limiter.AllowN(1, n) },
			limiter.Reconfigure,
		}
	},
}

// runAtWallTime runs step with time.Now at the given time. Each call is a new
// synctest bubble, so successive calls can set the wall clock backwards.
func runAtWallTime(t *testing.T, text string, step func(t *testing.T)) {
	t.Helper()
	instant, err := time.Parse(time.DateTime, text)
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(instant))
		step(t)
	})
}

func TestCalendarBackwardWallClockStepGrantsNoQuota(t *testing.T) {
	for name, newWindow := range calendarWindowConstructors {
		t.Run(name, func(t *testing.T) {
			var window calendarWindow
			runAtWallTime(t, "2027-03-09 23:00:00", func(t *testing.T) {
				window = newWindow(t, ringwindow.FixedConfig{Rate: weir.PerDay(10), TimeZone: "UTC"})
				require.True(t, window.allow(10))
			})
			runAtWallTime(t, "2027-03-10 00:30:00", func(t *testing.T) { require.True(t, window.allow(9)) })
			runAtWallTime(t, "2027-03-09 23:30:00", func(t *testing.T) {
				assert.Equal(t, weir.Decision{Allowed: true, ResetAfter: 24*time.Hour + 30*time.Minute}, window.decide(1))
			})
			for _, text := range []string{"2027-03-09 23:30:00", "2027-03-10 00:30:00", "2020-01-01 00:00:00", "2027-03-10 23:59:59"} {
				runAtWallTime(t, text, func(t *testing.T) {
					assert.False(t, window.allow(1), text)
					for _, count := range []int{20, 10} {
						require.NoError(t, window.reconfigure(ringwindow.FixedConfig{Rate: weir.PerDay(count)}))
					}
					assert.False(t, window.decide(1).Allowed, "%s, after Reconfigure", text)
				})
			}
			runAtWallTime(t, "2027-03-11 00:00:00", func(t *testing.T) {
				assert.Equal(t, weir.Decision{Allowed: true, ResetAfter: 24 * time.Hour}, window.decide(10))
			})
		})
	}
}

// During a suspend the wall clock advances and the monotonic clock does not.
func TestCalendarFollowsWallClockAcrossSuspend(t *testing.T) {
	runAtWallTime(t, "2027-03-09 20:00:00", func(t *testing.T) {
		readStopped := func() time.Duration { return time.Hour }
		monotonic := clock.NewUnorderedForTest(readStopped, readStopped)
		limit, err := gcra.NewCalendarLimit(rate.Rate{Count: 10, Per: rate.Day}, calendar.New(rate.Day, time.UTC, time.Time{}).FindWindowEnd)
		require.NoError(t, err)
		size, err := keytable.SizeFor(8)
		require.NoError(t, err)
		var (
			single gcra.Limiter
			keyed  gcra.Keyed
		)
		single.Init(limit, monotonic)
		keyed.Init(limit, monotonic, size)
		hasher := keytable.NewHasher[int](keyed.Table())
		hash := hasher.Sum(1)

		for _, step := range []struct {
			suspendDuration time.Duration
			expected        weir.Decision
		}{
			{0, weir.Decision{Allowed: true, ResetAfter: 4 * time.Hour}},
			{3 * time.Hour, weir.Decision{RetryAfter: time.Hour, ResetAfter: time.Hour}},
			{9 * time.Hour, weir.Decision{Allowed: true, ResetAfter: 16 * time.Hour}},
			{40 * rate.Day, weir.Decision{Allowed: true, ResetAfter: 16 * time.Hour}},
			{0, weir.Decision{RetryAfter: 16 * time.Hour, ResetAfter: 16 * time.Hour}},
		} {
			time.Sleep(step.suspendDuration)
			assert.Equal(t, step.expected, weir.Decision(single.Decide(10)))
			assert.Equal(t, step.expected, weir.Decision(keyed.Decide(hash, 10)))
		}
	})
}

// Outside a bubble the wall clock is derived from the CPU's counter.
func TestCalendarRenewsOnRealClock(t *testing.T) {
	const quota = 1000
	for name, newWindow := range calendarWindowConstructors {
		t.Run(name, func(t *testing.T) {
			boundary := time.Now().UTC().Add(200 * time.Millisecond)
			window := newWindow(t, ringwindow.FixedConfig{Rate: weir.PerDay(quota), Align: boundary})
			require.True(t, window.allow(quota))
			if time.Until(boundary) < time.Millisecond {
				t.Skip("the goroutine was descheduled until the boundary")
			}
			var (
				callers       sync.WaitGroup
				admittedCount atomic.Int64
			)
			for range 4 {
				callers.Go(func() {
					time.Sleep(time.Until(boundary) - 5*time.Millisecond)
					for callCount := 0; callCount < quota; {
						if time.Since(boundary) > time.Millisecond {
							callCount++
						}
						if window.allow(1) {
							admittedCount.Add(1)
							assert.Less(t, time.Until(boundary), time.Millisecond)
						}
					}
				})
			}
			callers.Wait()
			assert.Equal(t, int64(quota), admittedCount.Load())
			assert.WithinDuration(t, boundary.Add(weir.Day), time.Now().Add(window.decide(1).RetryAfter), 5*time.Second)
		})
	}
}

func TestCalendarBoundaryDoesNotAllocate(t *testing.T) {
	var now time.Duration
	limiter, err := ringwindow.NewFixed(ringwindow.FixedConfig{Rate: weir.PerDay(1), TimeZone: "Europe/Berlin", Clock: func() time.Duration { return now }})
	require.NoError(t, err)
	admittedCount := 0
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		now += 26 * time.Hour // crosses a boundary
		if limiter.Allow() && !limiter.Decide(1).Allowed {
			admittedCount++
		}
	}))
	assert.Equal(t, 101, admittedCount, "AllocsPerRun makes one warm-up call")
}
