package gateway_test

import (
	"context"
	_ "embed"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
)

//go:embed limits.yaml
var limitsYAML string

type customer struct{ id, plan, organization string }

func (c customer) getID() string           { return c.id }
func (c customer) getOrganization() string { return c.organization }

// customersByAPIKey stands for the gateway's account database.
var customersByAPIKey = map[string]customer{
	"free-key":     {"trial", "free", "small-org"},
	"importer-key": {"importer", "free", "small-org"},
	"web-key":      {"web", "pro", "large-org"},
	"mobile-key":   {"mobile", "pro", "large-org"},
	"retired-key":  {"legacy", "retired", "small-org"},
}

type customerKey struct{}

func getCustomer(r *http.Request) customer { return r.Context().Value(customerKey{}).(customer) }

func isHealthCheck(r *http.Request) bool { return r.URL.Path == "/healthz" }

// requireAPIKey runs before the limits, so that their keys are verified.
func requireAPIKey(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c, isKnown := customersByAPIKey[r.Header.Get("Api-Key")]
		if !isKnown && !isHealthCheck(r) {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), customerKey{}, c)))
	})
}

func newRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	for _, pattern := range []string{"GET /items", "POST /export", "GET /healthz"} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	}
	return mux
}

// sendRequest takes a route such as "GET /items".
func sendRequest(handler http.Handler, apiKey, route string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(route, " ")
	r := httptest.NewRequest(method, path, nil)
	r.Header.Set("Api-Key", apiKey)
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, r)
	return w
}

func Example() {
	mux := newRoutes()
	limit, _, err := newLimits(mux, strings.NewReader(limitsYAML), 100_000)
	if err != nil {
		log.Fatal(err)
	}
	handler := requireAPIKey(limit(mux))

	for _, apiKey := range []string{"free-key", "web-key"} {
		w := sendRequest(handler, apiKey, "POST /export")
		fmt.Println(w.Code, w.Header().Get("RateLimit-Policy"))
	}
	// Output:
	// 200 "second";q=5;w=1, "day";q=1000;w=86400, "organization";q=150;w=1
	// 200 "second";q=100;w=2, "day";q=100000;w=86400, "organization";q=150;w=1
}
