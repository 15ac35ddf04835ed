package concurrency_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/weir/weir/concurrency"
)

func ExampleNewKeyed() {
	exports, err := concurrency.NewKeyed[string](concurrency.Config{Limit: 1}, 1000)
	if err != nil {
		log.Fatal(err)
	}
	for _, tenant := range []string{"tenant-1", "tenant-1", "tenant-2"} {
		permit, ok := exports.TryAcquire(tenant)
		defer permit.Release()
		fmt.Println(tenant, ok)
	}
	// Output:
	// tenant-1 true
	// tenant-1 false
	// tenant-2 true
}

func queryBackend(ctx context.Context) error { return ctx.Err() }

func ExampleNewAdaptive() {
	limiter, err := concurrency.NewAdaptive(concurrency.AdaptiveConfig{})
	if err != nil {
		log.Fatal(err)
	}
	callBackend := func(ctx context.Context) error {
		permit, err := limiter.Acquire(ctx)
		if err != nil {
			return err
		}
		defer permit.Release()
		err = queryBackend(ctx)
		if errors.Is(err, context.DeadlineExceeded) {
			permit.Drop()
		}
		return err
	}
	fmt.Println(callBackend(context.Background()), limiter.InFlight())
	// Output: <nil> 0
}
