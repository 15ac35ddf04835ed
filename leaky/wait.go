package leaky

import (
	"context"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/backoff"
	"github.com/weir/weir/internal/waitqueue"
)

// releaseGrace is how long past its expected start a caller of Wait whose context
// has ended still waits, so that a start at the deadline succeeds.
const releaseGrace = time.Millisecond

// Wait is WaitN(ctx, 1).
func (b *Bucket) Wait(ctx context.Context) error { return b.WaitN(ctx, 1) }

// WaitN queues the caller as a task, and returns when that task starts. In a Serial
// bucket that is after the tasks ahead have finished, so a task must not call it;
// what the caller does next delays no other task.
//
// It fails immediately as Submit does, or with [weir.ErrDeadline] if ctx would
// expire before the start. Later it fails with ctx's error, with [weir.ErrCost] if
// Reconfigure makes load too large, or with [weir.ErrClosed] if it is dropped. It
// then consumes nothing, and the tasks behind it move up.
func (b *Bucket) WaitN(ctx context.Context, load int) error {
	err := ctx.Err()
	if err != nil {
		return err
	}
	r := request{load: load}
	isReleased, err := b.admitWaiter(ctx, &r)
	if isReleased || err != nil {
		return err
	}
	return b.waitInQueue(ctx, &r)
}

// admitWaiter admits r. If the bucket is idle it releases r too, with no task.
func (b *Bucket) admitWaiter(ctx context.Context, r *request) (isReleased bool, err error) {
	var retry backoff.Backoff
	for {
		m := b.meter.Load()
		admitted, released := m.tats[admittedTAT].Load(), m.tats[releasedTAT].Load()
		state := b.loadState()
		hasTasksAhead := state.queuedCount() > 0 || b.serial && state.runningCount() > 0 || !b.blockedSubmits.IsEmpty(0)
		units := uint64(r.load) * m.unitsPerLoad
		if hasTasksAhead || b.afterDrain && units > 0 || b.checkLoad(state, m, r.load) != nil {
			break
		}
		now := b.clock.NowMonotonic()
		virtualTime := m.toVirtualTime(now)
		if max(admitted, released) > virtualTime { // as a frozen TAT is
			break
		}
		if m.tats[admittedTAT].CompareAndSwap(admitted, virtualTime+units) {
			r.arrival, r.chargedLoad = now, min(uint64(r.load), units)
			return m.tats[releasedTAT].CompareAndSwap(released, virtualTime+units) || b.tryRelease(r.chargedLoad, now, now) == 0, nil
		}
		retry.Pause()
	}
	r.timeout = waitqueue.RemainingTimeout(ctx)
	return false, b.admit(r)
}

func (b *Bucket) waitInQueue(ctx context.Context, r *request) error {
	released := make(chan struct{})
	ticket, err := b.enqueue(r, func() { close(released) }, pendingBit|waiterBit)
	if err != nil {
		return err
	}
	err = b.awaitRelease(ctx, r, released)
	if err != nil && b.claimTask(ticket.task) {
		if !b.withdrawTask(ticket.task) {
			return weir.ErrClosed
		}
		return err
	}
	<-released
	if ticket.task.loadState()&droppedBit != 0 {
		return weir.ErrClosed
	}
	return nil
}

// awaitRelease blocks until released is closed, or returns why the wait must end.
func (b *Bucket) awaitRelease(ctx context.Context, r *request, released <-chan struct{}) error {
	for {
		changed := b.changed.subscribe()
		switch {
		case b.loadState().isSealed():
			return weir.ErrClosed
		case uint64(r.load) > b.meter.Load().maxLoad:
			return weir.ErrCost
		}
		select {
		case <-released:
			return nil
		case <-changed:
		case <-b.wheel.Done():
			return weir.ErrClosed
		case <-ctx.Done():
			lateness := b.clock.NowMonotonic() - r.arrival - r.delay
			if lateness >= 0 && lateness < releaseGrace {
				select {
				case <-released:
				case <-time.After(releaseGrace - lateness):
				}
			}
			return ctx.Err()
		}
	}
}
