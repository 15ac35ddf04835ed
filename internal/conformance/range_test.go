package conformance

import (
	"fmt"
	"math"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/keytable"
)

var (
	allAlgorithms = []algorithm{token, fixed, sliding, log}
	windows       = []algorithm{fixed, sliding, log}
)

// A rangeCase is a limit with 64-bit fields. It is skipped if they overflow int.
type rangeCase struct {
	algorithms   []algorithm
	count, burst int64
	per          time.Duration
	buckets      int
}

func (c rangeCase) runSubtests(t *testing.T, test func(*testing.T, fixture, limit)) {
	t.Helper()
	if max(c.count, c.burst) <= math.MaxInt {
		l := newLimit(int(c.count), c.per).withBurst(int(c.burst)).withBuckets(c.buckets)
		t.Run(fmt.Sprintf("%d in %v, burst %d", c.count, c.per, c.burst), func(t *testing.T) {
			forEachLimiter(t, exactFixtures, func(t *testing.T, s fixture) { test(t, s, l) }, c.algorithms...)
		})
	}
}

func TestLimiterIsExactAtRangeBoundariesForItsLifetime(t *testing.T) {
	const seconds = int64(year / time.Second)
	for lifetime, boundaryCases := range map[time.Duration][]rangeCase{
		100 * year: {
			{algorithms: allAlgorithms, count: 1, per: year},
			{algorithms: allAlgorithms, count: 20, per: 20 * year},
			{algorithms: allAlgorithms, count: 1, per: time.Microsecond},
			{algorithms: allAlgorithms, count: 999, per: time.Millisecond},
			{algorithms: []algorithm{token}, count: 1, per: year, burst: 20},
			{algorithms: []algorithm{token}, count: 999_999, per: time.Second, burst: 999_999 * 20 * seconds},
			{algorithms: []algorithm{token, fixed, sliding}, count: 1e6 * 20 * seconds, per: 20 * year},
		},
		10 * year: {
			{algorithms: allAlgorithms, count: 1, per: 1},
			{algorithms: []algorithm{log}, count: 1 << 24, per: 1 << 24},
			{algorithms: []algorithm{sliding}, count: 1e9, per: time.Second, buckets: 1 << 24},
			{algorithms: []algorithm{token, fixed, sliding}, count: 1e9 * 20 * seconds, per: 20 * year},
			{algorithms: []algorithm{token}, count: 1e9 - 1, per: time.Second, burst: (1e9 - 1) * 20 * seconds},
			{algorithms: []algorithm{token}, count: 1e9 + 1, per: time.Second, burst: (1e9 + 1) * seconds},
			{algorithms: []algorithm{token}, count: 2e10, per: time.Second, burst: 1},
			{algorithms: []algorithm{token, fixed}, count: 20, per: 1},
			{algorithms: []algorithm{token, fixed}, count: 2e10 * seconds, per: year},
		},
	} {
		for _, boundaryCase := range boundaryCases {
			boundaryCase.runSubtests(t, func(t *testing.T, s fixture, l limit) {
				o, quota := newOracle(t, s, l), s.getQuota(l)
				for _, *o.now = range []time.Duration{0, 1, lifetime / 3, lifetime / 2, lifetime - l.Per/2 - 1, lifetime - 1, lifetime} {
					o.checkDecide(1)
					o.checkAllow(quota)
					o.checkDecide(o.checkPeek(quota).Remaining)
					o.checkDecide(1)
					o.checkAllow(math.MaxInt)
				}
			})
		}
	}
}

func TestLimiterStopsRefillingAfterItsLifetime(t *testing.T) {
	forEachLimiter(t, exactFixtures, func(t *testing.T, s fixture) {
		limiter, now := s.newWithManualClock(t, newLimit(10, 10))
		*now = 280 * year
		assert.Equal(t, 10, countAdmitted(limiter, 20))
		*now += year
		assert.Equal(t, weir.Decision{RetryAfter: weir.Never, ResetAfter: weir.Never}, limiter.Decide(1))
	})
}

