package bench_test

import (
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/bench/workload"
)

type implementation = workload.Implementation[weir.Limiter]

var (
	limiterPairs   = workload.ListLimiters(workload.Mutex)
	limiterTriples = workload.ListLimiters(workload.Mutex, workload.MutexOnWeirClock)
)

func newNonLimiting(s implementation) weir.Limiter { return s.New(workload.NonLimitingRate(s.Algo), 1) }

func BenchmarkAdmit(b *testing.B)  { workload.RunEach(b, limiterTriples, workload.TimeAdmissions) }
func BenchmarkReject(b *testing.B) { workload.RunEach(b, limiterTriples, workload.TimeRejections) }

func BenchmarkLatencyAdmit(b *testing.B) {
	workload.RunEach(b, limiterPairs, func(b *testing.B, s implementation) { measureCallLatency(b, workload.Admitted, newNonLimiting(s)) })
}

func BenchmarkLatencyReject(b *testing.B) {
	workload.RunEach(b, limiterPairs, func(b *testing.B, s implementation) {
		measureCallLatency(b, workload.Rejected, workload.Exhaust(s.New(workload.ExhaustedRate, 1)))
	})
}

func BenchmarkLatencyAmong64(b *testing.B) {
	workload.RunEach(b, limiterPairs, func(b *testing.B, s implementation) {
		workload.MeasureLatency(b, workload.Admitted, 64, newNonLimiting(s).Allow)
	})
}
