package redislimit_test

import (
	"encoding/json"
	jsonv2 "encoding/json/v2"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/redislimit"
	"github.com/weir/weir/atomicbucket"
)

func TestInvalidConfigErrorNamesField(t *testing.T) {
	client, rate := newFakeServer(t).client, weir.PerSecond(1)
	forEachKind(t, func(t *testing.T, k kind) {
		for expected, cfg := range map[string]redislimit.BucketConfig{
			"redislimit: invalid Name \"\"":   {Rate: rate},
			"redislimit: invalid Rate ":       {Name: "n"},
			"Rate.Count -1: must be at least": {Name: "n", Rate: weir.PerSecond(-1)},
			"invalid Fallback (*atomicbucket": {Name: "n", Rate: rate, Fallback: (*atomicbucket.Keyed[string])(nil)},
			"Timeout -1s: must be at least 0": {Name: "n", Rate: rate, Timeout: -time.Second},
		} {
			_, err := k(client, cfg)
			require.ErrorContains(t, err, expected)
		}
		for _, none := range []redis.UniversalClient{nil, (*redis.Client)(nil), (*redis.ClusterClient)(nil), (*redis.Ring)(nil)} {
			_, err := k(none, redislimit.BucketConfig{Name: "n", Rate: rate})
			require.ErrorContains(t, err, "invalid client nil")
		}
	})

	_, err := redislimit.NewBucket(client, redislimit.BucketConfig{Name: "n", Rate: rate, Burst: -1})
	require.ErrorContains(t, err, "Burst -1: must be at least 0")
	_, err = redislimit.NewLeased(client, redislimit.BucketConfig{Name: "n", Rate: rate, MaxKeys: 1e9})
	require.ErrorContains(t, err, "MaxKeys 1000000000: must be from 1 to 16777216")
	_, err = redislimit.NewWindow(client, redislimit.WindowConfig{Name: "n", Rate: rate, Buckets: 1001})
	require.ErrorContains(t, err, "Buckets 1001: must be from 1 to 1000")
}

func TestLargestQuotaIsExact(t *testing.T) {
	largest := int64(1e15)
	if largest > math.MaxInt {
		t.Skip("needs a 64-bit int")
	}
	limit, f := int(largest), newFixture(t, startAnyServer(t))
	rate := weir.Rate{Count: limit, Per: 7 * 24 * time.Hour}
	for _, l := range []limiter{f.newBucket(rate, 0), f.newWindow(rate, 7)} {
		assert.Equal(t, 1, decideCost(t, l, limit-1).Remaining)
		assert.False(t, decideCost(t, l, 2).Allowed)
		assert.Equal(t, weir.Decision{Allowed: true, ResetAfter: rate.Per}, decideCost(t, l, 1))
	}
	rate.Count++
	forEachKind(t, func(t *testing.T, k kind) {
		_, err := k(f.client, redislimit.BucketConfig{Name: "n", Rate: rate})
		require.ErrorContains(t, err, "1000000000000001: must be at most 1000000000000000")
	})
}

func TestUnlimitedAndZeroNeedNoServer(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		f := newFakeServer(t)
		all := k.buildLimiter(t, f.client, redislimit.BucketConfig{Rate: weir.Unlimited, Burst: 1})
		assert.Equal(t, weir.Decision{Allowed: true, Remaining: math.MaxInt}, decideCost(t, all, math.MaxInt))
		assert.Equal(t, weir.Never, decideCost(t, all, -1).RetryAfter)

		none := k.buildLimiter(t, f.client, redislimit.BucketConfig{Rate: weir.PerSecond(0), Burst: 5})
		assert.Equal(t, weir.Decision{RetryAfter: weir.Never}, decideCost(t, none, 1))
		assert.Equal(t, weir.Decision{Allowed: true}, decideCost(t, none, 0))
		assert.Zero(t, f.roundTrips.Load())
	})
}

