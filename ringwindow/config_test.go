package ringwindow_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/ringwindow"
)

func TestAlignSetsWindowStart(t *testing.T) {
	for _, year := range []int{1, 1970, 2000, 9000} {
		synctest.Test(t, func(t *testing.T) {
			// A bubble starts at midnight.
			cfg := ringwindow.FixedConfig{Rate: weir.PerHour(1), Align: time.Date(year, 5, 6, 7, 20, 0, 3, time.UTC)}
			fixed, err := ringwindow.NewFixed(cfg)
			require.NoError(t, err)
			keyed, err := ringwindow.NewKeyedFixed[int](cfg, 1)
			require.NoError(t, err)
			assert.Equal(t, 20*time.Minute+3, fixed.Decide(1).ResetAfter)
			assert.Equal(t, 20*time.Minute+3, keyed.Decide(0, 1).ResetAfter)
			assert.Equal(t, cfg, keyed.Config())

			for _, rate := range []weir.Rate{weir.PerHour(2), weir.Unlimited, weir.PerHour(3)} {
				time.Sleep(5 * time.Hour)
				require.NoError(t, fixed.Reconfigure(ringwindow.FixedConfig{Rate: rate}))
				if rate != weir.Unlimited {
					assert.Equal(t, 20*time.Minute+3, fixed.Decide(1).ResetAfter)
				}
			}
			assert.Equal(t, ringwindow.FixedConfig{Rate: weir.PerHour(3), Align: cfg.Align}, fixed.Config())
			cfg.Align = time.Now()
			require.ErrorContains(t, fixed.Reconfigure(cfg), "ringwindow: invalid Align")
		})
	}
}

func TestBucketsHasDefaultAndIsImmutable(t *testing.T) {
	keyed, err := ringwindow.NewKeyedSliding[int](ringwindow.SlidingConfig{Rate: weir.PerSecond(5)}, 1)
	require.NoError(t, err)
	assert.Equal(t, 10, keyed.Config().Buckets)

	sliding, err := ringwindow.NewSliding(ringwindow.SlidingConfig{Rate: weir.PerSecond(5), Buckets: 4})
	require.NoError(t, err)
	require.NoError(t, sliding.Reconfigure(ringwindow.SlidingConfig{Rate: weir.PerSecond(6)}))
	err = sliding.Reconfigure(ringwindow.SlidingConfig{Rate: weir.PerSecond(7), Buckets: 5})
	require.EqualError(t, err, "ringwindow: invalid Buckets 5: must be 4 (immutable after construction)")
	assert.Equal(t, ringwindow.SlidingConfig{Rate: weir.PerSecond(6), Buckets: 4}, sliding.Config())
}
