package concurrency_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/bench/simulation"
	"github.com/weir/weir/concurrency"
)

func newSimulation(t *testing.T) (*concurrency.Adaptive, *simulation.Backend) {
	limiter, err := concurrency.NewAdaptive(concurrency.AdaptiveConfig{})
	require.NoError(t, err)
	return limiter, simulation.NewBackend(simulation.NewAdmitFunc(limiter), 1)
}

func assertHandlesOverload(t *testing.T, result simulation.Result, description string) {
	t.Helper()
	t.Logf("%s: goodput %.3f, latency %.2f", description, result.Goodput, result.LatencyRatio)
	assert.GreaterOrEqual(t, result.Goodput, 0.9, description)
	assert.LessOrEqual(t, result.LatencyRatio, 2.0, description)
}

func TestAdaptiveFollowsCapacityUnderOverload(t *testing.T) {
	t.Parallel()
	simulation.ForEachBackend(t, func(t *testing.T, phase simulation.Phase) {
		_, backend := newSimulation(t)
		assertHandlesOverload(t, backend.Measure(phase), "initial capacity")
		changes := []int{2 * phase.Workers, phase.Workers}
		if phase.Workers > 500 {
			changes[0] = phase.Workers / 2
		}
		for _, phase.Workers = range changes {
			assertHandlesOverload(t, backend.Measure(phase), "changed capacity")
		}
	})
}

func TestAdaptiveAdmitsHalfCapacity(t *testing.T) {
	t.Parallel()
	simulation.ForEachBackend(t, func(t *testing.T, phase simulation.Phase) {
		_, backend := newSimulation(t)
		phase.Load = 0.5
		assert.Less(t, backend.Measure(phase).RejectedFraction, 0.01, "from the start")
		phase.Load = 3
		backend.Run(phase, 100)
		phase.Load = 0.5
		assert.Less(t, backend.Measure(phase).RejectedFraction, 0.01, "after an overload")
	})
}

func TestAdaptiveFollowsServiceTime(t *testing.T) {
	for _, isHeavyTailed := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			_, backend := newSimulation(t)
			for _, serviceTime := range []time.Duration{10, 20, 100, 50} {
				phase := simulation.Phase{Workers: 30, ServiceTime: serviceTime * time.Millisecond, IsHeavyTailed: isHeavyTailed, Load: 3}
				assertHandlesOverload(t, backend.Measure(phase), phase.ServiceTime.String())
			}
		})
	}
}

func TestAdaptiveDoesNotDriftInAnHourOfOverload(t *testing.T) {
	t.Parallel()
	for _, phase := range []simulation.Phase{
		{Workers: 4, ServiceTime: 100 * time.Millisecond, IsHeavyTailed: true, Load: 3},
		{Workers: 50, ServiceTime: time.Second, Load: 3},
	} {
		synctest.Test(t, func(t *testing.T) {
			limiter, backend := newSimulation(t)
			backend.Run(phase, simulation.SettlingTime)
			var (
				limits    []int
				baselines []time.Duration
			)
			for range 60 {
				backend.Run(phase, int(time.Minute/phase.ServiceTime))
				limits, baselines = append(limits, limiter.Limit()), append(baselines, limiter.GetBaseline())
			}
			assert.LessOrEqual(t, slices.Max(limits[30:]), 2*phase.Workers)
			assert.LessOrEqual(t, float64(findMedian(limits[40:])), 1.05*float64(findMedian(limits[:20]))+1)
			assert.LessOrEqual(t, float64(findMedian(baselines[40:])), 1.15*float64(findMedian(baselines[:20])))
			assertHandlesOverload(t, backend.Measure(phase), "after an hour")
		})
	}
}

func findMedian[T int | time.Duration](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

func TestAdaptiveFindsCapacityFromDrops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, _ := newSimulation(t)
		// The backend has no queue: latency is constant, and calls past capacity fail.
		for _, capacity := range []int{200, 10, 50} {
			var successCount, dropCount int
			for round := range 800 {
				permits := acquireAll(limiter)
				synctest.Sleep(time.Millisecond)
				excess := max(0, len(permits)-capacity)
				for i := range permits {
					if i < excess {
						permits[i].Drop()
					}
					permits[i].Release()
				}
				if round >= 300 {
					successCount, dropCount = successCount+len(permits)-excess, dropCount+excess
				}
			}
			assert.Greater(t, successCount, 500*capacity*9/10)
			assert.Less(t, dropCount, successCount/5)
		}
	})
}

func TestAdaptiveReconfigureKeepsLimitInForce(t *testing.T) {
	limiter, err := concurrency.NewAdaptive(concurrency.AdaptiveConfig{InitialLimit: 500})
	require.NoError(t, err)
	for _, c := range []struct {
		config   concurrency.AdaptiveConfig
		expected int
	}{{concurrency.AdaptiveConfig{MaxLimit: 5}, 5}, {expected: 5}, {concurrency.AdaptiveConfig{MinLimit: 200}, 200}, {expected: 200}} {
		require.NoError(t, limiter.Reconfigure(c.config))
		assert.Equal(t, c.expected, limiter.Limit())
	}
}

func TestAdaptiveDropsLowerLimitGradually(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, err := concurrency.NewAdaptive(concurrency.AdaptiveConfig{InitialLimit: 1000})
		require.NoError(t, err)
		dropCalls := func(roundCount, callerCount int) {
			for range roundCount {
				permits := make([]concurrency.Permit, callerCount)
				for i := range permits {
					permits[i], _ = limiter.TryAcquire()
				}
				synctest.Sleep(time.Second)
				for i := range permits {
					permits[i].Drop()
				}
			}
		}
		dropCalls(6, 1)
		assert.Equal(t, 500, limiter.Limit())
		dropCalls(200, 10)
		assert.Equal(t, 1, limiter.Limit())
	})
}
