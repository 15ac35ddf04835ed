package gcra

import (
	"fmt"
	"weak"

	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/keytable"
	"github.com/weir/weir/internal/rate"
	"github.com/weir/weir/internal/validate"
)

// A keyedGeneration has the Params of every tier. A change to one tier starts a
// generation for the whole table, because a suspended caller may be about to move
// any key to that tier, and its CAS must fail.
type keyedGeneration struct {
	*generation
	tiers       []atomics.Pointer[Params]
	changedTier uint32 // the tier that generation.previous belongs to
}

func (g *keyedGeneration) loadParams(tier uint32) *Params { return g.tiers[tier].Load() }

func (g *keyedGeneration) encode(tag keytable.Tag, tat uint64) uint64 {
	return tat ^ g.tag ^ computeKeyTag(tag)
}

// decode returns the owner and TAT of a word that needs no migration. The owner may
// be nil if g is no longer current.
func (g *keyedGeneration) decode(tag keytable.Tag, word uint64) (owner *Params, tat uint64) {
	if int(tag.Tier()) < len(g.tiers) {
		owner = g.loadParams(tag.Tier())
	}
	return owner, g.encode(tag, word)
}

// migrate is one attempt to bring a slot's or floor's word into g.
func (k *keyedState) migrate(g *keyedGeneration, pair *atomics.Pair, tag keytable.Tag, word uint64) {
	if k.current.Load() != g {
		return // the word may be from a later generation
	}
	next := g.retag(word)
	if tag.Tier() == g.changedTier {
		owner, tat := g.decode(tag, next)
		next = g.encode(tag, g.migrateTAT(tat, owner, &k.timeline))
	}
	pair.CompareAndSwap(uint64(tag), word, uint64(tag), next)
}

// A tierRegistry assigns tier numbers. It refers to tiers weakly, so that they can
// be garbage collected, and reuses a number once no word has it.
type tierRegistry struct {
	handles []weak.Pointer[Keyed] // by tier; empty until there is a second
	free    []uint32
}

func (k *Keyed) newParams(limit Limit, previous *Params) *Params {
	p := &Params{tier: k.tier}
	p.init(limit, previous, &k.timeline)
	return p
}

// checkWindowLength rejects a limit whose windows differ from those of other tiers,
// or from current, which it replaces.
func (k *keyedState) checkWindowLength(limit, current Limit) error {
	if !limit.isWindow() {
		return nil
	}
	hasTiers := len(k.registry.handles) > 0
	if hasTiers && k.timeline.windowLength != 0 {
		current.Rate = rate.Rate{Per: k.timeline.windowLength}
	}
	return validate.CheckSamePer(current.Rate, limit.Rate)
}

// InitTier makes k a view of parent's keys under limit.
func (k *Keyed) InitTier(parent *Keyed, limit Limit) error {
	parent.timeline.reconfigureMu.Lock()
	defer parent.timeline.reconfigureMu.Unlock()
	if err := parent.checkWindowLength(limit, parent.Limit()); err != nil {
		return err
	}
	registry := &parent.registry
	if len(registry.free) == 0 {
		parent.reclaimTiers()
		parent.growTiers()
	}
	if len(registry.free) == 0 {
		return fmt.Errorf("too many tiers: at most %d may be referenced or have usage", keytable.MaxTiers)
	}
	last := len(registry.free) - 1
	k.keyedState, k.tier, registry.free = parent.keyedState, registry.free[last], registry.free[:last]
	registry.handles[k.tier] = weak.Make(k)
	// Passing an unlimited predecessor starts the tier's lifetime now.
	k.current.Load().tiers[k.tier].Store(k.newParams(limit, new(Params)))
	return nil
}

// growTiers doubles the tier numbers unless a quarter of them are free, which keeps
// the amortized cost of reclaimTiers low.
func (k *keyedState) growTiers() {
	last := k.current.Load()
	tierCount := len(last.tiers)
	if 4*len(k.registry.free) >= tierCount || tierCount == keytable.MaxTiers {
		return
	}
	const minTiers = 16
	next := &keyedGeneration{generation: last.generation, tiers: last.copyTiers(max(2*tierCount, minTiers))}
	k.registry.handles = append(k.registry.handles, make([]weak.Pointer[Keyed], len(next.tiers)-len(k.registry.handles))...)
	for tier := len(next.tiers) - 1; tier >= tierCount; tier-- {
		k.registry.free = append(k.registry.free, uint32(tier))
	}
	k.current.Store(next)
}

