package bench_test

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/loov/hrtime"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/bench/workload"
	"github.com/weir/weir/timerwheel"
)

const pendingTimerCount = 1_000_000

type resettableTimer interface {
	Stop() bool
	Reset(time.Duration) bool
}

type startTimerFunc func(time.Duration, func()) resettableTimer

// compareTimers runs a workload on the wheel and on Go's own timers.
func compareTimers(b *testing.B, cfg timerwheel.Config, runWorkload func(*testing.B, startTimerFunc)) {
	workload.Run(b, "algo=wheel/impl=weir", func(b *testing.B) {
		w, err := timerwheel.New(cfg)
		require.NoError(b, err)
		defer w.Close()
		runWorkload(b, func(d time.Duration, f func()) resettableTimer {
			timer, err := w.AfterFunc(d, f)
			if err != nil {
				b.Error(err)
			}
			return timer
		})
	})
	workload.Run(b, "algo=wheel/impl=time.AfterFunc", func(b *testing.B) {
		runWorkload(b, func(d time.Duration, f func()) resettableTimer { return time.AfterFunc(d, f) })
	})
}

func drawDuration(random *rand.Rand, low, high time.Duration) time.Duration {
	return low + time.Duration(random.Int64N(int64(high-low)))
}

// startDistantTimers fills timers with ones that are due in one to two hours.
func startDistantTimers(startTimer startTimerFunc, timers []resettableTimer) {
	random := rand.New(rand.NewPCG(1, 1))
	for i := range timers {
		timers[i] = startTimer(drawDuration(random, time.Hour, 2*time.Hour), func() {})
	}
	waitForTimerBacklog(startTimer)
}

// stopPendingTimers stops the timers, which must all be pending.
func stopPendingTimers(b *testing.B, startTimer startTimerFunc, timers []resettableTimer) {
	for _, timer := range timers {
		if !timer.Stop() {
			b.Fatal("Stop returned false for a pending timer")
		}
	}
	clear(timers)
	waitForTimerBacklog(startTimer)
}

// waitForTimerBacklog waits until earlier calls have been processed, and collects
// garbage. A timer of under a second would overtake the wheel's backlog.
func waitForTimerBacklog(startTimer startTimerFunc) {
	fired := make(chan struct{})
	startTimer(time.Second, func() { close(fired) })
	<-fired
	runtime.GC()
}

// measureWithPendingTimers divides a fixed number of calls, enough to include several
// garbage collections, among GOMAXPROCS workers, with a million timers pending. Each
// worker gets its own share of those timers. It reports its own ns/op.
func measureWithPendingTimers(b *testing.B, runCalls func(startTimer startTimerFunc, timers []resettableTimer, callCount int) (allPending bool)) {
	const callCount = 3 * pendingTimerCount
	compareTimers(b, timerwheel.Config{}, func(b *testing.B, startTimer startTimerFunc) {
		timers := make([]resettableTimer, pendingTimerCount)
		startDistantTimers(startTimer, timers)
		workerCount := runtime.GOMAXPROCS(0)
		for b.Loop() {
			var workers sync.WaitGroup
			for i := range workerCount {
				share := timers[i*len(timers)/workerCount : (i+1)*len(timers)/workerCount]
				workers.Go(func() {
					allPending := runCalls(startTimer, share, callCount/workerCount)
					if !allPending {
						b.Error("Stop or Reset returned false for a pending timer")
					}
				})
			}
			workers.Wait()
		}
		b.ReportMetric(float64(b.Elapsed())/float64(b.N)/callCount, "ns/op")
		stopPendingTimers(b, startTimer, timers)
	})
}

// BenchmarkTimerStartStop measures a timeout that does not expire.
func BenchmarkTimerStartStop(b *testing.B) {
	measureWithPendingTimers(b, func(startTimer startTimerFunc, _ []resettableTimer, callCount int) bool {
		for range callCount {
			if !startTimer(time.Minute, func() {}).Stop() {
				return false
			}
		}
		return true
	})
}

// BenchmarkTimerReset measures the idle timeout of one busy connection per worker.
func BenchmarkTimerReset(b *testing.B) {
	measureWithPendingTimers(b, func(_ startTimerFunc, timers []resettableTimer, callCount int) bool {
		return resetRandomTimers(timers[:1], callCount)
	})
}

// BenchmarkTimerResetRandom measures the idle timeouts of a million connections,
// which receive packets in random order. Most calls miss the cache.
func BenchmarkTimerResetRandom(b *testing.B) {
	measureWithPendingTimers(b, func(_ startTimerFunc, timers []resettableTimer, callCount int) bool {
		return resetRandomTimers(timers, callCount)
	})
}

func resetRandomTimers(timers []resettableTimer, callCount int) (allPending bool) {
	random := rand.NewPCG(1, 1)
	for range callCount {
		index := random.Uint64() >> 32 * uint64(len(timers)) >> 32
		if !timers[index].Reset(2 * time.Hour) {
			return false
		}
	}
	return true
}

