// This program uses the gRPC module as an outside module would.
package main

import (
	"context"
	"log"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/grpclimit"
	"github.com/weir/weir/atomicbucket"
)

func main() {
	limiter, err := atomicbucket.New(atomicbucket.Config{Rate: weir.PerHour(1)})
	if err != nil {
		log.Fatal(err)
	}
	limit, err := grpclimit.New(grpclimit.Config{Decide: grpclimit.Global(limiter)})
	if err != nil {
		log.Fatal(err)
	}
	echo := func(_ context.Context, request any) (any, error) { return request, nil }
	for _, expected := range []codes.Code{codes.OK, codes.ResourceExhausted} {
		_, err := limit.Unary(context.Background(), nil, &grpc.UnaryServerInfo{}, echo)
		if status.Code(err) != expected {
			log.Fatalf("Unary returned %v, expected code %v", err, expected)
		}
	}
}
