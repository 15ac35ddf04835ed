package mutex

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/refmodel"
)

// A baseline with incorrect decisions would not be a fair comparison.
func TestBaselinesMatchReferenceModels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Powers of 2 keep the bucket's floats exact.
		rate := weir.Rate{Count: 8, Per: 1024}
		baselines := []struct {
			weir.Limiter
			keyed         *Keyed[string]
			model, perKey refmodel.Model
		}{
			{Limiter: NewBucket(rate, NewGoClock()), keyed: NewKeyedBucket[string](rate), model: refmodel.NewBucket(rate, 8)},
			{Limiter: NewFixed(rate, NewWeirClock()), keyed: NewKeyedFixed[string](rate), model: refmodel.NewWindow(rate, 1)},
			{Limiter: NewLog(rate, 256, NewGoClock()), keyed: NewKeyedLog[string](rate, 256), model: refmodel.NewWindow(rate, 4)},
			{Limiter: NewLog(rate, 1, NewGoClock()), keyed: NewKeyedLog[string](rate, 1), model: refmodel.NewLog(rate)},
		}
		start, random := time.Now(), rand.New(rand.NewPCG(1, 1))
		for _, baseline := range baselines {
			baseline.perKey = baseline.model
			for call := range 2000 {
				synctest.Sleep(time.Duration(random.IntN(3) * random.IntN(200)))
				now, n := time.Since(start), 1+random.IntN(3)
				require.Equal(t, baseline.model.Peek(now, n), baseline.Peek(n))
				require.False(t, baseline.Peek(rate.Count+1).Allowed)
				var expected weir.Decision
				baseline.perKey, expected = refmodel.Decide(baseline.perKey, now, 1)
				require.Equal(t, expected.Allowed, baseline.keyed.Allow("key"))

				baseline.model, expected = refmodel.Decide(baseline.model, now, n)
				switch {
				case call%50 == 0 && !expected.Allowed:
					require.NoError(t, baseline.WaitN(t.Context(), n))
					require.Equal(t, now+expected.RetryAfter, time.Since(start))
					baseline.model = baseline.model.Acquire(now+expected.RetryAfter, n)
				case call%2 == 0:
					require.Equal(t, expected, baseline.Decide(n))
				default:
					require.Equal(t, expected.Allowed, baseline.AllowN(n))
				}
			}
		}
	})
}