func (g *keyedGeneration) copyTiers(length int) []atomics.Pointer[Params] {
	tiers := make([]atomics.Pointer[Params], length)
	for tier := range g.tiers {
		if p := g.tiers[tier].Load(); p != nil {
			tiers[tier].Store(p)
		}
	}
	return tiers
}

// reclaimTiers frees the numbers of collected tiers whose keys have no usage. Those
// keys go to tier 0, which is never reclaimed.
func (k *keyedState) reclaimTiers() {
	unused := map[uint32]bool{}
	for tier := 1; tier < len(k.registry.handles); tier++ {
		if k.registry.handles[tier].Value() == nil {
			unused[uint32(tier)] = true
		}
	}
	if len(unused) == 0 || 4*len(unused) < len(k.registry.handles) && len(k.registry.handles) < keytable.MaxTiers {
		return
	}
	// An eviction during the first scan can still move a tier from a slot to a floor.
	for range 2 {
		g := k.publishGeneration(keytable.MaxTiers, nil)
		k.migrateAll(g, func(pair *atomics.Pair, tag keytable.Tag, word uint64) {
			if unused[tag.Tier()] && !k.releaseIfDrained(g, pair, tag, word) {
				delete(unused, tag.Tier())
			}
		})
	}
	for tier := range unused {
		k.current.Load().tiers[tier].Store(nil)
		k.registry.free = append(k.registry.free, tier)
	}
}

// releaseIfDrained gives a word that has no usage to tier 0.
func (k *keyedState) releaseIfDrained(g *keyedGeneration, pair *atomics.Pair, tag keytable.Tag, word uint64) bool {
	owner, tat := g.decode(tag, word)
	s, nextTag := owner.newState(tat, k.timeline.readConversionTime(owner)), tag.WithTier(0)
	return s.usedUnits() == 0 && pair.CompareAndSwap(uint64(tag), word, uint64(nextTag), g.encode(nextTag, g.loadParams(0).convert(s).tat))
}

// Reconfigure changes the tier's limit, and migrates the keys that it owns.
func (k *Keyed) Reconfigure(limit Limit) error {
	k.timeline.reconfigureMu.Lock()
	defer k.timeline.reconfigureMu.Unlock()
	previous := k.current.Load().loadParams(k.tier)
	if err := k.checkWindowLength(limit, previous.limit); err != nil {
		return err
	}
	if limit.Rate == previous.limit.Rate && limit.Burst == previous.limit.Burst {
		return nil // a reload of many tiers scans the table only for those that changed
	}
	g := k.publishGeneration(k.tier, k.newParams(limit, previous))
	k.migrateAll(g, func(*atomics.Pair, keytable.Tag, uint64) {})
	g.previous.Store(nil)
	return nil
}

// publishGeneration starts a generation in which changedTier has params, if not nil.
func (k *keyedState) publishGeneration(changedTier uint32, params *Params) *keyedGeneration {
	last := k.current.Load()
	next := &keyedGeneration{new(generation), last.copyTiers(len(last.tiers)), changedTier}
	var previous *Params
	if params != nil {
		previous = next.tiers[changedTier].Swap(params)
	}
	next.initAfter(last.generation, previous)
	k.current.Store(next)
	return next
}

// migrateAll brings every word into g, and then passes it to visit. A CAS fails
// only if another caller migrated the word, or had prepared its own CAS under the
// previous generation, of which each caller has at most one.
func (k *keyedState) migrateAll(g *keyedGeneration, visit func(pair *atomics.Pair, tag keytable.Tag, word uint64)) {
	size := k.table.Size()
	for index := 0; index < size.SlotCount(); {
		slot := k.table.Load(index)
		switch {
		case !slot.IsFound():
			index++
		case !slot.IsInitialized():
			k.table.Delete(slot) // its inserter may be under the previous generation
		case g.needsMigration(slot.Word):
			k.migrate(g, k.table.Pair(index), slot.Tag, slot.Word)
		default:
			visit(k.table.Pair(index), slot.Tag, slot.Word)
			index++
		}
	}
	for group := range size.Groups {
		floor := &k.table.Group(group << size.GroupBits).Floor
		tag, word := loadFloor(floor)
		for g.needsMigration(word) {
			k.migrate(g, floor, tag, word)
			tag, word = loadFloor(floor)
		}
		visit(floor, tag, word)
	}
}
