package leaky_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/refmodel"
	"github.com/weir/weir/leaky"
	"github.com/weir/weir/timerwheel"
)

const (
	tick = 100 * time.Microsecond
	ms   = time.Millisecond
	year = 365 * 24 * time.Hour
)

// A testBucket records when its tasks start. No test has to close one, so each
// bubble also checks that it leaks no goroutine.
type testBucket struct {
	*leaky.Bucket
	t          *testing.T
	origin     time.Time
	mu         sync.Mutex
	startTimes []time.Duration
}

func newConfig(n, capacity int) leaky.Config {
	return leaky.Config{Rate: weir.PerSecond(n), Capacity: capacity}
}

func newWheel(t *testing.T, inline bool) *timerwheel.Wheel {
	w, err := timerwheel.New(timerwheel.Config{Inline: inline})
	require.NoError(t, err)
	return w
}

func newBucket(t *testing.T, cfg leaky.Config) *testBucket {
	b, err := leaky.New(cfg)
	require.NoError(t, err)
	return &testBucket{Bucket: b, t: t, origin: time.Now()}
}

// forEachMode runs a test for each way that tasks can be run.
func forEachMode(t *testing.T, cfg leaky.Config, test func(*testing.T, func(*testing.T) *testBucket)) {
	for _, mode := range []struct{ serial, inline bool }{{false, false}, {true, false}, {false, true}, {true, true}} {
		t.Run(fmt.Sprintf("%+v", mode), func(t *testing.T) {
			test(t, func(t *testing.T) *testBucket {
				cfg.Serial, cfg.Wheel = mode.serial, newWheel(t, mode.inline)
				return newBucket(t, cfg)
			})
		})
	}
}

func forEachModeInBubble(t *testing.T, cfg leaky.Config, test func(*testing.T, *testBucket)) {
	forEachMode(t, cfg, func(t *testing.T, createBucket func(*testing.T) *testBucket) {
		synctest.Test(t, func(t *testing.T) { test(t, createBucket(t)) })
	})
}

func (b *testBucket) getElapsed() time.Duration { return time.Since(b.origin) }

func (b *testBucket) recordStart() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.startTimes = append(b.startTimes, b.getElapsed())
}

// takeStartTimes returns the start times recorded since its last call.
func (b *testBucket) takeStartTimes() (startTimes []time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	startTimes, b.startTimes = b.startTimes, nil
	return startTimes
}

func (b *testBucket) submitTask(load int, task func()) leaky.Ticket {
	b.t.Helper()
	ticket, err := b.Submit(load, task)
	require.NoError(b.t, err)
	return ticket
}

func (b *testBucket) requireAccepted(load int) leaky.Ticket {
	b.t.Helper()
	return b.submitTask(load, b.recordStart)
}

func (b *testBucket) requireRejected(load int, expected error) {
	b.t.Helper()
	ticket, err := b.Submit(load, b.recordStart)
	require.ErrorIs(b.t, err, expected)
	require.False(b.t, ticket.Cancel())
}

// submitRepeatedly calls Submit callCount times, and returns how many calls succeeded.
func (b *testBucket) submitRepeatedly(load, callCount int) (accepted int) {
	for range callCount {
		if _, err := b.Submit(load, b.recordStart); err == nil {
			accepted++
		}
	}
	return accepted
}

func toSeconds(list ...time.Duration) []time.Duration {
	for i := range list {
		list[i] *= time.Second
	}
	return list
}

func TestSubmitAcceptsUpToCapacity(t *testing.T) {
	for afterDrain, first := range map[bool]time.Duration{false: 0, true: 200 * ms} {
		forEachModeInBubble(t, leaky.Config{Rate: weir.PerSecond(5), Capacity: 5, AfterDrain: afterDrain}, func(t *testing.T, b *testBucket) {
			for range 2 { // idle time allows no burst
				now := b.getElapsed() + first
				assert.Equal(t, 5, b.submitRepeatedly(1, 1000))
				synctest.Sleep(300 * ms)
				assert.Equal(t, 3+int(first/(200*ms)), b.Len())
				synctest.Sleep(time.Hour)
				assert.Equal(t, []time.Duration{now, now + 200*ms, now + 400*ms, now + 600*ms, now + 800*ms}, b.takeStartTimes())
			}
		})
	}
}