// BenchmarkTimerFire measures a million timers that are due over one second.
// cpu-ns/op is the process's CPU time to start and fire one.
func BenchmarkTimerFire(b *testing.B) {
	const minDelay, maxDelay = 250 * time.Millisecond, 1250 * time.Millisecond
	compareTimers(b, timerwheel.Config{Inline: true}, func(b *testing.B, startTimer startTimerFunc) {
		random := rand.New(rand.NewPCG(1, 1))
		runtime.GC()
		cpuBefore := processCPU(b)
		for b.Loop() {
			var fired sync.WaitGroup
			fired.Add(pendingTimerCount)
			onFire := fired.Done
			for range pendingTimerCount {
				startTimer(drawDuration(random, minDelay, maxDelay), onFire)
			}
			fired.Wait()
		}
		b.ReportMetric(float64(processCPU(b)-cpuBefore)/float64(b.N)/pendingTimerCount, "cpu-ns/op")
		b.ReportMetric(0, "ns/op")
	})
}

// BenchmarkTimerMemory measures the heap per timer, with a million pending.
func BenchmarkTimerMemory(b *testing.B) {
	compareTimers(b, timerwheel.Config{}, func(b *testing.B, startTimer startTimerFunc) {
		timers := make([]resettableTimer, pendingTimerCount)
		var before, after runtime.MemStats
		waitForTimerBacklog(startTimer)
		for b.Loop() {
			runtime.ReadMemStats(&before)
			startDistantTimers(startTimer, timers)
			runtime.ReadMemStats(&after)
			stopPendingTimers(b, startTimer, timers)
		}
		b.ReportMetric((float64(after.HeapAlloc)-float64(before.HeapAlloc))/pendingTimerCount, "B/timer")
		b.ReportMetric(0, "ns/op")
	})
}

// BenchmarkTimerLateIdle measures the lateness of timers of 0.1 to 2 ms in an idle process.
func BenchmarkTimerLateIdle(b *testing.B) {
	compareTimers(b, timerwheel.Config{}, func(b *testing.B, startTimer startTimerFunc) {
		measureLateness(b, startTimer, 1000)
	})
}

// BenchmarkTimerLateBusy is the same with every core busy, in goroutines that yield
// every 50µs, as on a loaded server.
func BenchmarkTimerLateBusy(b *testing.B) { measureLatenessUnderLoad(b, 1000, runtime.Gosched) }

// BenchmarkTimerLateCPUBound is the same with goroutines that yield only when preempted.
func BenchmarkTimerLateCPUBound(b *testing.B) { measureLatenessUnderLoad(b, 50, func() {}) }

// BenchmarkTimerLateWithMillionPending measures a repeating 1 ms timer while a
// million others are due in 2 to 62 s, up to one second after the first is due.
func BenchmarkTimerLateWithMillionPending(b *testing.B) {
	measureLatenessWithPendingTimers(b, 2*time.Second, 62*time.Second, 3*time.Second)
}

// BenchmarkSlowTimerLateWithMillionPending is the same with timers that are due in
// 70 to 130 s. It takes over two minutes.
func BenchmarkSlowTimerLateWithMillionPending(b *testing.B) {
	measureLatenessWithPendingTimers(b, 70*time.Second, 130*time.Second, 71*time.Second)
}

func measureLatenessWithPendingTimers(b *testing.B, firstDeadline, lastDeadline, runTime time.Duration) {
	compareTimers(b, timerwheel.Config{}, func(b *testing.B, startTimer startTimerFunc) {
		random := rand.New(rand.NewPCG(1, 1))
		timers := make([]resettableTimer, pendingTimerCount)
		var samples []time.Duration
		for b.Loop() {
			startTime := time.Now()
			for i := range timers {
				deadline := drawDuration(random, firstDeadline, lastDeadline)
				timers[i] = startTimer(deadline-time.Since(startTime), func() {})
			}
			for time.Since(startTime) < runTime {
				samples = append(samples, sampleLateness(startTimer, time.Millisecond))
			}
			for _, timer := range timers {
				timer.Stop()
			}
			waitForTimerBacklog(startTimer)
		}
		reportLateness(b, samples)
	})
}

func measureLatenessUnderLoad(b *testing.B, sampleCount int, yield func()) {
	compareTimers(b, timerwheel.Config{}, func(b *testing.B, startTimer startTimerFunc) {
		var (
			isStopped atomic.Bool
			workers   sync.WaitGroup
		)
		for range 2 * runtime.GOMAXPROCS(0) {
			workers.Go(func() {
				nextYield := hrtime.Now()
				for !isStopped.Load() {
					if hrtime.Now() >= nextYield {
						yield()
						nextYield = hrtime.Now() + 50*time.Microsecond
					}
				}
			})
		}
		defer workers.Wait()
		defer isStopped.Store(true)
		measureLateness(b, startTimer, sampleCount)
	})
}

func measureLateness(b *testing.B, startTimer startTimerFunc, sampleCount int) {
	const minDelay, maxDelay = 100 * time.Microsecond, 2 * time.Millisecond
	random := rand.New(rand.NewPCG(1, 1))
	var samples []time.Duration
	for b.Loop() {
		for range sampleCount {
			samples = append(samples, sampleLateness(startTimer, drawDuration(random, minDelay, maxDelay)))
		}
	}
	reportLateness(b, samples)
}

func sampleLateness(startTimer startTimerFunc, delay time.Duration) time.Duration {
	fireTime := make(chan time.Duration, 1)
	deadline := hrtime.Now() + delay
	startTimer(delay, func() { fireTime <- hrtime.Now() })
	return <-fireTime - deadline
}

func reportLateness(b *testing.B, samples []time.Duration) {
	require.NotEmpty(b, samples)
	workload.ReportPercentiles(b, samples)
	require.GreaterOrEqual(b, samples[0], time.Duration(0), "a timer fired early")
	b.ReportMetric(0, "ns/op")
}
