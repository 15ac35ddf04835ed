package atomicbucket_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
)

func Example() {
	bucket, err := atomicbucket.New(atomicbucket.Config{Rate: weir.PerMinute(6), Burst: 2})
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		d := bucket.Decide(1)
		fmt.Println(d.Allowed, d.Remaining, d.RetryAfter.Round(10*time.Second))
	}
	// Output:
	// true 1 0s
	// true 0 0s
	// false 0 10s
}

// A client of a language model learns a call's cost only from the reply. It
// waits for an estimate, and settles the difference afterwards.
func Example_languageModel() {
	tokens, err := atomicbucket.New(atomicbucket.Config{Rate: weir.PerHour(10_000)})
	if err != nil {
		log.Fatal(err)
	}
	complete := func(ctx context.Context, estimate int, call func() (used int)) error {
		if err := tokens.WaitN(ctx, estimate); err != nil {
			return err
		}
		if used := call(); used > estimate {
			tokens.Charge(used - estimate)
		} else {
			tokens.Refund(estimate - used)
		}
		return nil
	}

	for _, used := range []int{1000, 6000} {
		err := complete(context.Background(), 4000, func() int { return used })
		fmt.Println(err, "thousands left:", tokens.Peek(0).Remaining/1000)
	}
	// Output:
	// <nil> thousands left: 9
	// <nil> thousands left: 3
}

// A packet loop acquires tokens for a whole batch with one clock read, and drops the rest.
func ExampleBucket_AllowUpTo() {
	packets, err := atomicbucket.New(atomicbucket.Config{Rate: weir.PerMinute(1), Burst: 100})
	if err != nil {
		log.Fatal(err)
	}
	batch := make([][]byte, 64)
	for range 3 {
		forward := batch[:packets.AllowUpTo(len(batch))]
		fmt.Println("forwarded", len(forward))
	}
	// Output:
	// forwarded 64
	// forwarded 36
	// forwarded 0
}

// A service reloads its limit from JSON. A bad file leaves the old limit in force.
func ExampleBucket_Reconfigure() {
	bucket, err := atomicbucket.New(atomicbucket.Config{Rate: weir.PerHour(10)})
	if err != nil {
		log.Fatal(err)
	}
	reload := func(file []byte) error {
		var cfg atomicbucket.Config
		if err := json.Unmarshal(file, &cfg); err != nil {
			return err
		}
		return bucket.Reconfigure(cfg)
	}

	bucket.AllowN(4)
	fmt.Println(reload([]byte(`{"rate": "100 per day", "burst": 50}`)))
	fmt.Println(reload([]byte(`{"rate": "1/s", "burst": -1}`)))
	fmt.Println(bucket.Config().Rate, bucket.Peek(0).Remaining)
	// Output:
	// <nil>
	// atomicbucket: invalid Burst -1: must be at least 0
	// 100/d 46
}

func ExampleBucket_Reserve() {
	bucket, err := atomicbucket.New(atomicbucket.Config{Rate: weir.PerMinute(1)})
	if err != nil {
		log.Fatal(err)
	}
	bucket.Allow()
	reservation, err := bucket.Reserve(1, time.Hour)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("due in", reservation.Delay().Round(time.Minute))
	reservation.Cancel()
	// Output: due in 1m0s
}

func ExampleNewSharded() {
	requests, err := atomicbucket.NewSharded(atomicbucket.Config{Rate: weir.PerSecond(5_000_000), Burst: 100_000})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(requests.Allow())
	// Output: true
}
