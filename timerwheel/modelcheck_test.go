//go:build modelcheck

package timerwheel

import (
	"testing"
	"time"

	"github.com/weir/weir/internal/modelcheck"
)

const ms = time.Millisecond

var scenarios = map[string]func(*modelFixture){
	"two starts wake an idle wheel": func(f *modelFixture) {
		f.Go("A", func() { f.trackTimer().callAfterFunc("A", ms, nil) })
		f.Go("B", func() { f.trackTimer().callAfterFunc("B", 0, nil) })
	},
	"an earlier timer arrives as a pass ends": func(f *modelFixture) {
		f.Go("A", func() { f.trackTimer().callAfterFunc("A", 10*time.Second, nil) })
		f.Go("B", func() { f.trackTimer().callAfterFunc("B", ms, nil) })
	},
	"a start races the last firing": func(f *modelFixture) {
		f.addScheduledTimer(time.Second, nil)
		f.Advance(time.Second)
		f.Go("A", func() { f.trackTimer().callAfterFunc("A", ms, nil) })
	},
	"a start relies on a wakeup that has just expired": func(f *modelFixture) {
		f.addScheduledTimer(ms, nil)
		f.Advance(ms)
		f.Go("A", func() { f.trackTimer().callAfterFunc("A", ms, nil) })
	},
	"stop races expiry": func(f *modelFixture) {
		timer := f.addScheduledTimer(ms, nil)
		f.Go("A", func() { timer.callStop("A") })
		f.Elapse(ms)
	},
	"postponing races expiry": func(f *modelFixture) {
		timer := f.addScheduledTimer(ms, nil)
		f.Go("A", func() { timer.callReset("A", time.Hour) })
		f.Elapse(ms)
	},
	"stop races a reset to an earlier deadline": func(f *modelFixture) {
		timer := f.addScheduledTimer(time.Hour, nil)
		f.Go("A", func() { timer.callStop("A") })
		f.Go("B", func() { timer.callReset("B", ms) })
	},
	"a start relies on the wakeup of a timer that is stopped": func(f *modelFixture) {
		timer := f.addEnqueuedTimer(ms, nil)
		f.wheel.requestPass()
		f.Go("A", func() {
			timer.callStop("A")
			f.trackTimer().callAfterFunc("A", 2*ms, nil)
		})
	},
	"two resets expedite one timer": func(f *modelFixture) {
		timer := f.addEnqueuedTimer(time.Hour, nil)
		// A second push of timer would unlink this one. It relies on the pass that A or B requests.
		other := f.addEnqueuedTimer(time.Hour, nil)
		other.timer.expediteIfNear(0)
		other.callerThreads = []string{"A", "B"}
		f.Go("A", func() { timer.callReset("A", 2*ms) })
		f.Go("B", func() { timer.callReset("B", ms) })
	},
	"a timer resets itself while it is stopped": func(f *modelFixture) {
		var timer *trackedTimer
		isFirstRun := true
		timer = f.addScheduledTimer(ms, func() {
			if isFirstRun {
				isFirstRun = false
				timer.callReset("callback", 0)
			}
		})
		f.Advance(ms)
		f.Go("A", func() { timer.callStop("A") })
	},
	"close races a start": func(f *modelFixture) {
		f.Go("A", func() { f.trackTimer().callAfterFunc("A", ms, nil) })
		f.startCloseThread()
	},
	"close races a stop": func(f *modelFixture) {
		timer := f.addScheduledTimer(time.Hour, nil)
		f.Go("A", func() { timer.callStop("A") })
		f.startCloseThread()
	},
	"close races a reset and expiry": func(f *modelFixture) {
		timer := f.addScheduledTimer(ms, nil)
		f.Advance(ms)
		f.Go("A", func() { timer.callReset("A", 0) })
		f.startCloseThread()
	},
}

func TestModelCheckWheel(t *testing.T) {
	searches := map[string]modelcheck.Search{
		"preempted": {Preemptions: 2},
		"suspended": {Preemptions: 1, Suspend: true},
		"random":    {Random: 1000},
	}
	for name, scenario := range scenarios {
		for searchName, search := range searches {
			t.Run(name+"/"+searchName, func(t *testing.T) {
				// The default mode only adds a goroutine after the deciding CAS.
				inline := searchName == "preempted"
				modelcheck.Verify(t, search, func(r *modelcheck.Run) { scenario(newModelFixture(r, inline)) })
			})
		}
	}
}

