package httplimit_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/httplimit"
	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/concurrency"
	"github.com/weir/weir/leaky"
	"github.com/weir/weir/ringwindow"
)

// Each client address may make two requests an hour.
func Example() {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })

	clients, err := atomicbucket.NewKeyed[netip.Addr](atomicbucket.Config{Rate: weir.PerHour(2)}, 100_000)
	if err != nil {
		log.Fatal(err)
	}
	limit, err := httplimit.New(httplimit.Config{Limiter: weir.MapKey(clients, httplimit.ClientIP())})
	if err != nil {
		log.Fatal(err)
	}
	handler := limit(mux)

	for range 3 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code, w.Header().Get("RateLimit-Policy"))
	}
	// Output:
	// 200 "default";q=2;w=3600
	// 200 "default";q=2;w=3600
	// 429 "default";q=2;w=3600
}

// Behind a load balancer, name its network.
func ExampleClientIP() {
	key := httplimit.ClientIP(netip.MustParsePrefix("10.0.0.0/8"))

	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr = "10.0.0.7:50000"
	// The client forged the first address. The balancer added the second.
	r.Header.Set("X-Forwarded-For", "198.51.100.1, 192.0.2.1")
	fmt.Println(key(r))
	// Output: 192.0.2.1
}

// Behind nginx on a Unix socket, with "proxy_set_header X-Real-IP $remote_addr".
func ExampleNewClientIP() {
	key, err := httplimit.NewClientIP(httplimit.ClientIPConfig{TrustUnixSocket: true, Header: "X-Real-IP"})
	if err != nil {
		log.Fatal(err)
	}

	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr = "@"
	r.Header.Set("X-Real-IP", "192.0.2.1")
	fmt.Println(key(r))
	// Output: 192.0.2.1
}

// Two limits are one decision, so a rejected request consumes no daily quota.
func ExampleNew_severalLimits() {
	hourly, err := atomicbucket.NewKeyed[netip.Addr](atomicbucket.Config{Rate: weir.PerHour(1)}, 100_000)
	if err != nil {
		log.Fatal(err)
	}
	daily, err := ringwindow.NewKeyedFixed[netip.Addr](ringwindow.FixedConfig{Rate: weir.PerDay(10)}, 100_000)
	if err != nil {
		log.Fatal(err)
	}
	perClient := weir.AllKeyed(weir.WithName("hour", hourly), weir.WithName("day", daily))
	limit, err := httplimit.New(httplimit.Config{
		Limiter: weir.MapKey(perClient, httplimit.ClientIP()),
		Skip:    func(r *http.Request) bool { return r.URL.Path == "/healthz" },
		Refuse: func(w http.ResponseWriter, r *http.Request, _ weir.Decision) {
			policy, _ := httplimit.GetRejectingPolicy(r)
			http.Error(w, "exceeded the limit per "+policy.Name, http.StatusTooManyRequests)
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	handler := limit(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "done") }))

	for _, path := range []string{"/", "/", "/healthz"} {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Printf("[%s] %s", w.Header().Get("RateLimit-Policy"), w.Body)
	}
	// Output:
	// ["hour";q=1;w=3600, "day";q=10;w=86400] done
	// ["hour";q=1;w=3600, "day";q=10;w=86400] exceeded the limit per hour
	// [] done
}

// An export costs ten times what other requests do, and rejections are JSON.
func ExampleNew_costs() {
	bucket, err := atomicbucket.New(atomicbucket.Config{Rate: weir.PerHour(15)})
	if err != nil {
		log.Fatal(err)
	}
	limit, err := httplimit.New(httplimit.Config{
		Limiter: weir.MapCostKeyed(weir.AnyKey[*http.Request](bucket), func(r *http.Request, n int) int {
			if r.URL.Path == "/export" {
				return 10 * n
			}
			return n
		}),
		Refuse: func(w http.ResponseWriter, _ *http.Request, d weir.Decision) {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusTooManyRequests)
			fmt.Fprintf(w, `{"remaining": %d}`, d.Remaining)
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	handler := limit(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "done") }))

	for _, path := range []string{"/export", "/export", "/"} {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Println(w.Code, w.Body)
	}
	// Output:
	// 200 done
	// 429 {"remaining": 5}
	// 200 done
}

func ExampleNewTransport() {
	bucket, err := atomicbucket.New(atomicbucket.Config{Rate: weir.PerHour(1)})
	if err != nil {
		log.Fatal(err)
	}

	transport, err := httplimit.NewTransport(bucket, http.DefaultTransport)
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: transport}

	api := httptest.NewServer(http.NotFoundHandler())
	defer api.Close()
	// The second request would wait an hour, so it fails immediately.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for range 2 {
		r, _ := http.NewRequestWithContext(ctx, http.MethodGet, api.URL, nil)
		resp, err := client.Do(r)
		if err == nil {
			resp.Body.Close()
		}
		fmt.Println("sent:", err == nil)
	}
	// Output:
	// sent: true
	// sent: false
}

// A crawler sends each host 10 requests a second, and obeys its Retry-After.
func ExampleNewKeyedTransport() {
	hosts, err := atomicbucket.NewKeyed[string](atomicbucket.Config{Rate: weir.PerSecond(10)}, 10_000)
	if err != nil {
		log.Fatal(err)
	}
	transport, err := httplimit.NewKeyedTransport(hosts, func(r *http.Request) string { return r.URL.Host }, nil)
	if err != nil {
		log.Fatal(err)
	}
	transport.MaxRetryAfter = 5 * time.Minute
	client := &http.Client{Transport: transport, Timeout: time.Minute}

	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "120")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer api.Close()
	// The second request would be held past the client's timeout.
	for range 2 {
		resp, err := client.Get(api.URL)
		if err == nil {
			resp.Body.Close()
		}
		fmt.Println("sent:", err == nil)
	}
	// Output:
	// sent: true
	// sent: false
}

// Requests reach a fragile backend 10 ms apart, and up to 200 are queued.
func ExampleSmooth() {
	backend := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { fmt.Println("serving", r.URL) })

	queue, err := leaky.New(leaky.Config{Rate: weir.PerSecond(100), Capacity: 200})
	if err != nil {
		log.Fatal(err)
	}
	smooth, err := httplimit.Smooth(httplimit.SmoothConfig{Bucket: queue})
	if err != nil {
		log.Fatal(err)
	}
	handler := smooth(backend)

	for _, path := range []string{"/now", "/10ms-later"} {
		handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil))
	}
	// Output:
	// serving /now
	// serving /10ms-later
}

func ExampleLimitConcurrency() {
	backend := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { fmt.Println("serving", r.URL) })

	limiter, err := concurrency.NewAdaptive(concurrency.AdaptiveConfig{})
	if err != nil {
		log.Fatal(err)
	}
	shed, err := httplimit.LimitConcurrency(httplimit.ConcurrencyConfig{Limiter: limiter})
	if err != nil {
		log.Fatal(err)
	}
	handler := http.TimeoutHandler(shed(backend), 5*time.Second, "")

	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/report", nil))
	// Output: serving /report
}
