package peers_test

import (
	"context"
	"flag"
	"runtime"
	"sync"
	"testing"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"golang.org/x/sync/semaphore"

	"github.com/weir/weir/bench/simulation"
	"github.com/weir/weir/bench/workload"
	"github.com/weir/weir/concurrency"
)

// A permitCycle acquires a permit, calls work if it is not nil, and releases the permit.
type permitCycle = func(work func()) (isAcquired bool)

func runWork(work func()) {
	if work != nil {
		work()
	}
}

// listFixedLimits returns blocking implementations with limit permits.
func listFixedLimits(ctx context.Context, limit int) map[string]permitCycle {
	limiter := workload.Must(concurrency.New(concurrency.Config{Limit: limit}))
	weighted, channel := semaphore.NewWeighted(int64(limit)), make(chan struct{}, limit)
	done := ctx.Done()
	return map[string]permitCycle{
		"weir": func(work func()) bool {
			permit, err := limiter.Acquire(ctx)
			runWork(work)
			permit.Release()
			return err == nil
		},
		"x-sync-semaphore": func(work func()) bool {
			err := weighted.Acquire(ctx, 1)
			runWork(work)
			weighted.Release(1)
			return err == nil
		},
		"channel": func(work func()) bool {
			if done == nil { // the fastest use of a channel
				channel <- struct{}{}
			} else {
				select {
				case channel <- struct{}{}:
				case <-done:
					return false
				}
			}
			runWork(work)
			<-channel
			return true
		},
	}
}

// runFixedLimits calls run for each implementation, with and without a context that can end.
func runFixedLimits(b *testing.B, limit int, run func(*testing.B, permitCycle)) {
	for _, c := range []struct {
		name string
		ctx  context.Context
	}{{"background", context.Background()}, {"cancellable", b.Context()}} {
		cycles := listFixedLimits(c.ctx, limit)
		for _, impl := range []string{"weir", "x-sync-semaphore", "channel"} {
			workload.Run(b, "algo=fixed/context="+c.name+"/impl="+impl, func(b *testing.B) { run(b, cycles[impl]) })
		}
	}
}

func timeCycles(b *testing.B, cycle permitCycle) {
	workload.TimeParallel(b, workload.Admitted, func(from, to int) (admittedCount int) {
		for range to - from {
			if cycle(nil) {
				admittedCount++
			}
		}
		return admittedCount
	})
}

func BenchmarkConcurrencyAcquire(b *testing.B) {
	const limit = 1000
	runFixedLimits(b, limit, timeCycles)
	workload.Run(b, "algo=adaptive/impl=weir", func(b *testing.B) {
		limiter := workload.Must(concurrency.NewAdaptive(concurrency.AdaptiveConfig{MinLimit: limit}))
		timeCycles(b, func(func()) bool {
			permit, ok := limiter.TryAcquire()
			permit.Release()
			return ok
		})
	})
	workload.Run(b, "algo=adaptive/impl=failsafe-go", func(b *testing.B) {
		limiter := adaptivelimiter.NewBuilder[struct{}]().WithLimits(limit, 10*limit, limit).Build()
		timeCycles(b, func(func()) bool {
			permit, ok := limiter.TryAcquirePermit()
			if ok {
				permit.Record()
			}
			return ok
		})
	})
}

// A permit for one of 1,000 keys. The baseline is a map of counts under a mutex.
func BenchmarkConcurrencyKeys(b *testing.B) {
	const limit = 100
	keys := workload.SampleKeys(1000)
	workload.Run(b, "algo=fixed/impl=weir", func(b *testing.B) {
		limiter := workload.Must(concurrency.NewKeyed[string](concurrency.Config{Limit: limit}, 1000))
		workload.TimeCalls(b, workload.Admitted, func(i int) bool {
			permit, ok := limiter.TryAcquire(keys[i&(len(keys)-1)])
			permit.Release()
			return ok
		})
	})
	workload.Run(b, "algo=fixed/impl=mutex", func(b *testing.B) {
		var mu sync.Mutex
		counts := map[string]int{}
		addCount := func(key string, delta int) bool {
			mu.Lock()
			count := counts[key] + delta
			if count == 0 {
				delete(counts, key)
			} else if count <= limit {
				counts[key] = count
			}
			mu.Unlock()
			return count <= limit
		}
		workload.TimeCalls(b, workload.Admitted, func(i int) bool {
			key := keys[i&(len(keys)-1)]
			return addCount(key, 1) && addCount(key, -1)
		})
	})
}

// 64 callers share 4 permits. Each yields while it holds one, so that the others queue.
func BenchmarkConcurrencyQueued(b *testing.B) {
	const callerCount = 64
	runFixedLimits(b, 4, func(b *testing.B, cycle permitCycle) {
		var callers sync.WaitGroup
		for caller := range callerCount {
			callers.Go(func() {
				for i := caller; i < b.N; i += callerCount {
					if !cycle(runtime.Gosched) {
						b.Error("a caller got no permit")
					}
				}
			})
		}
		callers.Wait()
	})
}

// The simulations of package concurrency's tests, for both libraries. Goodput and
// rejections are in percent, and latency is a multiple of the unloaded median.
// failsafe-go has its defaults, except for a maximum limit equal to weir's.
func TestAdaptiveSimulations(t *testing.T) {
	if !*runsSimulations {
		t.Skip("a comparison, not a check; run it with -simulate -v")
	}
	newAdmitFuncs := map[string]func() simulation.AdmitFunc{
		"weir": func() simulation.AdmitFunc {
			return simulation.NewAdmitFunc(workload.Must(concurrency.NewAdaptive(concurrency.AdaptiveConfig{})))
		},
		"failsafe-go": func() simulation.AdmitFunc {
			limiter := adaptivelimiter.NewBuilder[struct{}]().WithLimits(1, 10_000, 20).Build()
			return func() func() {
				permit, ok := limiter.TryAcquirePermit()
				if !ok {
					return nil
				}
				return permit.Record
			}
		},
	}
	simulation.ForEachBackend(t, func(t *testing.T, phase simulation.Phase) {
		for _, impl := range []string{"weir", "failsafe-go"} {
			backend, doubled, halfLoad := simulation.NewBackend(newAdmitFuncs[impl](), 1), phase, phase
			doubled.Workers, halfLoad.Load = 2*phase.Workers, 0.5
			overload, afterDoubling, afterHalving := backend.Measure(phase), backend.Measure(doubled), backend.Measure(phase)
			underload := simulation.NewBackend(newAdmitFuncs[impl](), 1).Measure(halfLoad)
			t.Logf("%-11s overload %3.0f%% %5.1fx, doubled %3.0f%% %5.1fx, halved %3.0f%% %5.1fx, rejected at half load %.1f%%", impl,
				100*overload.Goodput, overload.LatencyRatio, 100*afterDoubling.Goodput, afterDoubling.LatencyRatio,
				100*afterHalving.Goodput, afterHalving.LatencyRatio, 100*underload.RejectedFraction)
		}
	})
}

var runsSimulations = flag.Bool("simulate", false, "run the adaptive limiters through the simulated backends")