// These scenarios exceed workBudget, slotCapacity or scanLimit. They run on an Inline
// wheel, and also check the firing order.
var limitScenarios = map[string]func(*modelFixture){
	"resets and stops race a cascade": func(f *modelFixture) {
		var timers [slotCapacity]*trackedTimer
		for i := range timers {
			timers[i] = addOrderedTimer(f, f.addScheduledTimer, 2*ms+time.Duration(i))
		}
		addOrderedTimer(f, f.addScheduledTimer, 2*time.Hour)
		f.Go("A", func() { f.trackTimer().callAfterFunc("A", 2*ms, nil) })
		f.Go("B", func() {
			timers[0].callReset("B", time.Hour)
			timers[1].callStop("B")
			timers[2].callReset("B", ms)
		})
		f.Elapse(3 * time.Hour)
	},
	"a timer in the backlog becomes near": func(f *modelFixture) {
		addOrderedTimer(f, f.addScheduledTimer, 3*ms)
		timer := f.addEnqueuedTimer(time.Hour, nil)
		addBacklog(f)
		timer.callReset("setup", 500*ms)
		f.Go("A", func() {
			timer.callReset("A", ms)
			f.Advance(3 * ms)
		})
	},
	"a far timer arrives behind a backlog that becomes overdue": func(f *modelFixture) {
		addOrderedTimer(f, f.addScheduledTimer, time.Minute)
		addBacklog(f)
		f.wheel.requestPass()
		f.Go("A", func() {
			f.trackTimer().callAfterFunc("A", time.Second, nil)
			f.Advance(time.Minute)
		})
	},
	"a backlog arrives as a pass ends": func(f *modelFixture) {
		f.Go("A", func() {
			for range 2 * workBudget {
				f.trackTimer().callAfterFunc("A", time.Second, nil)
			}
		})
	},
	"close races a backlog": func(f *modelFixture) {
		addBacklog(f)
		timer := f.addEnqueuedTimer(time.Hour, nil)
		f.Go("A", func() { timer.callReset("A", ms) })
		f.startCloseThread()
	},
}

// addOrderedTimer adds a timer that checks that it overtakes no earlier one.
func addOrderedTimer(f *modelFixture, addTimer func(time.Duration, func()) *trackedTimer, delay time.Duration) (t *trackedTimer) {
	deadline := f.Clock + delay
	t = addTimer(delay, func() {
		if len(t.callerThreads) == 1 { // it has not been reset
			f.checkNoEarlierTimerIsPending(deadline)
		}
	})
	return t
}

// addBacklog enqueues more far timers than one pass processes.
func addBacklog(f *modelFixture) {
	for i := range time.Duration(3 * workBudget) {
		f.addEnqueuedTimer((2+i)*time.Hour, nil)
	}
}

func TestModelCheckLimits(t *testing.T) {
	searches := map[string]modelcheck.Search{
		"preempted": {Preemptions: 1},
		"random":    {Random: 2000, Suspend: true},
	}
	for name, scenario := range limitScenarios {
		for searchName, search := range searches {
			t.Run(name+"/"+searchName, func(t *testing.T) {
				modelcheck.Verify(t, search, func(r *modelcheck.Run) { scenario(newModelFixture(r, true)) })
			})
		}
	}
}

func TestModelCheckMixedCalls(t *testing.T) {
	modelcheck.Verify(t, modelcheck.Search{Random: 3000, Suspend: true}, func(r *modelcheck.Run) {
		f := newModelFixture(r, false)
		first, second := f.addScheduledTimer(ms, nil), f.addScheduledTimer(2*ms, nil)
		f.Go("A", func() {
			first.callStop("A")
			first.callReset("A", ms)
			second.callReset("A", 0)
		})
		f.Go("B", func() {
			second.callReset("B", time.Hour)
			first.callReset("B", ms/2)
			second.callStop("B")
		})
		f.Go("C", func() {
			f.trackTimer().callAfterFunc("C", ms, nil)
			f.trackTimer().callAfterFunc("C", 0, nil)
		})
		f.Elapse(ms)
		f.Elapse(pollInterval)
	})
}

func TestModelCheckBlockedFunctionDelaysNoOther(t *testing.T) {
	modelcheck.Verify(t, modelcheck.Search{Preemptions: 2}, func(r *modelcheck.Run) {
		const timerCount = 3
		f, startedCount := newModelFixture(r, false), 0
		for range timerCount {
			f.addScheduledTimer(ms, func() {
				startedCount++
				r.Await(func() bool { return startedCount == timerCount })
			})
		}
		f.Advance(ms)
	})
}
