package fleet_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/grpclimit"
	"github.com/weir/weir/adapter/redislimit"
)

// Two servers allow a client two calls an hour between them.
func Example() {
	store := must(miniredis.Run())
	defer store.Close()
	client := redis.NewClient(&redis.Options{Addr: store.Addr()})
	defer client.Close()

	var servers []healthpb.HealthClient
	for range 2 {
		limiter := must(redislimit.NewBucket(client, redislimit.BucketConfig{Name: "api", Rate: weir.PerHour(2)}))
		limit := must(grpclimit.New(grpclimit.Config{Decide: grpclimit.ByRemoteKey(limiter.Decide, grpclimit.PeerIP)}))
		server := grpc.NewServer(grpc.UnaryInterceptor(limit.Unary), grpc.StreamInterceptor(limit.Stream))
		defer server.Stop()

		healthpb.RegisterHealthServer(server, health.NewServer())
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		go func() { _ = server.Serve(listener) }()
		conn := must(grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())))
		defer conn.Close()
		servers = append(servers, healthpb.NewHealthClient(conn))
	}

	for call := range 3 {
		_, err := servers[call%2].Check(context.Background(), &healthpb.HealthCheckRequest{})
		fmt.Println(status.Code(err))
	}
	// Output:
	// OK
	// OK
	// ResourceExhausted
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
