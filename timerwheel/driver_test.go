//go:build !modelcheck

package timerwheel

import (
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/clock"
)

const (
	// maxWorkPerFiring allows a cascade on each level, and the budgets of the passes.
	maxWorkPerFiring = 12 * slotCapacity
	// manyTimers is several times maxWorkPerFiring.
	manyTimers = 200_000
)

// A manualWheel is an Inline wheel whose clock and passes the test controls.
type manualWheel struct {
	*Wheel
	t          *testing.T
	elapsed    time.Duration
	wakeupTime time.Duration
	setCount   int
}

func (m *manualWheel) set(wakeupTime time.Duration) {
	m.wakeupTime = wakeupTime
	m.setCount++
}

// runWithManualWheel holds the combiner lock during test, so no other goroutine runs a pass.
func runWithManualWheel(t *testing.T, test func(*manualWheel)) {
	m := &manualWheel{t: t}
	m.Wheel = newWheel(Config{Inline: true}, 2, clock.New(func() time.Duration { return m.elapsed }))
	m.wakeup = m
	isLocked, isDone := make(chan struct{}), make(chan struct{})
	go m.combiner.Run(func() {
		select {
		case isLocked <- struct{}{}:
			<-isDone
		case <-isDone:
		}
	})
	<-isLocked
	t.Cleanup(func() {
		m.closed.Store(true)
		close(isDone)
	})
	test(m)
}

func (m *manualWheel) startTimer(delay time.Duration, f func()) *Timer {
	timer, err := m.AfterFunc(delay, f)
	if err != nil {
		m.t.Fatal(err)
	}
	return timer
}

// startTimers starts count timers with delays in [minDelay, maxDelay].
func (m *manualWheel) startTimers(count int, minDelay, maxDelay time.Duration, f func()) []*Timer {
	random := rand.New(rand.NewPCG(1, 1))
	timers := make([]*Timer, count)
	for i := range timers {
		timers[i] = m.startTimer(minDelay+time.Duration(random.Int64N(int64(maxDelay-minDelay+1))), f)
	}
	return timers
}

// preventIdleReset keeps the wheel from becoming idle, which would reset its work count.
func (m *manualWheel) preventIdleReset() { m.startTimer(weir.Never, func() {}) }

// runMeasuredPass runs one pass, requires its work to be bounded, and returns it.
func (m *manualWheel) runMeasuredPass() (workCount int) {
	before := m.driver.slots.workCount
	m.runPass()
	workCount = int(max(m.driver.slots.workCount, before) - before)
	require.LessOrEqual(m.t, workCount, maxWorkPerFiring, "work in one pass")
	return workCount
}

// requireFiresWithBoundedWork runs passes until *fireCount changes.
func (m *manualWheel) requireFiresWithBoundedWork(fireCount *int) {
	m.t.Helper()
	workCount := 0
	for initialCount := *fireCount; *fireCount == initialCount; {
		workCount += 1 + m.runMeasuredPass()
		require.LessOrEqual(m.t, workCount, maxWorkPerFiring, "work before the timer fired")
	}
}

// runUntilCaughtUp runs passes until there is no backlog and no due timer.
func (m *manualWheel) runUntilCaughtUp() {
	for range manyTimers {
		m.runMeasuredPass()
		if !m.hasBacklog() && m.driver.slots.getEarliestDeadline() > m.getTime() {
			require.NoError(m.t, m.driver.slots.checkInvariants())
			return
		}
	}
	require.FailNow(m.t, "the driver makes no progress")
}

// requireRepeatingTimerIsPunctual fires a 1 ms timer repeatCount times. Each time it
// is stopped first, which puts it in the far queue.
func (m *manualWheel) requireRepeatingTimerIsPunctual(repeatCount int) {
	m.t.Helper()
	fireCount := 0
	timer := m.startTimer(time.Millisecond, func() { fireCount++ })
	for range repeatCount {
		m.elapsed += time.Millisecond
		m.requireFiresWithBoundedWork(&fireCount)
		timer.Reset(time.Hour)
		timer.Stop()
		timer.Reset(time.Millisecond)
	}
	timer.Stop()
}

func TestMillionDistantTimersDelayNoNearTimer(t *testing.T) {
	runWithManualWheel(t, func(m *manualWheel) {
		fireCount := 0
		m.startTimers(1_000_000, 70*time.Second, 130*time.Second, func() { fireCount++ })
		m.requireRepeatingTimerIsPunctual(20)
		require.True(t, m.hasBacklog(), "the near timer must overtake the backlog")
		m.runUntilCaughtUp()

		m.elapsed = 70*time.Second - 100*time.Millisecond
		m.requireRepeatingTimerIsPunctual(1100)
		assert.InEpsilon(t, 1_000_000/60, fireCount, 0.05)
	})
}