func TestSubmitValidatesLoadAndTask(t *testing.T) {
	forEachModeInBubble(t, newConfig(1, 3), func(t *testing.T, b *testBucket) {
		for _, load := range []int{-1, math.MinInt, 4, math.MaxInt} {
			b.requireRejected(load, weir.ErrCost)
		}
		b.requireAccepted(2)
		b.requireRejected(2, weir.ErrFull)
		b.requireAccepted(1)
		synctest.Wait()
		assert.Equal(t, 2, b.submitRepeatedly(0, 1000), "loads of 0 are accepted until Capacity tasks are queued")
		assert.Equal(t, 3, b.Len())
		synctest.Sleep(time.Hour)
		assert.Equal(t, toSeconds(0, 2, 3, 3), b.takeStartTimes())

		_, err := b.Submit(1, nil)
		require.EqualError(t, err, "leaky: task must not be nil")
		_, err = b.SubmitWait(t.Context(), 1, nil)
		require.EqualError(t, err, "leaky: task must not be nil")
	})
}

func TestBucketSupportsZeroAndUnlimitedRates(t *testing.T) {
	forEachModeInBubble(t, newConfig(1, 5), func(t *testing.T, b *testBucket) {
		b.requireAccepted(2)
		require.NoError(t, b.Reconfigure(newConfig(0, 5)))
		b.requireRejected(1, weir.ErrCost)
		synctest.Wait()
		assert.Zero(t, b.requireAccepted(0).Delay())
		synctest.Wait()
		assert.Zero(t, b.Len())
		require.NoError(t, b.Reconfigure(leaky.Config{Rate: weir.Unlimited, Capacity: 5}))
		b.requireAccepted(math.MaxInt)
		b.requireAccepted(math.MaxInt)
		synctest.Sleep(0)
		assert.Equal(t, toSeconds(0, 0, 0, 0), b.takeStartTimes())
	})
}

func TestWaitAccumulatesNoRoundingError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBucket(t, leaky.Config{Rate: weir.Rate{Count: 10, Per: 13 * time.Second}, Capacity: 1})
		for range 100_000 {
			if b.Wait(t.Context()) != nil {
				t.Fatal("rejected when due, at", b.getElapsed())
			}
			time.Sleep(1300*ms - 1)
			if b.Wait(t.Context()) == nil {
				t.Fatal("accepted early, at", b.getElapsed())
			}
			time.Sleep(time.Nanosecond)
		}
	})
}

func TestSubmitDoesNotSlowDraining(t *testing.T) {
	forEachModeInBubble(t, leaky.Config{Rate: weir.Rate{Count: 10, Per: 30 * time.Second}, Capacity: 10}, func(t *testing.T, b *testBucket) {
		var accepted []int
		for second := range 30 {
			if b.submitRepeatedly(1, 1) == 1 {
				accepted = append(accepted, second)
			}
			synctest.Sleep(time.Second)
		}
		assert.Equal(t, []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 15, 18, 21, 24, 27}, accepted)
	})
}

func TestSubmitDoesNotTruncateInterval(t *testing.T) {
	for _, rate := range []int{1001, 80_000, 3e8, 6e8, 1_000_000_001} {
		synctest.Test(t, func(t *testing.T) {
			b := newBucket(t, newConfig(rate, rate))
			for range 1000 {
				b.requireAccepted(rate / 1000)
			}
			b.requireAccepted(rate % 1000)
			synctest.Wait()
			assert.Equal(t, time.Second, b.requireAccepted(0).Delay())
		})
	}
}

func TestDispatchKeepsRateWithLateWakeups(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wheel, err := timerwheel.New(timerwheel.Config{Tick: ms})
		require.NoError(t, err)
		b := newBucket(t, leaky.Config{Rate: weir.PerSecond(10_000), Capacity: 10_000, Wheel: wheel})
		var ran [10_000]time.Duration
		for i := range ran {
			b.submitTask(1, func() { ran[i] = b.getElapsed() })
		}
		require.NoError(t, b.Shutdown(t.Context()))
		for i, at := range ran {
			require.GreaterOrEqual(t, at, time.Duration(i)*tick)
		}
		assert.LessOrEqual(t, b.getElapsed(), 1001*ms)
	})
}

