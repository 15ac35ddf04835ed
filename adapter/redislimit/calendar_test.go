package redislimit_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/redislimit"
)

// The fixture's origin is in the year 2100, so the node's own calendar is never the server's.
func TestCalendarWindowFollowsServerClock(t *testing.T) {
	const layout = "2006-01-02 15:04"
	for _, c := range []struct {
		name, zone string
		config     redislimit.WindowConfig
		start, end string
		length     time.Duration
	}{
		{"25-hour day", "America/Los_Angeles", redislimit.WindowConfig{Rate: weir.PerDay(500), TimeZone: "America/Los_Angeles"}, "2100-11-07 00:00", "2100-11-08 00:00", 25 * time.Hour},
		{"23-hour day", "Europe/Berlin", redislimit.WindowConfig{Rate: weir.PerDay(500), TimeZone: "Europe/Berlin"}, "2100-03-28 00:00", "2100-03-29 00:00", 23 * time.Hour},
		{"week", "Asia/Kolkata", redislimit.WindowConfig{Rate: weir.PerWeek(500), TimeZone: "Asia/Kolkata"}, "2100-03-01 00:00", "2100-03-08 00:00", weir.Week},
		{"month", "Asia/Tokyo", redislimit.WindowConfig{Rate: weir.PerMonth(500), TimeZone: "Asia/Tokyo"}, "2104-02-01 00:00", "2104-03-01 00:00", 29 * weir.Day},
		{"month without zone", "UTC", redislimit.WindowConfig{Rate: weir.PerMonth(500), Buckets: 1}, "2100-02-01 00:00", "2100-03-01 00:00", 28 * weir.Day},
	} {
		t.Run(c.name, func(t *testing.T) {
			zone, err := time.LoadLocation(c.zone)
			require.NoError(t, err)
			parseOffset := func(text string) time.Duration {
				instant, err := time.ParseInLocation(layout, text, zone)
				require.NoError(t, err)
				return instant.Sub(time.Unix(originSeconds, 0))
			}
			start, end := parseOffset(c.start), parseOffset(c.end)
			require.Equal(t, c.length, end-start)
			runOnBothServers(t, func(t *testing.T, client *redis.Client) {
				f, cfg := newFixture(t, client), c.config
				cfg.Name, cfg.Timeout = "n", testTimeout
				w, err := redislimit.NewWindow(client, cfg)
				require.NoError(t, err)
				w.UseClock(f.readClock)

				f.setClock(start - time.Microsecond)
				assert.Equal(t, weir.Decision{Allowed: true, ResetAfter: time.Microsecond}, decideCost(t, w, 500))
				f.setClock(start)
				assert.Equal(t, weir.Decision{Allowed: true, Remaining: 200, ResetAfter: c.length}, decideCost(t, w, 300))
				assert.Equal(t, originSeconds+int64(end/time.Second)+1, f.readStoredWords(f.findOnlyKey("window"))[1])

				roundTrips := countRoundTrips(client)
				f.setClock(end - time.Microsecond)
				assert.Equal(t, weir.Decision{Remaining: 200, RetryAfter: time.Microsecond, ResetAfter: time.Microsecond}, decideCost(t, w, 201))
				assert.EqualValues(t, 1, roundTrips.Load())
				f.setClock(end)
				assert.Equal(t, 500, countAdmissions(t, w, 5, 1)+decideCost(t, w, 0).Remaining)
				require.True(t, decideCost(t, w, 495).Allowed)

				f.setClock(end - time.Hour)
				assert.False(t, decideCost(t, w, 1).Allowed, "a backward step grants no second quota")
				assert.Equal(t, time.Hour, decideKey(t, w, "new", 1).ResetAfter)
			})
		})
	}
}
