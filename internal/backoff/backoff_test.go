//go:build !modelcheck

package backoff

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBackoffDelayGrowsToMaximum(t *testing.T) {
	var (
		backoff Backoff
		delays  []time.Duration
	)
	// A bubble's clock does not advance during a spin.
	synctest.Test(t, func(*testing.T) {
		for range 6 {
			backoff.Pause()
			delays = append(delays, backoff.computeDelay())
		}
	})
	assert.Equal(t, []time.Duration{300, 1200, 4800, 19200, maxDelay, maxDelay}, delays)
}

func TestSpinDurationIsIndependentOfCPUSpeed(t *testing.T) {
	for _, iterationTime := range []int64{20, 200} {
		var now int64
		spin(maxDelay, func() int64 {
			now += iterationTime
			return now
		})
		assert.Equal(t, int64(maxDelay), now-iterationTime)
	}
}

func TestSpinEndsOnCoarseClock(t *testing.T) {
	clockReads := 0
	spin(minDelay, func() int64 {
		clockReads++
		return int64(clockReads / 1000 * 1e6)
	})
	assert.Less(t, clockReads, 25)
}

func TestBackoffSetsStarvationFlagAtThreshold(t *testing.T) {
	var (
		backoff Backoff
		flag    StarvationFlag
	)
	backoff.PauseOrFlagStarvation(&flag)
	for range 3 {
		for range starvationThreshold - 1 {
			backoff.PauseOrFlagStarvation(&flag)
			require.False(t, flag.IsSet())
		}
		backoff.PauseOrFlagStarvation(&flag)
		require.True(t, flag.IsSet())
		assert.Equal(t, minDelay, backoff.computeDelay(), "the caller must retry while the next writer pauses")
		backoff.YieldTo(&flag)
		require.True(t, flag.IsSet(), "the starved caller does not yield to itself")
		new(Backoff).YieldTo(&flag)
	}
}
