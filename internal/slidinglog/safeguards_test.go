package slidinglog

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/keytable"
	"github.com/weir/weir/internal/rate"
)

func TestSweepKeepsResetKeyWhileFloorHasUsage(t *testing.T) {
	limit, err := NewLogLimit(rate.Rate{Count: 5 * maxInlineCost, Per: time.Hour})
	require.NoError(t, err)
	var k Keyed
	k.Init(limit, clock.New(func() time.Duration { return 0 }), keytable.Size{Groups: 1, GroupBits: 1})
	for hash := range uint64(3) {
		require.True(t, k.Allow(hash+1, 2*maxInlineCost))
	}
	k.Reset(3)
	k.nextSweepAt.Store(0)
	k.sweep(k.params.Load(), 0)
	assert.Equal(t, 5*maxInlineCost, k.Peek(3, 1).Remaining)
}

// Both keys have the same first entry, so only their tags distinguish their rings.
func TestStaleSlotHasNoRingAfterReuse(t *testing.T) {
	limit, err := NewLogLimit(rate.Rate{Count: 5 * maxInlineCost, Per: time.Hour})
	require.NoError(t, err)
	var k Keyed
	k.Init(limit, clock.New(func() time.Duration { return 0 }), keytable.Size{Groups: 1})
	var slots []keytable.Slot
	for hash := range uint64(2) {
		k.removedExpiries[0].Store(0) // so that each key starts without a ring
		require.True(t, k.Allow(hash+1, 1))
		k.Reset(hash + 1)
		slots = append(slots, k.table.Find(hash+1))
	}
	assert.Nil(t, k.loadRing(slots[0]))
	assert.NotNil(t, k.loadRing(slots[1]))
}

// The tag's counter wraps, so the word must differ for a suspended caller's CAS to fail.
func TestSlotNeverRepeatsAfterUsageIsRemoved(t *testing.T) {
	limit, err := NewLogLimit(rate.Rate{Count: 5, Per: time.Hour})
	require.NoError(t, err)
	for _, isReset := range []bool{false, true} {
		var k Keyed
		k.Init(limit, clock.New(func() time.Duration { return 0 }), keytable.Size{Groups: 1})
		seen := map[[2]uint64]bool{}
		for i := range uint64(200) {
			hash := 1 + i%2 // each key evicts the other
			_, receipt := k.Acquire(hash, 1)
			slot := k.table.Find(hash)
			contents := [2]uint64{uint64(slot.Tag), slot.Word}
			require.False(t, seen[contents], "insertion %d", i)
			seen[contents] = true
			if isReset {
				k.Reset(hash)
			} else {
				k.Rollback(hash, receipt)
			}
		}
	}
}
