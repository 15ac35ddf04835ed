package httplimit_test

import (
	"math"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dunglas/httpsfv"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/httplimit"
)

// maxHeaderInt is how MaxInt appears in a structured field.
const maxHeaderInt = min(math.MaxInt, 999_999_999_999_999)

type params map[string]int64

// parseList reads a list field with an independent parser, into each name's params.
func parseList(t *testing.T, h http.Header, field string) map[string]params {
	t.Helper()
	list, err := httpsfv.UnmarshalList(h.Values(field))
	require.NoError(t, err, h.Values(field))
	items := map[string]params{}
	for _, member := range list {
		item, p := member.(httpsfv.Item), params{}
		for _, name := range item.Params.Names() {
			value, _ := item.Params.Get(name)
			p[name] = value.(int64)
		}
		items[item.Value.(string)] = p
	}
	return items
}

func TestHeadersDescribeDecision(t *testing.T) {
	for _, c := range []struct {
		decision   weir.Decision
		expected   params
		retryAfter string
	}{
		{weir.Decision{Allowed: true, Remaining: 50, ResetAfter: time.Minute}, params{"r": 50}, ""},
		{weir.Decision{Allowed: true, Remaining: 9, ResetAfter: time.Millisecond}, params{"r": 9, "t": 1}, ""},
		{weir.Decision{Allowed: true, Remaining: math.MaxInt}, params{"r": maxHeaderInt}, ""},
		{weir.Decision{Remaining: -1}, params{"r": 0, "t": 1}, "1"},
		{weir.Decision{RetryAfter: 1, ResetAfter: time.Hour}, params{"r": 0, "t": 1}, "1"},
		{weir.Decision{RetryAfter: time.Second}, params{"r": 0, "t": 1}, "1"},
		{weir.Decision{Remaining: 2, RetryAfter: time.Second + 1}, params{"r": 2, "t": 2}, "2"},
		{weir.Decision{RetryAfter: weir.Never - 1}, params{"r": 0, "t": 9223372037}, "9223372037"},
		{weir.Decision{RetryAfter: weir.Never, ResetAfter: weir.Never}, params{"r": 0}, ""},
	} {
		h := sendGet(t, startServer(t, wrapWithLimit(t, httplimit.Config{Decide: newConstantDecide(c.decision, nil)}, helloHandler))).header
		assert.Equal(t, map[string]params{"default": c.expected}, parseList(t, h, "RateLimit"), "%+v", c.decision)
		assert.Equal(t, c.retryAfter, h.Get("Retry-After"), "%+v", c.decision)
		assert.Empty(t, h.Values("RateLimit-Policy"))
		assert.Empty(t, h.Values("X-RateLimit-Remaining"))
	}
}

func TestHeadersDescribeRate(t *testing.T) {
	for rate, expected := range map[weir.Rate]params{
		weir.PerMinute(100):                      {"q": 100, "w": 60},
		weir.PerHour(0):                          {"q": 0, "w": 3600},
		{Count: 10, Per: 100 * time.Millisecond}: {"q": 100, "w": 1},
		weir.Every(300 * time.Millisecond):       {"q": 3, "w": 1},
		{Count: 10, Per: 1500_000_000}:           {"q": 13, "w": 2},
		weir.PerSecond(math.MaxInt):              {"q": maxHeaderInt, "w": 1},
		weir.Unlimited:                           {"q": 999_999_999_999_999, "w": 1},
	} {
		cfg := httplimit.Config{Decide: newConstantDecide(weir.Decision{Allowed: true}, nil), Rate: rate}
		h := sendGet(t, startServer(t, wrapWithLimit(t, cfg, helloHandler))).header
		assert.Equal(t, map[string]params{"default": expected}, parseList(t, h, "RateLimit-Policy"), rate)
	}
}