func TestConfigHasDefaults(t *testing.T) {
	client, rate := newFakeServer(t).client, weir.PerMinute(7)
	expected := redislimit.BucketConfig{Name: "n", Rate: rate, Burst: 7, MaxKeys: 65536, Timeout: redislimit.DefaultTimeout, KeyPrefix: "weir:{}:"}
	l, err := redislimit.NewLeased(client, redislimit.BucketConfig{Name: "n", Rate: rate})
	require.NoError(t, err)
	assert.Equal(t, expected, l.Config())

	b, err := redislimit.NewBucket(client, expected)
	require.NoError(t, err)
	assert.Equal(t, expected, b.Config())

	w, err := redislimit.NewWindow(client, redislimit.WindowConfig{Name: "n", Rate: rate})
	require.NoError(t, err)
	assert.Equal(t, redislimit.WindowConfig{Name: "n", Rate: rate, Buckets: 10, Timeout: redislimit.DefaultTimeout, KeyPrefix: "weir:{}:"}, w.Config())
}

func TestValidateMatchesConstructor(t *testing.T) {
	client, rate := newFakeServer(t).client, weir.PerDay(1)
	for expected, cfg := range map[string]redislimit.BucketConfig{
		"Name": {Rate: rate}, "Rate": {Name: "n"}, "Burst": {Name: "n", Rate: rate, Burst: -1},
		"MaxKeys": {Name: "n", Rate: rate, MaxKeys: -1}, "Timeout": {Name: "n", Rate: rate, Timeout: -1},
	} {
		_, err := redislimit.NewLeased(client, cfg)
		require.ErrorContains(t, err, "redislimit: invalid "+expected)
		require.EqualError(t, cfg.Validate(), err.Error())
	}
	for expected, cfg := range map[string]redislimit.WindowConfig{
		"invalid Name":       {Rate: rate},
		"invalid Buckets -1": {Name: "n", Rate: rate, Buckets: -1},
		"Buckets 2: must be 1 or unset with a Tim": {Name: "n", Rate: rate, Buckets: 2, TimeZone: "UTC"},
		"Mars/Olympus":           {Name: "n", Rate: rate, TimeZone: "Mars/Olympus"},
		"invalid TimeZone Local": {Name: "n", Rate: rate, TimeZone: "Local"},
		"whole number of days":   {Name: "n", Rate: weir.PerHour(1), TimeZone: "UTC"},
	} {
		_, err := redislimit.NewWindow(client, cfg)
		require.ErrorContains(t, err, expected)
		require.NotContains(t, err.Error(), "ringwindow")
		require.EqualError(t, cfg.Validate(), err.Error())
	}
	require.NoError(t, redislimit.BucketConfig{Name: "n", Rate: rate}.Validate())
	require.NoError(t, redislimit.WindowConfig{Name: "n", Rate: rate, TimeZone: "Asia/Tokyo"}.Validate())
}

var configCodecs = map[string]struct {
	marshal   func(any) ([]byte, error)
	unmarshal func([]byte, any) error
}{
	"json": {json.Marshal, json.Unmarshal},
	"json v2": {
		func(v any) ([]byte, error) { return jsonv2.Marshal(v) },
		func(text []byte, v any) error { return jsonv2.Unmarshal(text, v) },
	},
	"yaml": {yaml.Marshal, yaml.Unmarshal},
}

