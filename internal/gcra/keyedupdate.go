package gcra

import (
	"time"

	"github.com/weir/weir/internal/backoff"
	"github.com/weir/weir/internal/fixedpoint"
	"github.com/weir/weir/internal/keytable"
)

// This file is the general path of Keyed.

// An updateKind says under which tier's Params a transition applies, if another tier owns the key.
type updateKind uint8

const (
	kindAcquire  updateKind = iota // the caller's
	kindReserve                    // the caller's, or the owner's behind waiters or a pause
	kindAdjust                     // the caller's, or the owner's during a pause or at a rate of 0
	kindRollback                   // the owner's
	kindReset                      // the owner's; a change also changes the slot's tag
	kindSettle                     // the owner's while the key has usage; for the wait queue
	kindTakeOver                   // the caller's, which becomes the owner even if nothing changes
)

// updateOptions holds the rarely needed inputs and outputs of update.
type updateOptions struct {
	kind      updateKind
	appliesTo func(keytable.Slot) bool // if set, the transition applies only to such a slot

	// If generation is not nil, the first attempt uses slot, which was found under it.
	generation *keyedGeneration
	slot       keytable.Slot

	// If not nil, these are set for the write.
	receipt *Receipt
	stamp   *keytable.Stamp

	params     *Params // the caller's
	ownerState State   // the state before, under the tier that owned it
	// These are set if an acquisition's tier did not own the key.
	prepaidCost int64
	pauseEnd    time.Duration
}

// computeRetryAfter returns the delay of a cost of n that is valid and does not conform, on a
// key that another tier owns. It drains at the rate of that tier.
func (o *updateOptions) computeRetryAfter(owned State, n int) time.Duration {
	allowedUsage := o.params.maxCost - uint64(n)
	if o.prepaidCost > 0 { // the waiters are served first, as for a cost of 1 in the owner's tier
		allowedUsage = min(allowedUsage, max(owned.params.maxCost, 1)-1)
	}
	owned.tat -= fixedpoint.MulAtMost(allowedUsage, owned.params.emissionInterval, owned.usedUnits())
	return max(owned.ResetAfter(), max(o.pauseEnd, owned.now)-owned.now, 1)
}

// UpdateMonotonic is Limiter.UpdateMonotonic for a key. The state may be another tier's.
func (k *Keyed) UpdateMonotonic(hash uint64, transition func(State) State) State {
	return k.update(hash, transition, &updateOptions{kind: kindSettle})
}

// TakeOver makes a key's usage drain at this tier's rate, as an admission does.
func (k *Keyed) TakeOver(hash uint64) {
	k.update(hash, func(s State) State { return s }, &updateOptions{kind: kindTakeOver})
}

// update is the general path. It retries only after another caller's write.
func (k *Keyed) update(hash uint64, transition func(State) State, options *updateOptions) State {
	var retry backoff.Backoff
	slot := options.slot
	for g := options.generation; ; g = nil {
		if g == nil {
			g = k.current.Load()
			slot = k.table.Find(hash)
		}
		p := g.loadParams(k.tier)
		options.params = p
		owned, ok := k.loadState(g, p, slot, options.kind >= kindSettle)
		if !ok {
			continue
		}
		s := owned
		if owned.params != p || !slot.IsInitialized() {
			s = k.selectState(hash, p, slot, owned, options)
		}
		next := s
		if options.appliesTo == nil || options.appliesTo(slot) {
			next = k.timeline.applyTransition(s, transition)
		}

		options.ownerState = owned
		switch {
		case !slot.IsInitialized():
			ok = k.insert(g, slot, hash, s, k.limitRefund(hash, s, next, options), options)
		case s.params == p && (next.tat > s.tat || options.kind == kindTakeOver):
			ok = k.store(g, slot, hash, slot.Tag.WithTier(k.tier), next.tat, options)
		case next.tat != s.tat:
			ok = k.store(g, slot, hash, slot.Tag, k.limitRefund(hash, owned, owned.params.convert(next), options).tat, options)
		}
		if ok {
			return s
		}
		retry.Pause()
	}
}

