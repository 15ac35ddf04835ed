package leaky

import (
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/combiner"
	"github.com/weir/weir/internal/waitqueue"
)

// Submit only charges the admitted TAT and pushes its task. The wheel calls
// dispatch, whose pass moves the intake to the queue, releases the tasks that are
// due and sets the timer for the next. Package combiner prevents lost wakeups.

// Deadlines for requestPass. Order in the queue is all that matters, so they stand
// in for the times that the combiner compares.
const (
	immediately      time.Duration = -1 // the schedule changed
	afterQueuedTasks time.Duration = 0  // any pass that is certain to come will do
)

// maxSequenceLength is how many tasks a bucket runs before it yields an inline wheel.
const maxSequenceLength = 256

func (b *Bucket) requestPass(deadline time.Duration) {
	if !b.combiner.IsWakeupScheduled(deadline) {
		b.combiner.RequestPass(func() { b.scheduler.dispatchNow(b) })
	}
}

// dispatch runs a pass, and then the tasks that it released. They run outside the
// combiner lock, so that one which blocks does not block the queue.
func (b *Bucket) dispatch() { b.runBatch(b.releaseBatch()) }

// releaseBatch runs a pass, or leaves that to the holder of the combiner lock.
func (b *Bucket) releaseBatch() (batch []*task) {
	b.combiner.Run(func() {
		if len(batch) > 0 { // a concurrent call requested another pass, which must not delay these
			previous := batch
			atomics.Go(func() { b.runBatch(previous) })
		}
		batch = b.runPass()
	})
	return batch
}

func (b *Bucket) runBatch(batch []*task) {
	switch {
	case len(batch) == 0:
	case b.serial:
		atomics.Go(func() { b.runSequence(batch) })
	case b.inline:
		b.runSequence(batch)
	case len(batch) == 1:
		b.runTask(batch[0]) // saves allocating the method value
	default:
		combiner.DispatchBatch(batch, b.runTask)
	}
}

// runSequence runs a batch of one task, and then each task that is due when the
// previous one ends.
func (b *Bucket) runSequence(batch []*task) {
	defer func() {
		if len(batch) > 0 { // maxSequenceLength was reached, or a task called runtime.Goexit
			b.requestPass(immediately)
		}
	}()
	for length := 1; len(batch) > 0; length++ {
		b.runTask(batch[0])
		if length == maxSequenceLength {
			return
		}
		batch = b.releaseBatch()
	}
}

// runPass returns the tasks to run now, and schedules the next pass.
func (b *Bucket) runPass() []*task {
	b.combiner.SetNextWakeup(weir.Never)
	stack := b.intake.Swap(nil)
	if stack != nil {
		b.queue.appendStack(stack)
	}
	if b.loadState().isSealed() || b.wheel.Closed() {
		b.queue = queue{}
	}
	b.queue.removeCancelled(b.loadState().queuedCount())

	batch, delay := b.releaseDueTasks()
	if b.queue.head != nil {
		b.combiner.SetNextWakeup(afterQueuedTasks)
	} else if m := b.meter.Load(); m.previous.Load() != nil {
		m.previous.Store(nil)
	}
	if delay == weir.Never {
		b.scheduler.stopTimer(b)
	} else {
		b.scheduler.setTimer(b, delay)
	}
	b.shiftAdmittedTAT()
	b.blockedSubmits.Wake(0)
	return batch
}

// releaseDueTasks returns the due tasks, and the delay until the next one
// or weir.Never if that needs no timer.
//
// Tasks that run one at a time are released one at a time. Otherwise those behind
// a slow task would start together when it ends.
func (b *Bucket) releaseDueTasks() (batch []*task, delay time.Duration) {
	now := b.clock.NowMonotonic()
	for b.queue.head != nil {
		t := b.queue.head
		state := t.loadState()
		switch {
		case !state.isPending():
			b.queue.removeHead()
			continue
		case (b.serial || b.inline) && b.loadState().runningCount() > 0:
			return batch, weir.Never // runSequence runs a pass when that task ends
		}
		delay = b.tryRelease(state.load(), t.arrival, now)
		if delay > 0 {
			return batch, delay
		}
		b.queue.removeHead()
		if b.startTask(t, state) {
			batch = append(batch, t)
		}
	}
	return batch, weir.Never
}

// startTask decides the outcome of a released task, and reports whether runTask must follow.
func (b *Bucket) startTask(t *task, state taskState) bool {
	if !b.claimTask(t) {
		b.refundLoad(releasedTAT, state.load())
		return false
	}
	isDropped := b.moveTask(queuedTask, runningTask).isSealed()
	if state&waiterBit != 0 {
		if isDropped {
			t.state.Store(uint64(droppedBit))
		}
		b.runTask(t) // it only closes a channel
		return false
	}
	if isDropped {
		b.moveTask(runningTask, noTask)
	}
	return !isDropped
}

// tryRelease charges the released TAT for the first task in the queue and returns
// 0, if that task is due. Otherwise it returns the delay until it is, and raises
// the TAT to the task's arrival so that shiftAdmittedTAT counts from there. The
// timestamp now may be stale.
func (b *Bucket) tryRelease(load uint64, arrival, now time.Duration) time.Duration {
	for isNowStale := true; ; {
		m, tat := b.loadTAT(releasedTAT)
		drainStart := max(tat, m.scaleArrival(arrival))
		start, unitsAfterStart := drainStart, m.toUnits(load)
		if b.afterDrain {
			start, unitsAfterStart = start+unitsAfterStart, 0
		}

		nextTAT := drainStart
		delay := m.durationUntil(start, now, m.toVirtualTime(now))
		switch {
		case delay == 0:
			nextTAT = max(start, m.toVirtualTime(now-waitqueue.MaxCatchUp)) + unitsAfterStart
		case isNowStale:
			now, isNowStale = b.clock.NowMonotonic(), false
			continue
		case delay == weir.Never && load == 0:
			return 0 // nothing drains, so a load of 0 has nothing to wait for
		}
		if m.tats[releasedTAT].CompareAndSwap(tat, nextTAT) {
			return delay
		}
	}
}

// shiftAdmittedTAT raises the admitted TAT to when the queue will have drained,
// which is later after a stall.
func (b *Bucket) shiftAdmittedTAT() {
	for {
		m, tat := b.loadTAT(admittedTAT)
		released := m.tats[releasedTAT].Load() &^ frozenBit
		shifted := min(released+m.toUnits(b.queuedLoad.Load()), frozenBit-1)
		if shifted <= tat || m.tats[admittedTAT].CompareAndSwap(tat, shifted) {
			return
		}
	}
}
