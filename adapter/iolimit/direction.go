package iolimit

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// A direction serializes a connection's reads, or its writes, and turns their
// deadline and closure into the cancellation of a context.
//
// That context has no Deadline. A limiter would fail early for one that is too
// near, but a connection's deadline can be extended during the wait.
type direction struct {
	conn      net.Conn
	operation string        // "read" or "write"
	semaphore chan struct{} // held for a whole Read or Write

	mu       sync.Mutex // guards the fields below
	ctx      context.Context
	cancel   context.CancelCauseFunc
	timer    *time.Timer // of the current deadline, or nil
	isClosed bool
}

func newDirection(conn net.Conn, operation string) *direction {
	d := &direction{conn: conn, operation: operation, semaphore: make(chan struct{}, 1)}
	d.ctx, d.cancel = context.WithCancelCause(context.Background())
	return d
}

// runExclusive transfers p after the calls in progress have returned.
func (d *direction) runExclusive(p []byte, transfer func(context.Context, []byte) (int, error)) (int, error) {
	d.semaphore <- struct{}{} // a deadline or closure also ends the holder's call
	defer func() { <-d.semaphore }()
	ctx := d.getContext()
	transferred := 0
	for {
		n, err := transfer(ctx, p[transferred:])
		transferred += n
		if ctx.Err() == nil || !errors.Is(err, context.Canceled) {
			return transferred, err
		}
		// As in package net, a deadline that expired and was then extended is ignored.
		ctx = d.getContext()
		if ctx.Err() != nil {
			return transferred, d.wrapError(context.Cause(ctx))
		}
	}
}

func (d *direction) getContext() context.Context {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.ctx
}

func (d *direction) setDeadline(deadline time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.isClosed {
		return
	}
	d.stopTimer()
	if d.ctx.Err() != nil {
		d.ctx, d.cancel = context.WithCancelCause(context.Background())
	}
	if deadline.IsZero() {
		return
	}
	timeout := time.Until(deadline)
	if timeout <= 0 {
		d.cancel(os.ErrDeadlineExceeded)
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(timeout, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.timer == timer { // otherwise it fired while the deadline was being changed
			d.cancel(os.ErrDeadlineExceeded)
		}
	})
	d.timer = timer
}

// closeWithError fails the waits in progress, and all later calls, with cause.
func (d *direction) closeWithError(cause error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.isClosed = true
	d.stopTimer()
	d.cancel(cause)
	// The context may have been cancelled already, with an earlier cause.
	d.ctx, d.cancel = context.WithCancelCause(context.Background())
	d.cancel(cause)
}

func (d *direction) stopTimer() {
	if d.timer != nil {
		d.timer.Stop()
		d.timer = nil
	}
}

// wrapError gives cause the form that package net gives the same failure.
func (d *direction) wrapError(cause error) error {
	if errors.Is(cause, io.EOF) {
		return io.EOF
	}
	opError := &net.OpError{Op: d.operation, Source: d.conn.LocalAddr(), Addr: d.conn.RemoteAddr(), Err: cause}
	if opError.Source != nil {
		opError.Net = opError.Source.Network()
	}
	return opError
}
