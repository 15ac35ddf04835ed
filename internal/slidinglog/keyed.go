package slidinglog

import (
	"time"
	"unsafe"

	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/backoff"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/keytable"
	"github.com/weir/weir/internal/percpu"
	"github.com/weir/weir/internal/prefetch"
	"github.com/weir/weir/internal/rate"
)

// Keyed is a limiter for each hash: one tier's view of a table with a log for each
// key. Tiers differ only in Count, so any tier can evaluate any ring.
//
// A key starts with one entry in its slot; see slot.go. A ring is installed before the
// slot refers to it, and is retired before the slot is reused. So a suspended caller
// can never admit into the next key's.
//
// Reconfigure only replaces the tier's params. A caller replaces a ring of an older
// generation before it uses it, which fails any CAS prepared under the old Count.
type Keyed struct {
	*keyedState
	params atomics.Pointer[params]
}

// keyedState is what the tiers of a Keyed share.
type keyedState struct {
	clock  clock.Source
	origin time.Duration
	table  keytable.Table
	rings  []atomics.Pointer[ring] // by slot index
	// removedExpiries has, by group, the latest expiry time of a cost that a reset or rollback removed.
	removedExpiries []atomics.Uint64
	nextSweepAt     atomics.Int64
	// limitedParams have the latest limit of any tier that is not unlimited, in generation 0.
	limitedParams atomics.Pointer[params]

	_           percpu.CacheLinePad
	overflows   atomics.Uint64
	sweptGroups atomics.Uint64
	resets      keytable.ResetLog

	reconfigureMu atomics.Mutex // guards the fields below
	generation    uint32
	hasTiers      bool
	tierRate      rate.Rate // once there are tiers, all have its Per, unless it is unlimited
}

// Init starts every key with no usage.
func (k *Keyed) Init(limit Limit, source clock.Source, size keytable.Size) {
	k.keyedState = &keyedState{table: keytable.New(size), rings: make([]atomics.Pointer[ring], size.SlotCount()), tierRate: limit.Rate}
	k.clock, k.origin = source, source.Now()
	k.removedExpiries = make([]atomics.Uint64, size.Groups)
	k.resets.Init()
	p := newParams(limit, source, k.origin)
	k.publishParams(p)
	k.nextSweepAt.Store(k.computeSweepInterval(p))
}

func (k *Keyed) publishParams(p *params) {
	if !p.isUnlimited {
		limited := *p
		limited.generation = 0
		k.limitedParams.Store(&limited)
	}
	k.params.Store(p)
}

// loadRingParams returns the params for a new ring, which even an unlimited tier needs
// for a reset or rollback. They are nil only if no tier has ever had a limit.
func (k *Keyed) loadRingParams() *params {
	if p := k.params.Load(); !p.isUnlimited {
		return p
	}
	return k.limitedParams.Load()
}

// Table returns the table that the tiers share.
func (k *Keyed) Table() *keytable.Table { return &k.table }

// Limit returns the tier's limit.
func (k *Keyed) Limit() Limit { return k.params.Load().limit }

func (k *keyedState) readTime() int64 { return int64(k.clock.Now() - k.origin) }

// loadRing returns the ring of a slot that has one, or nil if the slot has changed.
func (k *keyedState) loadRing(slot keytable.Slot) *ring {
	r := k.rings[slot.Index].Load()
	if k.table.Pair(slot.Index).LoadSecond() != slot.Word {
		return nil
	}
	return r
}

// Allow acquires n of a key's quota if it conforms.
func (k *Keyed) Allow(hash uint64, n int) bool {
	return inlineBool(func() bool { return k.allowAt(hash, k.readTime(), n, false) })
}

// allowAt has the fast path, as Limiter.allowAt does. If now is shared with other
// requests, false means that the caller must try again with a new timestamp.
func (k *Keyed) allowAt(hash uint64, now int64, n int, isShared bool) bool {
	return inlineAllow(func() bool {
		p := k.params.Load()
		slot := k.table.Find(hash)
		switch {
		case hasRing(slot):
			if r := k.loadRing(slot); r != nil && r.params == k.params.Load() {
				if r.isExhausted(now, n) {
					return false
				}
				if now < k.nextSweepAt.Load() {
					if r.admitByHint(now, n) != 0 {
						return true
					}
				}
			}
		case !slot.IsInitialized():
			if isShared {
				return false // so that Overflows counts the request once
			}
		case p.isInlineExhausted(slot.Word, now, n) && k.params.Load() == p:
			return false
		}
		d, _ := k.acquire(p, slot, hash, now, n, modeCommit)
		return d.Allowed
	})
}

// AllowBatch is Allow for each hash in order, with one clock read for all admissions.
func (k *Keyed) AllowBatch(batch keytable.Batch) {
	hashes := batch.Hashes[:len(batch.Allowed)]
	if k.table.NeedsPrefetch() {
		k.prefetchRings(hashes)
	}
	now := k.readTime()
	for i, hash := range hashes {
		n := batch.Cost(i)
		batch.Allowed[i] = k.allowAt(hash, now, n, true) || k.retryAtNewTime(hash, n)
	}
}