func measureAllocatedBytes(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestConstructorRejectsOutOfRangeConfig(t *testing.T) {
	const seconds = int64(year / time.Second)
	gcraAlgorithms, ringAlgorithms := []algorithm{token, fixed}, []algorithm{sliding, log}
	for message, invalidCase := range map[string]rangeCase{
		"invalid Rate 0/0s: must be set":                                {algorithms: allAlgorithms},
		"invalid Rate.Count -1: must be at least 0":                     {algorithms: allAlgorithms, count: -1, per: 1},
		"invalid Rate.Per 0s: must be positive":                         {algorithms: allAlgorithms, count: 1},
		"invalid Rate.Per -1s: must be positive":                        {algorithms: allAlgorithms, count: 1, per: -time.Second},
		"invalid Rate 1/31536000000000001ns: must be at least 1 per ye": {algorithms: allAlgorithms, count: 1, per: year + 1},
		"invalid Rate 20000000001/s: must be at most 20e9 per second":   {algorithms: gcraAlgorithms, count: 2e10 + 1, per: time.Second},
		"invalid Rate 1000000001/s: must be at most 1e9 per second":     {algorithms: ringAlgorithms, count: 1e9 + 1, per: time.Second},
		"invalid Rate 9223372036854775807/s: must be at most":           {algorithms: allAlgorithms, count: math.MaxInt64, per: time.Second},
		"invalid Rate.Per 175200h0m0.000000001s: must be at most 20 y":  {algorithms: windows, count: 100, per: 20*year + 1},
		"invalid Rate.Per 8760h0m0.000000001s: must be at most 1 year":  {algorithms: []algorithm{fixed}, count: 2e9 * seconds, per: year + 1},
		"invalid Rate.Count 16777217: must be at most 16777216":         {algorithms: []algorithm{log}, count: 1<<24 + 1, per: time.Hour},
		"invalid Burst -1: must be at least 0":                          {algorithms: []algorithm{token}, count: 1, per: 1, burst: -1},
		"invalid Burst 21: must be at most 20, which takes 20 years":    {algorithms: []algorithm{token}, count: 1, per: year, burst: 21},
		"must be at most 63072000000000000, which takes 1 year":         {algorithms: []algorithm{token}, count: 2, per: 1, burst: 2e9*seconds + 1},
		"invalid Buckets -1: must be from 1 to 100":                     {algorithms: []algorithm{sliding}, count: 1, per: 100, buckets: -1},
		"invalid Buckets 101: must be from 1 to 100":                    {algorithms: []algorithm{sliding}, count: 1, per: 100, buckets: 101},
		"invalid Buckets 16777217: must be from 1 to 16777216":          {algorithms: []algorithm{sliding}, count: 1e9, per: time.Hour, buckets: 1<<24 + 1},
	} {
		invalidCase.runSubtests(t, func(t *testing.T, s fixture, l limit) {
			var err error
			assert.Less(t, measureAllocatedBytes(func() { _, err = s.single(l, nil) }), uint64(1<<16))
			require.ErrorContains(t, err, message)

			limiter, _ := s.newWithManualClock(t, newLimit(1, 100))
			if apply := getReconfigureFunc(limiter); apply != nil {
				require.Error(t, apply(l))
				assert.Equal(t, 1, countAdmitted(limiter, 2), "a failed Reconfigure changes nothing")
			}
		})
	}
}

func TestKeyedConstructorRejectsOutOfRangeMaxKeys(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		for _, maxKeys := range []int{0, -1, keytable.MaxKeys + 1, math.MaxInt} {
			_, err := s.keyed(newLimit(1, time.Second), nil, maxKeys)
			require.ErrorContains(t, err, fmt.Sprintf("invalid maxKeys %d: must be from 1 to %d", maxKeys, keytable.MaxKeys))
		}
	})
}
