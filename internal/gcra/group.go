package gcra

import (
	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/fixedpoint"
	"github.com/weir/weir/internal/keytable"
)

// This file has what a request needs to be all-or-nothing across several limiters.

// A Receipt identifies an acquisition, for Rollback.
type Receipt struct {
	before    State
	lastReset *keytable.ResetRecord // set only if a key's word was written
}

// Conforms is Peek without the details.
func (l *Limiter) Conforms(n int) bool { return l.acquire(n, 0, nil, nil).Allowed }

// ConformsAt is Conforms at a shared timestamp.
func (l *Limiter) ConformsAt(n int, shared *SharedTime) bool {
	shared.readOnce(l.LoadParams())
	shared.checked = nil
	return l.acquire(n, 0, shared, nil).Allowed
}

// AllowAt is Allow at a shared timestamp. It sets receipt, if that is not nil.
func (l *Limiter) AllowAt(n int, shared *SharedTime, receipt *Receipt) bool {
	shared.readOnce(l.LoadParams())
	return l.acquire(n, modeCommit, shared, receipt).Allowed
}

// AcquireAt is AllowAt with the details.
func (l *Limiter) AcquireAt(n int, shared *SharedTime, receipt *Receipt) decision.Decision {
	shared.readOnce(l.LoadParams())
	return l.acquire(n, modeCommit|modeDetails, shared, receipt)
}

// AllowChecked is AllowAt with no receipt, for the request of the latest ConformsAt. If the
// word is unchanged since that, only the CAS remains.
func (l *Limiter) AllowChecked(n int, shared *SharedTime) bool {
	return inlineAllow(func() bool {
		s := State{params: l.LoadParams(), now: shared.now}
		return shared.checked == l && l.commit(s, shared.word, shared.nextWord) || l.AllowAt(n, shared, nil)
	})
}

// Rollback withdraws an acquisition of n.
func (l *Limiter) Rollback(n int, receipt Receipt) {
	l.Update(func(s State) State { return s.rollback(receipt.before, n) })
}

// ConformsAt is Limiter.ConformsAt for a key.
func (k *Keyed) ConformsAt(hash uint64, n int, shared *SharedTime) bool {
	shared.readOnce(k.LoadParams())
	return k.acquire(hash, n, 0, shared, nil).Allowed
}

// AllowAt is Limiter.AllowAt for a key.
func (k *Keyed) AllowAt(hash uint64, n int, shared *SharedTime, receipt *Receipt) bool {
	shared.readOnce(k.LoadParams())
	return k.acquire(hash, n, modeCommit, shared, receipt).Allowed
}

// AcquireAt is Limiter.AcquireAt for a key.
func (k *Keyed) AcquireAt(hash uint64, n int, shared *SharedTime, receipt *Receipt) decision.Decision {
	shared.readOnce(k.LoadParams())
	return k.acquire(hash, n, modeCommit|modeDetails, shared, receipt)
}

// Rollback is Limiter.Rollback for a key. It does nothing after a Reset of that key,
// which has returned those tokens already.
func (k *Keyed) Rollback(hash uint64, n int, receipt Receipt) {
	if receipt.lastReset == nil {
		return
	}
	appliesTo := func(keytable.Slot) bool { return !receipt.lastReset.PrecedesReset(hash) }
	k.update(hash, func(s State) State { return s.rollback(receipt.before, n) }, &updateOptions{kind: kindRollback, appliesTo: appliesTo})
}

// rollback returns the part of an acquisition that has not drained. The rest may
// have been acquired again by another caller.
func (s State) rollback(before State, n int) State {
	p := before.params
	isSameTier := p.tier == s.params.tier
	if p.IsUnlimited() || isSameTier && p.epoch != s.params.epoch {
		return s
	}
	after := before.addCost(n)
	units := min(uint64(n)*p.emissionInterval, p.newState(after.tat, s.now).usedUnits())
	if s.params != p {
		// Another rate may have drained it sooner.
		undrained := s.params.newState(s.params.convert(after).tat, s.now).usedUnits()
		units = min(fixedpoint.MulDivCeil(units, s.params.emissionInterval, p.emissionInterval), undrained)
		if isSameTier { // a lower Burst may have removed it
			units = min(units, s.params.migrate(after).tat-s.params.migrate(before).tat)
		}
	}
	s.tat -= min(units, s.usedUnits())
	return s
}

// AllowGroup acquires n from each of several distinct limiters or from none, with one
// clock read if they admit. It checks each before the first CAS, so it rolls back only
// after a race.
func AllowGroup(limiters []*Limiter, n int) (allowed, rolledBack bool) {
	var shared SharedTime
	shared.readOnce(limiters[0].LoadParams())
	for i := 1; i < len(limiters); i++ {
		shared.checked = nil
		if !limiters[i].acquire(n, 0, &shared, nil).Allowed {
			return false, false
		}
	}
	return allowEachAt(limiters, n, &shared)
}

// allowEachAt acquires from the first of at least two limiters, and then from the rest.
func allowEachAt(limiters []*Limiter, n int, shared *SharedTime) (allowed, rolledBack bool) {
	var receipt Receipt
	if !limiters[0].acquire(n, modeCommit, shared, &receipt).Allowed {
		return false, false
	}
	if len(limiters) == 2 {
		allowed = limiters[1].AllowChecked(n, shared)
	} else {
		allowed, _ = allowEachAt(limiters[1:], n, shared)
	}
	if !allowed {
		limiters[0].Rollback(n, receipt)
	}
	return allowed, !allowed
}