func TestCancelMovesLaterTasksUp(t *testing.T) {
	forEachModeInBubble(t, newConfig(1, 4), func(t *testing.T, b *testBucket) {
		first := b.requireAccepted(1)
		tickets := []leaky.Ticket{b.requireAccepted(1), b.requireAccepted(1), b.requireAccepted(1)}
		for _, ticket := range slices.Backward(tickets) {
			assert.True(t, ticket.Cancel())
			assert.False(t, ticket.Cancel())
		}
		synctest.Sleep(0)
		assert.False(t, first.Cancel())
		assert.Zero(t, b.Config().Wheel.Len())

		middle := b.requireAccepted(1)
		assert.Equal(t, time.Second, middle.Delay(), "cancelling in reverse order refunds every load")
		b.requireAccepted(1)
		assert.True(t, middle.Cancel())
		last := b.requireAccepted(1)
		assert.Equal(t, 2*time.Second, last.Delay(), "cancelling in the middle refunds the load")

		require.NoError(t, b.Reconfigure(newConfig(1, 4)))
		assert.True(t, last.Cancel())
		b.requireRejected(3, weir.ErrFull)
		b.requireAccepted(2)
		synctest.Sleep(time.Hour)
		assert.Equal(t, toSeconds(0, 1, 2), b.takeStartTimes())
	})
}

func TestReconfigureKeepsLoadAndReschedules(t *testing.T) {
	forEachModeInBubble(t, newConfig(1, 10), func(t *testing.T, b *testBucket) {
		b.requireAccepted(8)
		b.requireAccepted(1)
		synctest.Wait()
		require.NoError(t, b.Reconfigure(newConfig(3, 5)))
		b.requireRejected(1, weir.ErrFull)
		synctest.Sleep(2 * time.Second)
		assert.Equal(t, time.Second, b.requireAccepted(1).Delay())
		synctest.Sleep(time.Hour)
		assert.Equal(t, []time.Duration{0, 8*time.Second/3 + 1, 3 * time.Second}, b.takeStartTimes())
	})
}

func TestReconfigureCreatesNoCapacity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBucket(t, newConfig(10, 10))
		b.requireAccepted(10)
		var group sync.WaitGroup
		for range 4 {
			group.Go(func() {
				for i := range 1000 {
					assert.Zero(t, b.submitRepeatedly(1, 2))
					assert.NoError(t, b.Reconfigure(newConfig(10+i%2*10, 10)))
				}
			})
		}
		group.Wait()
	})
}

func TestSubmitFillsCapacityExactlyUnderContention(t *testing.T) {
	for capacity, expected := range map[int]int{25: 25, 1e6: 64_000} {
		synctest.Test(t, func(t *testing.T) {
			b := newBucket(t, newConfig(1e6, capacity))
			var (
				accepted atomic.Int64
				group    sync.WaitGroup
			)
			for range 64 {
				group.Go(func() { accepted.Add(int64(b.submitRepeatedly(1, 1000))) })
			}
			group.Wait()
			require.NoError(t, b.Shutdown(t.Context()))
			assert.EqualValues(t, expected, accepted.Load())
			assert.Len(t, b.takeStartTimes(), expected)
		})
	}
}

func TestDispatchContinuesPastBlockedTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBucket(t, newConfig(1, 8))
		for range 3 {
			for _, load := range []int{0, 1, 0, 0} {
				b.submitTask(load, func() {
					b.recordStart()
					<-t.Context().Done()
				})
			}
			synctest.Sleep(time.Second)
		}
		assert.Equal(t, toSeconds(0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3), b.takeStartTimes())
	})
}

func TestSerialRunsInOrderWithoutBlockingWheel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := leaky.Config{Rate: weir.PerSecond(1), Capacity: 9, Wheel: newWheel(t, true)}
		other := newBucket(t, cfg)
		cfg.Serial = true
		b := newBucket(t, cfg)
		var order []int
		for i := range 4 {
			other.requireAccepted(1)
			b.submitTask(i%2, func() {
				b.recordStart()
				time.Sleep(5 * time.Second)
				order = append(order, i)
			})
		}
		require.NoError(t, b.Shutdown(t.Context()))
		assert.Equal(t, []int{0, 1, 2, 3}, order)
		assert.Equal(t, toSeconds(0, 5, 10, 15), b.takeStartTimes())
		assert.Equal(t, toSeconds(0, 1, 2, 3), other.takeStartTimes())
	})
}

func TestDispatchSurvivesGoexit(t *testing.T) {
	forEachModeInBubble(t, newConfig(1, 9), func(t *testing.T, b *testBucket) {
		b.submitTask(1, runtime.Goexit)
		b.submitTask(0, runtime.Goexit)
		b.requireAccepted(1)
		b.requireAccepted(1)
		require.NoError(t, b.Shutdown(t.Context()))
		assert.Equal(t, toSeconds(1, 2), b.takeStartTimes())
	})
}

