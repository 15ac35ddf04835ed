package bench_test

import (
	"sync/atomic"
	"testing"

	"golang.org/x/sys/cpu"

	"github.com/weir/weir"
	"github.com/weir/weir/bench/workload"
	"github.com/weir/weir/internal/clock"
)

// A counterReader does the least work that a rejection needs: one read of the
// CPU's counter.
type counterReader struct{ source clock.Source }

func (r *counterReader) Allow() bool { return r.source.ReadCounter() == 0 }

// A counterCAS does the least work that an admission needs: one read of the CPU's
// counter, and one CAS. It has no backoff, so it is a lower bound only on one core.
type counterCAS struct {
	source clock.Source
	_      cpu.CacheLinePad
	word   atomic.Uint64
	_      cpu.CacheLinePad
}

func (c *counterCAS) Allow() bool {
	for {
		previous := c.word.Load()
		if c.word.CompareAndSwap(previous, max(previous, c.source.ReadCounter())+1) {
			return true
		}
	}
}

type floorImplementation = workload.Implementation[workload.Allower]

// listFloorPairs lists the one-word limiters, each followed by the loop that
// newFloor returns, under the name impl.
func listFloorPairs(b *testing.B, impl string, newFloor func(clock.Source) workload.Allower) (pairs []floorImplementation) {
	source := clock.New(nil)
	if source.ReadCounter() == 0 {
		b.Skip("weir does not read the CPU's counter in this build or on this machine")
	}
	for _, s := range filterByAlgorithm(workload.ListLimiters(), "token", "fixed") {
		pairs = append(pairs,
			floorImplementation{Algo: s.Algo, Impl: s.Impl, New: func(r weir.Rate, maxKeys int) workload.Allower { return s.New(r, maxKeys) }},
			floorImplementation{Algo: s.Algo, Impl: impl, New: func(weir.Rate, int) workload.Allower { return newFloor(source) }},
		)
	}
	return pairs
}

// BenchmarkFloorAdmit compares an admission with a bare counter read and CAS.
func BenchmarkFloorAdmit(b *testing.B) {
	newFloor := func(source clock.Source) workload.Allower { return &counterCAS{source: source} }
	workload.RunEach(b, listFloorPairs(b, "counter+CAS", newFloor), workload.TimeAdmissions)
}

// BenchmarkFloorReject compares a rejection with a bare counter read.
func BenchmarkFloorReject(b *testing.B) {
	newFloor := func(source clock.Source) workload.Allower { return &counterReader{source: source} }
	workload.RunEach(b, listFloorPairs(b, "counter", newFloor), workload.TimeRejections)
}
