package bench_test

import (
	"testing"
	_ "time/tzdata"

	"github.com/weir/weir"
	"github.com/weir/weir/bench/workload"
	"github.com/weir/weir/ringwindow"
)

// These benchmarks time a calendar window beside a constant-duration window with
// the same rate. An exhausted calendar window renews at local midnight, which
// fails a rejection benchmark that spans it.

const calendarKeyCount = 1000

var nonLimitingDailyRate = weir.PerDay(2e9)

// listFixedWindows lists both kinds of window, as newLimiter constructs them.
func listFixedWindows[L any](newLimiter func(cfg ringwindow.FixedConfig, maxKeys int) L) []workload.Implementation[L] {
	bindTimeZone := func(timeZone string) func(weir.Rate, int) L {
		return func(rate weir.Rate, maxKeys int) L {
			return newLimiter(ringwindow.FixedConfig{Rate: rate, TimeZone: timeZone}, maxKeys)
		}
	}
	return []workload.Implementation[L]{
		{Algo: "calendar", Impl: "weir", New: bindTimeZone("America/Los_Angeles")},
		{Algo: "fixed", Impl: "weir", New: bindTimeZone("")},
	}
}

var (
	fixedWindows = listFixedWindows(func(cfg ringwindow.FixedConfig, _ int) workload.Allower {
		return workload.Must(ringwindow.NewFixed(cfg))
	})
	keyedFixedWindows = listFixedWindows(func(cfg ringwindow.FixedConfig, maxKeys int) workload.KeyedAllower {
		return workload.Must(ringwindow.NewKeyedFixed[string](cfg, maxKeys))
	})
)

func BenchmarkCalendarAdmit(b *testing.B) {
	workload.RunEach(b, fixedWindows, func(b *testing.B, s workload.Implementation[workload.Allower]) {
		workload.TimeAllow(b, workload.Admitted, s.New(nonLimitingDailyRate, 1))
	})
}

func BenchmarkCalendarReject(b *testing.B) {
	workload.RunEach(b, fixedWindows, func(b *testing.B, s workload.Implementation[workload.Allower]) {
		workload.TimeAllow(b, workload.Rejected, workload.Exhaust(s.New(weir.PerDay(100), 1)))
	})
}

func BenchmarkCalendarKeysAdmit(b *testing.B) {
	workload.TimeKeyed(b, keyedFixedWindows, calendarKeyCount, nonLimitingDailyRate, workload.Admitted)
}

func BenchmarkCalendarKeysReject(b *testing.B) {
	workload.TimeKeyed(b, keyedFixedWindows, calendarKeyCount, weir.PerDay(100), workload.Rejected)
}
