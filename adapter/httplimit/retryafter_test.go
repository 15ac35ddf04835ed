package httplimit_test

import (
	"context"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/httplimit"
	"github.com/weir/weir/atomicbucket"
)

func getHost(r *http.Request) string { return r.URL.Host }

type transportFunc func(*http.Request) *http.Response

func (f transportFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r), nil }

func newResponse(status int, retryAfter string) *http.Response {
	return &http.Response{StatusCode: status, Header: http.Header{"Retry-After": {retryAfter}}, Body: http.NoBody}
}

func newPerHostClient(cfg atomicbucket.Config, maxRetryAfter time.Duration, base http.RoundTripper) *http.Client {
	transport := mustSucceed(httplimit.NewKeyedTransport(mustSucceed(atomicbucket.NewKeyed[string](cfg, 100)), getHost, base))
	transport.MaxRetryAfter = maxRetryAfter
	return &http.Client{Transport: transport}
}

func TestTransportParsesRetryAfter(t *testing.T) {
	// A synctest bubble starts at midnight on 1 January 2000.
	for _, c := range []struct {
		status           int
		retryAfter, date string
		expected         time.Duration
	}{
		{429, "30", "", 30 * time.Second},
		{503, " 30 ", "", 30 * time.Second},
		{429, "1.5", "", 1500 * time.Millisecond},
		{429, "3600", "", time.Minute},
		{429, strings.Repeat("9", 400), "", time.Minute},
		{429, "Sat, 01 Jan 2000 00:00:20 GMT", "", 20 * time.Second},
		{503, "Sat, 01 Jan 2000 05:00:20 GMT", "Sat, 01 Jan 2000 05:00:00 GMT", 20 * time.Second},
		{429, "Fri, 31 Dec 9999 23:59:59 GMT", "", time.Minute},
		{429, "Fri, 31 Dec 1999 23:59:59 GMT", "", 0},
		{429, "", "", 0},
		{429, "-5", "", 0},
		{429, "NaN", "", 0},
		{429, "1.2.3", "", 0},
		{200, "30", "", 0},
	} {
		for _, maxRetryAfter := range []time.Duration{time.Minute, 0} {
			synctest.Test(t, func(t *testing.T) {
				client := newPerHostClient(atomicbucket.Config{Rate: weir.PerSecond(10)}, maxRetryAfter, transportFunc(func(*http.Request) *http.Response {
					resp := newResponse(c.status, c.retryAfter)
					resp.Header.Set("Date", c.date)
					return resp
				}))
				start := time.Now()
				require.NoError(t, sendPost(t.Context(), client, "http://a.test", nil))
				require.NoError(t, sendPost(t.Context(), client, "http://a.test", nil))
				assert.Equal(t, min(c.expected, maxRetryAfter), time.Since(start), "%+v", c)
			})
		}
	}
}

func TestTransportHoldsQueuedRequestsAndResumesInOrder(t *testing.T) {
	for name, newWaiter := range map[string]func(*testing.T) httplimit.Waiter{
		"token bucket": func(*testing.T) httplimit.Waiter {
			return mustSucceed(atomicbucket.New(atomicbucket.Config{Rate: weir.PerSecond(1)}))
		},
		"leaky bucket": func(t *testing.T) httplimit.Waiter { return newQueue(t, weir.PerSecond(1), 100) },
	} {
		synctest.Test(t, func(t *testing.T) {
			var sendTimes [8]time.Duration
			start := time.Now()
			transport := mustSucceed(httplimit.NewTransport(newWaiter(t), transportFunc(func(r *http.Request) *http.Response {
				index := mustSucceed(strconv.Atoi(r.URL.RawQuery))
				sendTimes[index] = time.Since(start).Truncate(100 * time.Millisecond)
				time.Sleep(500 * time.Millisecond)
				if index == 1 {
					return newResponse(http.StatusTooManyRequests, "10")
				}
				return newResponse(http.StatusOK, "")
			})))
			transport.MaxRetryAfter = time.Minute
			var wg sync.WaitGroup
			for index := range sendTimes {
				if index == 6 {
					time.Sleep(5 * time.Second) // the last two arrive during the pause
				}
				wg.Go(func() {
					assert.NoError(t, sendPost(t.Context(), &http.Client{Transport: transport}, "http://a.test?"+strconv.Itoa(index), nil))
				})
				synctest.Wait()
			}
			wg.Wait()
			for index, expected := range []float64{0, 1, 11.5, 12.5, 13.5, 14.5, 15.5, 16.5} {
				assert.InDelta(t, expected, sendTimes[index].Seconds(), 0.001, "%s, request %d", name, index)
			}
		})
	}
}

func TestKeyedTransportLimitsAndPausesEachHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := newPerHostClient(atomicbucket.Config{Rate: weir.PerSecond(1)}, time.Hour, transportFunc(func(r *http.Request) *http.Response {
			if r.URL.Host == "busy.test" {
				return newResponse(http.StatusServiceUnavailable, "60")
			}
			return newResponse(http.StatusOK, "")
		}))
		start := time.Now()
		for _, url := range []string{"http://busy.test", "http://a.test", "http://b.test", "http://a.test"} {
			require.NoError(t, sendPost(t.Context(), client, url, nil))
		}
		assert.Equal(t, time.Second, time.Since(start))

		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		require.ErrorIs(t, sendPost(ctx, client, "http://busy.test", nil), weir.ErrDeadline)
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestTransportUnderCancellationsSendsNothingWhilePaused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var pauseStart, pauseEnd time.Time
		sentCount := 0
		client := newPerHostClient(atomicbucket.Config{Rate: weir.PerSecond(100), Burst: 1}, time.Hour, transportFunc(func(*http.Request) *http.Response {
			time.Sleep(time.Microsecond)
			mu.Lock()
			defer mu.Unlock()
			now := time.Now()
			assert.False(t, now.After(pauseStart) && now.Before(pauseEnd))
			sentCount++
			if sentCount%100 != 0 {
				return newResponse(http.StatusOK, "")
			}
			pauseStart, pauseEnd = now, now.Add(time.Second)
			return newResponse(http.StatusTooManyRequests, "1")
		}))
		random := rand.New(rand.NewPCG(1, 2))
		var wg sync.WaitGroup
		for range 3000 { // 150 a second for 20 s
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Duration(random.Int64N(int64(3*time.Second))), cancel)
			wg.Go(func() { _ = sendPost(ctx, client, "http://a.test", nil) }) // most are cancelled
			time.Sleep(time.Second / 150)
		}
		wg.Wait()
		// It alternates between a second at the full rate and a second of pause.
		// The 11th round ends at 21 s, and few requests are left for the 12th.
		assert.GreaterOrEqual(t, sentCount, 1100)
		assert.Less(t, sentCount, 1200)
	})
}

func TestTransportObeysMiddlewareOverLoopback(t *testing.T) {
	var requestCount atomic.Int32
	h := wrapWithLimit(t, httplimit.Config{Limiter: weir.AnyKey[*http.Request](newStoppedBucket(weir.PerHour(1), 0))}, helloHandler)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requestCount.Add(1)
		h.ServeHTTP(w, r)
	}))
	defer server.Close()
	client := newPerHostClient(atomicbucket.Config{Rate: weir.PerSecond(100)}, time.Hour, server.Client().Transport)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, sendPost(ctx, client, server.URL, nil))
	require.NoError(t, sendPost(ctx, client, server.URL, nil))
	require.ErrorIs(t, sendPost(ctx, client, server.URL, nil), weir.ErrDeadline)
	assert.EqualValues(t, 2, requestCount.Load())
}
