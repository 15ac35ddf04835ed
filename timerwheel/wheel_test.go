package timerwheel_test

import (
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
	"unsafe"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/timerwheel"
)

const (
	tick = 100 * time.Microsecond
	year = 365 * 24 * time.Hour
)

// A fixture is a wheel whose times count from its creation.
type fixture struct {
	*timerwheel.Wheel
	t         *testing.T
	startTime time.Time
}

func newFixture(t *testing.T, cfg timerwheel.Config) fixture {
	w, err := timerwheel.New(cfg)
	require.NoError(t, err)
	return fixture{w, t, time.Now()}
}

// runInBothModes runs test in a synctest bubble, with and without Inline. It never
// closes the wheel, so the bubble also checks that no goroutine is leaked.
func runInBothModes(t *testing.T, test func(*testing.T, fixture)) {
	for _, inline := range []bool{false, true} {
		t.Run(fmt.Sprint("inline=", inline), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, newFixture(t, timerwheel.Config{Inline: inline})) })
		})
	}
}

func (w fixture) getElapsed() time.Duration { return time.Since(w.startTime) }

func (w fixture) startTimer(d time.Duration, f func()) *timerwheel.Timer {
	timer, err := w.AfterFunc(d, f)
	assert.NoError(w.t, err)
	return timer
}

// A recorder is a timer that records when it fires.
type recorder struct {
	*timerwheel.Timer
	mutex     sync.Mutex
	fireTimes []time.Duration
}

func (w fixture) startRecorder(d time.Duration) *recorder {
	r := new(recorder)
	r.Timer = w.startTimer(d, func() {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		r.fireTimes = append(r.fireTimes, w.getElapsed())
	})
	return r
}

// takeFireTimes returns the times recorded since its previous call.
func (r *recorder) takeFireTimes() (fireTimes []time.Duration) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	fireTimes, r.fireTimes = r.fireTimes, nil
	return fireTimes
}

func requireFiredOnTime(t *testing.T, fireTimes []time.Duration, deadline time.Duration) {
	t.Helper()
	require.Len(t, fireTimes, 1, "deadline %v", deadline)
	require.GreaterOrEqual(t, fireTimes[0], deadline)
	require.LessOrEqual(t, fireTimes[0], deadline+tick)
}

func TestWheelRejectsNilFuncAndZeroTimer(t *testing.T) {
	timer, err := newFixture(t, timerwheel.Config{}).AfterFunc(0, nil)
	require.EqualError(t, err, "timerwheel: f must not be nil")
	for _, timer := range []*timerwheel.Timer{timer, {}} {
		assert.False(t, timer.Stop())
		assert.False(t, timer.Reset(0))
	}
}

func TestTimerFitsIn48Bytes(t *testing.T) {
	assert.LessOrEqual(t, unsafe.Sizeof(timerwheel.Timer{}), uintptr(48))
}

func TestWheelFiresIsolatedTimersAtTheirDeadlines(t *testing.T) {
	runInBothModes(t, func(t *testing.T, w fixture) {
		for _, d := range []time.Duration{math.MinInt64, -1, 0, 1, tick - 1, 9_999_999, time.Hour + 1, 200 * year} {
			deadline, timer := w.getElapsed()+max(d, 0), w.startRecorder(d)
			synctest.Sleep(max(d, 0) + time.Second)
			assert.Equal(t, []time.Duration{deadline}, timer.takeFireTimes())
		}
	})
}

func TestTickCoalescesTimers(t *testing.T) {
	for _, longTick := range []time.Duration{time.Hour, weir.Never} {
		synctest.Test(t, func(t *testing.T) {
			w := newFixture(t, timerwheel.Config{Tick: longTick})
			first, second, third := w.startRecorder(time.Minute), w.startRecorder(2*time.Minute), w.startRecorder(3*time.Minute)
			synctest.Sleep(2 * time.Hour)
			assert.Equal(t, []time.Duration{time.Minute}, first.takeFireTimes())
			expected := []time.Duration{61 * time.Minute}
			if longTick == weir.Never {
				expected = nil
			}
			assert.Equal(t, expected, second.takeFireTimes())
			assert.Equal(t, expected, third.takeFireTimes())
		})
	}
}