// selectState returns the state to which a transition applies, for a key that p's tier does not own.
func (k *Keyed) selectState(hash uint64, p *Params, slot keytable.Slot, owned State, options *updateOptions) State {
	var usesOwner bool
	switch options.kind {
	case kindAcquire, kindReserve:
		options.prepaidCost, options.pauseEnd = k.timeline.loadPrepayment(hash)
		isBlocked := options.prepaidCost > 0 && owned.params != p || options.pauseEnd > owned.now
		usesOwner = isBlocked && options.kind == kindReserve && slot.IsInitialized() && !p.IsUnlimited() && !owned.params.IsUnlimited()
		if isBlocked && !usesOwner {
			return p.convertAndBlock(owned, options.pauseEnd)
		}
	case kindAdjust:
		// At a rate of 0 the key's usage would stop draining.
		_, pauseEnd := k.timeline.loadPrepayment(hash)
		usesOwner = !p.IsUnlimited() && !owned.params.IsUnlimited() && (pauseEnd > owned.now || p.maxCost == 0)
	case kindRollback, kindReset:
		usesOwner = true
	case kindSettle:
		// A tier that is unlimited or admits nothing could not hold a pause.
		usesOwner = !owned.params.IsUnlimited() && (owned.usedUnits() > 0 || p.maxFastPathCost == 0)
	case kindTakeOver:
	}
	if usesOwner && slot.IsInitialized() {
		return owned
	}
	return p.convert(owned)
}

// limitRefund is timeline.limitRefund, except for the wait queue, which may return prepaid cost.
func (k *Keyed) limitRefund(hash uint64, s, next State, options *updateOptions) State {
	if options.kind == kindSettle {
		return next
	}
	return k.timeline.limitRefund(hash, s, next)
}

// loadState returns the state of a key under the tier that owns it, at a new
// timestamp of p's clock. It returns false if the caller must start again.
func (k *Keyed) loadState(g *keyedGeneration, p *Params, slot keytable.Slot, monotonic bool) (State, bool) {
	pair, tag, word := k.table.Pair(slot.Index), slot.Tag, slot.Word
	if !slot.IsInitialized() {
		pair = &k.table.Group(slot.Index).Floor
		tag, word = loadFloor(pair)
	}
	if g.needsMigration(word) {
		k.migrate(g, pair, tag, word)
		return State{}, false
	}
	owner, tat := g.decode(tag, word)
	var s State
	switch {
	case owner == nil:
		return State{}, false
	case monotonic:
		s = owner.newState(tat, k.timeline.clampToLastAcquire(p, p.clock.NowMonotonic()))
	case owner == p:
		s = p.readState(tat)
	default:
		s = owner.newState(tat, k.timeline.readConversionTime(p))
	}
	return s, k.current.Load() == g
}

// store replaces the tag and TAT of slot.
func (k *Keyed) store(g *keyedGeneration, slot keytable.Slot, hash uint64, tag keytable.Tag, tat uint64, options *updateOptions) bool {
	switch {
	case options.kind == kindReset:
		k.resets.Append(hash)
		tag = tag.Increment()
	case options.receipt != nil:
		options.receipt.lastReset = k.resets.LoadLast()
	case options.stamp != nil:
		*options.stamp = k.table.NewStamp(slot.Index, tag)
	}
	return k.table.Update(slot, tag, g.encode(tag, tat))
}

// insert is store for a key that has no initialized slot, and so had the floor's
// state s.
func (k *Keyed) insert(g *keyedGeneration, slot keytable.Slot, hash uint64, s, next State, options *updateOptions) bool {
	switch {
	case next.tat == s.tat:
		// This result excludes an initialization prepared under an older generation.
		if slot.IsFound() && !k.table.Delete(slot) {
			return false
		}
	case !slot.IsFound():
		slot = k.claimSlot(g, slot, hash, s)
		// The migration of a newer generation may have passed this slot.
		if !slot.IsFound() || k.current.Load() != g {
			return false
		}
		fallthrough
	default:
		if !k.store(g, slot, hash, slot.Tag.WithTier(k.tier), next.tat, options) {
			return false
		}
	}
	if s.usedUnits() > 0 && options.ownerState.usedUnits() > 0 {
		k.overflows.Add(1)
	}
	return true
}
