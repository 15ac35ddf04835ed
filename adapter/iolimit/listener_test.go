package iolimit_test

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/iolimit"
	"github.com/weir/weir/atomicbucket"
)

// A readyListener accepts a readyConn on every call.
type readyListener struct{ net.Listener }

func (readyListener) Accept() (net.Conn, error) {
	pipe, _ := net.Pipe()
	return readyConn{pipe}, nil
}

func TestListenerAppliesPerConnAndSharedLimits(t *testing.T) {
	perConn := atomicbucket.Config{Rate: weir.PerSecond(1000), Burst: 100}
	for _, c := range []struct {
		connCount        int
		expectedDuration time.Duration
	}{{1, 10 * time.Second}, {2, 10 * time.Second}, {8, 20 * time.Second}} {
		for _, isRead := range []bool{true, false} {
			synctest.Test(t, func(t *testing.T) {
				cfg := iolimit.ListenerConfig{PerConnWrite: perConn, SharedWrite: newBucket(4000, 400)}
				if isRead {
					cfg = iolimit.ListenerConfig{PerConnRead: perConn, SharedRead: newBucket(4000, 400)}
				}
				listener, start := mustSucceed(iolimit.NewListener(readyListener{}, cfg)), time.Now()
				var wg sync.WaitGroup
				for range c.connCount {
					conn := mustSucceed(listener.Accept())
					wg.Go(func() {
						// The other direction is unlimited, so it adds no time.
						mustSucceed(io.ReadFull(conn, make([]byte, 10_000)))
						mustSucceed(conn.Write(make([]byte, 10_000)))
					})
				}
				wg.Wait()
				assert.InEpsilon(t, c.expectedDuration, time.Since(start), 0.02, "%+v, isRead %v", c, isRead)
			})
		}
	}
}

func TestListenerLimitsHTTPServerOverLoopback(t *testing.T) {
	const rate, burst, bodySize, requestCount = 2_000_000, 20_000, 50_000, 4
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mustSucceed(w.Write(mustSucceed(io.ReadAll(r.Body))))
	}))
	shared := newBucket(rate, burst)
	server.Listener = mustSucceed(iolimit.NewListener(server.Listener, iolimit.ListenerConfig{SharedRead: shared, SharedWrite: shared}))
	server.Start()
	defer server.Close()

	body, start := string(makeRandomBytes(bodySize)), time.Now()
	for range requestCount {
		response := mustSucceed(server.Client().Post(server.URL, "", strings.NewReader(body)))
		assert.Equal(t, body, string(mustSucceed(io.ReadAll(response.Body))))
		response.Body.Close()
	}
	assert.GreaterOrEqual(t, burst+rate*time.Since(start).Seconds(), float64(2*bodySize*requestCount))
}

func TestNewListenerRejectsInvalidArguments(t *testing.T) {
	_, err := iolimit.NewListener(nil, iolimit.ListenerConfig{})
	require.ErrorContains(t, err, "listener is nil")
	_, err = iolimit.NewListener(readyListener{}, iolimit.ListenerConfig{PerConnRead: atomicbucket.Config{Burst: 1}})
	require.ErrorContains(t, err, "PerConnRead")
	_, err = iolimit.NewListener(readyListener{}, iolimit.ListenerConfig{PerConnWrite: atomicbucket.Config{Rate: weir.PerSecond(-1)}})
	require.ErrorContains(t, err, "PerConnWrite")
}

func TestListenerConfigRoundTrips(t *testing.T) {
	expected := iolimit.ListenerConfig{PerConnWrite: atomicbucket.Config{Rate: weir.PerSecond(1000), Burst: 10}}
	var fromJSON, fromYAML iolimit.ListenerConfig
	require.NoError(t, json.Unmarshal(mustSucceed(json.Marshal(expected)), &fromJSON))
	require.NoError(t, yaml.Unmarshal(mustSucceed(yaml.Marshal(expected)), &fromYAML))
	assert.Equal(t, expected, fromJSON)
	assert.Equal(t, expected, fromYAML)
}
