package frameworks_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/weir/weir"
)

var errorWriter = connecthttp.NewErrorWriter()

// rejectRPC is a Config.Refuse that answers in the caller's RPC protocol. Clients
// report a plain 429 as "unavailable", which they cannot tell from an outage.
func rejectRPC(w http.ResponseWriter, r *http.Request, _ weir.Decision) {
	rejection := connect.NewError(connect.CodeResourceExhausted, "rate limit exceeded")
	_ = errorWriter.Write(w, r, rejection) // fails only if the client has disconnected
}

// pingSpec and the method in startPingServer stand for generated code.
var pingSpec = connect.Spec{StreamType: connect.StreamTypeUnary, Procedure: "/example.PingService/Ping"}

func startPingServer(limit func(http.Handler) http.Handler) *httptest.Server {
	service := connect.NewServer()
	service.Register(connect.Method{Spec: pingSpec, Handler: func(_ context.Context, _ connect.Spec, stream connect.ServerStream) error {
		err := stream.Receive(&emptypb.Empty{})
		if err != nil {
			return err
		}
		return stream.Send(&emptypb.Empty{})
	}})
	mux := http.NewServeMux()
	connecthttp.Mount(mux, service)

	server := httptest.NewUnstartedServer(limit(mux))
	server.EnableHTTP2 = true
	server.StartTLS()
	return server
}

func callPing(ctx context.Context, server *httptest.Server, options ...connecthttp.Option) error {
	client := connect.NewClient(connecthttp.NewTransport(server.Client(), server.URL, options...))
	return client.CallUnary(ctx, pingSpec, &emptypb.Empty{}, &emptypb.Empty{})
}

func Example_connect() {
	server := startPingServer(newLimit(rejectRPC))
	defer server.Close()

	for range 2 {
		fmt.Println(callPing(context.Background(), server))
	}
	// Output:
	// <nil>
	// resource_exhausted: rate limit exceeded
}

func TestConnectRejectsWithResourceExhaustedInEveryProtocol(t *testing.T) {
	for protocol, options := range map[string][]connecthttp.Option{
		"Connect":  nil,
		"gRPC":     {connecthttp.WithGRPC()},
		"gRPC-Web": {connecthttp.WithGRPCWeb()},
	} {
		for expected, refuse := range map[connect.Code]func(http.ResponseWriter, *http.Request, weir.Decision){
			connect.CodeResourceExhausted: rejectRPC,
			connect.CodeUnavailable:       nil, // the reason for rejectRPC
		} {
			server := startPingServer(newLimit(refuse))
			t.Cleanup(server.Close)
			require.NoError(t, callPing(t.Context(), server, options...), protocol)
			assert.Equal(t, expected, connect.CodeOf(callPing(t.Context(), server, options...)), protocol)
		}
	}
}
