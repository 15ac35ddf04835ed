package bench_test

import (
	"crypto/sha256"
	"slices"
	"testing"
	"time"

	"github.com/loov/hrtime"

	"github.com/weir/weir"
	"github.com/weir/weir/bench/mutex"
	"github.com/weir/weir/bench/workload"
	"github.com/weir/weir/ringwindow"
)

// filterByAlgorithm returns the implementations that have one of the algorithms.
func filterByAlgorithm[L any](implementations []workload.Implementation[L], algos ...string) []workload.Implementation[L] {
	return slices.DeleteFunc(slices.Clone(implementations), func(s workload.Implementation[L]) bool { return !slices.Contains(algos, s.Algo) })
}

// runEachLimiter calls run with each limiter: exhausted if expected is Rejected, and
// otherwise non-limiting.
func runEachLimiter(b *testing.B, expected workload.Outcome, run func(*testing.B, weir.Limiter)) {
	workload.RunEach(b, limiterPairs, func(b *testing.B, s implementation) {
		if expected == workload.Rejected {
			run(b, workload.Exhaust(s.New(workload.ExhaustedRate, 1)))
		} else {
			run(b, newNonLimiting(s))
		}
	})
}

// timeDecisions times Decide or Peek through the interface, as TimeAllow does Allow.
func timeDecisions(b *testing.B, expected workload.Outcome, l weir.Limiter, isPeek bool) {
	workload.TimeParallel(b, expected, func(from, to int) (admittedCount int) {
		for range to - from {
			if isPeek && l.Peek(1).Allowed || !isPeek && l.Decide(1).Allowed {
				admittedCount++
			}
		}
		return admittedCount
	})
}

func BenchmarkDecideAdmit(b *testing.B) {
	runEachLimiter(b, workload.Admitted, func(b *testing.B, l weir.Limiter) { timeDecisions(b, workload.Admitted, l, false) })
}

func BenchmarkDecideReject(b *testing.B) {
	runEachLimiter(b, workload.Rejected, func(b *testing.B, l weir.Limiter) { timeDecisions(b, workload.Rejected, l, false) })
}

func BenchmarkPeek(b *testing.B) {
	workload.RunEach(b, limiterPairs, func(b *testing.B, s implementation) {
		l := s.New(workload.ExhaustedRate, 1)
		for range workload.ExhaustedRate.Count / 3 {
			l.Allow()
		}
		timeDecisions(b, workload.Admitted, l, true)
	})
}

// A token is not a whole number of nanoseconds, so virtual time has to be scaled.
var fractionalRate = weir.Rate{Count: 999_999_937, Per: 1300 * time.Millisecond}

func BenchmarkFractionalAdmit(b *testing.B) {
	workload.RunEach(b, filterByAlgorithm(limiterPairs, "token", "sharded", "fixed"), func(b *testing.B, s implementation) {
		workload.TimeAllow(b, workload.Admitted, s.New(fractionalRate, 1))
	})
}

func BenchmarkFractionalDecide(b *testing.B) {
	workload.RunEach(b, filterByAlgorithm(limiterPairs, "token", "sharded", "fixed"), func(b *testing.B, s implementation) {
		timeDecisions(b, workload.Admitted, s.New(fractionalRate, 1), false)
	})
}

func BenchmarkWeighted(b *testing.B) {
	runEachLimiter(b, workload.Admitted, func(b *testing.B, l weir.Limiter) {
		workload.TimeCalls(b, workload.Admitted, func(i int) bool { return l.AllowN(1 + i*i%7) })
	})
}

func BenchmarkWaitWithoutDelay(b *testing.B) {
	ctx := b.Context()
	runEachLimiter(b, workload.Admitted, func(b *testing.B, l weir.Limiter) {
		workload.TimeCalls(b, workload.Admitted, func(int) bool { return l.Wait(ctx) == nil })
	})
}

// Half of the calls go to an exhausted limiter, in a pattern too long to predict.
func BenchmarkHalfRejected(b *testing.B) {
	workload.RunEach(b, limiterPairs, func(b *testing.B, s implementation) {
		both := [2]weir.Limiter{newNonLimiting(s), workload.Exhaust(s.New(workload.ExhaustedRate, 1))}
		workload.TimeCalls(b, workload.Mixed, func(i int) bool { return both[hashIndex(i)&1].Allow() })
	})
}