// newStalledBucket returns a bucket of 1 per second whose tasks cannot start
// until release is called, because an earlier task blocks the bucket or the wheel.
func newStalledBucket(t *testing.T, capacity int, serial bool) (_ *testBucket, release func()) {
	b := newBucket(t, leaky.Config{Rate: weir.PerSecond(1), Capacity: capacity, Serial: serial, Wheel: newWheel(t, !serial)})
	released := make(chan struct{})
	b.submitTask(0, func() { <-released })
	synctest.Wait()
	return b, func() { close(released) }
}

func TestSubmitCountsStalledTasks(t *testing.T) {
	for _, serial := range []bool{false, true} {
		for load, expected := range map[int]int{0: 6, 1: 6, 2: 3, 5: 1} {
			synctest.Test(t, func(t *testing.T) {
				b, release := newStalledBucket(t, 6, serial)
				accepted := 0
				for range 20 {
					accepted += b.submitRepeatedly(load, 1)
					synctest.Sleep(time.Minute)
				}
				assert.Equal(t, expected, accepted)
				require.ErrorIs(t, b.WaitN(t.Context(), load), weir.ErrFull)
				release()
				synctest.Sleep(6 * time.Second)
				assert.Len(t, b.takeStartTimes(), expected)
				b.requireAccepted(6)
			})
		}
	}
}

func TestSubmitBoundsZeroLoadsBehindSlowTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, release := newStalledBucket(t, 6, true)
		defer release()
		ticket := b.requireAccepted(0)
		assert.Equal(t, 5, b.submitRepeatedly(0, 1000))
		assert.True(t, ticket.Cancel())
		synctest.Wait()
		assert.Equal(t, 1, b.submitRepeatedly(0, 1000))
	})
}

func measureLiveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestBucketFreesFinishedAndCancelledTasks(t *testing.T) {
	forEachModeInBubble(t, newConfig(1e6, 1e9), func(t *testing.T, b *testBucket) {
		before, retained := measureLiveHeap(), b.submitTask(1, func() {})
		for range 50_000 {
			b.submitTask(1, func() {})
		}
		b.requireAccepted(5e8)
		b.requireAccepted(1)
		synctest.Sleep(time.Second)
		for range 50_000 {
			b.requireAccepted(1).Cancel()
		}
		synctest.Sleep(time.Second)
		assert.Less(t, measureLiveHeap()-before, int64(1<<20))
		assert.Equal(t, 1, b.Len())
		assert.False(t, retained.Cancel())
	})
}

func TestSubmitAllocatesAtMostOnce(t *testing.T) {
	b := newBucket(t, leaky.Config{Rate: weir.PerHour(1), Capacity: 101 + 2001, AfterDrain: true, Wheel: newWheel(t, false)})
	defer b.Config().Wheel.Close()
	submit := func() { _, _ = b.Submit(1, runtime.GC) }
	assert.LessOrEqual(t, testing.AllocsPerRun(100, submit), 1.0, "accepted by a short queue")
	assert.Zero(t, testing.AllocsPerRun(2000, submit), "accepted by a long queue, rounded down")
	assert.Zero(t, testing.AllocsPerRun(1000, submit), "rejected")
}

func TestBucketsShareOneWheel(t *testing.T) {
	const buckets = 50_000
	synctest.Test(t, func(t *testing.T) {
		cfg := leaky.Config{Rate: weir.PerSecond(1), Capacity: 2, Wheel: newWheel(t, false)}
		goroutines, heap := runtime.NumGoroutine(), measureLiveHeap()
		var ran atomic.Int64
		for range buckets {
			b := newBucket(t, cfg)
			b.submitTask(1, func() { ran.Add(1) })
			b.submitTask(1, func() { ran.Add(1) })
		}
		synctest.Sleep(500 * ms)
		assert.EqualValues(t, buckets, ran.Load())
		assert.Equal(t, buckets, cfg.Wheel.Len())
		assert.Less(t, runtime.NumGoroutine()-goroutines, 10)
		assert.Less(t, (measureLiveHeap()-heap)/buckets, int64(768), "bytes for a bucket, its clock, a task and a timer")
		synctest.Sleep(500 * ms)
		assert.EqualValues(t, 2*buckets, ran.Load())
	})
}

