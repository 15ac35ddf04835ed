package atomicbucket_test

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/clientkey"
	"github.com/weir/weir/atomicbucket"
)

// A customer that changes plan keeps its usage.
func ExampleKeyed_NewTier() {
	free, err := atomicbucket.NewKeyed[string](atomicbucket.Config{Rate: weir.PerDay(10)}, 100_000)
	if err != nil {
		log.Fatal(err)
	}
	pro, err := free.NewTier(atomicbucket.Config{Rate: weir.PerDay(100)})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(free.AllowN("customer-1", 10), free.Allow("customer-1"))
	fmt.Println(pro.Allow("customer-1"), pro.Peek("customer-1", 0).Remaining)
	// Output:
	// true false
	// true 89
}

// A crawler has a default delay between requests to one host, and a tier for each host
// whose robots.txt has a Crawl-delay. A request waits only for its own host.
func Example_crawler() {
	// A Count of 1 is also the Burst, so idle time never permits two requests together.
	defaultTier, err := atomicbucket.NewKeyed[string](atomicbucket.Config{Rate: weir.Rate{Count: 1, Per: 10 * time.Millisecond}}, 10_000)
	if err != nil {
		log.Fatal(err)
	}
	crawlDelays := map[string]time.Duration{"slow.example": 50 * time.Millisecond}
	tiersByHost := map[string]*atomicbucket.Keyed[string]{}
	for host, delay := range crawlDelays {
		tiersByHost[host], err = defaultTier.NewTier(atomicbucket.Config{Rate: weir.Rate{Count: 1, Per: delay}})
		if err != nil {
			log.Fatal(err)
		}
	}

	hosts, paths := []string{"fast.example", "slow.example"}, []string{"/", "/news", "/contact"}
	start, elapsed := time.Now(), make([]time.Duration, len(hosts))
	var workers sync.WaitGroup
	for i, host := range hosts {
		workers.Go(func() {
			tier := cmp.Or(tiersByHost[host], defaultTier)
			for range paths {
				err := tier.Wait(context.Background(), host)
				if err != nil {
					log.Fatal(err)
				}
				// Fetch the path here.
			}
			elapsed[i] = time.Since(start).Round(10 * time.Millisecond)
		})
	}
	workers.Wait()

	// Three requests are separated by two delays.
	fmt.Println(hosts[0], "took at least 20ms:", elapsed[0] >= 20*time.Millisecond)
	fmt.Println(hosts[1], "took at least 100ms:", elapsed[1] >= 100*time.Millisecond)
	// Output:
	// fast.example took at least 20ms: true
	// slow.example took at least 100ms: true
}

// A packet loop limits the bytes from each source address, with one call for each batch
// of packets. MaskAddr gives one key to both forms of an IPv4 address, and to each IPv6 /64.
func ExampleKeyed_AllowBatch() {
	limiter, err := atomicbucket.NewKeyed[netip.Addr](atomicbucket.Config{Rate: weir.PerHour(3000)}, 100_000)
	if err != nil {
		log.Fatal(err)
	}
	type packet struct {
		source    netip.Addr
		byteCount int
	}
	received := []packet{
		{netip.MustParseAddr("192.0.2.1"), 1400},
		{netip.MustParseAddr("192.0.2.1"), 1400},
		{netip.MustParseAddr("2001:db8::1"), 1400},
		{netip.MustParseAddr("192.0.2.1"), 1400},
		{netip.MustParseAddr("::ffff:192.0.2.1"), 1400}, // as a dual-stack socket reports it
		{netip.MustParseAddr("192.0.2.1"), 100},
	}

	const batchSize = 4 // such as the number of messages in one recvmmsg call
	sources, costs, allowed := make([]netip.Addr, batchSize), make([]int, batchSize), make([]bool, batchSize)
	for packets := range slices.Chunk(received, batchSize) {
		n := len(packets)
		for i, p := range packets {
			sources[i], costs[i] = clientkey.MaskAddr(p.source, clientkey.DefaultIPv6PrefixBits), p.byteCount
		}
		allowedCount := limiter.AllowBatch(sources[:n], costs[:n], allowed[:n])
		fmt.Println("forwarded", allowedCount, "of", n, allowed[:n])
	}
	// Output:
	// forwarded 3 of 4 [true true true false]
	// forwarded 1 of 2 [false true]
}
