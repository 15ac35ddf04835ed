package bench_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/bench/mutex"
	"github.com/weir/weir/bench/workload"
)

// The rate determines the wall time here, so the metric to compare is cpu-ns/op.
func BenchmarkWaitAmong10000(b *testing.B) {
	const callCount = 100_000
	workload.RunEach(b, limiterPairs, func(b *testing.B, s implementation) {
		l := s.New(weir.Rate{Count: 4000, Per: 10 * time.Millisecond}, 1)
		runWaiters(b, l, callCount/4) // so that the page faults of 10,000 new stacks are not timed
		before := processCPU(b)
		for b.Loop() {
			runWaiters(b, l, callCount)
		}
		b.ReportMetric(float64(processCPU(b)-before)/float64(b.N)/callCount, "cpu-ns/op")
		b.ReportMetric(0, "ns/op")
	})
}

// runWaiters divides callCount calls of Wait among 10,000 new goroutines.
func runWaiters(b *testing.B, l weir.Limiter, callCount int64) {
	var (
		waiters      sync.WaitGroup
		startedCount atomic.Int64
	)
	for range 10_000 {
		waiters.Go(func() {
			for startedCount.Add(1) <= callCount {
				err := l.Wait(b.Context())
				if err != nil {
					b.Error(err)
				}
			}
		})
	}
	waiters.Wait()
}

// newPair returns weir.All of two limiters, or the baseline with one lock around both.
func newPair(s implementation, first, second weir.Rate) workload.Allower {
	switch {
	case s.Impl != workload.Mutex:
		return weir.All(s.New(first, 1), s.New(second, 1))
	case s.Algo == "fixed":
		return mutex.NewFixedPair(first, second)
	case s.Algo == "sliding":
		return mutex.NewLogPair(first, second, first.Per/10)
	case s.Algo == "log":
		return mutex.NewLogPair(first, second, time.Nanosecond)
	}
	return mutex.NewBucketPair(first, second)
}

func BenchmarkAllOfTwo(b *testing.B) {
	workload.RunEach(b, limiterPairs, func(b *testing.B, s implementation) {
		rate := workload.NonLimitingRate(s.Algo)
		workload.TimeAllow(b, workload.Admitted, newPair(s, rate, rate))
	})
}

// The first limiter has quota, and the second rejects.
func BenchmarkAllOfTwoReject(b *testing.B) {
	workload.RunEach(b, limiterPairs, func(b *testing.B, s implementation) {
		larger := weir.Rate{Count: 2 * workload.ExhaustedRate.Count, Per: workload.ExhaustedRate.Per}
		workload.TimeAllow(b, workload.Rejected, workload.Exhaust(newPair(s, larger, workload.ExhaustedRate)))
	})
}
