package weir

import (
	"math"
	"time"

	"github.com/weir/weir/internal/rate"
)

// Durations for Rate.Per. A fixed window can follow the civil calendar, in
// which days and months vary in length; see ringwindow.FixedConfig. Every other
// limiter treats these as constant durations.
const (
	Day   time.Duration = rate.Day   // 24 hours
	Week  time.Duration = rate.Week  // 7 days
	Month time.Duration = rate.Month // 2,629,746 s, the Gregorian average
)

// A Rate is Count units of cost in each duration of Per. For windows and logs
// Per matters: 60 per minute allows a burst that 1 per second does not.
//
// A Count of 0 rejects every positive cost. The zero Rate is not valid.
// In JSON, YAML and [flag.TextVar] a Rate is text such as "100/s"; see [ParseRate].
type Rate struct {
	Count int
	Per   time.Duration
}

// Unlimited is the Rate that admits everything and counts nothing.
var Unlimited = Rate{Count: math.MaxInt, Per: 1}

// PerSecond returns the rate of n each second.
func PerSecond(n int) Rate { return Rate{n, time.Second} }

// PerMinute returns the rate of n each minute.
func PerMinute(n int) Rate { return Rate{n, time.Minute} }

// PerHour returns the rate of n each hour.
func PerHour(n int) Rate { return Rate{n, time.Hour} }

// PerDay returns the rate of n each [Day].
func PerDay(n int) Rate { return Rate{n, Day} }

// PerWeek returns the rate of n each [Week].
func PerWeek(n int) Rate { return Rate{n, Week} }

// PerMonth returns the rate of n each [Month].
func PerMonth(n int) Rate { return Rate{n, Month} }

// Every returns the rate of one each interval, which must be positive.
func Every(interval time.Duration) Rate { return Rate{1, interval} }

// FromFloat converts a number per second. A whole number n gives PerSecond(n).
// +Inf and math.MaxFloat64, which is x/time/rate's Inf, give Unlimited. A
// fraction is converted as in [ParseRate], so 1.0/3 is 1 per 3 s and 100.02 is
// 100 per 999.8 ms.
//
// A negative number, NaN, or a number outside the range of Rate gives the zero
// Rate, which constructors reject.
func FromFloat(perSecond float64) Rate { return Rate(rate.FromFloat(perSecond)) }
