package peers_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/go-chi/httprate"
	sethvargohttp "github.com/sethvargo/go-limiter/httplimit"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/httplimit"
	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/bench/workload"
	"github.com/weir/weir/ringwindow"
)

const httpClientCount = 1000

// An httpWrapFunc puts a limit of rate per client address in front of next.
type httpWrapFunc func(b *testing.B, rate weir.Rate, next http.Handler) http.Handler

func newClientBuckets(b *testing.B, rate weir.Rate) weir.Keyed[netip.Addr] {
	clients, err := atomicbucket.NewKeyed[netip.Addr](atomicbucket.Config{Rate: rate}, 100*httpClientCount)
	require.NoError(b, err)
	return clients
}

func wrapWithConfig(b *testing.B, cfg httplimit.Config, next http.Handler) http.Handler {
	limit, err := httplimit.New(cfg)
	require.NoError(b, err)
	return limit(next)
}

func wrapWithDecide(b *testing.B, rate weir.Rate, next http.Handler) http.Handler {
	return wrapWithConfig(b, httplimit.Config{Decide: httplimit.ByKey(newClientBuckets(b, rate), httplimit.ClientIP()), Rate: rate}, next)
}

func wrapWithLimiter(b *testing.B, rate weir.Rate, next http.Handler) http.Handler {
	return wrapWithConfig(b, httplimit.Config{Limiter: weir.MapKey(newClientBuckets(b, rate), httplimit.ClientIP())}, next)
}

// wrapWithThreeLimits adds a daily limit per client and a limit per
// organization, neither of which is reached.
func wrapWithThreeLimits(b *testing.B, rate weir.Rate, next http.Handler) http.Handler {
	daily, err := ringwindow.NewKeyedFixed[netip.Addr](ringwindow.FixedConfig{Rate: weir.PerDay(100_000_000)}, 100*httpClientCount)
	require.NoError(b, err)
	organizations, err := atomicbucket.NewKeyed[string](atomicbucket.Config{Rate: weir.PerSecond(10_000_000)}, httpClientCount)
	require.NoError(b, err)
	perClient := weir.AllKeyed(weir.WithName("client", newClientBuckets(b, rate)), weir.WithName("day", daily))
	return wrapWithConfig(b, httplimit.Config{Limiter: weir.AllKeyed(
		weir.MapKey(perClient, httplimit.ClientIP()),
		weir.MapKey(weir.WithName("organization", organizations), func(r *http.Request) string { return r.Host }),
	)}, next)
}

// httpPeers lists each library's limit per client address, set up as its manual
// shows, with the response headers that it sends.
var httpPeers = []struct {
	impl string
	wrap httpWrapFunc
}{
	{"httprate", func(_ *testing.B, rate weir.Rate, next http.Handler) http.Handler {
		return httprate.LimitByIP(rate.Count, rate.Per)(next) //nolint:staticcheck // its successor needs a router's middleware too
	}},
	{"sethvargo", func(b *testing.B, rate weir.Rate, next http.Handler) http.Handler {
		store, err := memorystore.New(&memorystore.Config{Tokens: uint64(rate.Count), Interval: rate.Per})
		require.NoError(b, err)
		b.Cleanup(func() { require.NoError(b, store.Close(context.Background())) })
		limit, err := sethvargohttp.NewMiddleware(store, sethvargohttp.IPKeyFunc())
		require.NoError(b, err)
		return limit.Handle(next)
	}},
}

// What a middleware adds to a request is its time less that of impl=none. The
// peers have one limit in every benchmark.
func BenchmarkHTTPAdmit(b *testing.B)             { compareHTTPAdmit(b, wrapWithDecide) }
func BenchmarkHTTPReject(b *testing.B)            { compareHTTPReject(b, wrapWithDecide) }
func BenchmarkHTTPLimiterAdmit(b *testing.B)      { compareHTTPAdmit(b, wrapWithLimiter) }
func BenchmarkHTTPLimiterReject(b *testing.B)     { compareHTTPReject(b, wrapWithLimiter) }
func BenchmarkHTTPThreeLimitsAdmit(b *testing.B)  { compareHTTPAdmit(b, wrapWithThreeLimits) }
func BenchmarkHTTPThreeLimitsReject(b *testing.B) { compareHTTPReject(b, wrapWithThreeLimits) }

func compareHTTPAdmit(b *testing.B, wrap httpWrapFunc) {
	compareHTTP(b, wrap, weir.PerMinute(1_000_000), http.StatusOK)
}

func compareHTTPReject(b *testing.B, wrap httpWrapFunc) {
	compareHTTP(b, wrap, weir.PerDay(1), http.StatusTooManyRequests)
}

func compareHTTP(b *testing.B, wrap httpWrapFunc, rate weir.Rate, expectedStatus int) {
	next := statusHandler(http.StatusOK)
	workload.Run(b, "algo=http/impl=none", func(b *testing.B) { runHTTP(b, statusHandler(expectedStatus), expectedStatus) })
	workload.Run(b, "algo=http/impl=weir", func(b *testing.B) { runHTTP(b, wrap(b, rate, next), expectedStatus) })
	for _, peer := range httpPeers {
		workload.Run(b, "algo=http/impl="+peer.impl, func(b *testing.B) { runHTTP(b, peer.wrap(b, rate, next), expectedStatus) })
	}
}

// runHTTP times requests from known clients, and fails unless all get expectedStatus.
func runHTTP(b *testing.B, h http.Handler, expectedStatus int) {
	requests := make([]*http.Request, httpClientCount)
	for i := range requests {
		requests[i] = httptest.NewRequest(http.MethodGet, "/", nil)
		requests[i].RemoteAddr = fmt.Sprintf("198.18.%d.%d:%d", i/250, i%250, 40000+i)
		requests[i].Host = fmt.Sprintf("organization%d.example", i%100)
		h.ServeHTTP(httptest.NewRecorder(), requests[i])
	}
	var callerCount, unexpectedCount atomic.Int64
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		w := &httpResponse{header: http.Header{}}
		for i := callerCount.Add(1) * 379; pb.Next(); i++ {
			clear(w.header)
			w.status = 0
			h.ServeHTTP(w, requests[i%httpClientCount])
			if w.status != expectedStatus {
				unexpectedCount.Add(1)
			}
		}
	})
	require.Zero(b, unexpectedCount.Load(), "responses other than %d", expectedStatus)
}

// A statusHandler is a handler that only answers.
type statusHandler int

func (s statusHandler) ServeHTTP(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(int(s)) }

// An httpResponse keeps a server's own costs out of the comparison.
type httpResponse struct {
	header http.Header
	status int
	_      [128]byte // each caller's is on its own cache line
}

func (w *httpResponse) Header() http.Header               { return w.header }
func (w *httpResponse) WriteHeader(status int)            { w.status = status }
func (w *httpResponse) Write(p []byte) (int, error)       { return len(p), nil }
func (w *httpResponse) WriteString(s string) (int, error) { return len(s), nil }
