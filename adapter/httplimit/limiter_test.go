package httplimit_test

import (
	"maps"
	"math"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/httplimit"
	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/ringwindow"
)

type requestLimiter = weir.Keyed[*http.Request]

func newStoppedBucket(rate weir.Rate, burst int) *atomicbucket.Bucket {
	return mustSucceed(atomicbucket.New(atomicbucket.Config{Rate: rate, Burst: burst, Clock: readStoppedClock}))
}

func newNamedLimit(name string, l weir.Limiter) requestLimiter {
	return weir.WithName(name, weir.AnyKey[*http.Request](l))
}

func recordPath(h http.Handler, path string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w
}

func TestLimiterHeadersFollowReconfigure(t *testing.T) {
	bucket := newStoppedBucket(weir.PerHour(5), 0)
	h := wrapWithLimit(t, httplimit.Config{Limiter: weir.AnyKey[*http.Request](bucket), XRateLimit: true}, helloHandler)
	assert.Equal(t, `"default";q=5;w=3600`, recordPath(h, "/").Header().Get("RateLimit-Policy"))

	require.NoError(t, bucket.Reconfigure(atomicbucket.Config{Rate: weir.PerHour(100)}))
	header := recordPath(h, "/").Header()
	assert.Equal(t, `"default";q=100;w=3600`, header.Get("RateLimit-Policy"))
	assert.Equal(t, `"default";r=98`, header.Get("RateLimit"))
	assert.Equal(t, "100", header.Get("X-RateLimit-Limit"))
	assert.Equal(t, "98", header.Get("X-RateLimit-Remaining"))
}

func TestLimiterHeadersDescribeBurst(t *testing.T) {
	for _, c := range []struct {
		rate     weir.Rate
		burst    int
		expected params
	}{
		{weir.PerMinute(10), 50, params{"q": 50, "w": 300}},
		{weir.PerMinute(100), 10, params{"q": 10, "w": 6}},
		{weir.PerMinute(7), 10, params{"q": 10, "w": 86}},
		{weir.PerSecond(100), 5, params{"q": 100, "w": 1}},
		{weir.PerSecond(1_000_000_000), math.MaxInt32, params{"q": 3_000_000_000, "w": 3}},
		{weir.PerHour(0), 0, params{"q": 0, "w": 3600}},
	} {
		limiter := weir.AnyKey[*http.Request](newStoppedBucket(c.rate, c.burst))
		header := recordPath(wrapWithLimit(t, httplimit.Config{Limiter: limiter}, helloHandler), "/").Header()
		assert.Equal(t, c.expected, parseList(t, header, "RateLimit-Policy")["default"], "%+v", c)
		assert.EqualValues(t, max(c.burst-1, 0), parseList(t, header, "RateLimit")["default"]["r"], "%+v", c)
	}
}

func TestHeadersClampRemainingToStaticRate(t *testing.T) {
	cfg := httplimit.Config{Decide: httplimit.Global(newStoppedBucket(weir.PerMinute(10), 50)), Rate: weir.PerMinute(10), XRateLimit: true}
	header := recordPath(wrapWithLimit(t, cfg, helloHandler), "/").Header()
	assert.Equal(t, `"default";r=10`, header.Get("RateLimit"))
	assert.Equal(t, "10", header.Get("X-RateLimit-Remaining"))
}

func TestLimiterDecidesAllOrNothing(t *testing.T) {
	daily := mustSucceed(ringwindow.NewFixed(ringwindow.FixedConfig{Rate: weir.PerDay(1000), Clock: readStoppedClock}))
	h := wrapWithLimit(t, httplimit.Config{
		Limiter:    weir.AllKeyed(newNamedLimit("day", daily), newNamedLimit("second", newStoppedBucket(weir.PerSecond(5), 0))),
		XRateLimit: true,
	}, helloHandler)
	var servedCount atomic.Int32
	var wg sync.WaitGroup
	for range 1000 {
		wg.Go(func() {
			if recordPath(h, "/").Code == http.StatusOK {
				servedCount.Add(1)
			}
		})
	}
	wg.Wait()
	assert.EqualValues(t, 5, servedCount.Load())

	header := sendGet(t, startServer(t, h)).header
	assert.Equal(t, `"day";q=1000;w=86400, "second";q=5;w=1`, header.Get("RateLimit-Policy"))
	assert.Equal(t, `"day";r=995, "second";r=0;t=1`, header.Get("RateLimit"))
	assert.Equal(t, "1", header.Get("Retry-After"))
	assert.Equal(t, "5", header.Get("X-RateLimit-Limit"))
	assert.LessOrEqual(t, mustSucceed(strconv.ParseInt(header.Get("X-RateLimit-Reset"), 10, 64)), time.Now().Unix()+2)
}

