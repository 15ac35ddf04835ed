package httplimit_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/httplimit"
	"github.com/weir/weir/atomicbucket"
)

var errOutage = errors.New("secret host is down")

var helloHandler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })

func mustSucceed[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func readStoppedClock() time.Duration { return 0 }

// newConstantDecide returns a Decide with one answer.
func newConstantDecide(d weir.Decision, err error) func(*http.Request) (weir.Decision, error) {
	return func(*http.Request) (weir.Decision, error) { return d, err }
}

func wrapWithLimit(t *testing.T, cfg httplimit.Config, next http.Handler) http.Handler {
	t.Helper()
	wrap, err := httplimit.New(cfg)
	require.NoError(t, err)
	return wrap(next)
}

// newPerClientConfig admits n requests from each client, on a stopped clock.
func newPerClientConfig(t *testing.T, n int, trustedProxies ...netip.Prefix) httplimit.Config {
	t.Helper()
	clients, err := atomicbucket.NewKeyed[netip.Addr](atomicbucket.Config{Rate: weir.PerMinute(n), Clock: readStoppedClock}, 100)
	require.NoError(t, err)
	return httplimit.Config{Decide: httplimit.ByKey(clients, httplimit.ClientIP(trustedProxies...))}
}

func startServer(t *testing.T, h http.Handler) *httptest.Server {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server
}

type recordedResponse struct {
	status int
	header http.Header
	body   string
}

// sendGet makes a request on a connection of its own, and so from a new port.
func sendGet(t *testing.T, server *httptest.Server, forwardedFor ...string) recordedResponse {
	t.Helper()
	r, err := http.NewRequest(http.MethodGet, server.URL, nil)
	require.NoError(t, err)
	r.Close = true
	r.Header["X-Forwarded-For"] = forwardedFor
	resp, err := server.Client().Do(r)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return recordedResponse{resp.StatusCode, resp.Header, string(body)}
}

func TestMiddlewareRejectsUntilRetryAfter(t *testing.T) {
	var now atomic.Int64
	bucket, err := atomicbucket.New(atomicbucket.Config{
		Rate:  weir.PerMinute(2),
		Clock: func() time.Duration { return time.Duration(now.Load()) },
	})
	require.NoError(t, err)
	server := startServer(t, wrapWithLimit(t, httplimit.Config{Decide: httplimit.Global(bucket)}, helloHandler))
	assert.Equal(t, "hello", sendGet(t, server).body)
	assert.Equal(t, "hello", sendGet(t, server).body)

	rejection := sendGet(t, server)
	assert.Equal(t, http.StatusTooManyRequests, rejection.status)
	assert.Equal(t, "Too Many Requests\n", rejection.body)
	assert.Equal(t, "text/plain; charset=utf-8", rejection.header.Get("Content-Type"))
	assert.Equal(t, "30", rejection.header.Get("Retry-After"))

	now.Store(int64(30 * time.Second))
	assert.Equal(t, http.StatusOK, sendGet(t, server).status)
}

func TestMiddlewareIsExactUnderConcurrency(t *testing.T) {
	var served atomic.Int32
	h := wrapWithLimit(t, newPerClientConfig(t, 25), http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served.Add(1) }))
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() { h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)) })
	}
	wg.Wait()
	assert.EqualValues(t, 25, served.Load())
}

func TestMiddlewareObservesAndAppliesEachOutcome(t *testing.T) {
	admitted, rejected := weir.Decision{Allowed: true}, weir.Decision{RetryAfter: time.Second}
	for name, c := range map[string]struct {
		cfg        httplimit.Config
		decision   weir.Decision
		err        error
		status     int
		hasHeaders bool
	}{
		"admitted":            {decision: admitted, status: 200, hasHeaders: true},
		"rejected":            {decision: rejected, status: 429, hasHeaders: true},
		"error":               {decision: admitted, err: errOutage, status: 503},
		"fail open, error":    {cfg: httplimit.Config{FailOpen: true}, err: errOutage, status: 200},
		"fail open, rejected": {cfg: httplimit.Config{FailOpen: true}, decision: rejected, status: 429, hasHeaders: true},
		"dry run, rejected":   {cfg: httplimit.Config{DryRun: true}, decision: rejected, status: 200},
		"dry run, error":      {cfg: httplimit.Config{DryRun: true}, err: errOutage, status: 200},
	} {
		t.Run(name, func(t *testing.T) {
			var observed atomic.Int32
			c.cfg.Decide = newConstantDecide(c.decision, c.err)
			c.cfg.Observe = func(_ *http.Request, d weir.Decision, err error) {
				observed.Add(1)
				assert.Equal(t, c.decision, d)
				assert.Equal(t, c.err, err)
			}
			actual := sendGet(t, startServer(t, wrapWithLimit(t, c.cfg, helloHandler)))
			assert.EqualValues(t, 1, observed.Load())
			assert.Equal(t, c.status, actual.status)
			assert.Equal(t, c.status == http.StatusOK, actual.body == "hello")
			assert.Equal(t, c.status == http.StatusTooManyRequests, actual.header.Get("Retry-After") != "")
			assert.Equal(t, c.hasHeaders, actual.header.Get("RateLimit") != "")
			assert.NotContains(t, actual.body, "secret")
		})
	}
}

