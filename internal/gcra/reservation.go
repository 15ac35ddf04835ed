package gcra

import (
	"time"

	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/keytable"
)

// A ReservationToken can cancel one reservation, while that is the latest.
type ReservationToken struct {
	params         *Params // of tat
	callerParams   *Params // differ if another tier owns the key
	n              int
	tat            uint64 // after the reservation
	delay, dueTime time.Duration
	stamp          keytable.Stamp // of a key's slot; Reset, eviction and a change of tier invalidate it
}

// reserve returns s with n tokens reserved under p, if their delay is at most maxWait. It sets
// the token in place, since copying one is a measurable part of a call's time.
func (t *ReservationToken) reserve(s State, p *Params, n int, delay, maxWait time.Duration) (State, error) {
	t.n, t.delay = 0, 0
	switch {
	case !p.IsValidCost(n):
		return s, decision.ErrCost
	case delay > 0 && (delay > maxWait || delay == decision.Never || s.usedUnits()+uint64(s.params.toUnits(int64(n))) > s.params.maxDebt):
		return s, decision.ErrDeadline
	case n > 0:
		s = s.addCost(n)
		t.params, t.callerParams, t.n, t.tat, t.delay, t.dueTime = s.params, p, n, s.tat, delay, s.now+delay
	}
	return s, nil
}

// Delay returns how long after Reserve the tokens are due.
func (t *ReservationToken) Delay() time.Duration { return t.delay }

// DueTime returns when a reservation that had a delay conforms.
func (t *ReservationToken) DueTime() time.Duration { return t.dueTime }

// Params returns those under which the reservation was made.
func (t *ReservationToken) Params() *Params { return t.callerParams }

// Cost returns the number of tokens reserved.
func (t *ReservationToken) Cost() int { return t.n }

// Cancel refunds a reservation, unless the Params have changed or more has been
// acquired since than refunded: later callers were given times that assume it.
func (s State) Cancel(token ReservationToken) State {
	if s.params != token.params || s.tat > token.tat {
		return s
	}
	return s.Refund(token.n)
}

// Reserve acquires n tokens if they will conform within maxWait, and sets token.
// It calls onLoad between each load of the word and its CAS.
func (l *Limiter) Reserve(token *ReservationToken, n int, maxWait time.Duration, onLoad func()) (err error) {
	l.update(func(s State) State {
		onLoad()
		s, err = token.reserve(s, s.params, n, s.RetryAfter(n), maxWait)
		return s
	}, false)
	return err
}

// Cancel applies State.Cancel. It must be called at most once for each successful Reserve.
func (l *Limiter) Cancel(token ReservationToken) {
	l.Update(func(s State) State { return s.Cancel(token) })
}

// Reserve is Limiter.Reserve for a key.
func (k *Keyed) Reserve(token *ReservationToken, hash uint64, n int, maxWait time.Duration, onLoad func()) (err error) {
	var stamp keytable.Stamp
	options := updateOptions{kind: kindReserve, stamp: &stamp}
	k.update(hash, func(s State) State {
		onLoad()
		delay := s.RetryAfter(n)
		if s.params != options.params && n > 0 {
			delay = options.computeRetryAfter(s, n)
		}
		s, err = token.reserve(s, options.params, n, delay, maxWait)
		return s
	}, &options)
	token.stamp = stamp
	return err
}

// Cancel is Limiter.Cancel for a key.
func (k *Keyed) Cancel(hash uint64, token ReservationToken) {
	appliesTo := func(slot keytable.Slot) bool { return k.table.HasStamp(slot, token.stamp) }
	k.update(hash, func(s State) State { return s.Cancel(token) }, &updateOptions{kind: kindRollback, appliesTo: appliesTo})
}