func TestLimiterHeadersFollowSelectedTier(t *testing.T) {
	tiers := map[string]requestLimiter{
		"/free": newNamedLimit("free", newStoppedBucket(weir.PerHour(10), 0)),
		"/pro":  weir.AllKeyed(newNamedLimit("pro", newStoppedBucket(weir.PerHour(99), 0)), newNamedLimit("org", newStoppedBucket(weir.PerDay(500), 0))),
		"/open": weir.AllKeyed[*http.Request](),
	}
	h := wrapWithLimit(t, httplimit.Config{
		Limiter:    weir.Select(func(r *http.Request) requestLimiter { return tiers[r.URL.Path] }),
		XRateLimit: true,
	}, helloHandler)
	for range 3 {
		for path, expected := range map[string]string{
			"/free":    `"free";q=10;w=3600`,
			"/pro":     `"pro";q=99;w=3600, "org";q=500;w=86400`,
			"/open":    "",
			"/unknown": "",
		} {
			w := recordPath(h, path)
			assert.Equal(t, expected, w.Header().Get("RateLimit-Policy"))
			assert.Equal(t, expected == "", w.Header().Get("X-RateLimit-Limit") == "")
			assert.Equal(t, path == "/unknown", w.Code == http.StatusTooManyRequests)
			assert.Empty(t, w.Header().Get("Retry-After"))
		}
	}
}

func TestLimiterNamesAreEscapedAndUnique(t *testing.T) {
	var limits []requestLimiter
	for _, name := range []string{"", "api-2", "", `a";r=9, "b`, "café\r\n", "café\r\n"} {
		limits = append(limits, newNamedLimit(name, newStoppedBucket(weir.PerHour(2), 0)))
	}
	header := sendGet(t, startServer(t, wrapWithLimit(t, httplimit.Config{Limiter: weir.AllKeyed(limits...), Name: "api"}, helloHandler))).header
	expected := []string{"api", "api-2", "api-3", `a";r=9, "b`, "caf%C3%A9%0D%0A", "caf%C3%A9%0D%0A-2"}
	for _, name := range []string{"RateLimit", "RateLimit-Policy"} {
		assert.ElementsMatch(t, expected, slices.Collect(maps.Keys(parseList(t, header, name))))
	}
}

func TestLimiterFromOutsideModuleUsesConfiguredRate(t *testing.T) {
	foreign := struct{ requestLimiter }{weir.AnyKey[*http.Request](newStoppedBucket(weir.PerHour(5), 0))}
	header := recordPath(wrapWithLimit(t, httplimit.Config{Limiter: foreign}, helloHandler), "/").Header()
	assert.Equal(t, `"default";r=4`, header.Get("RateLimit"))
	assert.Empty(t, header.Values("RateLimit-Policy"))

	header = recordPath(wrapWithLimit(t, httplimit.Config{Limiter: foreign, Rate: weir.PerHour(5)}, helloHandler), "/").Header()
	assert.Equal(t, `"default";q=5;w=3600`, header.Get("RateLimit-Policy"))
}

func TestRefuseAndObserveReceiveRejectingPolicy(t *testing.T) {
	for _, isDryRun := range []bool{false, true} {
		second, hour := newStoppedBucket(weir.PerSecond(1), 0), newStoppedBucket(weir.PerHour(3), 0)
		var observed, rejected []string
		h := wrapWithLimit(t, httplimit.Config{
			Limiter: weir.AllKeyed(newNamedLimit("second", second), newNamedLimit("hour", hour)),
			DryRun:  isDryRun,
			Observe: func(r *http.Request, d weir.Decision, _ error) {
				policy, isRejected := httplimit.GetRejectingPolicy(r)
				assert.Equal(t, !d.Allowed, isRejected)
				observed = append(observed, policy.Name)
			},
			Refuse: func(_ http.ResponseWriter, r *http.Request, _ weir.Decision) {
				policy, _ := httplimit.GetRejectingPolicy(r)
				rejected = append(rejected, policy.Name)
			},
		}, helloHandler)
		recordPath(h, "/")
		recordPath(h, "/")
		require.True(t, hour.AllowN(2))
		recordPath(h, "/")
		assert.Equal(t, []string{"", "second", "hour"}, observed)
		if isDryRun {
			assert.Empty(t, rejected)
		} else {
			assert.Equal(t, observed[1:], rejected)
		}
	}
}

func TestSkipBypassesDecisionAndHeaders(t *testing.T) {
	observedCount := 0
	h := wrapWithLimit(t, httplimit.Config{
		Limiter: weir.AnyKey[*http.Request](newStoppedBucket(weir.PerHour(1), 0)),
		Skip:    func(r *http.Request) bool { return r.URL.Path == "/healthz" },
		Observe: func(*http.Request, weir.Decision, error) { observedCount++ },
	}, helloHandler)
	for _, expected := range []int{http.StatusOK, http.StatusTooManyRequests} {
		w := recordPath(h, "/healthz")
		assert.Equal(t, http.StatusOK, w.Code)
		assert.Empty(t, w.Header().Values("RateLimit"))
		assert.Equal(t, expected, recordPath(h, "/").Code)
	}
	assert.Equal(t, 2, observedCount)
}

func TestLimiterExtractsKeyOncePerRequest(t *testing.T) {
	newLimit := func() weir.Keyed[netip.Addr] {
		return mustSucceed(atomicbucket.NewKeyed[netip.Addr](atomicbucket.Config{Rate: weir.PerHour(1)}, 10))
	}
	callCount := 0
	limiter := weir.MapKey(weir.AllKeyed(newLimit(), newLimit(), newLimit()), func(*http.Request) netip.Addr {
		callCount++
		return netip.IPv6Loopback()
	})
	h := wrapWithLimit(t, httplimit.Config{Limiter: limiter}, helloHandler)
	assert.Equal(t, http.StatusOK, recordPath(h, "/").Code)
	assert.Equal(t, http.StatusTooManyRequests, recordPath(h, "/").Code)
	assert.Equal(t, 2, callCount)
}