func TestConfigRoundTripsWithTimeoutAsText(t *testing.T) {
	type limits struct {
		Bucket  redislimit.BucketConfig
		Windows []redislimit.WindowConfig
	}
	expected := limits{
		redislimit.BucketConfig{Name: "b", Rate: weir.PerMinute(7), Burst: 9, MaxKeys: 3, Timeout: 250 * time.Millisecond, KeyPrefix: "shop:"},
		[]redislimit.WindowConfig{
			{Name: "w", Rate: weir.PerMonth(7), Buckets: 1, Timeout: 1500 * time.Millisecond, KeyPrefix: "shop:", TimeZone: "Asia/Tokyo"},
			{Name: "defaults", Rate: weir.Unlimited},
		},
	}
	for name, codec := range configCodecs {
		withCallbacks := expected
		withCallbacks.Bucket.Fallback, withCallbacks.Bucket.OnOutage = newLocalLimiter(t, 1), func(error) {}
		text, err := codec.marshal(withCallbacks)
		require.NoError(t, err, name)
		assert.Contains(t, string(text), "250ms", name)
		assert.Contains(t, string(text), "1.5s", name)
		var actual limits
		require.NoError(t, codec.unmarshal(text, &actual), name)
		assert.Equal(t, expected, actual, name)
	}
}

func TestConfigDecodingKeepsAbsentFieldsAndRejectsInvalidInput(t *testing.T) {
	cfg := redislimit.BucketConfig{Name: "kept", Timeout: time.Second, OnOutage: func(error) {}}
	require.NoError(t, json.Unmarshal([]byte(`{"rate": "5/s", "timeout": "2s"}`), &cfg))
	require.NoError(t, jsonv2.Unmarshal([]byte(`{"Burst": 3, "Timeout": null}`), &cfg))
	assert.NotNil(t, cfg.OnOutage)
	cfg.OnOutage = nil
	assert.Equal(t, redislimit.BucketConfig{Name: "kept", Rate: weir.PerSecond(5), Burst: 3, Timeout: 2 * time.Second}, cfg)

	for _, value := range []string{`"soon"`, `1.5`, `true`} {
		require.ErrorContains(t, json.Unmarshal([]byte(`{"Timeout": `+value+`}`), &cfg), "invalid Timeout "+value)
	}
	decoder := json.NewDecoder(strings.NewReader(`{"Timeout": "1s", "Brust": 3}`))
	decoder.DisallowUnknownFields()
	require.ErrorContains(t, decoder.Decode(&cfg), "Brust")
}

func TestEmbeddedConfigWithIntegerTimeoutLoadsSiblingFields(t *testing.T) {
	var actual struct {
		redislimit.BucketConfig
		Address string
	}
	require.NoError(t, json.Unmarshal([]byte(`{"Name": "n", "Timeout": 1000, "Address": "a"}`), &actual))
	assert.Equal(t, redislimit.BucketConfig{Name: "n", Timeout: time.Microsecond}, actual.BucketConfig)
	assert.Equal(t, "a", actual.Address)
}

func TestFractionalRatesAreAcceptedAndAccurate(t *testing.T) {
	// The last two have a term that a double cannot hold.
	rates := []weir.Rate{weir.FromFloat(math.Pi), weir.FromFloat(1e-7 / 3), weir.Every(30*weir.Day + 1), {Count: 1_999_999_973, Per: 10*year + 1}}
	for _, text := range []string{"33.333/s", "0.7/month", "33.333/month", "0.37/day", "1234.567/week", "0.001/s", "99999.9999/h"} {
		rate, err := weir.ParseRate(text)
		require.NoError(t, err)
		rates = append(rates, rate)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range scaleIterations(200) {
		rates = append(rates, weir.FromFloat(math.Pow(10, 16*random.Float64()-7)))
	}
	f := newFixture(t, startAnyServer(t))
	for i, rate := range rates {
		key := strconv.Itoa(i)
		d := decideKey(t, f.newBucket(rate, 0), key, rate.Count)
		require.True(t, d.Allowed, rate)
		require.GreaterOrEqual(t, d.ResetAfter, rate.Per, "%v is never faster", rate)
		require.LessOrEqual(t, d.ResetAfter-rate.Per, 5*time.Microsecond, rate)
		w := f.newWindow(rate, 0)
		require.True(t, decideKey(t, w, key, rate.Count).Allowed, rate)
		require.InEpsilon(t, 0.95*float64(rate.Per), float64(decideKey(t, w, key, 1).RetryAfter), 0.06, rate)
	}
}
