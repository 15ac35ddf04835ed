package gcra

import (
	"math"

	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/keytable"
)

// A group's floor is stored as a key is, as a tag and a word, so it has a tier and
// is migrated in the same way. It also covers evicted keys that have no usage, so
// that a caller with an older timestamp gains nothing from their eviction.

func loadFloor(floor *atomics.Pair) (keytable.Tag, uint64) {
	tag, word := floor.Load()
	return keytable.Tag(tag), word
}

// claimSlot inserts a key for which Find returned miss, evicting another as of
// s.now if necessary.
func (k *Keyed) claimSlot(g *keyedGeneration, miss keytable.Slot, hash uint64, s State) keytable.Slot {
	floor := &k.table.Group(miss.Index).Floor
	// Under high-cardinality load, TATs differ by their arrival times, and each search for the
	// least would scan the whole group. So a floor with usage may rise by 1/8 of a token too much.
	coveredTAT := s.virtualTime
	if s.tat > s.virtualTime {
		coveredTAT = s.tat + s.params.emissionInterval/8
	}
	measureExcess := func(slot keytable.Slot) uint64 {
		owner, tat := g.decode(slot.Tag, slot.Word)
		switch {
		case owner == nil || g.needsMigration(slot.Word):
			return 0 // raiseFloor fails, after it has helped the migration
		case owner == s.params && tat <= coveredTAT:
			return 0
		case owner == s.params:
			return tat - s.virtualTime
		}
		victim := owner.newState(tat, s.now)
		if victim.ResetAfter() == decision.Never {
			return math.MaxUint64 - 1 // the floor would never drain
		}
		return s.params.convert(victim).usedUnits()
	}
	raiseFloor := func(slot keytable.Slot) bool {
		if g.needsMigration(slot.Word) {
			k.migrate(g, k.table.Pair(slot.Index), slot.Tag, slot.Word)
			return false
		}
		return k.raiseFloor(g, floor, slot, s)
	}
	return k.table.Insert(miss, hash, k.tier, measureExcess, raiseFloor)
}

// raiseFloor makes floor cover the usage of victim, as of s.now. The floor was
// migrated to g when s was loaded from it.
func (k *Keyed) raiseFloor(g *keyedGeneration, floor *atomics.Pair, victim keytable.Slot, s State) bool {
	tag, word := loadFloor(floor)
	if k.current.Load() != g {
		return false
	}
	floorOwner, floorTAT := g.decode(tag, word)
	victimOwner, victimTAT := g.decode(victim.Tag, victim.Word)
	if floorOwner == nil || victimOwner == nil {
		return false
	}
	if floorOwner == victimOwner {
		return victimTAT <= floorTAT || floor.CompareAndSwapSecond(word, g.encode(tag, victimTAT))
	}
	merged := computeUpperBound(floorOwner.newState(floorTAT, s.now), victimOwner.newState(victimTAT, s.now))
	nextTag := tag
	if merged.params == victimOwner {
		nextTag = tag.WithTier(victim.Tag.Tier())
	}
	return floor.CompareAndSwap(uint64(tag), word, uint64(nextTag), g.encode(nextTag, max(merged.tat, merged.virtualTime)))
}

// computeUpperBound returns a state, under the Params of a or b, that never has
// fewer tokens in use than either. Both have the same timestamp.
func computeUpperBound(a, b State) State {
	// Let a be the one that drains last.
	if a.ResetAfter() < b.ResetAfter() || a.params.IsUnlimited() {
		a, b = b, a
	}
	raised := a.params.convert(b)
	switch {
	case raised.tat <= a.tat:
		return a
	case a.ResetAfter() == b.ResetAfter() && a.ResetAfter() != decision.Never:
		return b
	case raised.usedUnits() <= a.params.burstOffset || a.ResetAfter() == decision.Never:
		return raised
	}
	// At a's rate, b's usage would take longer than a refill period to drain. So
	// instead keep b's rate, until a has drained.
	b.tat = min(b.params.newState(0, b.now+a.ResetAfter()).virtualTime+1, b.virtualTime+b.params.maxDebt)
	return b
}
