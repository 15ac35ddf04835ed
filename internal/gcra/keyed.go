package gcra

import (
	"time"

	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/backoff"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/fixedpoint"
	"github.com/weir/weir/internal/keytable"
	"github.com/weir/weir/internal/percpu"
)

// Keyed is a limiter for each hash: one tier's view of a table of words.
//
// A word is in the units of the tier that owns it, which is the one that last
// increased it. Another tier converts the word to evaluate a request, and takes
// ownership, by a 128-bit CAS of tag and word, only if it increases it.
type Keyed struct {
	*keyedState
	tier uint32
}

// keyedState is what the tiers of a Keyed share.
type keyedState struct {
	current atomics.Pointer[keyedGeneration]
	table   keytable.Table

	_         percpu.CacheLinePad
	overflows atomics.Uint64
	resets    keytable.ResetLog
	timeline  timeline
	registry  tierRegistry // guarded by timeline.reconfigureMu
}

// Init starts every key with no usage.
func (k *Keyed) Init(limit Limit, source clock.Source, size keytable.Size) {
	k.keyedState = &keyedState{table: keytable.New(size)}
	if !limit.isWindow() {
		k.table.EnableStamps() // for reservations
	}
	k.resets.Init()
	k.timeline.init(source)
	g := &keyedGeneration{generation: new(generation), tiers: make([]atomics.Pointer[Params], 1)}
	g.tiers[0].Store(k.newParams(limit, nil))
	k.current.Store(g)
}

// Table returns the table that the tiers share.
func (k *Keyed) Table() *keytable.Table { return &k.table }

// LoadParams is Limiter.LoadParams for this tier.
func (k *Keyed) LoadParams() *Params { return k.current.Load().loadParams(k.tier) }

// Limit returns the tier's limit.
func (k *Keyed) Limit() Limit { return k.LoadParams().limit }

// computeKeyTag returns a slot's part of its word's tag. It is 0 for zeroed memory.
func computeKeyTag(tag keytable.Tag) uint64 { return uint64(tag) * fixedpoint.GoldenRatio >> 4 }

// acquire is the fast path, as Limiter.acquire is, for a key that this tier owns.
func (k *Keyed) acquire(hash uint64, n int, m mode, shared *SharedTime, receipt *Receipt) decision.Decision {
	return inlineDecision(func() decision.Decision {
		var retry backoff.Backoff
		for {
			g := k.current.Load()
			slot := k.table.Find(hash)
			if !slot.IsInitialized() || slot.Tag.Tier() != k.tier {
				return k.acquireSlow(hash, n, m, shared, receipt, g, slot)
			}
			p, pair, tag := g.loadParams(k.tier), k.table.Pair(slot.Index), g.tag^computeKeyTag(slot.Tag)
			now := shared.readTime(p)
			if !m.canUseFastPath(p, n, shared) || k.current.Load() != g {
				break
			}
			s := p.newState(slot.Word^tag, now)
			if m&modeDetails != 0 && s.mayBeSkewed() {
				break
			}
			if receipt != nil {
				receipt.before, receipt.lastReset = s, k.resets.LoadLast()
			}
			nextTAT := s.addCost(n).tat
			if nextTAT-s.virtualTime > p.burstOffset {
				if shared == nil && s.isRejectionCertain(nextTAT) {
					return m.report(s, n, false)
				}
				break
			}
			if m&modeCommit == 0 || k.commit(s, pair, slot.Word, nextTAT^tag) {
				return m.report(s, n, true)
			}
			retry.Pause()
		}
		return k.acquireSlow(hash, n, m, shared, receipt, nil, keytable.Slot{})
	})
}

// commit replaces word, whose state is s, by one with more usage.
func (k *Keyed) commit(s State, pair *atomics.Pair, word, nextWord uint64) bool {
	return inlineBool(func() bool {
		k.timeline.recordAcquireTime(s)
		return pair.CompareAndSwapSecond(word, nextWord)
	})
}

