package workload

import (
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/loov/hrtime"
)

// MeasureLatency times each of b.N calls, made concurrently by goroutineCount
// goroutines, and reports percentiles. Each includes one read of the timer's clock.
func MeasureLatency(b *testing.B, expected Outcome, goroutineCount int, call func() bool) {
	b.Helper()
	var (
		workers  sync.WaitGroup
		admitted atomic.Int64
	)
	samples, start := make([]time.Duration, b.N), make(chan struct{})
	// No sample should include a page fault, or the runtime freeing earlier runs' memory.
	clear(samples)
	debug.FreeOSMemory()
	for g := range goroutineCount {
		ownSamples := samples[g*b.N/goroutineCount : (g+1)*b.N/goroutineCount]
		workers.Go(func() {
			<-start
			admittedCount, last := 0, hrtime.Now()
			for i := range ownSamples {
				if call() {
					admittedCount++
				}
				now := hrtime.Now()
				ownSamples[i], last = now-last, now
			}
			admitted.Add(int64(admittedCount))
		})
	}
	b.ResetTimer()
	close(start)
	workers.Wait()
	b.StopTimer()
	expected.checkCount(b, int(admitted.Load()))
	ReportPercentiles(b, samples)
}

// ReportPercentiles reports p50, p99, p99.9 and the maximum of samples, which it sorts.
func ReportPercentiles(b *testing.B, samples []time.Duration) {
	slices.Sort(samples)
	for unit, perMille := range map[string]int64{"p50-ns": 500, "p99-ns": 990, "p99.9-ns": 999} {
		b.ReportMetric(float64(samples[int64(len(samples))*perMille/1000]), unit)
	}
	// A starved caller produces one sample, which no percentile shows.
	b.ReportMetric(float64(samples[len(samples)-1]), "max-ns")
}
