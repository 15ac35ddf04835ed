package prometheus_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/httplimit"
	"github.com/weir/weir/atomicbucket"
)

// formatOutcome labels a decision. A limit's key would make a poor label: clients
// could create series without bound.
func formatOutcome(d weir.Decision, err error) string {
	switch {
	case err != nil:
		return "error"
	case d.Allowed:
		return "admitted"
	}
	return "rejected"
}

// Count each decision, and serve the counts at /metrics. The Observe hook of a
// gRPC interceptor is used the same way.
func Example() {
	bucket, err := atomicbucket.New(atomicbucket.Config{Rate: weir.PerHour(2)})
	if err != nil {
		log.Fatal(err)
	}
	registry := prometheus.NewRegistry()
	decisions := promauto.With(registry).NewCounterVec(prometheus.CounterOpts{
		Name: "ratelimit_decisions_total",
		Help: "Requests evaluated by a rate limit.",
	}, []string{"limit", "outcome"})

	limit, err := httplimit.New(httplimit.Config{
		Limiter: weir.AnyKey[*http.Request](bucket),
		Observe: func(_ *http.Request, d weir.Decision, err error) {
			decisions.WithLabelValues("api", formatOutcome(d, err)).Inc()
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/api", limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	getBody := func(path string) string {
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		return w.Body.String()
	}
	for range 5 {
		getBody("/api")
	}
	fmt.Print(getBody("/metrics"))
	// Output:
	// # HELP ratelimit_decisions_total Requests evaluated by a rate limit.
	// # TYPE ratelimit_decisions_total counter
	// ratelimit_decisions_total{limit="api",outcome="admitted"} 2
	// ratelimit_decisions_total{limit="api",outcome="rejected"} 3
}
