package redislimit_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/httplimit"
	"github.com/weir/weir/adapter/redislimit"
	"github.com/weir/weir/atomicbucket"
)

// newExampleClient replaces redis.NewClient with the address of your server.
func newExampleClient() (client *redis.Client, stop func()) {
	server, err := miniredis.Run()
	if err != nil {
		panic(err)
	}
	client = redis.NewClient(&redis.Options{Addr: server.Addr()})
	return client, func() {
		client.Close()
		server.Close()
	}
}

func Example() {
	client, stop := newExampleClient()
	defer stop()

	limiter, err := redislimit.NewBucket(client, redislimit.BucketConfig{Name: "api", Rate: weir.PerHour(2)})
	if err != nil {
		panic(err)
	}
	for range 3 {
		d, err := limiter.Decide(context.Background(), "alice", 1)
		if err != nil {
			panic(err) // no decision: choose whether to serve
		}
		fmt.Println(d.Allowed, d.Remaining, d.RetryAfter.Round(time.Minute))
	}
	// Output:
	// true 1 0s
	// true 0 0s
	// false 0 30m0s
}

// The middleware responds to a rejection with 429, and to an outage with 503.
func Example_http() {
	client, stop := newExampleClient()
	defer stop()
	limiter, err := redislimit.NewBucket(client, redislimit.BucketConfig{Name: "api", Rate: weir.PerHour(1)})
	if err != nil {
		panic(err)
	}

	limit, err := httplimit.New(httplimit.Config{Decide: httplimit.ByRemoteKey(limiter.Decide, httplimit.ClientIP())})
	if err != nil {
		panic(err)
	}
	handler := limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	get := func() int {
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
		return response.Code
	}
	fmt.Println(get(), get())
	stop()
	fmt.Println(get())
	// Output:
	// 200 429
	// 503
}

// Each of four nodes enforces its quarter of the limit while the server is down.
func Example_fallback() {
	client, stop := newExampleClient()
	stop()
	outages := make(chan error, 1)

	local, err := atomicbucket.NewKeyed[string](atomicbucket.Config{Rate: weir.PerMinute(25)}, 100_000)
	if err != nil {
		panic(err)
	}
	limiter, err := redislimit.NewBucket(client, redislimit.BucketConfig{
		Name:     "api",
		Rate:     weir.PerMinute(100),
		Fallback: local,
		OnOutage: func(err error) { outages <- err },
	})
	if err != nil {
		panic(err)
	}

	d, err := limiter.Decide(context.Background(), "alice", 1)
	fmt.Println(d.Allowed, d.Remaining, err)
	fmt.Println(errors.Is(<-outages, redislimit.ErrUnavailable))
	// Output:
	// true 24 <nil>
	// true
}

// A quota that resets on the 1st of each month, at midnight in New York.
func ExampleNewWindow() {
	client, stop := newExampleClient()
	defer stop()

	quota, err := redislimit.NewWindow(client, redislimit.WindowConfig{
		Name:     "exports",
		Rate:     weir.PerMonth(1000),
		TimeZone: "America/New_York",
	})
	if err != nil {
		panic(err)
	}
	d, err := quota.Decide(context.Background(), "alice", 250)
	fmt.Println(d.Allowed, d.Remaining, err)
	// Output: true 750 <nil>
}

// The processes of an LLM client share a token limit. Each request waits for its
// estimate, and settles the difference when the response reports the actual cost.
func ExampleBucket_Charge() {
	client, stop := newExampleClient()
	defer stop()
	tokens, err := redislimit.NewBucket(client, redislimit.BucketConfig{Name: "llm", Rate: weir.PerDay(1000)})
	if err != nil {
		panic(err)
	}

	complete := func(ctx context.Context, estimate int, callModel func() int) error {
		err := tokens.WaitN(ctx, "model", estimate)
		if err != nil {
			return err
		}
		actual := callModel()
		if actual > estimate {
			return tokens.Charge(ctx, "model", actual-estimate)
		}
		return tokens.Refund(ctx, "model", estimate-actual)
	}

	for _, actual := range []int{100, 700} {
		err := complete(context.Background(), 400, func() int { return actual })
		d, _ := tokens.Peek(context.Background(), "model", 0)
		fmt.Println(d.Remaining, err)
	}
	// Output:
	// 900 <nil>
	// 200 <nil>
}

// One limit on all traffic, with few of the calls going to the server.
func ExampleNewLeased() {
	client, stop := newExampleClient()
	defer stop()

	limiter, err := redislimit.NewLeased(client, redislimit.BucketConfig{Name: "ingest", Rate: weir.PerSecond(1_000_000)})
	if err != nil {
		panic(err)
	}
	admitted := 0
	for range 100_000 {
		if d, err := limiter.Decide(context.Background(), "", 1); err == nil && d.Allowed {
			admitted++
		}
	}
	fmt.Println(admitted)
	// Output: 100000
}
