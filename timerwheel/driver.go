package timerwheel

import (
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/combiner"
)

// The driver is whichever goroutine holds the combiner lock. The wakeup timer or a
// caller starts one; it runs a pass and exits. Three races matter:
//
//   - A timer is stopped or reset as it expires. Both sides CAS its state, and the
//     CAS that succeeds decides the outcome.
//   - A timer is enqueued as a pass ends. The driver drains the queues again after
//     publishing its next wakeup; see package combiner.
//   - The wakeup timer expires during a pass. The combiner then runs another.
type driver struct {
	slots         slots
	backlog       backlog
	coalesceUntil time.Duration // one Tick after the last firing
	pollUntil     time.Duration // one pollInterval after a queue was last non-empty
	wakeupTime    time.Duration // what the wakeup timer is set to
}

// pollInterval is how soon the driver returns to queues that have been in use. It
// bounds how long stopped timers are retained, and saves frequent callers from
// requesting passes.
const pollInterval = 10 * time.Millisecond

// Arguments of ensurePass that are not a timer's deadline.
const (
	wakeImmediately = time.Duration(-1) // earlier than any scheduled wakeup
	wakeLazily      = weir.Never - 1    // later than any scheduled wakeup
)

// ensurePass makes a pass begin by deadline, or within a Tick of it.
func (w *Wheel) ensurePass(deadline time.Duration) {
	if !w.combiner.IsWakeupScheduled(deadline) {
		w.requestPass()
	}
}

func (w *Wheel) requestPass() { w.combiner.RequestPass(func() { atomics.Go(w.runDriver) }) }

func (w *Wheel) runDriver() { w.combiner.Run(w.runPass) }

func (w *Wheel) runPass() {
	if w.closed.Load() {
		w.combiner.SetNextWakeup(weir.Never)
		w.discardQueues()
		w.releaseResources()
		return
	}
	// The clock is read first, so that every timer started before now is in a queue.
	now := w.getTime()
	w.pollQueues(now)
	batch := w.fireDueTimers(now)
	w.scheduleNextPass(now)
	// This goes last because a CPU runs its most recently started goroutine first.
	if len(batch) > 0 {
		atomics.Go(func() { combiner.DispatchBatch(batch, func(f func()) { f() }) })
	}
}

func (w *Wheel) pollQueues(now time.Duration) (foundTimers bool) {
	foundTimers = w.drainQueues()
	if foundTimers {
		w.driver.pollUntil = saturatingAdd(now, pollInterval)
	}
	return foundTimers
}

// fireDueTimers fires timers in deadline order, within workBudget. An Inline wheel
// runs their functions; any other returns them.
func (w *Wheel) fireDueTimers(now time.Duration) (batch []func()) {
	d := &w.driver
	maxDeadline := min(now, w.getEarliestFarDeadline())
	workLimit := d.slots.workCount + workBudget
	for {
		t, observed := d.slots.findDue(maxDeadline, workLimit)
		if t == nil || w.closed.Load() {
			return batch
		}
		if !t.casState(observed, observed.applyFire()) {
			continue
		}
		t.shard.pendingCount.Add(-1)
		d.slots.remove(t)
		d.coalesceUntil = saturatingAdd(now, w.config.Tick)
		if w.config.Inline {
			t.f()
		} else {
			batch = append(batch, t.f)
		}
	}
}

// scheduleNextPass sets the wakeup timer, or requests a pass if work is left. That
// pass runs on a new goroutine, so that on one CPU the fired functions run before it.
func (w *Wheel) scheduleNextPass(now time.Duration) {
	// The second poll covers the far queues only if the backlog is empty before it.
	if w.hasBacklog() || w.driver.slots.getEarliestDeadline() <= now {
		w.requestPass()
		return
	}
	wakeupTime := w.publishNextWakeup(now, weir.Never)
	foundTimers := w.pollQueues(now)
	if w.hasBacklog() {
		w.requestPass()
		return
	}
	if foundTimers {
		wakeupTime = w.publishNextWakeup(now, wakeupTime)
	}
	w.setWakeupTimer(now, wakeupTime)
}

// publishNextWakeup returns the time of the next pass, at most maxWakeupTime, and
// tells callers which deadlines that pass is early enough for.
func (w *Wheel) publishNextWakeup(now, maxWakeupTime time.Duration) time.Duration {
	d := &w.driver
	wakeupTime := min(maxWakeupTime, max(d.slots.getEarliestDeadline(), d.coalesceUntil))
	if now < d.pollUntil {
		wakeupTime = min(wakeupTime, d.pollUntil)
	}
	switch {
	case wakeupTime > saturatingAdd(now, pollInterval):
		w.combiner.SetNextWakeup(weir.Never) // too late to release stopped timers
	case wakeupTime <= d.coalesceUntil:
		w.combiner.SetNextWakeup(0) // no deadline would make the pass earlier
	default:
		w.combiner.SetNextWakeup(wakeupTime)
	}
	return wakeupTime
}

func (w *Wheel) setWakeupTimer(now, wakeupTime time.Duration) {
	d := &w.driver
	switch {
	case wakeupTime == weir.Never && d.slots.isEmpty():
		w.releaseResources()
	case now < d.wakeupTime && d.wakeupTime <= wakeupTime:
		// A wakeup that is too early is kept: moving it costs as much as the extra pass.
	default:
		d.wakeupTime = wakeupTime
		w.wakeup.set(wakeupTime)
	}
}

// releaseResources frees the memory and the wakeup timer of an idle or closed wheel.
func (w *Wheel) releaseResources() {
	w.driver = driver{}
	w.wakeup.set(weir.Never)
}
