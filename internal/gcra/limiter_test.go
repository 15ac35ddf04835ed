package gcra

import (
	"math/bits"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/rate"
)

func TestUnorderedTimestampLosesNoToken(t *testing.T) {
	bucket, err := NewBucketLimit(rate.Rate{Count: 3, Per: time.Second}, 0, "Burst")
	require.NoError(t, err)
	window, err := NewWindowLimit(rate.Rate{Count: 3, Per: time.Second}, time.Time{})
	require.NoError(t, err)

	for _, limit := range []Limit{bucket, window} {
		var (
			c          Limiter
			now, early time.Duration
		)
		c.Init(limit, clock.NewUnorderedForTest(func() time.Duration { return now - early }, func() time.Duration { return now }))
		now = time.Second
		require.True(t, c.Allow(1))
		early = 300
		assert.Equal(t, 1, c.Decide(1).Remaining)
		assert.True(t, c.Allow(1))
		assert.False(t, c.Allow(1))
	}
}

func TestContendedWordsArePadded(t *testing.T) {
	var c Limiter
	assert.EqualValues(t, 256, unsafe.Offsetof(c.word))
	if bits.UintSize == 64 {
		assert.GreaterOrEqual(t, unsafe.Offsetof(Sharded{}.shards), uintptr(384))
	}
	assert.GreaterOrEqual(t, unsafe.Offsetof(shard{}.lease), uintptr(128))
	assert.LessOrEqual(t, unsafe.Sizeof(decision.Decision{}), uintptr(32))
}

func TestLeasesTotalOneTwentiethOfBurst(t *testing.T) {
	for _, burst := range []int{1, 9, 79, 80, 159, 160, 1000, 1e9} {
		for _, cores := range []int{1, 2, 3, 64, 192} {
			shards, leaseSize := ComputeShardLayout(Limit{Rate: rate.Rate{Count: 1, Per: time.Second}, Burst: burst}, cores)
			assert.LessOrEqual(t, shards*leaseSize, burst/20)
			assert.Zero(t, shards&(shards-1))
			assert.Equal(t, burst >= 80, leaseSize >= minLeaseSize)
			assert.True(t, shards >= cores || leaseSize < 2*minLeaseSize, "every core gets a shard while the leases are large enough")
		}
	}
}
