//go:build modelcheck

package timerwheel

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unsafe"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/modelcheck"
)

const closeThread = "close"

// A modelFixture is a wheel on a fake clock. Time advances when a thread advances
// it, and jumps to the wakeup time whenever no thread can run.
type modelFixture struct {
	*modelcheck.Run
	*modelcheck.FakeTimer
	wheel      *Wheel
	timers     []*trackedTimer
	closeCalls []modelcheck.Call[timerModel]
	violations []error
}

// A trackedTimer is a timer and the history of its calls.
type trackedTimer struct {
	*modelFixture
	timer         *Timer
	calls         []modelcheck.Call[timerModel]
	callerThreads []string
	activeCalls   int
	maxDeadline   time.Duration // an upper bound on the current deadline
	armedAt       time.Duration // when AfterFunc or Reset last returned
}

// timerModel is the sequential specification of a timer.
type timerModel struct {
	isPending, isClosed bool
	minFireTime         time.Duration
}

func newModelFixture(r *modelcheck.Run, inline bool) *modelFixture {
	f := &modelFixture{Run: r}
	f.FakeTimer = r.NewFakeTimer(func() { r.Spawn(f.wheel.runDriver) })
	f.Clock = 1
	f.wheel = newWheel(Config{Inline: inline}, 1, clock.New(func() time.Duration {
		r.Step(false)
		return f.Clock
	}))
	f.wheel.wakeup = f
	r.OnIdle(f.checkWakeupAndJump)
	r.Check(f.checkOutcome)
	return f
}

func (f *modelFixture) set(wakeupTime time.Duration) { f.Set(wakeupTime) }

func (f *modelFixture) addViolation(format string, args ...any) {
	f.violations = append(f.violations, fmt.Errorf(format, args...))
}

// checkWakeupAndJump checks that the wakeup is early enough for each timer that the
// suspended thread has not used, and advances the clock to it.
func (f *modelFixture) checkWakeupAndJump() bool {
	suspended := f.SuspendedThread()
	isDriverSuspended := strings.HasPrefix(suspended, "go") || suspended == closeThread
	if isDriverSuspended || f.wheel.Closed() {
		return f.Jump()
	}
	f.violations = append(f.violations, f.wheel.driver.slots.checkInvariants())
	for _, t := range f.timers {
		if t.timer == nil || slices.Contains(t.callerThreads, suspended) {
			continue
		}
		if t.timer.loadState().isPending() && f.At > max(t.maxDeadline, f.Clock)+defaultTick {
			f.addViolation("a timer is due by %v, but the wakeup time is %v", t.maxDeadline, f.At)
		}
	}
	return f.Jump()
}

func (f *modelFixture) checkOutcome() error {
	end := f.NextTimestamp()
	finalCheck := modelcheck.Call[timerModel]{Start: end, End: end, Apply: func(m timerModel) []timerModel {
		return allowIf(!m.isPending, m)
	}}
	for i, t := range f.timers {
		calls := append(slices.Concat(t.calls, f.closeCalls), finalCheck)
		if !modelcheck.Linearizable(timerModel{}, calls) {
			return fmt.Errorf("the calls on timer %d are not linearizable", i)
		}
		if t.timer != nil && t.timer.isExpedited.Load() && !f.wheel.Closed() {
			return fmt.Errorf("timer %d was lost from the expedited queue", i)
		}
	}
	w, s := f.wheel, &f.wheel.shards[0]
	if w.Len() != 0 || s.pendingCount.Load() != 0 && !w.Closed() {
		return errors.New("the idle wheel still counts a timer")
	}
	hasEnqueued := s.nearQueue.Load() != nil || s.farQueue.Load() != nil || s.expeditedQueue.Load() != nil
	if hasEnqueued || w.hasBacklog() || !w.driver.slots.isEmpty() {
		return errors.New("the idle wheel still holds a timer")
	}
	return errors.Join(f.violations...)
}

func allowIf(isAllowed bool, next timerModel) []timerModel {
	if !isAllowed {
		return nil
	}
	return []timerModel{next}
}

func (f *modelFixture) trackTimer() *trackedTimer {
	t := &trackedTimer{modelFixture: f}
	f.timers = append(f.timers, t)
	return t
}

