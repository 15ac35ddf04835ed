package workload

import (
	"math/bits"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
)

// An Outcome is the expected result of a benchmark's calls.
type Outcome int

// Mixed outcomes are reported, as admitted-%. The others are required.
const (
	Admitted Outcome = iota
	Rejected
	Mixed
)

// NonLimitingRate returns a rate that no machine can exhaust.
func NonLimitingRate(algo string) weir.Rate {
	if algo == "log" {
		return weir.Rate{Count: 100_000, Per: 100 * time.Microsecond}
	}
	return weir.PerSecond(1e9)
}

// ExhaustedRate is a rate whose quota, once exhausted, does not recover during a benchmark.
var ExhaustedRate = weir.Rate{Count: 100, Per: 24 * time.Hour}

// Exhaust acquires all of l's quota, and returns l.
func Exhaust[L Allower](l L) L {
	for l.Allow() {
	}
	return l
}

// TimeParallel times b.N calls, shared among GOMAXPROCS goroutines. The loop function
// makes the calls with indexes in [from, to), and returns how many were admitted.
// Distributing calls in batches amortizes the harness's own cost.
func TimeParallel(b *testing.B, expected Outcome, loop func(from, to int) (admitted int)) {
	b.Helper()
	var (
		workers        sync.WaitGroup
		next, admitted atomic.Int64
	)
	procs := runtime.GOMAXPROCS(0)
	batchSize := max(1, min(10_000, b.N/(100*procs)))
	b.ResetTimer()
	for range procs {
		workers.Go(func() {
			for from := int(next.Add(int64(batchSize))) - batchSize; from < b.N; from = int(next.Add(int64(batchSize))) - batchSize {
				admitted.Add(int64(loop(from, min(from+batchSize, b.N))))
			}
		})
	}
	workers.Wait()
	b.StopTimer()
	expected.checkCount(b, int(admitted.Load()))
}

func (expected Outcome) checkCount(b *testing.B, admitted int) {
	b.Helper()
	switch {
	case expected == Mixed:
		b.ReportMetric(100*float64(admitted)/float64(b.N), "admitted-%")
	case expected == Admitted && admitted != b.N, expected == Rejected && admitted != 0:
		b.Fatalf("unexpected outcome: %d of %d calls were admitted", admitted, b.N)
	}
}

// TimeCalls is TimeParallel for a call that receives its index.
func TimeCalls(b *testing.B, expected Outcome, call func(i int) bool) {
	b.Helper()
	TimeParallel(b, expected, func(from, to int) (admitted int) {
		for i := from; i < to; i++ {
			if call(i) {
				admitted++
			}
		}
		return admitted
	})
}

// TimeAllow times l.Allow, through the interface.
func TimeAllow(b *testing.B, expected Outcome, l Allower) {
	b.Helper()
	TimeParallel(b, expected, func(from, to int) (admitted int) {
		for range to - from {
			if l.Allow() {
				admitted++
			}
		}
		return admitted
	})
}

// TimeAdmissions times admissions by an implementation under NonLimitingRate.
func TimeAdmissions[L Allower](b *testing.B, s Implementation[L]) {
	TimeAllow(b, Admitted, s.New(NonLimitingRate(s.Algo), 1))
}

// TimeRejections times rejections by an implementation whose quota is exhausted.
func TimeRejections[L Allower](b *testing.B, s Implementation[L]) {
	TimeAllow(b, Rejected, Exhaust(s.New(ExhaustedRate, 1)))
}

// GenerateKeys returns n distinct keys, in no order that a cache could exploit.
func GenerateKeys(n int) []string {
	keys := make([]string, n)
	for i, id := range rand.New(rand.NewPCG(1, 1)).Perm(n) {
		keys[i] = "client-" + strconv.Itoa(100_000_000+id)
	}
	return keys
}

// SampleKeys returns a random sequence of GenerateKeys(keyCount), whose length is a power
// of 2. It is allocated in order, so that fetching the next key causes no cache miss.
func SampleKeys(keyCount int) []string {
	pool, random := GenerateKeys(keyCount), rand.New(rand.NewPCG(2, 2))
	keys := make([]string, max(1<<16, 1<<bits.Len(uint(keyCount))))
	for i := range keys {
		keys[i] = strings.Clone(pool[random.IntN(keyCount)])
	}
	return keys
}

// TimeKeyed times calls that select among keyCount known keys, uniformly at random. Each
// limiter is built and filled once, as that can take longer than the timing.
func TimeKeyed(b *testing.B, implementations []Implementation[KeyedAllower], keyCount int, rate weir.Rate, expected Outcome) {
	b.Helper()
	var (
		keys      []string
		builtName string
		l         KeyedAllower
	)
	RunEach(b, implementations, func(b *testing.B, s Implementation[KeyedAllower]) {
		if keys == nil {
			keys = SampleKeys(keyCount)
		}
		if builtName != s.Algo+s.Impl {
			builtName, l = s.Algo+s.Impl, s.New(rate, keyCount)
			for _, key := range GenerateKeys(keyCount) {
				for l.Allow(key) && expected == Rejected { //nolint:revive // the calls are the work
				}
			}
			runtime.GC()
		}
		TimeCalls(b, expected, func(i int) bool { return l.Allow(keys[i&(len(keys)-1)]) })
	})
}
