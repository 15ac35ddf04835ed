package gateway_test

import (
	"io"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type fixture struct {
	http.Handler
	reload func(io.Reader) error
}

// runWithGateway runs test in a synctest bubble, at noon UTC.
func runWithGateway(t *testing.T, test func(*testing.T, fixture)) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(12 * time.Hour)
		mux := newRoutes()
		limit, reload, err := newLimits(mux, strings.NewReader(limitsYAML), 100)
		require.NoError(t, err)
		test(t, fixture{requireAPIKey(limit(mux)), reload})
	})
}

// countServed sends 200 requests at one instant.
func (f fixture) countServed(apiKey, route string) int {
	servedCount := 0
	for range 200 {
		if sendRequest(f, apiKey, route).Code == http.StatusOK {
			servedCount++
		}
	}
	return servedCount
}

func (f fixture) reloadWith(oldText, newText string) error {
	return f.reload(strings.NewReader(strings.Replace(limitsYAML, oldText, newText, 1)))
}

func TestGatewayAppliesPlansOverridesAndCosts(t *testing.T) {
	runWithGateway(t, func(t *testing.T, f fixture) {
		assert.Equal(t, 5, f.countServed("free-key", "GET /items"))
		assert.Equal(t, `"second";r=0;t=1, "day";r=995, "organization";r=145;t=1`, sendRequest(f, "free-key", "GET /items").Header().Get("RateLimit"))
		assert.Equal(t, 20, f.countServed("importer-key", "GET /items"))
		assert.Equal(t, 20, f.countServed("web-key", "POST /export"))
		assert.Equal(t, 50, f.countServed("mobile-key", "GET /items"), "the rest of the organization's 150")
		assert.Zero(t, f.countServed("retired-key", "GET /items"))
	})
}

func TestGatewayDailyLimitResetsAtMidnight(t *testing.T) {
	runWithGateway(t, func(t *testing.T, f fixture) {
		assert.Equal(t, 20, f.countServed("importer-key", "GET /items"))
		time.Sleep(time.Hour)
		assert.Equal(t, 10, f.countServed("importer-key", "GET /items"))
		assert.Equal(t, "39600", sendRequest(f, "importer-key", "GET /items").Header().Get("Retry-After"))
		time.Sleep(11 * time.Hour)
		assert.Equal(t, 20, f.countServed("importer-key", "GET /items"))
	})
}

func TestGatewayExemptsHealthChecks(t *testing.T) {
	runWithGateway(t, func(t *testing.T, f fixture) {
		assert.Equal(t, 200, f.countServed("", "GET /healthz"))
		assert.Empty(t, sendRequest(f, "free-key", "GET /healthz").Header().Values("RateLimit"))
		assert.Equal(t, http.StatusUnauthorized, sendRequest(f, "", "GET /items").Code)
	})
}

func TestGatewayReloadKeepsUsage(t *testing.T) {
	runWithGateway(t, func(t *testing.T, f fixture) {
		assert.Equal(t, 5, f.countServed("free-key", "GET /items"))
		require.NoError(t, f.reloadWith("rate: 5/s", "rate: 8/s"))
		runtime.GC() // of the replaced tiers
		assert.Equal(t, 3, f.countServed("free-key", "GET /items"))

		require.NoError(t, f.reloadWith("importer: bulk-import", "trial: bulk-import"))
		time.Sleep(time.Minute)
		header := sendRequest(f, "free-key", "GET /items").Header()
		assert.Contains(t, header.Get("RateLimit-Policy"), `"day";q=30;`)
		assert.Contains(t, header.Get("RateLimit"), `"day";r=21,`)
	})
}

func TestGatewayReloadUnderTrafficGrantsNoQuota(t *testing.T) {
	runWithGateway(t, func(t *testing.T, f fixture) {
		var wg sync.WaitGroup
		wg.Go(func() {
			for range 50 {
				assert.NoError(t, f.reload(strings.NewReader(limitsYAML)))
			}
		})
		assert.Equal(t, 100, f.countServed("web-key", "GET /items"))
		wg.Wait()
	})
}

func TestGatewayInvalidFileChangesNothing(t *testing.T) {
	runWithGateway(t, func(t *testing.T, f fixture) {
		for _, c := range []struct{ oldText, newText, expectedError string }{
			{"rate: 5/s", "rate: fast", "fast"},
			{"rate: 100k/day", "rate: 5/h", `plan "pro"`},
			{"routeCosts", "routCosts", "routCosts"},
			{"export: 5", "export: -5", "-5"},
			{"importer: bulk-import", "importer: bulk", `unknown plan "bulk"`},
			{"{rate: 150/s}", "{}", "Rate"},
		} {
			require.ErrorContains(t, f.reloadWith(c.oldText, c.newText), c.expectedError)
		}
		assert.Equal(t, 1, f.countServed("free-key", "POST /export"))
		assert.Equal(t, 20, f.countServed("importer-key", "GET /items"))
	})
}