// Every result and start time must match the model in exact fractions, within
// 1 ns.
func TestBucketMatchesReferenceModel(t *testing.T) {
	for seed := range uint64(60) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			drawInteger := func(bits int) int { return 1 + random.IntN(1<<random.IntN(bits)) }
			drawLimit := func() (weir.Rate, int) {
				return weir.Rate{Count: drawInteger(20), Per: time.Duration(drawInteger(20)) * 1_000_003}, drawInteger(12)
			}
			cfg := leaky.Config{AfterDrain: seed%2 == 1}
			cfg.Rate, cfg.Capacity = drawLimit()
			b := newBucket(t, cfg)
			var (
				model         refmodel.Model = refmodel.NewBucket(cfg.Rate, cfg.Capacity)
				ran, accepted atomic.Int64
				rejected      bool
			)
			for range 300 {
				switch now, load := b.getElapsed(), random.IntN(cfg.Capacity+2); random.IntN(40) {
				case 0:
					if seed%3 == 0 && model.Peek(now, 0).ResetAfter == 0 {
						cfg.Rate, cfg.Capacity = drawLimit()
					} else {
						cfg.Capacity = drawInteger(12)
					}
					require.NoError(t, b.Reconfigure(cfg))
					model = model.Reconfigure(now, cfg.Rate, cfg.Capacity)
				case 1:
					time.Sleep(time.Duration(random.Int64N(int64(3 * year))))
				default:
					expected := model.Peek(now, load)
					if load == 0 && b.Len() >= cfg.Capacity {
						continue // the model does not count tasks
					}
					if !expected.Allowed {
						rejected = true
						if expected.RetryAfter == weir.Never {
							b.requireRejected(load, weir.ErrCost)
							continue
						}
						if expected.RetryAfter > 1 {
							time.Sleep(expected.RetryAfter - 2)
							b.requireRejected(load, weir.ErrFull)
							time.Sleep(2 * time.Nanosecond)
						}
						time.Sleep(1 + tick*time.Duration(random.IntN(3)))
						now = b.getElapsed()
						expected = model.Peek(now, load)
					}
					synctest.Sleep(0)
					next := model.Acquire(now, load)
					if cfg.AfterDrain {
						expected = next.Peek(now, 0)
					}
					ticket, err := b.Submit(load, func() {
						late := b.getElapsed() - now - expected.ResetAfter
						assert.True(t, late >= -1 && late <= tick+1, "a task started %v late", late)
						ran.Add(1)
					})
					require.NoError(t, err)
					require.InDelta(t, 0, float64(expected.ResetAfter-ticket.Delay()), 1)
					if random.IntN(5) > 0 || !ticket.Cancel() {
						model = next
						accepted.Add(1)
					}
				}
			}
			require.NoError(t, b.Shutdown(t.Context()))
			assert.Equal(t, accepted.Load(), ran.Load())
			assert.True(t, rejected)
		})
	}
}

// Goroutines submit, wait, cancel and reconfigure on the real clock.
func TestBucketUnderRealTimeStress(t *testing.T) {
	forEachMode(t, newConfig(200_000, 50), func(t *testing.T, createBucket func(*testing.T) *testBucket) {
		b := createBucket(t)
		var (
			pending, cancelled, rejected, running atomic.Int64
			group                                 sync.WaitGroup
		)
		for worker := range uint64(8) {
			group.Go(func() {
				random, last := rand.New(rand.NewPCG(worker, 1)), -1
				for i := 0; i < 1000 || cancelled.Load() == 0 || rejected.Load() == 0; i++ {
					task := func() {
						pending.Add(-1)
						if b.Config().Serial {
							assert.EqualValues(t, 1, running.Add(1))
							assert.Greater(t, i, last)
							last = i
							running.Add(-1)
						}
					}
					ticket, err := leaky.Ticket{}, error(nil)
					switch load := random.IntN(3); random.IntN(20) {
					case 0:
						err = b.Reconfigure(newConfig(100_000*(1+load), 50))
					case 1:
						err = b.WaitN(t.Context(), load)
					case 2:
						ticket, err = b.SubmitWait(t.Context(), load, task)
					case 3:
						err = b.WaitN(contextCancelledAfter(t, tick), load)
					case 4:
						ticket, err = b.SubmitWait(contextCancelledAfter(t, tick), load, task)
					default:
						ticket, err = b.Submit(load, task)
					}
					switch {
					case errors.Is(err, weir.ErrFull):
						rejected.Add(1)
					case errors.Is(err, context.Canceled):
					case err != nil:
						t.Error(err)
					case ticket == leaky.Ticket{}:
					case random.IntN(4) == 0 && ticket.Cancel():
						cancelled.Add(1)
					default:
						pending.Add(1)
					}
				}
			})
		}
		group.Wait()
		require.NoError(t, b.Shutdown(t.Context()))
		assert.Zero(t, pending.Load())
	})
}
