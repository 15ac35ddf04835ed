package leaky

import (
	"context"
	"errors"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/waitqueue"
)

// SubmitWait is Submit, but blocks while the bucket is full. Blocked calls are
// accepted in arrival order, whatever their loads, and Submit and Wait do not
// overtake them. Once accepted, the task runs even if ctx ends.
//
// It fails immediately with [weir.ErrDeadline] if ctx would expire before load
// fits. Later it fails with ctx's error, with [weir.ErrCost] if Reconfigure makes
// load too large, or with [weir.ErrClosed] if the bucket is closed. A failed call
// consumes nothing.
func (b *Bucket) SubmitWait(ctx context.Context, load int, task func()) (Ticket, error) {
	if task == nil {
		return Ticket{}, errNilTask
	}
	err := ctx.Err()
	if err != nil {
		return Ticket{}, err
	}
	ticket, err := b.Submit(load, task)
	if !errors.Is(err, weir.ErrFull) {
		return ticket, err
	}
	call := &blockedSubmit{bucket: b, task: task, arrival: b.clock.NowMonotonic()}
	err = b.blockedSubmits.Wait(ctx, 0, load, call)
	if call.returned != nil {
		close(call.returned)
	}
	return call.ticket, err
}

// A blockedSubmit is a call of SubmitWait, as a waitqueue.Resource.
type blockedSubmit struct {
	bucket   *Bucket
	task     func()
	arrival  time.Duration
	ticket   Ticket
	returned chan struct{} // ends watchWheel; nil unless that was started
}

// Check returns the delay until load fits behind the blocked calls ahead.
func (s *blockedSubmit) Check(_ uint64, load int, ahead waitqueue.Backlog) (time.Duration, error) {
	b := s.bucket
	m, tat := b.loadTAT(admittedTAT)
	err := b.checkLoad(b.loadState(), m, load)
	units := m.toUnits(uint64(ahead.Cost) + uint64(load))
	if err != nil || units == 0 {
		return 0, err
	}
	now := b.clock.NowMonotonic()
	virtualTime := m.toVirtualTime(now)
	return m.durationUntil(max(tat, virtualTime)+units-m.capacityUnits, now, virtualTime), nil
}

// TryAcquire submits the task of the first blocked call.
func (s *blockedSubmit) TryAcquire(_ uint64, load int) (time.Duration, error) {
	r := request{load: load, timeout: weir.Never, isBlocked: true, arrival: s.arrival}
	err := s.bucket.admit(&r)
	if err == nil {
		s.ticket, err = s.bucket.enqueue(&r, s.task, pendingBit)
	}
	if !errors.Is(err, weir.ErrFull) {
		return 0, err
	}
	if s.returned == nil {
		s.returned = make(chan struct{})
		go s.watchWheel()
	}
	return r.delay, nil
}

// watchWheel fails the blocked calls if the wheel is closed while this one is first.
func (s *blockedSubmit) watchWheel() {
	select {
	case <-s.bucket.wheel.Done():
		s.bucket.blockedSubmits.Wake(0)
	case <-s.returned:
	}
}