func TestWheelFiresAtLevelBoundaries(t *testing.T) {
	for _, unit := range []time.Duration{1, tick} {
		for span := 64 * unit; span < 40*year && span > 0; span *= 64 {
			runInBothModes(t, func(t *testing.T, w fixture) {
				neverDue := w.startRecorder(math.MaxInt64)
				synctest.Sleep(span - 2*unit)
				recorders := map[*recorder]time.Duration{}
				for _, d := range []time.Duration{unit, 2 * unit, 3 * unit, span - unit, span, span + unit, 0, -46 * time.Millisecond} {
					recorders[w.startRecorder(d)] = w.getElapsed() + max(d, 0)
				}
				synctest.Sleep(span + unit + tick)
				for timer, deadline := range recorders {
					requireFiredOnTime(t, timer.takeFireTimes(), deadline)
				}
				assert.Equal(t, 1, w.Len())
				assert.True(t, neverDue.Stop())
			})
			if span > year {
				break
			}
		}
	}
}

// The reference model is a deadline for each timer.
func TestWheelMatchesReferenceModel(t *testing.T) {
	for seed := range uint64(10) {
		runInBothModes(t, func(t *testing.T, w fixture) {
			random := rand.New(rand.NewPCG(seed, 1))
			drawDuration := func() time.Duration { return time.Duration(random.Int64N(2 << random.IntN(54))) }
			var recorders []*recorder
			deadlines := map[*recorder]time.Duration{}
			for range 1000 {
				d, timer := drawDuration()-2, (*recorder)(nil)
				if len(recorders) > 0 {
					timer = recorders[random.IntN(len(recorders))]
				}
				_, pending := deadlines[timer]
				switch op := random.IntN(8); {
				case op == 0 || timer == nil:
					timer = w.startRecorder(d)
					recorders, deadlines[timer] = append(recorders, timer), w.getElapsed()+max(d, 0)
				case op == 1:
					require.Equal(t, pending, timer.Stop())
					delete(deadlines, timer)
				case op < 7:
					require.Equal(t, pending, timer.Reset(d))
					deadlines[timer] = w.getElapsed() + max(d, 0)
				default:
					time.Sleep(drawDuration())
				}
				synctest.Wait()
				for _, timer := range recorders {
					deadline, pending := deadlines[timer]
					fireTimes := timer.takeFireTimes()
					if len(fireTimes) > 0 || pending && w.getElapsed() >= deadline+tick {
						require.True(t, pending, "a timer fired that was not pending")
						requireFiredOnTime(t, fireTimes, deadline)
						delete(deadlines, timer)
					}
				}
				require.Len(t, deadlines, w.Len())
			}
		})
	}
}

func TestInlineRunsInDeadlineOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, random := newFixture(t, timerwheel.Config{Inline: true}), rand.New(rand.NewPCG(1, 1))
		var order []time.Duration
		for range 20_000 {
			d := 1 + time.Duration(random.Int64N(1<<random.IntN(34)))
			w.startTimer(d, func() { order = append(order, d) })
		}
		synctest.Sleep(time.Minute)
		assert.Len(t, order, 20_000)
		assert.True(t, slices.IsSorted(order))
	})
}

// An inline function that sleeps makes the clock jump between two passes.
func TestWheelFiresEachTimerAfterClockJump(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newFixture(t, timerwheel.Config{Inline: true})
		recorders := []*recorder{w.startRecorder(time.Millisecond), w.startRecorder(time.Hour), w.startRecorder(4 * year)}
		w.startTimer(0, func() { time.Sleep(5 * year) })
		synctest.Sleep(6 * year)
		for _, timer := range recorders {
			requireFiredOnTime(t, timer.takeFireTimes(), 5*year)
		}
	})
}

