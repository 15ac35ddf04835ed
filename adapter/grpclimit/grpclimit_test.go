package grpclimit_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/grpclimit"
	"github.com/weir/weir/atomicbucket"
)

const pushbackTrailer = "grpc-retry-pushback-ms"

// The backoff is so long that only the server's pushback can cause a retry.
var withRetryPolicy = grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "retryPolicy": {
	"maxAttempts": 2, "initialBackoff": "86400s", "maxBackoff": "86400s", "backoffMultiplier": 1,
	"retryableStatusCodes": ["RESOURCE_EXHAUSTED"]}}]}`)

func mustSucceed[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// service treats any error as the end of a stream, even twice.
type service struct {
	testpb.UnimplementedTestServiceServer
}

func (service) EmptyCall(context.Context, *testpb.Empty) (*testpb.Empty, error) {
	return &testpb.Empty{}, nil
}

func (service) FullDuplexCall(stream testpb.TestService_FullDuplexCallServer) error {
	for failures := 0; failures < 2; {
		_, err := stream.Recv()
		if err != nil {
			failures++
			continue
		}
		err = stream.Send(&testpb.StreamingOutputCallResponse{})
		if err != nil {
			return err
		}
	}
	return nil
}

func startServerOn(t *testing.T, listener net.Listener, limits ...grpclimit.Config) {
	var options []grpc.ServerOption
	for _, cfg := range limits {
		limit := mustSucceed(grpclimit.New(cfg))
		options = append(options, grpc.ChainUnaryInterceptor(limit.Unary), grpc.ChainStreamInterceptor(limit.Stream))
	}
	server := grpc.NewServer(options...)
	testpb.RegisterTestServiceServer(server, service{})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
}

// startServer starts a server on loopback behind limits, and returns its address.
func startServer(t *testing.T, limits ...grpclimit.Config) string {
	listener := mustSucceed(net.Listen("tcp", "127.0.0.1:0"))
	startServerOn(t, listener, limits...)
	return listener.Addr().String()
}

func dialServer(t *testing.T, addr string, options ...grpc.DialOption) testpb.TestServiceClient {
	options = append(options, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	conn := mustSucceed(grpc.NewClient("passthrough:///"+addr, options...))
	t.Cleanup(func() { conn.Close() })
	return testpb.NewTestServiceClient(conn)
}

type callResult struct {
	status     *status.Status
	trailer    metadata.MD
	replyCount int
}

func callUnary(ctx context.Context, client testpb.TestServiceClient) (r callResult) {
	_, err := client.EmptyCall(ctx, &testpb.Empty{}, grpc.Trailer(&r.trailer))
	r.status = status.Convert(err)
	return r
}

// callStream sends n messages on one stream and reads it to its end.
func callStream(ctx context.Context, client testpb.TestServiceClient, n int) (r callResult) {
	stream := mustSucceed(client.FullDuplexCall(ctx))
	for range n {
		_ = stream.Send(&testpb.StreamingOutputCallRequest{}) // Recv has the status
	}
	_ = stream.CloseSend()
	_, err := stream.Recv()
	for ; err == nil; _, err = stream.Recv() {
		r.replyCount++
	}
	if !errors.Is(err, io.EOF) {
		r.status = status.Convert(err)
	}
	r.trailer = stream.Trailer()
	return r
}

func newConstantDecide(d weir.Decision, err error) func(context.Context, string) (weir.Decision, error) {
	return func(context.Context, string) (weir.Decision, error) { return d, err }
}

// newStoppedConfig admits n and then rejects, on a stopped clock.
func newStoppedConfig(n int) atomicbucket.Config {
	return atomicbucket.Config{Rate: weir.PerSecond(1), Burst: n, Clock: func() time.Duration { return 0 }}
}

func TestRejectionCarriesDelay(t *testing.T) {
	for wait, expected := range map[time.Duration]string{
		1:                    "1",
		time.Second:          "1000",
		time.Second + 1:      "1001",
		365 * 24 * time.Hour: "2147483647",
		weir.Never:           "-1",
	} {
		rejecting := grpclimit.Config{Decide: newConstantDecide(weir.Decision{RetryAfter: wait}, nil)}
		client := dialServer(t, startServer(t, rejecting, rejecting))
		for _, actual := range []callResult{callUnary(t.Context(), client), callStream(t.Context(), client, 1)} {
			assert.Equal(t, codes.ResourceExhausted, actual.status.Code())
			assert.Equal(t, []string{expected}, actual.trailer[pushbackTrailer])
			details := actual.status.Details()
			if wait == weir.Never {
				assert.Empty(t, details)
			} else if assert.Len(t, details, 1) {
				assert.Equal(t, wait, details[0].(*errdetails.RetryInfo).GetRetryDelay().AsDuration())
			}
		}
	}
}

func TestClientRetriesAfterPushback(t *testing.T) {
	// The bucket's clock starts at the first rejection, however slow the machine.
	var rejectedAt atomic.Pointer[time.Time]
	bucket := mustSucceed(atomicbucket.New(atomicbucket.Config{Rate: weir.Every(50 * time.Millisecond), Clock: func() time.Duration {
		start := rejectedAt.Load()
		if start != nil {
			return time.Since(*start)
		}
		return 0
	}}))
	require.True(t, bucket.Allow())
	client := dialServer(t, startServer(t, grpclimit.Config{
		Decide:  grpclimit.Global(bucket),
		Observe: func(context.Context, string, weir.Decision, error) { rejectedAt.CompareAndSwap(nil, new(time.Now())) },
	}), withRetryPolicy)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, callUnary(ctx, client).status.Err())
}

func TestClientWaitsExactPushback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := bufconn.Listen(1 << 16)
		bucket := mustSucceed(atomicbucket.New(atomicbucket.Config{Rate: weir.Every(1500 * time.Microsecond)}))
		startServerOn(t, listener,
			grpclimit.Config{Decide: newConstantDecide(weir.Decision{Allowed: true}, nil)},
			grpclimit.Config{Decide: grpclimit.Global(bucket)})
		client := dialServer(t, "pipe", withRetryPolicy, grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return listener.DialContext(ctx)
		}))
		start := time.Now()
		require.NoError(t, callUnary(t.Context(), client).status.Err())
		require.NoError(t, callUnary(t.Context(), client).status.Err())
		assert.Equal(t, 2*time.Millisecond, time.Since(start))
		assert.Equal(t, 1, callStream(t.Context(), client, 1).replyCount)
		assert.Equal(t, 4*time.Millisecond, time.Since(start))
	})
}

func TestInterceptorObservesAndAppliesEachOutcome(t *testing.T) {
	outage := errors.New("secret host is down")
	for name, c := range map[string]struct {
		cfg      grpclimit.Config
		decision weir.Decision
		err      error
		expected codes.Code
	}{
		"admitted":            {decision: weir.Decision{Allowed: true, Remaining: 3}},
		"rejected":            {expected: codes.ResourceExhausted},
		"error":               {decision: weir.Decision{Allowed: true}, err: outage, expected: codes.Unavailable},
		"fail open, error":    {cfg: grpclimit.Config{FailOpen: true}, err: outage},
		"fail open, rejected": {cfg: grpclimit.Config{FailOpen: true}, expected: codes.ResourceExhausted},
		"dry run, rejected":   {cfg: grpclimit.Config{DryRun: true}},
		"dry run, error":      {cfg: grpclimit.Config{DryRun: true}, err: outage},
	} {
		t.Run(name, func(t *testing.T) {
			observed := make(chan []any, 2)
			c.cfg.Decide = newConstantDecide(c.decision, c.err)
			c.cfg.Observe = func(_ context.Context, method string, d weir.Decision, err error) { observed <- []any{method, d, err} }
			actual := callUnary(t.Context(), dialServer(t, startServer(t, c.cfg)))
			assert.Equal(t, c.expected, actual.status.Code())
			assert.Equal(t, c.expected == codes.ResourceExhausted, len(actual.trailer[pushbackTrailer]) > 0)
			assert.NotContains(t, actual.status.Message(), "secret")
			require.Len(t, observed, 1)
			assert.Equal(t, []any{testpb.TestService_EmptyCall_FullMethodName, c.decision, c.err}, <-observed)
		})
	}
}

// An expiredContext has passed its deadline, but its timer has not yet fired.
type expiredContext struct{ context.Context }

func (expiredContext) Deadline() (time.Time, bool) { return time.Now(), true }

func TestEndedCallNeverFailsOpen(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	withDeadline, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	for _, c := range []struct {
		ctx      context.Context
		err      error
		expected codes.Code
	}{
		{cancelled, context.Canceled, codes.Canceled},
		{expiredContext{t.Context()}, os.ErrDeadlineExceeded, codes.DeadlineExceeded},
		{withDeadline, weir.ErrDeadline, codes.DeadlineExceeded},
	} {
		for _, failOpen := range []bool{false, true} {
			limit := mustSucceed(grpclimit.New(grpclimit.Config{Decide: newConstantDecide(weir.Decision{}, c.err), FailOpen: failOpen}))
			_, err := limit.Unary(c.ctx, nil, &grpc.UnaryServerInfo{}, func(context.Context, any) (any, error) { return nil, nil })
			assert.Equal(t, c.expected, status.Code(err), "%v, FailOpen %v", c.err, failOpen)
		}
	}
}

func TestRejectionForbidsRetryPastDeadline(t *testing.T) {
	bucket := mustSucceed(atomicbucket.New(atomicbucket.Config{Rate: weir.PerHour(1)}))
	require.True(t, bucket.Allow())
	client := dialServer(t, startServer(t, grpclimit.Config{Decide: grpclimit.Global(bucket)}), withRetryPolicy)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	for _, actual := range []callResult{callUnary(ctx, client), callStream(ctx, client, 1)} {
		assert.Equal(t, codes.ResourceExhausted, actual.status.Code())
		assert.Equal(t, []string{"-1"}, actual.trailer[pushbackTrailer])
		assert.Len(t, actual.status.Details(), 1)
	}
}

// uploadService records the size of each message, and sends nothing until the end.
type uploadService struct {
	testpb.UnimplementedTestServiceServer
	receivedSizes []int
}

func (s *uploadService) StreamingInputCall(stream testpb.TestService_StreamingInputCallServer) error {
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return stream.SendAndClose(&testpb.StreamingInputCallResponse{})
		}
		if err != nil {
			return err
		}
		s.receivedSizes = append(s.receivedSizes, len(message.GetPayload().GetBody()))
	}
}

// uploadSizes sends a message of each size from a retrying client, in a
// synctest bubble, and returns the sizes that the handler received.
func uploadSizes(t *testing.T, cfg grpclimit.Config, sizes ...int) ([]int, codes.Code) {
	listener, service := bufconn.Listen(1<<16), &uploadService{}
	server := grpc.NewServer(grpc.StreamInterceptor(mustSucceed(grpclimit.New(cfg)).Stream))
	testpb.RegisterTestServiceServer(server, service)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	client := dialServer(t, "pipe", withRetryPolicy, grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		return listener.DialContext(ctx)
	}))
	stream := mustSucceed(client.StreamingInputCall(t.Context()))
	for _, size := range sizes {
		_ = stream.Send(&testpb.StreamingInputCallRequest{Payload: &testpb.Payload{Body: make([]byte, size)}}) // CloseAndRecv has the status
	}
	_, err := stream.CloseAndRecv()
	synctest.Wait()
	return service.receivedSizes, status.Code(err)
}

func TestRejectedStreamIsNotReplayed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := mustSucceed(atomicbucket.New(atomicbucket.Config{Rate: weir.PerSecond(1), Burst: 3}))
		received, code := uploadSizes(t, grpclimit.Config{Decide: grpclimit.Global(bucket), PerMessage: true}, 1, 2, 3, 4, 5)
		assert.Equal(t, []int{1, 2, 3}, received)
		assert.Equal(t, codes.ResourceExhausted, code)
	})
}

func TestCostAppliesToEachMessage(t *testing.T) {
	for _, c := range []struct {
		sizes, expectedSizes []int
		expectedCost         int
	}{
		{nil, nil, 2},
		{[]int{1, 1, 0}, []int{1, 1, 0}, 3},
		{[]int{6, 4, 1}, []int{6, 4}, 10},
		{[]int{11}, nil, 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			bucket := mustSucceed(atomicbucket.New(newStoppedConfig(10)))
			received, code := uploadSizes(t, grpclimit.Config{
				Decide:     grpclimit.Global(bucket),
				PerMessage: true,
				Cost: func(_ context.Context, _ string, message any) int {
					if message == nil {
						return 2
					}
					return len(message.(*testpb.StreamingInputCallRequest).GetPayload().GetBody())
				},
			}, c.sizes...)
			assert.Equal(t, c.expectedSizes, received)
			assert.Equal(t, len(received) == len(c.sizes), code == codes.OK)
			assert.Equal(t, 10-c.expectedCost, bucket.Peek(0).Remaining)
		})
	}
}

func TestCostReachesEveryDecide(t *testing.T) {
	keyed := mustSucceed(atomicbucket.NewKeyed[string](newStoppedConfig(10), 10))
	const method = testpb.TestService_EmptyCall_FullMethodName
	for name, decide := range map[string]func(context.Context, string) (weir.Decision, error){
		"Global": grpclimit.Global(weir.BindKey(keyed, method)),
		"ByKey":  grpclimit.ByKey(keyed, grpclimit.Method),
		"ByRemoteKey": grpclimit.ByRemoteKey(func(_ context.Context, key string, n int) (weir.Decision, error) {
			return keyed.Decide(key, n), nil
		}, grpclimit.Method),
	} {
		remaining := keyed.Peek(method, 0).Remaining
		client := dialServer(t, startServer(t, grpclimit.Config{Decide: decide, Cost: func(_ context.Context, _ string, message any) int {
			assert.IsType(t, &testpb.Empty{}, message)
			return 3
		}}))
		require.NoError(t, callUnary(t.Context(), client).status.Err(), name)
		assert.Equal(t, remaining-3, keyed.Peek(method, 0).Remaining, name)
	}
}

func TestSkipBypassesDecision(t *testing.T) {
	for _, skippedMethod := range []string{testpb.TestService_EmptyCall_FullMethodName, testpb.TestService_FullDuplexCall_FullMethodName} {
		client := dialServer(t, startServer(t, grpclimit.Config{
			Decide:     newConstantDecide(weir.Decision{}, nil),
			PerMessage: true,
			Skip:       func(_ context.Context, method string) bool { return method == skippedMethod },
			Observe: func(_ context.Context, method string, _ weir.Decision, _ error) {
				assert.NotEqual(t, skippedMethod, method)
			},
		}))
		isUnarySkipped := skippedMethod == testpb.TestService_EmptyCall_FullMethodName
		assert.Equal(t, isUnarySkipped, callUnary(t.Context(), client).status.Code() == codes.OK)
		assert.Equal(t, !isUnarySkipped, callStream(t.Context(), client, 3).replyCount == 3)
	}
}

func TestStreamCostsOneOrMessageCount(t *testing.T) {
	for _, c := range []struct {
		perMessage     bool
		messages, cost int
	}{{false, 5, 1}, {true, 0, 1}, {true, 1, 1}, {true, 5, 5}} {
		bucket := mustSucceed(atomicbucket.New(newStoppedConfig(5)))
		client := dialServer(t, startServer(t, grpclimit.Config{Decide: grpclimit.Global(bucket), PerMessage: c.perMessage}))
		actual := callStream(t.Context(), client, c.messages)
		require.NoError(t, actual.status.Err())
		assert.Equal(t, c.messages, actual.replyCount)
		assert.Equal(t, 5-c.cost, bucket.Peek(0).Remaining, "%+v", c)
	}
}

func TestRejectedMessageFailsStreamOnce(t *testing.T) {
	for _, bursts := range [][]int{{3}, {3, 3}, {3, 4}, {4, 3}} {
		var limits []grpclimit.Config
		for _, burst := range bursts {
			limits = append(limits, grpclimit.Config{Decide: grpclimit.Global(mustSucceed(atomicbucket.New(newStoppedConfig(burst)))), PerMessage: true})
		}
		actual := callStream(t.Context(), dialServer(t, startServer(t, limits...)), 10)
		assert.Equal(t, 3, actual.replyCount, bursts)
		assert.Equal(t, codes.ResourceExhausted, actual.status.Code(), bursts)
		assert.Equal(t, []string{"1000"}, actual.trailer[pushbackTrailer], bursts)
	}
}

func newKeyedConfig[K comparable](key func(context.Context, string) K) grpclimit.Config {
	return grpclimit.Config{Decide: grpclimit.ByKey(mustSucceed(atomicbucket.NewKeyed[K](newStoppedConfig(1), 100)), key)}
}

func TestKeyedByMethod(t *testing.T) {
	client := dialServer(t, startServer(t, newKeyedConfig(grpclimit.Method)))
	assert.Equal(t, codes.OK, callUnary(t.Context(), client).status.Code())
	assert.Equal(t, codes.ResourceExhausted, callUnary(t.Context(), client).status.Code())
	assert.Equal(t, codes.OK, callStream(t.Context(), client, 1).status.Code())
}

func TestKeyedByPeerAcrossConnections(t *testing.T) {
	addr := startServer(t, newKeyedConfig(grpclimit.PeerIP))
	assert.Equal(t, codes.OK, callUnary(t.Context(), dialServer(t, addr)).status.Code())
	assert.Equal(t, codes.ResourceExhausted, callUnary(t.Context(), dialServer(t, addr)).status.Code())
}

func TestKeyedByMetadata(t *testing.T) {
	client := dialServer(t, startServer(t, newKeyedConfig(grpclimit.Metadata("Tenant"))))
	admitted := func(pairs ...string) bool {
		return callUnary(metadata.AppendToOutgoingContext(t.Context(), pairs...), client).status.Err() == nil
	}
	assert.True(t, admitted("tenant", "a"))
	assert.False(t, admitted("tenant", "a", "tenant", "b"))
	assert.True(t, admitted("tenant", "b"))
	assert.True(t, admitted())
	assert.False(t, admitted())
}

func TestPeerIPNormalizesAddress(t *testing.T) {
	for addr, expected := range map[net.Addr]string{
		net.TCPAddrFromAddrPort(netip.MustParseAddrPort("[::ffff:192.0.2.1]:1")):   "192.0.2.1",
		net.TCPAddrFromAddrPort(netip.MustParseAddrPort("[2001:db8::1:2%zone]:1")): "2001:db8::",
		net.TCPAddrFromAddrPort(netip.MustParseAddrPort("[64:ff9b::192.0.2.1]:1")): "192.0.2.1",
		&net.UnixAddr{Name: "@"}: "invalid IP",
		nil:                      "invalid IP",
	} {
		assert.Equal(t, expected, grpclimit.PeerIP(peer.NewContext(t.Context(), &peer.Peer{Addr: addr}), "").String())
	}
	assert.Zero(t, grpclimit.PeerIP(t.Context(), ""))
}

func TestByRemoteKeyPassesContextAndKey(t *testing.T) {
	ctx := peer.NewContext(t.Context(), &peer.Peer{Addr: &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)}})
	remote := func(actual context.Context, key string, n int) (weir.Decision, error) {
		assert.Same(t, ctx, actual)
		return weir.Decision{}, fmt.Errorf("%d from %s", n, key)
	}
	_, err := grpclimit.ByRemoteKey(remote, grpclimit.PeerIP)(ctx, "/a/b")
	require.EqualError(t, err, "1 from 192.0.2.1")
	_, err = grpclimit.ByRemoteKey(remote, grpclimit.Method)(ctx, "/a/b")
	require.EqualError(t, err, "1 from /a/b")
}

func TestNewRejectsNilDecide(t *testing.T) {
	for _, cfg := range []grpclimit.Config{
		{},
		{Decide: grpclimit.Global(nil)},
		{Decide: grpclimit.Global((*atomicbucket.Bucket)(nil))},
		{Decide: grpclimit.ByKey((*atomicbucket.Keyed[string])(nil), grpclimit.Method)},
		{Decide: grpclimit.ByKey(nil, grpclimit.Method)},
		{Decide: grpclimit.ByRemoteKey(nil, grpclimit.Method)},
	} {
		_, err := grpclimit.New(cfg)
		assert.ErrorContains(t, err, "Decide is nil")
	}
}
