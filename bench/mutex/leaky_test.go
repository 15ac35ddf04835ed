package mutex_test

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/bench/mutex"
	"github.com/weir/weir/internal/refmodel"
)

func TestLeakyMatchesReference(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rate, random := weir.Rate{Count: 7, Per: 3 * time.Second}, rand.New(rand.NewPCG(1, 1))
		bucket, origin := mutex.NewLeaky(rate, 9), time.Now()
		var model refmodel.Model = refmodel.NewBucket(rate, 9)
		starts, accepted := make(chan struct{}, 2000), 0
		for range cap(starts) {
			time.Sleep(time.Duration(random.Int64N(int64(2 * time.Second))))
			synctest.Wait()
			now, load := time.Since(origin), 1+random.IntN(5)
			expected := model.Peek(now, load)
			ticket, err := bucket.Submit(load, func() {
				assert.Equal(t, now+expected.ResetAfter, time.Since(origin))
				starts <- struct{}{}
			})
			if !expected.Allowed {
				require.ErrorIs(t, err, weir.ErrFull)
				continue
			}
			require.NoError(t, err)
			require.Equal(t, expected.ResetAfter, ticket.Delay())
			model, accepted = model.Acquire(now, load), accepted+1
		}
		require.NoError(t, bucket.Shutdown(t.Context()))
		assert.Len(t, starts, accepted)
		assert.Less(t, accepted, cap(starts), "the bucket never filled")
		assert.ErrorIs(t, bucket.Wait(t.Context()), weir.ErrClosed)
	})
}

func TestLeakyCancelMovesLaterTasksUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket, origin := mutex.NewLeaky(weir.PerSecond(1), 3), time.Now()
		require.NoError(t, bucket.Wait(t.Context()))
		ticket, err := bucket.Submit(1, func() { t.Error("a cancelled task ran") })
		require.NoError(t, err)
		var start time.Duration
		_, err = bucket.Submit(1, func() { start = time.Since(origin) })
		require.NoError(t, err)
		assert.Equal(t, 2, bucket.Len())
		assert.True(t, ticket.Cancel())
		assert.False(t, ticket.Cancel())
		require.NoError(t, bucket.Wait(t.Context()))
		assert.Equal(t, 2*time.Second, time.Since(origin))
		require.NoError(t, bucket.Shutdown(t.Context()))
		assert.Equal(t, time.Second, start)
	})
}

func TestLeakyBoundsQueuedZeroLoads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := mutex.NewLeaky(weir.PerSecond(1), 3)
		require.NoError(t, bucket.Wait(t.Context()))
		for _, expected := range []error{nil, nil, nil, weir.ErrFull} {
			_, err := bucket.Submit(0, func() {})
			require.ErrorIs(t, err, expected)
		}
		require.NoError(t, bucket.Shutdown(t.Context()))
	})
}
