//go:build modelcheck

package gcra

import (
	"errors"
	"testing"
	"time"
	"weak"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/keytable"
	"github.com/weir/weir/internal/modelcheck"
)

// An eviction can move a collected tier from a slot to the floor while its number is
// being reclaimed.
func TestModelCheckTierReclamation(t *testing.T) {
	modelcheck.Verify(t, modelcheck.Search{Preemptions: 2}, func(run *modelcheck.Run) {
		var (
			base, tier Keyed
			now        time.Duration
		)
		base.Init(newHourlyBucket(2), clock.New(func() time.Duration { return now }), keytable.Size{Groups: 1})
		// Two tier numbers keep the scenario small.
		base.current.Store(&keyedGeneration{generation: new(generation), tiers: base.current.Load().copyTiers(2)})
		base.registry = tierRegistry{handles: make([]weak.Pointer[Keyed], 2), free: []uint32{1}}
		must(0, tier.InitTier(&base, newHourlyBucket(1)))
		tier.Allow(testHash, 1)
		base.registry.handles[tier.tier] = weak.Pointer[Keyed]{}

		run.Go("evict", func() { base.Allow(testHash+1, 1) })
		run.GoBlocking("reclaim", base.reclaimTiers)
		run.Go("time", func() {
			run.Step(false)
			now = time.Hour
		})
		run.Check(func() error {
			floorTag, _ := loadFloor(&base.table.Group(0).Floor)
			if base.current.Load().loadParams(floorTag.Tier()) == nil {
				return errors.New("the floor belongs to a tier whose number is free")
			}
			return nil
		})
	})
}