func TestStoppingManyTimersDelaysNoNearTimer(t *testing.T) {
	runWithManualWheel(t, func(m *manualWheel) {
		timers := m.startTimers(manyTimers, time.Hour, 2*time.Hour, func() {})
		m.runUntilCaughtUp()
		for _, timer := range timers {
			timer.Stop()
		}
		m.requireRepeatingTimerIsPunctual(20)
		require.True(t, m.hasBacklog(), "the near timer must overtake the backlog")
	})
}

// The timers share a slot on every level, or on all but the lowest few.
func TestClusteredTimersDelayNoEarlierTimer(t *testing.T) {
	for _, spread := range []time.Duration{0, time.Microsecond, 10 * time.Millisecond} {
		runWithManualWheel(t, func(m *manualWheel) {
			m.preventIdleReset()
			earlierCount, clusterCount := 0, 0
			m.startTimer(time.Minute-1, func() { earlierCount++ })
			m.startTimers(manyTimers, time.Minute, time.Minute+spread, func() { clusterCount++ })
			m.runUntilCaughtUp()
			m.elapsed = time.Minute + spread
			m.requireFiresWithBoundedWork(&earlierCount)
			m.runUntilCaughtUp()
			assert.Equal(t, manyTimers, clusterCount)
		})
	}
}

func TestPostponedTimersAreRescheduledInBoundedPasses(t *testing.T) {
	for _, spread := range []time.Duration{0, time.Second} {
		runWithManualWheel(t, func(m *manualWheel) {
			m.preventIdleReset()
			fireCount := 0
			timers := m.startTimers(manyTimers, time.Minute, time.Minute+spread, func() { fireCount++ })
			m.runUntilCaughtUp()
			for _, timer := range timers {
				timer.Reset(time.Hour)
			}
			m.elapsed = time.Hour - 1
			m.runUntilCaughtUp()
			assert.Zero(t, fireCount)
			m.elapsed = time.Hour
			m.runUntilCaughtUp()
			assert.Equal(t, manyTimers, fireCount)
		})
	}
}

func TestOverdueBacklogFiresInDeadlineOrder(t *testing.T) {
	for _, addsToFarQueue := range []bool{false, true} {
		runWithManualWheel(t, func(m *manualWheel) {
			var order []time.Duration
			startRecorded := func(delay time.Duration) { m.startTimer(delay, func() { order = append(order, delay) }) }
			// The queue is a stack, so the earliest of these is processed last.
			for i := range time.Duration(4 * workBudget) {
				startRecorded(time.Minute + i*100*time.Millisecond)
			}
			m.runPass()
			if addsToFarQueue {
				startRecorded(time.Second) // is not detached until the backlog is empty
			}
			expectedCount := m.Len()
			m.elapsed = time.Hour
			m.runUntilCaughtUp()
			assert.Len(t, order, expectedCount)
			assert.True(t, slices.IsSorted(order))
		})
	}
}

func TestDriverDoesNotSleepOnOverdueTimerBehindBacklog(t *testing.T) {
	for backlogSize := 2 * workBudget; backlogSize <= 5*workBudget; backlogSize += workBudget / 2 {
		runWithManualWheel(t, func(m *manualWheel) {
			m.startTimers(backlogSize, time.Hour, 2*time.Hour, func() {})
			m.runPass()
			hasFired := false
			m.startTimer(nearHorizon, func() { hasFired = true })
			m.elapsed += nearHorizon
			for m.setCount == 0 {
				m.runPass()
			}
			assert.True(t, hasFired || m.wakeupTime <= m.getTime(), "backlogSize %d", backlogSize)
		})
	}
}

func TestDriverDoesNotSleepOnBacklog(t *testing.T) {
	runWithManualWheel(t, func(m *manualWheel) {
		// These timers arrive after the pass's first poll.
		m.startTimer(0, func() { m.startTimers(2*workBudget, time.Hour, time.Hour, func() {}) })
		m.runPass()
		require.True(t, m.hasBacklog())
		assert.Zero(t, m.setCount)
	})
}

func TestTimerThatIsNeverDueLeavesItsQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, err := New(Config{})
		require.NoError(t, err)
		timer, err := w.AfterFunc(weir.Never, func() {})
		require.NoError(t, err)
		synctest.Wait()
		assert.False(t, timer.loadState().isEnqueued())
	})
}

