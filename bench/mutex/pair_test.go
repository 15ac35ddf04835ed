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

func TestPairsMatchReferenceModels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Powers of 2 keep the buckets' floats exact.
		a, b := weir.Rate{Count: 4, Per: 256}, weir.Rate{Count: 8, Per: 1024}
		underGlobal := NewKeyedUnderGlobal(a, b)
		pairs := []struct {
			allow         func() bool
			first, second refmodel.Model
		}{
			{NewBucketPair(a, b).Allow, refmodel.NewBucket(a, 4), refmodel.NewBucket(b, 8)},
			{func() bool { return underGlobal.Allow("key") }, refmodel.NewBucket(a, 4), refmodel.NewBucket(b, 8)},
			{NewFixedPair(a, b).Allow, refmodel.NewWindow(a, 1), refmodel.NewWindow(b, 1)},
			{NewLogPair(a, b, 64).Allow, refmodel.NewWindow(a, 4), refmodel.NewWindow(b, 16)},
			{NewLogPair(a, b, 1).Allow, refmodel.NewLog(a), refmodel.NewLog(b)},
		}
		start, random := time.Now(), rand.New(rand.NewPCG(1, 1))
		for _, pair := range pairs {
			for range 1000 {
				synctest.Sleep(time.Duration(random.IntN(3) * random.IntN(150)))
				now := time.Since(start)
				expected := pair.first.Peek(now, 1).Allowed && pair.second.Peek(now, 1).Allowed
				require.Equal(t, expected, pair.allow())
				if expected {
					pair.first, pair.second = pair.first.Acquire(now, 1), pair.second.Acquire(now, 1)
				}
			}
		}
	})
}