func TestEarlierTimerWakesDriver(t *testing.T) {
	runInBothModes(t, func(t *testing.T, w fixture) {
		w.startRecorder(10 * time.Second)
		for _, idleTime := range []time.Duration{0, 1, 10*time.Millisecond - 1, 10 * time.Millisecond, time.Second} {
			time.Sleep(idleTime)
			deadline, timer := w.getElapsed()+time.Millisecond, w.startRecorder(time.Millisecond)
			synctest.Sleep(time.Millisecond + tick)
			requireFiredOnTime(t, timer.takeFireTimes(), deadline)
		}
	})
}

func TestResetFromOwnFunctionFiresEachArming(t *testing.T) {
	const armingCount = 100_000
	runInBothModes(t, func(t *testing.T, w fixture) {
		var (
			timer                   *timerwheel.Timer
			runCount, otherRunCount atomic.Int64
		)
		timer = w.startTimer(year, func() {
			n := runCount.Add(1)
			if n%10 == 0 {
				w.startTimer(time.Duration(n), func() { otherRunCount.Add(1) })
			}
			if n < armingCount && timer.Reset(time.Duration(n%3)*tick) {
				t.Error("a timer was still pending as it ran")
			}
		})
		timer.Reset(0)
		synctest.Sleep(time.Hour)
		assert.EqualValues(t, armingCount, runCount.Load())
		assert.EqualValues(t, armingCount/10, otherRunCount.Load())
	})
}

func TestStopRacingExpiryHasOneOutcome(t *testing.T) {
	runInBothModes(t, func(t *testing.T, w fixture) {
		var (
			timers   [11]*timerwheel.Timer
			outcomes [11]atomic.Int32
		)
		for i := range timers {
			timers[i] = w.startTimer(year, func() {
				outcomes[i].Add(1)
				for j, timer := range timers {
					if timer.Stop() {
						outcomes[j].Add(1)
					}
				}
			})
		}
		for _, timer := range timers {
			timer.Reset(time.Second)
		}
		synctest.Sleep(time.Minute)
		for i := range outcomes {
			assert.EqualValues(t, 1, outcomes[i].Load())
		}
		assert.Zero(t, w.Len())
	})
}

func TestBlockedFunctionDelaysNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newFixture(t, timerwheel.Config{})
		var startedCount atomic.Int32
		for range 100 {
			w.startTimer(time.Second, func() {
				startedCount.Add(1)
				<-t.Context().Done()
			})
		}
		timer := w.startRecorder(2 * time.Second)
		synctest.Sleep(time.Second)
		assert.EqualValues(t, 100, startedCount.Load())
		synctest.Sleep(time.Minute)
		requireFiredOnTime(t, timer.takeFireTimes(), 2*time.Second)
	})
}

func TestWheelSurvivesGoexit(t *testing.T) {
	runInBothModes(t, func(t *testing.T, w fixture) {
		w.startTimer(time.Second, runtime.Goexit)
		timer := w.startRecorder(time.Second)
		w.startTimer(time.Second, runtime.Goexit)
		laterTimer := w.startRecorder(time.Minute)
		synctest.Sleep(time.Hour)
		requireFiredOnTime(t, timer.takeFireTimes(), time.Second)
		requireFiredOnTime(t, laterTimer.takeFireTimes(), time.Minute)
	})
}

func TestCloseDropsTimersAndRejectsCalls(t *testing.T) {
	runInBothModes(t, func(t *testing.T, w fixture) {
		timer := w.startRecorder(time.Minute)
		w.startTimer(time.Second, w.Close)
		assert.False(t, w.Closed())
		<-w.Done()
		w.Close()

		_, err := w.AfterFunc(0, func() {})
		require.ErrorIs(t, err, weir.ErrClosed)
		assert.True(t, w.Closed())
		assert.Zero(t, w.Len())
		assert.False(t, timer.Stop())
		assert.False(t, timer.Reset(0))
		synctest.Sleep(time.Hour)
		assert.Empty(t, timer.takeFireTimes())
	})
}

func measureLiveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestStopReleasesTimers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, before := newFixture(t, timerwheel.Config{}), measureLiveHeap()
		pendingTimer, referencedTimer := w.startRecorder(time.Hour), w.startRecorder(time.Hour)
		timers, payload := make([]*timerwheel.Timer, 1_000_000), new([64]byte)
		closure, f := weak.Make(payload), func() { payload[0]++ }
		for i := range timers {
			timers[i], _ = w.AfterFunc(time.Hour, f)
		}
		synctest.Sleep(time.Second)
		for _, timer := range timers {
			timer.Stop()
		}
		assert.True(t, referencedTimer.Stop())
		synctest.Sleep(10 * time.Millisecond)

		assert.Less(t, measureLiveHeap()-before, int64(1<<20))
		assert.Nil(t, closure.Value())
		assert.False(t, referencedTimer.Stop())
		assert.True(t, pendingTimer.Stop())
	})
}

func TestResetAndStopDoNotAllocate(t *testing.T) {
	w := newFixture(t, timerwheel.Config{})
	defer w.Close()
	timer := w.startTimer(time.Hour, func() {})
	assert.Zero(t, testing.AllocsPerRun(10_000, func() {
		timer.Reset(time.Hour)
		timer.Reset(time.Second / 2)
		timer.Stop()
	}))
}

// A timer that the user still references must not retain others through its links.
func TestReferencedTimerRetainsNoOther(t *testing.T) {
	for name, finish := range map[string]func(fixture){
		"after firing": func(fixture) {},
		"after Close":  func(w fixture) { w.Close() },
	} {
		for _, delay := range []time.Duration{time.Millisecond, time.Minute} {
			synctest.Test(t, func(t *testing.T) {
				w := newFixture(t, timerwheel.Config{Inline: true})
				var (
					referenced   []*timerwheel.Timer
					unreferenced []weak.Pointer[timerwheel.Timer]
				)
				// While an Inline function runs, new timers stay in the queues.
				w.startTimer(0, func() {
					for range 10 {
						pair := [2]*timerwheel.Timer{w.startTimer(delay, func() {}), w.startTimer(delay, func() {})}
						pair[0].Reset(delay / 2)
						pair[1].Reset(delay / 2)
						unreferenced = append(unreferenced, weak.Make(pair[0]))
						referenced = append(referenced, pair[1])
					}
					finish(w)
				})
				synctest.Sleep(time.Hour)
				runtime.GC()
				for _, timer := range unreferenced {
					require.Nil(t, timer.Value(), "%s, delay %v", name, delay)
				}
				runtime.KeepAlive(referenced)
			})
		}
	}
}

func TestCloseReleasesScheduledTimers(t *testing.T) {
	runInBothModes(t, func(t *testing.T, w fixture) {
		timer := weak.Make(w.startTimer(time.Hour, func() {}))
		synctest.Sleep(time.Second)
		w.Close()
		runtime.GC()
		assert.Nil(t, timer.Value())
		assert.True(t, w.Closed())
	})
}

func TestCloseFromInlineFunctionDropsDueTimers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newFixture(t, timerwheel.Config{Inline: true, Tick: time.Hour})
		w.startTimer(time.Second, func() {})
		w.startTimer(2*time.Second, w.Close)
		timer := w.startRecorder(3 * time.Second)
		synctest.Sleep(2 * time.Hour)
		assert.True(t, w.Closed())
		assert.Empty(t, timer.takeFireTimes())
	})
}

func TestTickDoesNotDelayImmediateTimers(t *testing.T) {
	runInBothModes(t, func(t *testing.T, w fixture) {
		w.startRecorder(time.Millisecond)
		w.startRecorder(time.Millisecond + 1)
		synctest.Sleep(time.Millisecond)
		timer := w.startRecorder(0)
		synctest.Wait()
		assert.Equal(t, []time.Duration{time.Millisecond}, timer.takeFireTimes())
	})
}

func TestStopReleasesOnlyTimerOfSleepingWheel(t *testing.T) {
	runInBothModes(t, func(t *testing.T, w fixture) {
		timer := w.startTimer(time.Hour, func() {})
		synctest.Sleep(time.Second)
		assert.True(t, timer.Stop())
		stopped := weak.Make(timer)
		synctest.Sleep(10 * time.Millisecond)
		runtime.GC()
		assert.Nil(t, stopped.Value())
		assert.Zero(t, w.Len())
	})
}

