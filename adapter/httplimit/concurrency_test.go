package httplimit_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/adapter/httplimit"
	"github.com/weir/weir/concurrency"
)

func serveForThreeSeconds(http.ResponseWriter, *http.Request) { time.Sleep(3 * time.Second) }

func wrapWithConcurrency(cfg httplimit.ConcurrencyConfig, next http.HandlerFunc) http.Handler {
	return mustSucceed(httplimit.LimitConcurrency(cfg))(next)
}

func TestLimitConcurrencyShedsLoadAndReleasesOnPanic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := mustSucceed(concurrency.New(concurrency.Config{Limit: 1}))
		cfg := httplimit.ConcurrencyConfig{Limiter: limiter, Skip: func(r *http.Request) bool { return r.URL.Path == "/health" }}
		handler := wrapWithConcurrency(cfg, serveForThreeSeconds)
		go recordPath(handler, "/")
		synctest.Wait()
		rejected := recordPath(handler, "/")
		assert.Equal(t, http.StatusServiceUnavailable, rejected.Code)
		assert.Equal(t, "1", rejected.Header().Get("Retry-After"))
		assert.Equal(t, http.StatusOK, recordPath(handler, "/health").Code)
		synctest.Wait()

		panicking := wrapWithConcurrency(cfg, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		assert.Panics(t, func() { recordPath(panicking, "/") })
		assert.Zero(t, limiter.InFlight())
	})
}

func TestLimitConcurrencyWaitsForSelectedKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		paths := mustSucceed(concurrency.NewKeyed[string](concurrency.Config{Limit: 1}, 10))
		handler := wrapWithConcurrency(httplimit.ConcurrencyConfig{
			Select:  func(r *http.Request) concurrency.Acquirer { return paths.BindKey(r.URL.Path) },
			MaxWait: 2 * time.Second,
			Refuse:  func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) },
		}, serveForThreeSeconds)
		start := time.Now()
		go recordPath(handler, "/a")
		go recordPath(handler, "/b")
		synctest.Wait()
		assert.Equal(t, 1, paths.InFlight("/b"))
		assert.Equal(t, http.StatusTooManyRequests, recordPath(handler, "/a").Code)
		assert.Equal(t, 2*time.Second, time.Since(start))
		assert.Equal(t, http.StatusOK, recordPath(handler, "/a").Code)
		assert.Equal(t, 6*time.Second, time.Since(start))
		assert.Zero(t, paths.InFlight("/a"))
	})
}

func TestLimitConcurrencyServesQueuedRequestWithLiveContext(t *testing.T) {
	limiter := mustSucceed(concurrency.New(concurrency.Config{Limit: 1}))
	permit := mustSucceed(limiter.Acquire(t.Context()))
	server := startServer(t, wrapWithConcurrency(httplimit.ConcurrencyConfig{Limiter: limiter, MaxWait: time.Minute},
		func(_ http.ResponseWriter, r *http.Request) { assert.NoError(t, r.Context().Err()) }))
	conn := dialAndSend(t, server, "POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 4\r\n\r\nbody")
	permit.Release()
	assert.Equal(t, http.StatusOK, readStatus(t, conn))
}

func TestLimitConcurrencyReportsOnlyTimeoutsAsDrops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := mustSucceed(concurrency.NewAdaptive(concurrency.AdaptiveConfig{InitialLimit: 20}))
		handler := wrapWithConcurrency(httplimit.ConcurrencyConfig{Limiter: limiter}, serveForThreeSeconds)
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		for range 20 {
			handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(cancelled, http.MethodGet, "/", nil))
		}
		assert.Equal(t, 20, limiter.Limit())
		for range 20 {
			recordPath(http.TimeoutHandler(handler, time.Second, ""), "/")
		}
		synctest.Sleep(time.Minute)
		assert.Less(t, limiter.Limit(), 20)
	})
}

func TestConcurrencyConfigNeedsOneLimiter(t *testing.T) {
	require.ErrorContains(t, httplimit.ConcurrencyConfig{Limiter: (*concurrency.Limiter)(nil)}.Validate(), "Limiter")
	require.ErrorContains(t, httplimit.ConcurrencyConfig{Limiter: new(concurrency.Limiter), MaxWait: -1}.Validate(), "MaxWait")
}

func TestLimitConcurrencyRejectsNilSelection(t *testing.T) {
	for _, selected := range []concurrency.Acquirer{nil, (*concurrency.Limiter)(nil)} {
		cfg := httplimit.ConcurrencyConfig{Select: func(*http.Request) concurrency.Acquirer { return selected }}
		assert.Equal(t, http.StatusServiceUnavailable, recordPath(wrapWithConcurrency(cfg, serveForThreeSeconds), "/").Code)
	}
}
