// Package simulation sends Poisson traffic through a concurrency limiter to a model of
// a backend: a pool of workers behind an unbounded FIFO queue. It sleeps between
// events, so it must run in a testing/synctest bubble.
package simulation

import (
	"container/heap"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weir/weir/concurrency"
)

// An AdmitFunc returns nil if it rejects a request, and otherwise the function to call
// when the request has finished.
type AdmitFunc func() (release func())

// NewAdmitFunc adapts a limiter of package concurrency.
func NewAdmitFunc(limiter concurrency.Acquirer) AdmitFunc {
	return func() func() {
		permit, ok := limiter.TryAcquire()
		if !ok {
			return nil
		}
		granted := permit // so that only a granted permit is allocated
		return granted.Release
	}
}

// A Phase is a period with constant parameters.
type Phase struct {
	Workers     int
	ServiceTime time.Duration // the mean
	// IsHeavyTailed makes service times log-normal with sigma 1 instead of constant. The
	// 99th percentile is then 10 times the median.
	IsHeavyTailed bool
	Load          float64 // the arrival rate, as a multiple of capacity
}

// A Result summarizes one call of Run.
type Result struct {
	Goodput          float64 // finished requests, as a fraction of capacity
	RejectedFraction float64
	LatencyRatio     float64 // the median latency over the median service time
}

type request struct {
	arrivalTime, finishTime time.Duration
	release                 func()
}

type requestHeap []*request

func (h requestHeap) Len() int           { return len(h) }
func (h requestHeap) Less(i, j int) bool { return h[i].finishTime < h[j].finishTime }
func (h requestHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *requestHeap) Push(r any)        { *h = append(*h, r.(*request)) }

func (h *requestHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// A Backend keeps its requests from one Run to the next.
type Backend struct {
	admit   AdmitFunc
	random  *rand.Rand
	now     time.Duration
	queued  []*request
	running requestHeap
}

// NewBackend returns an idle backend behind admit.
func NewBackend(admit AdmitFunc, seed uint64) *Backend {
	return &Backend{admit: admit, random: rand.New(rand.NewPCG(seed, 0))}
}

// Run simulates phase for serviceTimeCount mean service times.
func (b *Backend) Run(phase Phase, serviceTimeCount int) Result {
	var (
		latencies                   []time.Duration
		arrivalCount, rejectedCount float64
	)
	endTime := b.now + time.Duration(serviceTimeCount)*phase.ServiceTime
	for arrivalTime := b.now; arrivalTime < endTime; {
		if len(b.running) > 0 && b.running[0].finishTime <= arrivalTime {
			finished := heap.Pop(&b.running).(*request)
			b.advanceTo(finished.finishTime)
			finished.release()
			latencies = append(latencies, b.now-finished.arrivalTime)
		} else {
			b.advanceTo(arrivalTime)
			arrivalCount++
			if !b.enqueueRequest() {
				rejectedCount++
			}
			arrivalTime += time.Duration(b.random.ExpFloat64() * float64(phase.ServiceTime) / (phase.Load * float64(phase.Workers)))
		}
		b.startRequests(phase)
	}

	result := Result{Goodput: float64(len(latencies)) / float64(serviceTimeCount*phase.Workers), RejectedFraction: rejectedCount / arrivalCount}
	if len(latencies) > 0 {
		slices.Sort(latencies)
		result.LatencyRatio = float64(latencies[len(latencies)/2]) / float64(phase.computeServiceTime(0))
	}
	return result
}

func (b *Backend) advanceTo(now time.Duration) {
	time.Sleep(now - b.now)
	b.now = now
}

func (b *Backend) enqueueRequest() bool {
	release := b.admit()
	if release != nil {
		b.queued = append(b.queued, &request{arrivalTime: b.now, release: release})
	}
	return release != nil
}

func (b *Backend) startRequests(phase Phase) {
	for len(b.queued) > 0 && len(b.running) < phase.Workers {
		b.queued[0].finishTime = b.now + phase.computeServiceTime(b.random.NormFloat64())
		heap.Push(&b.running, b.queued[0])
		b.queued = b.queued[1:]
	}
}

// computeServiceTime returns the service time at a standard score; 0 gives the median.
func (p Phase) computeServiceTime(standardScore float64) time.Duration {
	if !p.IsHeavyTailed {
		return p.ServiceTime
	}
	return time.Duration(float64(p.ServiceTime) * math.Exp(standardScore-0.5))
}