func TestHeadersEscapeName(t *testing.T) {
	var printable []byte
	for c := byte(' '); c <= '~'; c++ {
		printable = append(printable, c)
	}
	for _, name := range []string{`a";r=999, "b`, `ends in \`, "%d %s", string(printable)} {
		cfg := httplimit.Config{Decide: newConstantDecide(weir.Decision{Allowed: true}, nil), Name: name, Rate: weir.PerSecond(1)}
		h := sendGet(t, startServer(t, wrapWithLimit(t, cfg, helloHandler))).header
		assert.Equal(t, map[string]params{name: {"r": 0}}, parseList(t, h, "RateLimit"))
		assert.Equal(t, map[string]params{name: {"q": 1, "w": 1}}, parseList(t, h, "RateLimit-Policy"))
	}
}

func TestHeadersListStackedLimits(t *testing.T) {
	outer, inner := newPerClientConfig(t, 10), newPerClientConfig(t, 1)
	outer.Name, outer.Rate = "outer", weir.PerMinute(10)
	inner.Name, inner.Rate = "inner", weir.PerMinute(1)
	server := startServer(t, wrapWithLimit(t, outer, wrapWithLimit(t, inner, helloHandler)))
	sendGet(t, server)
	h := sendGet(t, server).header
	assert.Equal(t, map[string]params{"outer": {"r": 8}, "inner": {"r": 0, "t": 60}}, parseList(t, h, "RateLimit"))
	assert.Equal(t, map[string]params{"outer": {"q": 10, "w": 60}, "inner": {"q": 1, "w": 60}}, parseList(t, h, "RateLimit-Policy"))
	assert.Equal(t, []string{"60"}, h.Values("Retry-After"))
}

func TestHeadersAreNotSharedBetweenResponses(t *testing.T) {
	cfg := httplimit.Config{Decide: newConstantDecide(weir.Decision{Allowed: true}, nil), Rate: weir.PerSecond(1), XRateLimit: true}
	h := wrapWithLimit(t, cfg, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for field := range w.Header() {
			w.Header().Add(field, "modified")
		}
		for field, values := range w.Header() {
			assert.NotEqual(t, "modified", values[0], field)
			values[0] = "modified"
		}
	}))
	server := startServer(t, h)
	sendGet(t, server)
	sendGet(t, server)
}

func TestHeadersOfEarlierResponsesStayIntact(t *testing.T) {
	const requestCount = 500
	h := wrapWithLimit(t, newPerClientConfig(t, requestCount), helloHandler)
	var headers []http.Header
	for range requestCount - 1 {
		headers = append(headers, recordPath(h, "/").Header())
	}
	for i, header := range headers {
		assert.EqualValues(t, requestCount-1-i, parseList(t, header, "RateLimit")["default"]["r"])
	}
}

func TestXRateLimitDescribesStrictestLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		formatUnixTime := func(seconds int64) string { return strconv.FormatInt(time.Now().Unix()+seconds, 10) }
		config := func(count int, d weir.Decision) httplimit.Config {
			return httplimit.Config{Decide: newConstantDecide(d, nil), Rate: weir.PerMinute(count), XRateLimit: true}
		}
		tight := config(10, weir.Decision{Allowed: true, Remaining: 1, ResetAfter: time.Second + 1})
		loose := config(20, weir.Decision{Allowed: true, Remaining: 5, ResetAfter: time.Minute})
		rejecting := config(30, weir.Decision{Remaining: 3, RetryAfter: 1, ResetAfter: 9 * time.Second})
		zeroRate := config(0, weir.Decision{RetryAfter: weir.Never, ResetAfter: weir.Never})
		for _, c := range []struct {
			outer, inner httplimit.Config
			expected     []string
		}{
			{tight, loose, []string{"10", "1", formatUnixTime(2)}},
			{loose, tight, []string{"10", "1", formatUnixTime(2)}},
			{tight, rejecting, []string{"30", "3", formatUnixTime(9)}},
			{tight, zeroRate, []string{"0", "0", ""}},
		} {
			w := httptest.NewRecorder()
			wrapWithLimit(t, c.outer, wrapWithLimit(t, c.inner, helloHandler)).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
			h := w.Result().Header
			assert.Equal(t, c.expected, []string{h.Get("X-RateLimit-Limit"), h.Get("X-RateLimit-Remaining"), h.Get("X-RateLimit-Reset")})
		}
	})
}