func TestMiddlewareCallsRefuse(t *testing.T) {
	actual := sendGet(t, startServer(t, wrapWithLimit(t, httplimit.Config{
		Decide: newConstantDecide(weir.Decision{RetryAfter: 1500 * time.Millisecond}, nil),
		Refuse: func(w http.ResponseWriter, _ *http.Request, d weir.Decision) {
			w.WriteHeader(http.StatusTeapot)
			fmt.Fprint(w, d.RetryAfter)
		},
	}, helloHandler)))
	assert.Equal(t, http.StatusTeapot, actual.status)
	assert.Equal(t, "1.5s", actual.body)
	assert.Equal(t, "2", actual.header.Get("Retry-After"))
}

func TestRejectionDeletesContentLength(t *testing.T) {
	rejecting := wrapWithLimit(t, httplimit.Config{Decide: newConstantDecide(weir.Decision{}, nil)}, helloHandler)
	actual := sendGet(t, startServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", "5")
		rejecting.ServeHTTP(w, r)
	})))
	assert.Equal(t, "Too Many Requests\n", actual.body)
}

func TestByRemoteKeyPassesContextAndKey(t *testing.T) {
	r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/path", nil)
	remote := func(ctx context.Context, key string, n int) (weir.Decision, error) {
		assert.Equal(t, t.Context(), ctx)
		return weir.Decision{}, fmt.Errorf("%d from %s", n, key)
	}
	_, err := httplimit.ByRemoteKey(remote, httplimit.ClientIP())(r)
	require.EqualError(t, err, "1 from 192.0.2.1")
	_, err = httplimit.ByRemoteKey(remote, func(r *http.Request) string { return r.URL.Path })(r)
	require.EqualError(t, err, "1 from /path")
}

func TestNewRejectsInvalidConfig(t *testing.T) {
	decide := newConstantDecide(weir.Decision{}, nil)
	for _, c := range []struct {
		cfg      httplimit.Config
		expected string
	}{
		{httplimit.Config{}, "Decide is nil"},
		{httplimit.Config{Decide: httplimit.Global(nil)}, "nil limiter"},
		{httplimit.Config{Decide: httplimit.ByKey(nil, httplimit.ClientIP())}, "nil limiter"},
		{httplimit.Config{Decide: httplimit.ByRemoteKey(nil, httplimit.ClientIP())}, "nil limiter"},
		{httplimit.Config{Decide: decide, Name: "a\r\nSet-Cookie: b"}, `Name "a\r\nSet-Cookie: b" must be printable ASCII`},
		{httplimit.Config{Decide: decide, Name: "café"}, "printable ASCII"},
		{httplimit.Config{Decide: decide, Name: "\x7f"}, "printable ASCII"},
		{httplimit.Config{Decide: decide, Rate: weir.PerSecond(-1)}, "Rate -1/s"},
		{httplimit.Config{Decide: decide, Rate: weir.Rate{Count: 5}}, "Rate 5/0s"},
		{httplimit.Config{Decide: httplimit.Global((*atomicbucket.Bucket)(nil))}, "nil limiter"},
		{httplimit.Config{Limiter: (*atomicbucket.Keyed[*http.Request])(nil)}, "Limiter is nil"},
		{httplimit.Config{Decide: decide, Limiter: weir.AllKeyed[*http.Request]()}, "both set"},
		{httplimit.Config{Decide: decide, XRateLimit: true}, "XRateLimit needs"},
	} {
		_, err := httplimit.New(c.cfg)
		assert.ErrorContains(t, err, c.expected)
	}
}

func TestMiddlewareSupportsStreaming(t *testing.T) {
	server := startServer(t, wrapWithLimit(t, newPerClientConfig(t, 1), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		assert.NoError(t, control.SetWriteDeadline(time.Time{}))
		assert.NoError(t, control.EnableFullDuplex())
		fmt.Fprint(w, "first\n")
		w.(http.Flusher).Flush()
		<-r.Context().Done() // so only the flush can have delivered the line
	})))
	resp, err := server.Client().Get(server.URL)
	require.NoError(t, err)
	defer resp.Body.Close()
	line, err := bufio.NewReader(resp.Body).ReadString('\n')
	require.NoError(t, err)
	assert.Equal(t, "first\n", line)
}

func TestMiddlewareSupportsHijacking(t *testing.T) {
	server := startServer(t, wrapWithLimit(t, newPerClientConfig(t, 1), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := w.(http.Hijacker).Hijack()
		if assert.NoError(t, err) {
			fmt.Fprint(conn, "HTTP/1.1 202 Accepted\r\n\r\nraw")
			conn.Close()
		}
	})))
	actual := sendGet(t, server)
	assert.Equal(t, http.StatusAccepted, actual.status)
	assert.Equal(t, "raw", actual.body)
}