// acquireSlow continues acquire. If g is not nil, slot was found under it.
func (k *Keyed) acquireSlow(hash uint64, n int, m mode, shared *SharedTime, receipt *Receipt, g *keyedGeneration, slot keytable.Slot) decision.Decision {
	if shared != nil && g == nil {
		return k.acquire(hash, n, m, nil, receipt)
	}
	options := updateOptions{generation: g, slot: slot, receipt: receipt}
	s := k.update(hash, func(s State) State { return s.acquireIf(n, m) }, &options)
	if receipt != nil {
		receipt.before = s
	}
	if m&modeDetails == 0 {
		return decision.Decision{Allowed: s.Conforms(n)}
	}
	d, owned := s.buildDecision(n, m&modeCommit != 0), options.ownerState
	if owned.params == s.params || s.params.IsUnlimited() || s.acquireIf(n, m) != s {
		return d
	}
	// The key still drains at the rate of its owner.
	d.ResetAfter = max(owned.ResetAfter(), max(options.pauseEnd, s.now)-s.now)
	if !d.Allowed && s.IsValidCost(n) {
		d.RetryAfter = options.computeRetryAfter(owned, n)
	}
	return d
}

// Allow acquires n of a key's tokens if they conform.
func (k *Keyed) Allow(hash uint64, n int) bool {
	return k.acquire(hash, n, modeCommit, nil, nil).Allowed
}

// AllowBatch is Allow for each hash in order, with one clock read for all admissions.
func (k *Keyed) AllowBatch(batch keytable.Batch) {
	var shared SharedTime
	shared.readOnce(k.LoadParams())
	for i, hash := range batch.Hashes[:len(batch.Allowed)] {
		batch.Allowed[i] = k.acquire(hash, batch.Cost(i), modeCommit, &shared, nil).Allowed
	}
}

// Decide is Allow with the details.
func (k *Keyed) Decide(hash uint64, n int) decision.Decision {
	return k.acquire(hash, n, modeCommit|modeDetails, nil, nil)
}

// Peek returns the decision for n, and acquires nothing.
func (k *Keyed) Peek(hash uint64, n int) decision.Decision {
	return k.acquire(hash, n, modeDetails, nil, nil)
}

// AllowUpTo is Limiter.AllowUpTo for a key.
func (k *Keyed) AllowUpTo(hash uint64, n int) int {
	return k.update(hash, func(s State) State { return s.AcquireUpTo(n) }, new(updateOptions)).countUpTo(n)
}

// Charge is Limiter.Charge for a key.
func (k *Keyed) Charge(hash uint64, n int) {
	k.update(hash, func(s State) State { return s.Charge(n) }, &updateOptions{kind: kindAdjust})
}

// Refund is Limiter.Refund for a key.
func (k *Keyed) Refund(hash uint64, n int) {
	k.update(hash, func(s State) State { return s.Refund(n) }, &updateOptions{kind: kindAdjust})
}

// Reset returns all of a key's tokens, and invalidates its reservation tokens.
func (k *Keyed) Reset(hash uint64) { k.update(hash, State.Reset, &updateOptions{kind: kindReset}) }

// Overflows counts the calls that were evaluated against a floor with usage.
func (k *Keyed) Overflows() uint64 { return k.overflows.Load() }

// Len counts the keys, of all tiers, that have a slot and usage.
func (k *Keyed) Len() int {
	k.timeline.reconfigureMu.Lock() // so that no word needs migration
	defer k.timeline.reconfigureMu.Unlock()
	g, liveCount := k.current.Load(), 0
	var (
		source clock.Source
		now    time.Duration
	)
	for index := range k.table.Size().SlotCount() {
		slot := k.table.Load(index)
		if !slot.IsInitialized() {
			continue
		}
		owner, tat := g.decode(slot.Tag, slot.Word)
		if owner.clock != source {
			source, now = owner.clock, owner.clock.Now()
		}
		if owner.newState(tat, now).usedUnits() > 0 {
			liveCount++
		}
	}
	return liveCount
}
