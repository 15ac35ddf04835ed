package grpclimit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/weir/weir/concurrency"
)

// ConcurrencyConfig describes a [ConcurrencyInterceptor]. It needs either Limiter or Select.
type ConcurrencyConfig struct {
	// Limiter grants the permit of every call.
	Limiter concurrency.Acquirer
	// Select returns a call's limiter, for example from [concurrency.Keyed.BindKey].
	// A nil result rejects the call; use Skip to exempt one.
	Select func(ctx context.Context, method string) concurrency.Acquirer
	// MaxWait is how long a call may wait for a permit. By default it does not wait.
	MaxWait time.Duration
	// Skip, if set, exempts a call for which it returns true.
	Skip func(ctx context.Context, method string) bool
}

// Validate returns the error that [LimitConcurrency] would return for cfg.
func (cfg ConcurrencyConfig) Validate() error {
	switch {
	case isNil(cfg.Limiter) == (cfg.Select == nil):
		return errors.New("grpclimit: exactly one of Limiter and Select must be set")
	case cfg.MaxWait < 0:
		return fmt.Errorf("grpclimit: MaxWait %v: must not be negative", cfg.MaxWait)
	}
	return nil
}

// A ConcurrencyInterceptor holds a permit until a call's handler returns or panics. A
// call that gets none fails with [codes.Unavailable]. A call that reaches its deadline,
// or whose handler returns [codes.DeadlineExceeded], is reported by
// [concurrency.Permit.Drop].
type ConcurrencyInterceptor struct {
	cfg ConcurrencyConfig
}

// LimitConcurrency returns the interceptor that cfg describes.
func LimitConcurrency(cfg ConcurrencyConfig) (*ConcurrencyInterceptor, error) {
	err := cfg.Validate()
	if err != nil {
		return nil, err
	}
	return &ConcurrencyInterceptor{cfg}, nil
}

// Unary is a [grpc.UnaryServerInterceptor].
func (i *ConcurrencyInterceptor) Unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (resp any, err error) {
	err = i.serveCall(ctx, info.FullMethod, func() error {
		resp, err = handler(ctx, req)
		return err
	})
	return resp, err
}

// Stream is a [grpc.StreamServerInterceptor]. A stream's duration says little about
// load, so do not give it an adaptive limiter.
func (i *ConcurrencyInterceptor) Stream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return i.serveCall(stream.Context(), info.FullMethod, func() error { return handler(srv, stream) })
}

func (i *ConcurrencyInterceptor) serveCall(ctx context.Context, method string, handle func() error) error {
	if i.cfg.Skip != nil && i.cfg.Skip(ctx, method) {
		return handle()
	}
	permit, err := i.acquirePermit(ctx, method)
	if err != nil {
		return err
	}
	defer permit.Release()
	start := time.Now()
	err = handle()
	if errors.Is(err, context.DeadlineExceeded) || status.Code(err) == codes.DeadlineExceeded || hasTimedOut(ctx, start) {
		permit.Drop()
	}
	return err
}

// acquirePermit returns a permit, or the call's status.
func (i *ConcurrencyInterceptor) acquirePermit(ctx context.Context, method string) (concurrency.Permit, error) {
	limiter := i.cfg.Limiter
	if i.cfg.Select != nil {
		limiter = i.cfg.Select(ctx, method)
	}
	if isNil(limiter) {
		return concurrency.Permit{}, status.Error(codes.Unavailable, "no concurrency limiter was selected")
	}
	permit, ok := limiter.TryAcquire()
	if !ok && i.cfg.MaxWait > 0 {
		waitCtx, cancel := context.WithTimeout(ctx, i.cfg.MaxWait)
		defer cancel()
		var err error
		permit, err = limiter.Acquire(waitCtx)
		ok = err == nil
	}
	switch {
	case ok:
		return permit, nil
	case ctx.Err() != nil:
		return permit, status.FromContextError(ctx.Err()).Err()
	}
	return permit, status.Error(codes.Unavailable, "concurrency limit exceeded")
}

// hasTimedOut reports whether ctx ended in the last tenth of the time from start to its
// deadline. A client's timer fires before the server's, and arrives as a cancellation.
func hasTimedOut(ctx context.Context, start time.Time) bool {
	deadline, hasDeadline := ctx.Deadline()
	return hasDeadline && ctx.Err() != nil && time.Until(deadline) <= deadline.Sub(start)/10
}
