package slidinglog

import (
	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/fixedpoint"
	"github.com/weir/weir/internal/keytable"
)

// Most keys have one live entry, which needs no ring. An initialized slot's word refers
// to a ring, or is that entry:
//
//	bit  63      set
//	bits 56..62  the cost
//	bits  0..55  the expiry time, which is enough for the first 2.2 years
//
// Each write increases the expiry time, or keeps it and increases the cost, so no word
// recurs. The tag's tier is the generation of the params that wrote the entry. Anything
// else moves the entry to a ring first: a reset, a rollback, or a request under another
// generation, which thereby fails any CAS that was prepared under an earlier Count.
const (
	inlineBit       = 1 << 63
	inlineCostShift = 56
	maxInlineCost   = 1<<7 - 1
	maxInlineExpiry = 1<<inlineCostShift - 1
)

// A usage is the live cost of a key or floor for a request that is evaluated at now,
// and when all of it will have expired.
type usage struct {
	now, expiry int64
	cost        uint64
}

func (u usage) computeExcess(floor usage) uint64 { return u.cost - min(u.cost, floor.cost) }

func encodeInline(expiry int64, cost uint64) uint64 {
	return inlineBit | cost<<inlineCostShift | uint64(expiry)
}

// decodeInline returns the entry in word, for a request at now.
func (p *params) decodeInline(word uint64, now int64) usage {
	u := usage{expiry: int64(word & maxInlineExpiry)}
	u.now = min(max(now, u.expiry-p.per), p.maxTime)
	if u.expiry > u.now {
		u.cost = word >> inlineCostShift & maxInlineCost
	}
	return u
}

// isInlineExhausted reports whether a cost of n is known not to conform under p. That needs
// no move to a ring, since a late admission would only add usage.
func (p *params) isInlineExhausted(word uint64, now int64, n int) bool {
	cost := word >> inlineCostShift & maxInlineCost
	return n > 0 && !p.isUnlimited && cost+uint64(n) > p.count && int64(word&maxInlineExpiry) > now
}

// getTier returns the tier of the tags that p writes.
func (p *params) getTier() uint32 { return p.generation % keytable.MaxTiers }

// maxRingWord is the largest word that refers to a ring. The smallest is 1.
const maxRingWord = 1 << 60

func hasRing(slot keytable.Slot) bool { return slot.Word-1 < maxRingWord }

// computeRingWord returns the word that replaces that of slot when it gets a ring. It is a
// hash of what it replaces, so a suspended caller cannot mistake a later ring of the key for it.
func computeRingWord(slot keytable.Slot) uint64 {
	return (uint64(slot.Tag)*fixedpoint.GoldenRatio^slot.Word)*fixedpoint.GoldenRatio>>4 + 1
}

// getRemovedExpiry returns the latest expiry time with which a key that is inserted in slot
// could repeat a word from before its usage was removed. Such a key starts with a ring.
func (k *keyedState) getRemovedExpiry(slot keytable.Slot) *atomics.Uint64 {
	return &k.removedExpiries[slot.Index>>k.table.Size().GroupBits]
}

// loadUsage returns the usage of a key that has no ring.
func (k *keyedState) loadUsage(p *params, slot keytable.Slot, now int64) usage {
	if slot.IsInitialized() {
		return p.decodeInline(slot.Word, now)
	}
	return k.loadFloor(p, slot.Index, now)
}

// acquireInline is one attempt of acquire for a key that has no ring. If the request
// needs one, it creates it and reports no result.
func (k *Keyed) acquireInline(p *params, slot keytable.Slot, hash uint64, now int64, n int, m mode) (d decision.Decision, receipt Receipt, ok bool) {
	u, isFromFloor := k.loadUsage(p, slot, now), !slot.IsInitialized()
	reportTime := p.getReportTime(now, u.now)
	d = p.buildDecision(n, u.cost, reportTime, u.expiry, u.expiry)
	isOtherGeneration := slot.Tag.Tier() != p.getTier()
	switch {
	case d.Allowed && n > 0 && m&modeCommit != 0:
		// A floor's usage is only an upper bound, so it can be moved to a later entry.
		expiry, cost := p.computeExpiry(u.now), u.cost+uint64(n)
		isOneEntry := u.cost == 0 || isFromFloor || u.expiry == expiry && !isOtherGeneration
		slot = k.claimSlot(p, slot, hash, u)
		if !slot.IsFound() || k.params.Load() != p {
			return d, receipt, false
		}
		mayRecur := isFromFloor && uint64(expiry) <= k.getRemovedExpiry(slot).Load()
		if !isOneEntry || mayRecur || cost > maxInlineCost || expiry > maxInlineExpiry {
			if k.createRing(p, slot, u) && isFromFloor && u.cost > 0 {
				k.overflows.Add(1)
			}
			return d, receipt, false
		}
		ok = k.table.Update(slot, slot.Tag.WithTier(p.getTier()), encodeInline(expiry, cost))
		d.Remaining, d.ResetAfter, receipt = d.Remaining-n, p.durationUntil(expiry, reportTime), p.newReceipt(expiry, n)
	case isFromFloor:
		// This result excludes an initialization prepared under an older generation.
		ok = !slot.IsFound() || k.table.Delete(slot)
	case isOtherGeneration:
		k.createRing(p, slot, u)
	default:
		ok = true
	}
	if ok && isFromFloor && u.cost > 0 {
		k.overflows.Add(1)
	}
	return d, receipt, ok
}

// moveToRing is one attempt to give a key a ring, so that its usage can be decreased. The key
// gets a slot if it would otherwise have the floor's usage. A key with no usage needs neither.
func (k *Keyed) moveToRing(slot keytable.Slot, hash uint64) (hasUsage bool) {
	p := k.loadRingParams()
	if p == nil {
		return false
	}
	u := k.loadUsage(p, slot, p.readTime())
	if u.cost == 0 {
		return false
	}
	slot = k.claimSlot(p, slot, hash, u)
	if slot.IsFound() {
		k.createRing(p, slot, u)
	}
	return true
}

// createRing moves the usage u of slot to a ring, and reports whether this caller
// completed that. It first installs the ring, which counts only once the word refers to it.
// Any caller that finds a ring for the same tag and word installed uses that one.
func (k *keyedState) createRing(p *params, slot keytable.Slot, u usage) bool {
	pair, pointer, ringWord := k.table.Pair(slot.Index), &k.rings[slot.Index], computeRingWord(slot)
	r := pointer.Load()
	if tag, word := pair.Load(); tag != uint64(slot.Tag) || word != slot.Word {
		return false
	}
	if r == nil || r.slotWord != ringWord {
		next := newCompactRing(p, 0)
		next.slotWord, next.generation = ringWord, p.generation
		w := next.startWriting(u.now)
		w.append(u.expiry, u.cost)
		if !pointer.CompareAndSwap(r, w.finish()) {
			return false
		}
		r = next
	}
	if k.table.Update(slot, slot.Tag, ringWord) {
		return true
	}
	if pair.LoadSecond() != ringWord {
		pointer.CompareAndSwap(r, nil)
	}
	return false
}