// addEnqueuedTimer returns a timer that no pass has seen. The caller must cause one.
func (f *modelFixture) addEnqueuedTimer(delay time.Duration, onFire func()) *trackedTimer {
	t := f.trackTimer()
	f.wheel.combiner.SetNextWakeup(0) // so that no goroutine is started
	t.callAfterFunc("setup", delay, onFire)
	f.wheel.combiner.SetNextWakeup(weir.Never)
	return t
}

// addScheduledTimer returns a timer that is in a slot, with the driver asleep.
func (f *modelFixture) addScheduledTimer(delay time.Duration, onFire func()) *trackedTimer {
	t, w := f.addEnqueuedTimer(delay, onFire), f.wheel
	w.drainQueues()
	w.driver.wakeupTime = 0
	w.runDriver()
	return t
}

// recordCall adds a call to the history. The call returns its effect on the model.
func (t *trackedTimer) recordCall(thread string, call func() func(timerModel) []timerModel) {
	t.callerThreads = append(t.callerThreads, thread)
	start := t.NextTimestamp()
	t.activeCalls++
	apply := call()
	t.activeCalls--
	t.calls = append(t.calls, modelcheck.Call[timerModel]{Start: start, End: t.NextTimestamp(), Apply: apply})
}

func (t *trackedTimer) callAfterFunc(thread string, delay time.Duration, onFire func()) {
	t.recordCall(thread, func() func(timerModel) []timerModel {
		minFireTime := t.Clock + delay
		timer, err := t.wheel.AfterFunc(delay, func() {
			t.recordFiring()
			if onFire != nil {
				onFire()
			}
		})
		t.timer, t.maxDeadline, t.armedAt = timer, max(t.maxDeadline, t.Clock+delay), t.Clock
		return func(m timerModel) []timerModel {
			return allowIf(m.isClosed == errors.Is(err, weir.ErrClosed), timerModel{!m.isClosed, m.isClosed, minFireTime})
		}
	})
}

func (t *trackedTimer) recordFiring() {
	fireTime := t.Clock
	t.calls = append(t.calls, modelcheck.Call[timerModel]{End: t.NextTimestamp(), Apply: func(m timerModel) []timerModel {
		return allowIf(m.isPending && fireTime >= m.minFireTime, timerModel{})
	}})
}

// checkNoEarlierTimerIsPending is called as a timer whose deadline is at least
// minDeadline fires on an Inline wheel.
func (f *modelFixture) checkNoEarlierTimerIsPending(minDeadline time.Duration) {
	for _, t := range f.timers {
		hasFired := t.timer == nil || !peekState(t.timer).isPending()
		if !hasFired && t.activeCalls == 0 && t.armedAt < minDeadline && t.maxDeadline < minDeadline {
			f.addViolation("a timer due at %v fired before one due by %v", minDeadline, t.maxDeadline)
		}
	}
}

// peekState reads a timer's state without taking a step.
func peekState(t *Timer) state { return *(*state)(unsafe.Pointer(&t.state)) }

func (t *trackedTimer) callStop(thread string) {
	t.recordCall(thread, func() func(timerModel) []timerModel {
		wasPending := t.timer.Stop()
		return func(m timerModel) []timerModel {
			return allowIf(m.isPending == wasPending, timerModel{isClosed: m.isClosed})
		}
	})
}

func (t *trackedTimer) callReset(thread string, delay time.Duration) {
	t.recordCall(thread, func() func(timerModel) []timerModel {
		minFireTime := t.Clock + delay
		wasPending := t.timer.Reset(delay)
		t.maxDeadline, t.armedAt = peekState(t.timer).getDeadline(), t.Clock
		return func(m timerModel) []timerModel {
			return allowIf(m.isPending == wasPending, timerModel{!m.isClosed, m.isClosed, minFireTime})
		}
	})
}

func (f *modelFixture) startCloseThread() {
	f.Go(closeThread, func() {
		start := f.NextTimestamp()
		f.wheel.Close()
		apply := func(timerModel) []timerModel { return []timerModel{{isClosed: true}} }
		f.closeCalls = append(f.closeCalls, modelcheck.Call[timerModel]{Start: start, End: f.NextTimestamp(), Apply: apply})
	})
}
