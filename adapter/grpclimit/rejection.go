package grpclimit

import (
	"context"
	"math"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/weir/weir"
)

const (
	pushbackTrailer = "grpc-retry-pushback-ms"
	doNotRetry      = "-1"
)

// rejectCall sets the call's pushback trailer and returns its status. A failure
// to attach retryAfter in either form leaves the call rejected.
func rejectCall(ctx context.Context, retryAfter time.Duration) error {
	retryAfter = max(retryAfter, 1)
	_ = grpc.SetTrailer(ctx, metadata.Pairs(pushbackTrailer, formatPushback(ctx, retryAfter)))
	rejection := status.New(codes.ResourceExhausted, "rate limit exceeded")
	if retryAfter == weir.Never {
		return rejection.Err()
	}
	detailed, err := rejection.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(retryAfter)})
	if err != nil {
		return rejection.Err()
	}
	return detailed.Err()
}

// formatPushback forbids a retry that would come after the call's deadline. The
// client would sleep until that, and report DeadlineExceeded.
func formatPushback(ctx context.Context, retryAfter time.Duration) string {
	// Rounded up, or the retry would be early. Clients may parse 32 bits.
	milliseconds := min(int64((retryAfter-1)/time.Millisecond)+1, math.MaxInt32)
	pushback := time.Duration(milliseconds) * time.Millisecond
	deadline, hasDeadline := ctx.Deadline()
	if retryAfter == weir.Never || hasDeadline && max(retryAfter, pushback) >= time.Until(deadline) {
		return doNotRetry
	}
	return strconv.FormatInt(milliseconds, 10)
}