func TestCloseUnlinksEnqueuedTimers(t *testing.T) {
	runWithManualWheel(t, func(m *manualWheel) {
		timers := m.startTimers(2*workBudget, time.Hour, time.Hour, func() {})
		m.runPass()
		timers = append(timers, m.startTimers(100, 0, 2*nearHorizon, func() {})...)
		for _, timer := range timers[:10] {
			timer.Reset(0)
		}
		m.Close()
		m.runPass()
		for _, timer := range timers {
			require.True(t, timer.next == nil && timer.nextExpedited == nil)
		}
	})
}

func TestCloseCancelsWakeup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, err := New(Config{})
		require.NoError(t, err)
		_, _ = w.AfterFunc(time.Hour, func() {})
		synctest.Wait()
		require.True(t, w.combiner.IsWakeupScheduled(wakeLazily))
		w.Close()
		// A caller that races with Close must request the pass that discards its timer.
		assert.False(t, w.combiner.IsWakeupScheduled(wakeLazily))
		assert.False(t, w.wakeup.(*systemTimer).runtimeTimer.Stop(), "the runtime timer was still set")
	})
}

func TestDisplacedTimerFiresInDeadlineOrder(t *testing.T) {
	runWithManualWheel(t, func(m *manualWheel) {
		var order []string
		timers := m.startTimers(scanLimit+1, time.Minute, time.Minute, func() { order = append(order, "postponed") })
		m.startTimer(time.Hour, func() { order = append(order, "last") })
		m.runUntilCaughtUp()
		for _, timer := range timers {
			timer.Reset(30 * time.Minute)
		}
		m.elapsed = time.Hour
		m.runUntilCaughtUp()
		assert.Equal(t, len(timers), slices.Index(order, "last"))
	})
}

func TestBacklogIsNotStarvedByNewTimers(t *testing.T) {
	runWithManualWheel(t, func(m *manualWheel) {
		first := m.startTimer(time.Hour, func() {})
		for range 10 {
			m.startTimers(4*workBudget, time.Hour, 2*time.Hour, func() {})
			m.runPass()
		}
		assert.NotEqual(t, notScheduled, first.position)
	})
}

func TestSteadyTrafficAllocatesOnlyOnce(t *testing.T) {
	runWithManualWheel(t, func(m *manualWheel) {
		timers := m.startTimers(500, time.Hour, time.Hour, func() {})
		slots := &m.driver.slots
		runCycle := func() {
			for i, timer := range timers {
				timer.state.Store(uint64(newEnqueuedState(time.Duration(1+i) * time.Microsecond)))
				slots.reschedule(timer)
			}
			for range timers {
				timer, _ := slots.findDue(weir.Never, slots.workCount+maxWorkPerFiring)
				slots.remove(timer)
			}
		}
		runCycle()
		maxID := slots.chunks.maxID
		assert.Zero(t, testing.AllocsPerRun(10, runCycle))
		assert.Equal(t, maxID, slots.chunks.maxID)
	})
}

func TestDriverKeepsEarlierWakeup(t *testing.T) {
	runWithManualWheel(t, func(m *manualWheel) {
		timer := m.startTimer(time.Millisecond, func() {})
		m.runPass()
		timer.Stop()
		m.runPass()
		assert.Equal(t, 1, m.setCount)
		assert.Equal(t, m.getTime()+time.Millisecond, m.wakeupTime)
	})
}

func TestCallersRequestNoPassWhileDriverPollsOrCoalesces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, err := New(Config{Tick: time.Millisecond})
		require.NoError(t, err)
		_, _ = w.AfterFunc(time.Millisecond, func() {})
		_, _ = w.AfterFunc(time.Millisecond+1, func() {})
		synctest.Sleep(time.Millisecond)
		assert.True(t, w.combiner.IsWakeupScheduled(w.getTime()+1), "while coalescing")
		synctest.Sleep(2 * time.Millisecond)
		assert.True(t, w.combiner.IsWakeupScheduled(wakeLazily), "while polling")
		synctest.Sleep(pollInterval)
		assert.False(t, w.combiner.IsWakeupScheduled(wakeLazily), "when idle")
	})
}

func TestLenIsNotNegativeWhenDecrementComesFirst(t *testing.T) {
	runWithManualWheel(t, func(m *manualWheel) {
		m.shards[0].pendingCount.Add(-1)
		assert.Zero(t, m.Len())
	})
}
