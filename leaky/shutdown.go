package leaky

import (
	"context"
	"fmt"

	"github.com/weir/weir"
)

// A lifecycleState counts a bucket's tasks, so that one write can drop them all:
//
//	bits  0..29  running tasks
//	bits 30..60  queued tasks; meaningless once sealed
//	bit  61      closed: new calls fail
//	bit  62      sealed: no task is queued or started
//
// The counts would overflow at 2^30 goroutines, or 64 GiB of tasks.
type lifecycleState uint64

const (
	noTask      lifecycleState = 0
	runningTask lifecycleState = 1
	queuedTask  lifecycleState = 1 << 30
	closedBit   lifecycleState = 1 << 61
	sealedBit   lifecycleState = 1 << 62
)

func (s lifecycleState) runningCount() int { return int(s % queuedTask) }
func (s lifecycleState) queuedCount() int  { return int(s % closedBit / queuedTask) }
func (s lifecycleState) isSealed() bool    { return s&sealedBit != 0 }
func (s lifecycleState) isFinished() bool  { return s.isSealed() && s.runningCount() == 0 }

func (b *Bucket) loadState() lifecycleState { return lifecycleState(b.lifecycle.Load()) }

// moveTask moves a task from one count to another, and returns the new state.
func (b *Bucket) moveTask(from, to lifecycleState) lifecycleState {
	state := lifecycleState(b.lifecycle.Add(uint64(to - from)))
	if state == closedBit || state.isFinished() {
		b.changed.broadcast()
	}
	return state
}

// A ShutdownError reports that Shutdown returned before every task had finished.
type ShutdownError struct {
	// Dropped is the number of accepted tasks that this call prevented from starting.
	Dropped int
	// Err is the context's error, or [weir.ErrClosed] if the wheel was closed.
	Err error
}

func (e *ShutdownError) Error() string {
	return fmt.Sprintf("leaky: shutdown aborted, %d queued tasks dropped: %v", e.Dropped, e.Err)
}

// Unwrap returns Err.
func (e *ShutdownError) Unwrap() error { return e.Err }

// Close rejects new tasks, including those of blocked SubmitWait calls. Accepted
// tasks run on schedule. It does not wait for them, leaves the wheel open, and may
// be called more than once.
func (b *Bucket) Close() {
	b.lifecycle.Or(uint64(closedBit))
	b.blockedSubmits.Wake(0)
}

// Shutdown closes the bucket and waits until no task is queued or running, so a
// task must not call it. If ctx ends first, or the wheel is closed with tasks
// queued, it drops those that have not started and returns a [*ShutdownError].
// It cannot stop running tasks; call it again to wait for them.
func (b *Bucket) Shutdown(ctx context.Context) error {
	b.Close()
	wheelDone := b.wheel.Done()
	for {
		changed, isFinished := b.trySeal()
		if isFinished {
			return nil
		}
		select {
		case <-changed:
		case <-wheelDone:
			wheelDone = nil // running tasks do not need the wheel
			droppedCount := b.dropQueuedTasks()
			if droppedCount > 0 {
				return &ShutdownError{Dropped: droppedCount, Err: weir.ErrClosed}
			}
		case <-ctx.Done():
			droppedCount := b.dropQueuedTasks()
			if droppedCount == 0 && b.loadState().isFinished() {
				return nil
			}
			return &ShutdownError{Dropped: droppedCount, Err: ctx.Err()}
		}
	}
}

// trySeal seals a closed bucket if it has no task. Unless that finishes it, changed
// is closed when it is worth retrying.
func (b *Bucket) trySeal() (changed <-chan struct{}, isFinished bool) {
	changed = b.changed.subscribe()
	b.lifecycle.CompareAndSwap(uint64(closedBit), uint64(closedBit|sealedBit))
	return changed, b.loadState().isFinished()
}

// dropQueuedTasks seals the bucket, and returns how many tasks this call dropped.
func (b *Bucket) dropQueuedTasks() int {
	state := lifecycleState(b.lifecycle.Or(uint64(sealedBit)))
	if state.isSealed() {
		return 0
	}
	b.changed.broadcast()
	b.requestPass(immediately) // frees the queue and stops the timer
	return state.queuedCount()
}
