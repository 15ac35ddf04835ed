package httplimit_test

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/httplimit"
	"github.com/weir/weir/atomicbucket"
)

// dialAndSend writes raw bytes on a new connection to server.
func dialAndSend(t *testing.T, server *httptest.Server, request string) *net.TCPConn {
	t.Helper()
	conn := mustSucceed(net.Dial("tcp", server.Listener.Addr().String()))
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	mustSucceed(io.WriteString(conn, request))
	return conn.(*net.TCPConn)
}

func readStatus(t *testing.T, conn net.Conn) int {
	t.Helper()
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	return resp.StatusCode
}

// countHalfClosedStatuses sends 100 requests that each reach cfg only after the
// server has seen their client half-close.
func countHalfClosedStatuses(t *testing.T, cfg httplimit.Config) map[int]int {
	h := wrapWithLimit(t, cfg, helloHandler)
	server := startServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
		h.ServeHTTP(w, r)
	}))
	statusCounts := map[int]int{}
	for range 100 {
		conn := dialAndSend(t, server, "GET / HTTP/1.1\r\nHost: test\r\n\r\n")
		require.NoError(t, conn.CloseWrite())
		statusCounts[readStatus(t, conn)]++
		conn.Close()
	}
	return statusCounts
}

func TestFailOpenLimitsHalfClosedClients(t *testing.T) {
	limiter := mustSucceed(atomicbucket.NewKeyed[string](atomicbucket.Config{Rate: weir.PerHour(1)}, 10))
	decideRemotely := func(ctx context.Context, key string, n int) (weir.Decision, error) {
		if ctx.Err() != nil {
			return weir.Decision{}, ctx.Err()
		}
		return limiter.Decide(key, n), nil
	}
	statusCounts := countHalfClosedStatuses(t, httplimit.Config{Decide: httplimit.ByRemoteKey(decideRemotely, httplimit.ClientIP()), FailOpen: true})
	assert.Equal(t, 1, statusCounts[http.StatusOK])
	assert.Positive(t, statusCounts[http.StatusTooManyRequests])

	statusCounts = countHalfClosedStatuses(t, httplimit.Config{Decide: newConstantDecide(weir.Decision{}, errOutage), FailOpen: true})
	assert.Equal(t, map[int]int{http.StatusServiceUnavailable: 100}, statusCounts)
}

// An expiredContext has passed its deadline, but its timer has not yet fired.
type expiredContext struct{ context.Context }

func (expiredContext) Deadline() (time.Time, bool) { return time.Now(), true }

func TestFailOpenExcludesRequestDeadline(t *testing.T) {
	withDeadline, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	for name, c := range map[string]struct {
		ctx      context.Context
		err      error
		expected int
	}{
		"expired":              {expiredContext{t.Context()}, errOutage, http.StatusServiceUnavailable},
		"too near":             {withDeadline, weir.ErrDeadline, http.StatusServiceUnavailable},
		"the remote's timeout": {withDeadline, context.DeadlineExceeded, http.StatusOK},
	} {
		h := wrapWithLimit(t, httplimit.Config{Decide: newConstantDecide(weir.Decision{}, c.err), FailOpen: true}, helloHandler)
		assert.Equal(t, c.expected, recordResponse(c.ctx, h).Code, name)
	}
}

func TestByRemoteKeyDelaysCancellationButNotDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		decide := httplimit.ByRemoteKey(func(ctx context.Context, _ string, _ int) (weir.Decision, error) {
			<-ctx.Done()
			return weir.Decision{}, ctx.Err()
		}, httplimit.ClientIP())
		for timeout, expected := range map[time.Duration]time.Duration{time.Hour: 250 * time.Millisecond, time.Millisecond: time.Millisecond} {
			ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), http.ServerContextKey, &http.Server{}), timeout)
			cancel()
			start := time.Now()
			_, err := decide(httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
			require.Error(t, err)
			assert.Equal(t, expected, time.Since(start))
		}
	})
}
