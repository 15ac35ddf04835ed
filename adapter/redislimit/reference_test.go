package redislimit_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

// inexactRates have steps that fall between microseconds, or products that a double cannot hold.
var inexactRates = []weir.Rate{
	weir.PerSecond(3), weir.PerSecond(1001), weir.PerSecond(1_000_000_001), weir.PerHour(1),
	{Count: 10, Per: 13 * time.Second},
	{Count: 7, Per: 999_999_937},
	{Count: 11, Per: 1700},
	{Count: 1, Per: year},
	{Count: 2_000_000_011, Per: 30*24*time.Hour + time.Microsecond},
	{Count: 1_999_999_973, Per: 100_000_007},
	{Count: 1_000_003, Per: 999_999_999_999_989},
}

type peeker interface {
	limiter
	Peek(ctx context.Context, key string, n int) (weir.Decision, error)
}

func TestBucketAgreesWithReference(t *testing.T) {
	runOnBothServers(t, func(t *testing.T, client *redis.Client) {
		for seed, rate := range inexactRates {
			for _, burst := range []int{1, rate.Count/3 + 2, rate.Count} {
				t.Run(fmt.Sprint(rate, " burst ", burst), func(t *testing.T) {
					f := newFixture(t, client)
					f.compareWithModel(f.newBucket(rate, burst), &bucketModel{rate: rate}, rate, burst, uint64(seed))
				})
			}
		}
	})
}

func TestWindowAgreesWithReference(t *testing.T) {
	runOnBothServers(t, func(t *testing.T, client *redis.Client) {
		for seed, rate := range inexactRates {
			for _, buckets := range []int{1, 7, 1000} {
				t.Run(fmt.Sprint(rate, " in ", buckets), func(t *testing.T) {
					f := newFixture(t, client)
					f.compareWithModel(f.newWindow(rate, buckets), &windowModel{per: rate.Per, buckets: int64(buckets)}, rate, rate.Count, uint64(seed))
				})
			}
		}
	})
}

// compareWithModel makes random calls, and compares every field of each decision with the model's.
func (f *fixture) compareWithModel(l peeker, reference model, rate weir.Rate, limit int, seed uint64) {
	t, random := f.t, rand.New(rand.NewPCG(seed, uint64(limit)))
	steps := 250
	if strings.Contains(t.Name(), "miniredis") {
		steps = 15 // it takes far longer over a script
	}
	var now time.Duration
	var expected weir.Decision
	for step := range steps {
		gaps := []time.Duration{
			0, time.Microsecond, time.Duration(random.Int64N(int64(rate.Per))) / 20, time.Duration(random.Int64N(int64(rate.Per))),
			expected.RetryAfter, expected.RetryAfter - time.Microsecond, expected.ResetAfter - time.Microsecond,
		}
		gap := gaps[random.IntN(len(gaps))]
		if step%100 == 10 {
			gap = 3 * year
		}
		if gap > 0 && gap < 100*year-now {
			now += gap.Truncate(time.Microsecond)
			f.setClock(now)
		}
		costs := []int{1, 1, random.IntN(limit) + 1, random.IntN(limit)/8 + 1, expected.Remaining, expected.Remaining + 1, limit, 0, -1, math.MaxInt}
		n := costs[random.IntN(len(costs))]

		call, acquire := l.Decide, random.IntN(8) > 0
		if !acquire {
			call = l.Peek
		}
		expected = decideOnModel(reference, limit, origin+now, n, acquire)
		expected.RetryAfter, expected.ResetAfter = roundUpToMicrosecond(expected.RetryAfter), roundUpToMicrosecond(expected.ResetAfter)
		actual, err := call(t.Context(), "k", n)
		require.NoError(t, err)
		require.Equal(t, expected, actual, "step %d: cost %d at %v", step, n, now)
	}
}

func roundUpToMicrosecond(d time.Duration) time.Duration {
	if d == weir.Never {
		return d
	}
	return (d + time.Microsecond - 1).Truncate(time.Microsecond)
}
