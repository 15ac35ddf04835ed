package weir_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/ringwindow"
)

func Example() {
	limiter, err := atomicbucket.New(atomicbucket.Config{Rate: weir.PerMinute(100), Burst: 2})
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		fmt.Println(limiter.Allow())
	}
	// Output:
	// true
	// true
	// false
}

func ExampleParseRate() {
	for _, text := range []string{"1,000 per day", "0.5/s", "5/fortnight"} {
		rate, err := weir.ParseRate(text)
		if err != nil {
			fmt.Println(err)
			continue
		}
		fmt.Println(rate.Count, rate.Per)
	}
	// Output:
	// 1000 24h0m0s
	// 1 2s
	// weir: rate "5/fortnight": unknown unit "fortnight": expected ns, us, ms, s, m, h, d, w, mo or y
}

// A gateway limits each client, and all clients together. A client that is over
// its own limit consumes nothing of the global one.
func ExampleAllKeyed_gateway() {
	perClient, err := atomicbucket.NewKeyed[string](atomicbucket.Config{Rate: weir.PerMinute(2)}, 100_000)
	if err != nil {
		log.Fatal(err)
	}
	global, err := ringwindow.NewSliding(ringwindow.SlidingConfig{Rate: weir.PerMinute(3)})
	if err != nil {
		log.Fatal(err)
	}
	gateway := weir.AllKeyed(perClient, weir.AnyKey[string](global))

	for _, client := range []string{"a", "a", "a", "b", "b"} {
		fmt.Println(client, gateway.Allow(client))
	}
	// Output:
	// a true
	// a true
	// a false
	// b true
	// b false
}

// A client of a language model is limited in requests and in tokens per minute. It
// waits for an estimate of the tokens, settles the difference from the reply, and
// pauses all its callers when the server sends Retry-After.
func Example_languageModelClient() {
	requests, err := atomicbucket.New(atomicbucket.Config{Rate: weir.PerMinute(500)})
	if err != nil {
		log.Fatal(err)
	}
	tokens, err := atomicbucket.New(atomicbucket.Config{Rate: weir.PerMinute(30_000)})
	if err != nil {
		log.Fatal(err)
	}
	type reply struct {
		usedTokens int
		retryAfter time.Duration // of a 429
	}

	limiter := weir.All(tokens, weir.MapCost(requests, func(int) int { return 1 }))
	complete := func(ctx context.Context, estimate int, send func() reply) error {
		for {
			if err := limiter.WaitN(ctx, estimate); err != nil {
				return err
			}
			r := send()
			requests.Pause(r.retryAfter)
			tokens.Charge(r.usedTokens - estimate) // each ignores a negative n
			tokens.Refund(estimate - r.usedTokens)
			if r.retryAfter == 0 {
				return nil
			}
		}
	}

	replies := []reply{{retryAfter: 20 * time.Millisecond}, {usedTokens: 20_000}}
	start := time.Now()
	err = complete(context.Background(), 4000, func() reply {
		next := replies[0]
		replies = replies[1:]
		return next
	})
	fmt.Println("error:", err)
	fmt.Println("obeyed Retry-After:", time.Since(start) >= 20*time.Millisecond)
	fmt.Println("20,000 more tokens available:", tokens.Peek(20_000).Allowed)
	// Output:
	// error: <nil>
	// obeyed Retry-After: true
	// 20,000 more tokens available: false
}

// Each user has a limit, within that of an organization, within a global one. A
// rejected request consumes none of the three.
func Example_organizations() {
	type user struct{ organization, name string }
	users, err := atomicbucket.NewKeyed[user](atomicbucket.Config{Rate: weir.PerHour(2)}, 100_000)
	if err != nil {
		log.Fatal(err)
	}
	organizations, err := atomicbucket.NewKeyed[string](atomicbucket.Config{Rate: weir.PerHour(3)}, 1000)
	if err != nil {
		log.Fatal(err)
	}
	global, err := atomicbucket.New(atomicbucket.Config{Rate: weir.PerHour(4)})
	if err != nil {
		log.Fatal(err)
	}
	limiter := weir.AllKeyed(
		weir.WithName("user", users),
		weir.WithName("organization", weir.MapKey(organizations, func(u user) string { return u.organization })),
		weir.WithName("global", weir.AnyKey[user](global)),
	)

	a1, a2, b1 := user{"a", "1"}, user{"a", "2"}, user{"b", "1"}
	for _, u := range []user{a1, a1, a1, a2, a2, b1, b1} {
		if limiter.Allow(u) {
			fmt.Println(u, "admitted")
			continue
		}
		for policy, decision := range weir.Inspect(limiter, u, 1) {
			if !decision.Allowed {
				fmt.Println(u, "rejected by", policy.Name, policy.Rate)
			}
		}
	}
	// Output:
	// {a 1} admitted
	// {a 1} admitted
	// {a 1} rejected by user 2/h
	// {a 2} admitted
	// {a 2} rejected by organization 3/h
	// {b 1} admitted
	// {b 1} rejected by global 4/h
}
