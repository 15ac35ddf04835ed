package grpclimit

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/weir/weir"
)

// Config describes an [Interceptor]. Only Decide is required.
type Config struct {
	// Decide evaluates a call to a method such as "/package.Service/Method",
	// and acquires its cost if it passes. [GetCost] gives it that cost.
	Decide func(ctx context.Context, method string) (weir.Decision, error)

	// Skip, if set, exempts a call for which it returns true: that gets no
	// decision, for its messages either, and no call of Observe.
	Skip func(ctx context.Context, method string) bool

	// Cost, if set, replaces the cost of 1. The message is a unary call's
	// request, nil when a stream opens, or with PerMessage one that it receives.
	Cost func(ctx context.Context, method string, message any) int

	// PerMessage also evaluates each message that a stream receives. The cost
	// of opening the stream counts towards the first. A rejected message fails
	// that and every later RecvMsg, and the call, whatever its handler returns.
	PerMessage bool

	// Observe, if set, receives each result of Decide before it is acted on. It
	// runs on the call's goroutine, so concurrently with itself.
	Observe func(ctx context.Context, method string, d weir.Decision, err error)

	// FailOpen serves a call for which Decide failed. It does not apply if the
	// call's own context has ended, or its deadline caused [weir.ErrDeadline],
	// because a client can bring those about.
	FailOpen bool
	// DryRun decides and observes, but serves every call.
	DryRun bool
}

// Validate returns the error that [New] would return for cfg.
func (cfg Config) Validate() error {
	if cfg.Decide == nil {
		return errors.New("grpclimit: Decide is nil, or was made from a nil limiter or key")
	}
	return nil
}

// An Interceptor applies one [Config] to a server's calls. For several limits,
// give it one [weir.AllKeyed]: chained interceptors charge the earlier limits
// for a call that a later one rejects.
type Interceptor struct {
	cfg Config
}

// New returns an Interceptor that serves the calls that cfg.Decide admits and
// rejects the rest.
func New(cfg Config) (*Interceptor, error) {
	err := cfg.Validate()
	if err != nil {
		return nil, err
	}
	return &Interceptor{cfg}, nil
}

// Unary is a [grpc.UnaryServerInterceptor].
func (i *Interceptor) Unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if i.isSkipped(ctx, info.FullMethod) {
		return handler(ctx, req)
	}
	err := i.admitCost(ctx, info.FullMethod, i.computeCost(ctx, info.FullMethod, req))
	if err != nil {
		return nil, err
	}
	return handler(ctx, req)
}

// Stream is a [grpc.StreamServerInterceptor].
func (i *Interceptor) Stream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	ctx := stream.Context()
	if i.isSkipped(ctx, info.FullMethod) {
		return handler(srv, stream)
	}
	openingCost := i.computeCost(ctx, info.FullMethod, nil)
	err := i.admitCost(ctx, info.FullMethod, openingCost)
	if err != nil {
		return err
	}
	if !i.cfg.PerMessage {
		return handler(srv, stream)
	}
	limited := &limitedStream{ServerStream: stream, interceptor: i, method: info.FullMethod, prepaidCost: openingCost}
	return limited.finishCall(handler(srv, limited))
}

func (i *Interceptor) isSkipped(ctx context.Context, method string) bool {
	return i.cfg.Skip != nil && i.cfg.Skip(ctx, method)
}

func (i *Interceptor) computeCost(ctx context.Context, method string, message any) int {
	if i.cfg.Cost == nil {
		return defaultCost
	}
	return i.cfg.Cost(ctx, method, message)
}

// admitCost returns nil if the call should be served, or else its status.
func (i *Interceptor) admitCost(ctx context.Context, method string, cost int) error {
	ctx = withCost(ctx, cost)
	d, err := i.cfg.Decide(ctx, method)
	if i.cfg.Observe != nil {
		i.cfg.Observe(ctx, method, d, err)
	}
	switch {
	case i.cfg.DryRun:
		return nil
	case err != nil:
		return i.handleError(ctx, err)
	case !d.Allowed:
		return rejectCall(ctx, d.RetryAfter)
	}
	return nil
}

// handleError returns the status of a call for which Decide failed, or nil if
// it fails open.
func (i *Interceptor) handleError(ctx context.Context, err error) error {
	deadline, hasDeadline := ctx.Deadline()
	switch {
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	// A socket can time out on the deadline before ctx's own timer has fired.
	case hasDeadline && (time.Until(deadline) <= 0 || errors.Is(err, weir.ErrDeadline)):
		return status.FromContextError(context.DeadlineExceeded).Err()
	case i.cfg.FailOpen:
		return nil
	}
	return status.Error(codes.Unavailable, "rate limiter unavailable")
}