// Sustained traffic with enough timers to overflow slots and the work budget.
func TestWheelFiresManyTimersInOrderUnderChurn(t *testing.T) {
	for seed, maxDelay := range []time.Duration{50, 20 * time.Millisecond, 3 * time.Second, year} {
		synctest.Test(t, func(t *testing.T) {
			w := newFixture(t, timerwheel.Config{Inline: true})
			random := rand.New(rand.NewPCG(uint64(seed), 1))
			var (
				timers       [20_000]*timerwheel.Timer
				deadlines    [len(timers)]time.Duration // 0 while not pending
				lastDeadline time.Duration
				errorCount   int
			)
			drawDelay := func(i int) time.Duration {
				delay := maxDelay - time.Duration(random.Int64N(int64(maxDelay)))>>random.IntN(12)
				deadlines[i] = w.getElapsed() + delay
				return delay
			}
			createFunc := func(i int) func() {
				return func() {
					lateness := w.getElapsed() - deadlines[i]
					if deadlines[i] < max(lastDeadline, 1) || lateness < 0 || lateness > tick {
						errorCount++
					}
					lastDeadline, deadlines[i] = deadlines[i], 0
				}
			}
			changeTimers := func() {
				for i, timer := range timers {
					wasPending := deadlines[i] != 0
					switch operation := random.IntN(4); {
					case timer == nil:
						timers[i] = w.startTimer(drawDelay(i), createFunc(i))
					case operation == 0:
						assert.Equal(t, wasPending, timer.Stop())
						deadlines[i] = 0
					case operation < 3:
						assert.Equal(t, wasPending, timer.Reset(drawDelay(i)))
					}
				}
			}
			for range 8 {
				interval := time.Duration(random.Int64N(int64(maxDelay * 5 / 4)))
				w.startTimer(0, changeTimers) // serialized with the other functions
				synctest.Sleep(interval)
			}
			synctest.Sleep(maxDelay + tick)
			assert.Zero(t, errorCount, "firings that were early, late, repeated or out of order")
			assert.Zero(t, slices.Max(deadlines[:]), "deadline of a timer that did not fire")
			assert.Zero(t, w.Len())
		})
	}
}

// Goroutines share a few timers on the real clock. Each arming of an idle timer
// must end in one run or one successful Stop.
func TestWheelStressGivesEachArmingOneOutcome(t *testing.T) {
	for _, inline := range []bool{false, true} {
		w := newFixture(t, timerwheel.Config{Inline: inline})
		var (
			unresolvedCount, runCount, stopCount atomic.Int64
			timers                               [16]*timerwheel.Timer
			workers                              sync.WaitGroup
		)
		onFire := func() { runCount.Add(1); unresolvedCount.Add(-1) }
		for i := range timers {
			unresolvedCount.Add(1)
			timers[i] = w.startTimer(0, onFire)
		}
		for worker := range uint64(8) {
			workers.Go(func() {
				random := rand.New(rand.NewPCG(worker, 1))
				for n := 0; n < 10_000 || runCount.Load() < 1000; n++ {
					timer, d := timers[random.IntN(len(timers))], time.Duration(random.IntN(200_000)-50_000)
					switch random.IntN(4) {
					case 0:
						if timer.Stop() {
							stopCount.Add(1)
							unresolvedCount.Add(-1)
						}
					case 1:
						unresolvedCount.Add(1)
						deadline := time.Now().Add(d)
						w.startTimer(d, func() {
							assert.False(t, time.Now().Before(deadline), "a timer fired early")
							unresolvedCount.Add(-1)
						})
						runtime.Gosched()
					default:
						if !timer.Reset(d) {
							unresolvedCount.Add(1)
						}
					}
				}
			})
		}
		workers.Wait()
		require.Eventually(t, func() bool { return unresolvedCount.Load() == 0 && w.Len() == 0 }, 20*time.Second, time.Millisecond)
		assert.Positive(t, stopCount.Load())
	}
}