//go:noinline
func (k *Keyed) retryAtNewTime(hash uint64, n int) bool { return k.Allow(hash, n) }

// prefetchRings starts to load the pointers of the keys that have rings, and then the rings.
func (k *keyedState) prefetchRings(hashes []uint64) {
	var buffer [len(keytable.Batch{}.Hashes)]*atomics.Pointer[ring]
	pointers := buffer[:0]
	for _, hash := range hashes {
		if slot := k.table.Find(hash); hasRing(slot) {
			pointers = append(pointers, &k.rings[slot.Index])
			prefetch.Lines(uintptr(unsafe.Pointer(&k.rings[slot.Index])), 1)
		}
	}
	for _, pointer := range pointers {
		prefetch.Lines(uintptr(unsafe.Pointer(pointer.Load())), compactRingLines)
	}
}

// compactRingLines is the number of cache lines of a ring and its inline entries.
const compactRingLines = 3

// Decide is Allow with the details.
func (k *Keyed) Decide(hash uint64, n int) (d decision.Decision) {
	now, p := k.readTime(), k.params.Load()
	d, _ = k.acquire(p, k.table.Find(hash), hash, now, n, modeCommit|modeDetails)
	return d
}

// Peek returns the decision for n, and acquires nothing.
func (k *Keyed) Peek(hash uint64, n int) (d decision.Decision) {
	now, p := k.readTime(), k.params.Load()
	d, _ = k.acquire(p, k.table.Find(hash), hash, now, n, modeDetails)
	return d
}

// Acquire is Decide, and also returns the receipt for Rollback.
func (k *Keyed) Acquire(hash uint64, n int) (decision.Decision, Receipt) {
	now, p := k.readTime(), k.params.Load()
	return k.acquire(p, k.table.Find(hash), hash, now, n, modeCommit|modeDetails|modeReceipt)
}

// acquire is the general path. Its first attempt uses slot, which was found after p was
// loaded. It retries only after a write to the key's slot, ring or group.
func (k *Keyed) acquire(p *params, slot keytable.Slot, hash uint64, now int64, n int, m mode) (d decision.Decision, receipt Receipt) {
	var retry backoff.Backoff
	for {
		var (
			r         *ring
			lastReset *keytable.ResetRecord
			ok        bool
		)
		if hasRing(slot) {
			r = k.loadRing(slot)
		}
		if m&modeReceipt != 0 {
			lastReset = k.resets.LoadLast()
		}
		switch {
		case k.params.Load() != p: // the key's state must be from the time of p
		case p.isUnlimited:
			return p.decideUnlimited(n), Receipt{}
		case !hasRing(slot):
			d, receipt, ok = k.acquireInline(p, slot, hash, now, n, m)
		case r == nil:
		case r.generation < p.generation:
			k.replaceRing(p, slot, r, now, Receipt{})
		default:
			if r.starvation.IsSet() && m&modeCommit != 0 {
				retry.YieldTo(&r.starvation)
			}
			var result int64
			switch d, result = r.tryAcquire(p, now, n, m); result {
			case resultConflict:
				retry.PauseOrFlagStarvation(&r.starvation)
			case resultReplace:
				k.replaceRing(p, slot, r, now, Receipt{})
			default:
				receipt, ok = p.newReceipt(result, n), true
			}
		}
		if ok {
			if receipt.cost > 0 && now >= k.nextSweepAt.Load() {
				k.sweep(p, now)
			}
			receipt.lastReset = lastReset
			return d, receipt
		}
		p = k.params.Load()
		slot = k.table.Find(hash)
	}
}

// freezeSlot freezes the ring r of slot. If r is retired, it completes the eviction and reports false.
func (k *keyedState) freezeSlot(p *params, slot keytable.Slot, r *ring, now int64) (snapshot, bool) {
	s := r.freeze(p, now)
	if s.getState() == stateRetired {
		k.deleteSlot(p, slot, r)
		return s, false
	}
	return s, true
}

// replaceRing freezes the ring r of slot, and reports whether this caller's copy replaced it.
func (k *keyedState) replaceRing(p *params, slot keytable.Slot, r *ring, now int64, withdrawn Receipt) bool {
	s, ok := k.freezeSlot(p, slot, r, now)
	if !ok || k.rings[slot.Index].Load() != r {
		return false
	}
	return k.rings[slot.Index].CompareAndSwap(r, s.copyTo(newCompactRing(p, s.countEntries()), withdrawn))
}

// Overflows counts the calls that were evaluated against a floor with usage.
func (k *Keyed) Overflows() uint64 { return k.overflows.Load() }

// Len counts the keys, of all tiers, that have a slot and usage.
func (k *Keyed) Len() (liveCount int) {
	p := k.params.Load()
	now := p.readTime()
	for index := range k.rings {
		var u usage
		if slot := k.table.Load(index); !hasRing(slot) && slot.IsInitialized() {
			u = p.decodeInline(slot.Word, now)
		} else if r := k.loadRing(slot); r != nil && hasRing(slot) {
			u = r.loadSnapshot(p, now).usage
		}
		if u.cost > 0 {
			liveCount++
		}
	}
	return liveCount
}
