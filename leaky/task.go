package leaky

import (
	"time"

	"github.com/weir/weir/internal/atomics"
)

// A task stores no start time. That follows from the released TAT once the task
// is first in the queue, so a cancellation or Reconfigure needs to update no task.
type task struct {
	state   atomics.Uint64 // a taskState
	run     func()         // belongs to whoever clears pendingBit
	arrival time.Duration  // the timestamp from which its load may drain
	next    *task          // in the intake stack, and then in the queue, under the combiner lock
}

// A taskBlock is one allocation of 512 bytes for several tasks.
type taskBlock struct {
	allocatedCount atomics.Int64
	tasks          [15]task
}

// minQueuedForBlocks is the queue length from which tasks come from blocks. Most of
// a long queue's cost is allocating and marking its nodes. A task retains its whole
// block, so short queues do without.
const minQueuedForBlocks = 256

func (b *Bucket) allocateTask(queuedCount int) *task {
	if queuedCount < minQueuedForBlocks {
		return new(task)
	}
	block := b.taskBlock.Load()
	if block != nil {
		index := block.allocatedCount.Add(1) - 1
		if index < int64(len(block.tasks)) {
			return &block.tasks[index]
		}
	}
	block = new(taskBlock)
	block.allocatedCount.Store(1) // a new page that is written before it is read faults only once
	b.taskBlock.Store(block)
	return &block.tasks[0]
}

// A taskState is a task's load, which is below 2^60, above three flags.
type taskState uint64

const (
	pendingBit taskState = 1 << iota // whoever clears it decides the task's outcome
	waiterBit                        // run only wakes a caller of Wait
	droppedBit                       // that caller was dropped as it was released
	loadShift  = iota
)

func newTaskState(load uint64, flags taskState) taskState { return taskState(load<<loadShift) | flags }

func (s taskState) load() uint64    { return uint64(s >> loadShift) }
func (s taskState) isPending() bool { return s&pendingBit != 0 }

func (t *task) loadState() taskState { return taskState(t.state.Load()) }

// A Ticket identifies an accepted task. The zero Ticket identifies none.
type Ticket struct {
	bucket *Bucket
	task   *task
	delay  time.Duration
}

// Delay returns how long the task was expected to wait when it was accepted. It
// does not count down. The task starts sooner if one ahead of it is cancelled, and
// later if a Serial task is slow; Reconfigure moves it either way. Calls of Submit
// that overlap may start in either order, and so exchange their delays.
func (t Ticket) Delay() time.Duration { return t.delay }

// Cancel prevents the task from running, and reports whether this call did that.
// Its load leaves the bucket, and the tasks behind it move up.
func (t Ticket) Cancel() bool {
	b := t.bucket
	return b != nil && !b.wheel.Closed() && b.claimTask(t.task) && b.withdrawTask(t.task)
}

// claimTask reports whether the caller is the one to decide the outcome of t.
func (b *Bucket) claimTask(t *task) bool {
	state := t.loadState()
	// A pending task's state changes only by a claim, so one CAS is enough.
	if !state.isPending() || !t.state.CompareAndSwap(uint64(state), uint64(state&^pendingBit)) {
		return false
	}
	b.queuedLoad.Add(-state.load())
	return true
}

// withdrawTask cancels a claimed task. It reports false if Shutdown had dropped it.
func (b *Bucket) withdrawTask(t *task) bool {
	t.run = nil
	b.refundLoad(admittedTAT, t.loadState().load())
	state := b.moveTask(queuedTask, noTask)
	b.requestPass(immediately)
	b.blockedSubmits.Wake(0) // the pass would too, but an inline wheel may be blocked
	return !state.isSealed()
}

// runTask runs a released task.
func (b *Bucket) runTask(t *task) {
	defer b.moveTask(runningTask, noTask)
	run := t.run
	t.run = nil // the Ticket may be retained
	run()
}
