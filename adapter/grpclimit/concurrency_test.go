package grpclimit_test

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/weir/weir/adapter/grpclimit"
	"github.com/weir/weir/concurrency"
)

func interceptUnary(ctx context.Context, limit *grpclimit.ConcurrencyInterceptor, method string, handle func() error) codes.Code {
	_, err := limit.Unary(ctx, nil, &grpc.UnaryServerInfo{FullMethod: method}, func(context.Context, any) (any, error) { return nil, handle() })
	return status.Code(err)
}

func TestConcurrencyLimitHoldsPermitForStream(t *testing.T) {
	limiter := mustSucceed(concurrency.New(concurrency.Config{Limit: 1}))
	limit := mustSucceed(grpclimit.LimitConcurrency(grpclimit.ConcurrencyConfig{Limiter: limiter}))
	server := grpc.NewServer(grpc.UnaryInterceptor(limit.Unary), grpc.StreamInterceptor(limit.Stream))
	testpb.RegisterTestServiceServer(server, service{})
	listener := mustSucceed(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	client := dialServer(t, listener.Addr().String())

	stream := mustSucceed(client.FullDuplexCall(t.Context()))
	require.NoError(t, stream.Send(&testpb.StreamingOutputCallRequest{}))
	mustSucceed(stream.Recv())
	assert.Equal(t, codes.Unavailable, callUnary(t.Context(), client).status.Code())
	assert.Equal(t, codes.Unavailable, callStream(t.Context(), client, 1).status.Code())

	require.NoError(t, stream.CloseSend())
	_, err := stream.Recv()
	require.Error(t, err)
	assert.Equal(t, codes.OK, callUnary(t.Context(), client).status.Code())
	assert.Panics(t, func() { interceptUnary(t.Context(), limit, "", func() error { panic("handler") }) })
	assert.Zero(t, limiter.InFlight())
}

func TestConcurrencyLimitWaitsForSelectedKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keyed := mustSucceed(concurrency.NewKeyed[string](concurrency.Config{Limit: 1}, 10))
		limit := mustSucceed(grpclimit.LimitConcurrency(grpclimit.ConcurrencyConfig{
			Select:  func(_ context.Context, method string) concurrency.Acquirer { return keyed.BindKey(method) },
			MaxWait: 2 * time.Second,
			Skip:    func(_ context.Context, method string) bool { return method == "skipped" },
		}))
		succeed := func() error { return nil }
		permit := mustSucceed(keyed.Acquire(t.Context(), "busy"))
		mustSucceed(keyed.Acquire(t.Context(), "skipped"))
		time.AfterFunc(3*time.Second, permit.Release)
		assert.Equal(t, codes.OK, interceptUnary(t.Context(), limit, "skipped", succeed))
		assert.Equal(t, codes.OK, interceptUnary(t.Context(), limit, "idle", succeed))
		assert.Equal(t, codes.Unavailable, interceptUnary(t.Context(), limit, "busy", succeed))
		assert.Equal(t, codes.OK, interceptUnary(t.Context(), limit, "busy", succeed))
	})
}

func TestConcurrencyLimitReportsTimeoutsAsDrops(t *testing.T) {
	for name, tc := range map[string]struct {
		cancelAfter time.Duration
		handlerErr  error
		isDrop      bool
	}{
		"client's timer": {cancelAfter: 990 * time.Millisecond, isDrop: true},
		"handler's code": {handlerErr: status.Error(codes.DeadlineExceeded, "backend"), isDrop: true},
		"early cancel":   {cancelAfter: time.Millisecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			limiter := mustSucceed(concurrency.NewAdaptive(concurrency.AdaptiveConfig{InitialLimit: 20}))
			limit := mustSucceed(grpclimit.LimitConcurrency(grpclimit.ConcurrencyConfig{Limiter: limiter}))
			for range 20 {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				interceptUnary(ctx, limit, "", func() error {
					synctest.Sleep(tc.cancelAfter)
					cancel()
					return tc.handlerErr
				})
			}
			assert.Equal(t, tc.isDrop, limiter.Limit() < 20, name)
		})
	}
}

func TestConcurrencyConfigNeedsOneLimiter(t *testing.T) {
	assert.ErrorContains(t, grpclimit.ConcurrencyConfig{Limiter: (*concurrency.Limiter)(nil)}.Validate(), "Limiter")
}

func TestConcurrencyLimitRejectsNilSelection(t *testing.T) {
	for _, selected := range []concurrency.Acquirer{nil, (*concurrency.Limiter)(nil)} {
		limit := mustSucceed(grpclimit.LimitConcurrency(grpclimit.ConcurrencyConfig{
			Select: func(context.Context, string) concurrency.Acquirer { return selected },
		}))
		assert.Equal(t, codes.Unavailable, interceptUnary(t.Context(), limit, "method", func() error { return nil }))
	}
}