// One limiter is offered several times its rate, so admissions and rejections race.
func BenchmarkOverloaded(b *testing.B) {
	workload.RunEach(b, limiterPairs, func(b *testing.B, s implementation) {
		workload.TimeAllow(b, workload.Mixed, s.New(weir.Rate{Count: 10_000, Per: time.Millisecond}, 1))
	})
}

func hashIndex(i int) uint64 {
	x := uint64(i) * 0x9e3779b97f4a7c15
	return (x ^ x>>29) * 0xbf58476d1ce4e5b9 >> 32
}

// timeSlidingWindow times admissions by a sliding window with bucketCount buckets.
func timeSlidingWindow(b *testing.B, rate weir.Rate, bucketCount int) {
	implementations := []implementation{
		{Algo: "sliding", Impl: "weir", New: func(r weir.Rate, _ int) weir.Limiter {
			return workload.Must(ringwindow.NewSliding(ringwindow.SlidingConfig{Rate: r, Buckets: bucketCount}))
		}},
		{Algo: "sliding", Impl: workload.Mutex, New: func(r weir.Rate, _ int) weir.Limiter {
			return mutex.NewLog(r, r.Per/time.Duration(bucketCount), mutex.NewGoClock())
		}},
	}
	workload.RunEach(b, implementations, func(b *testing.B, s implementation) {
		workload.TimeAllow(b, workload.Admitted, s.New(rate, 1))
	})
}

func Benchmark1000Buckets(b *testing.B) {
	timeSlidingWindow(b, weir.Rate{Count: 1e7, Per: 10 * time.Millisecond}, 1000)
}

// A bucket is 4 ns long, which is shorter than a call. Each call is therefore the
// first in its bucket, and an older bucket expires at the same rate. Count exceeds
// the number of buckets, so the window cannot be stored as a log. On several cores,
// two calls occasionally share a bucket.
func BenchmarkFirstInBucket(b *testing.B) {
	timeSlidingWindow(b, weir.Rate{Count: 40_000, Per: 40 * time.Microsecond}, 10_000)
}

func Benchmark1000Limiters(b *testing.B) {
	workload.RunEach(b, limiterPairs, func(b *testing.B, s implementation) {
		all := make([]weir.Limiter, 1000)
		for i := range all {
			all[i] = s.New(weir.Rate{Count: 1000, Per: 10 * time.Microsecond}, 1)
		}
		workload.TimeCalls(b, workload.Admitted, func(i int) bool { return all[hashIndex(i)%1000].Allow() })
	})
}

func timeLogOfSize(b *testing.B, count int) {
	workload.RunEach(b, filterByAlgorithm(limiterPairs, "log"), func(b *testing.B, s implementation) {
		l := s.New(weir.Rate{Count: count, Per: time.Duration(count)}, 1)
		for range min(count, 2*b.N) { // fault the pages in
			l.Allow()
		}
		workload.TimeAllow(b, workload.Mixed, l)
	})
}

func BenchmarkLogOf10(b *testing.B)        { timeLogOfSize(b, 10) }
func BenchmarkLogOf10Million(b *testing.B) { timeLogOfSize(b, 10_000_000) }

func BenchmarkConstruct(b *testing.B) {
	workload.RunEach(b, limiterPairs, func(b *testing.B, s implementation) {
		workload.TimeCalls(b, workload.Admitted, func(int) bool { return s.New(weir.PerMinute(100), 1).Allow() })
	})
}

// Caches and the clock's sync point become stale between calls. The metric is the
// median, because interrupts determine the mean of so few calls.
func BenchmarkMillisecondApart(b *testing.B) {
	workload.RunEach(b, limiterPairs, func(b *testing.B, s implementation) {
		l, samples := s.New(weir.PerSecond(5000), 1), make([]time.Duration, 200)
		for b.Loop() {
			for i := range samples {
				time.Sleep(time.Millisecond)
				start := hrtime.Now()
				admitted := l.Allow()
				samples[i] = hrtime.Now() - start
				if !admitted {
					b.Fatal("unexpected rejection")
				}
			}
		}
		slices.Sort(samples)
		b.ReportMetric(float64(samples[len(samples)/2]), "ns/op")
	})
}

// Each call is followed by hashing 256 bytes, which the time includes.
func BenchmarkWorkBetween(b *testing.B) {
	runEachLimiter(b, workload.Admitted, func(b *testing.B, l weir.Limiter) {
		workload.TimeCalls(b, workload.Admitted, func(i int) bool {
			block := [256]byte{byte(i)}
			return l.Allow() && sha256.Sum256(block[:]) != [32]byte{}
		})
	})
}
