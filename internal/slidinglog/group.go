package slidinglog

import (
	"time"

	"github.com/weir/weir/internal/keytable"
)

// This file has what a request needs to be all-or-nothing across several limiters.

// A Receipt identifies an admission, for Rollback. The zero value is none.
type Receipt struct {
	epoch     uint32
	expiry    int64
	cost      uint64
	lastReset *keytable.ResetRecord // set only for a key
}

func (p *params) newReceipt(expiry int64, n int) Receipt {
	if expiry <= 0 {
		return Receipt{}
	}
	return Receipt{epoch: p.epoch, expiry: expiry, cost: uint64(n)}
}

// MayConform is a cheap Peek that can be wrong, under concurrent writes, only by
// returning true. It reads no clock if the ring's hint shows that n conforms.
func (l *Limiter) MayConform(n int) bool {
	return inlineBool(func() bool {
		r := l.ring.Load()
		if uint64(n) <= r.params.maxFastPathCost && r.entries[r.head.Load()].LoadSecond()+uint64(n)<<stateBits <= r.maxWord.Load() {
			return true
		}
		return l.peekSlow(n)
	})
}

//go:noinline
func (l *Limiter) peekSlow(n int) bool { return l.Peek(n).Allowed }

// CanGroup reports whether AllowGroup accepts both limiters in one call.
func CanGroup(a, b *Limiter) bool { return a != b && a.clock == b.clock }

// AllowGroup acquires n from each of several limiters or from none, with one clock read if
// they admit.
func AllowGroup(limiters []*Limiter, n int) (allowed, rolledBack bool) {
	for _, l := range limiters[1:] {
		if !l.MayConform(n) {
			return false, false
		}
	}
	return allowEachAt(limiters, limiters[0].clock.Now(), n)
}

// allowEachAt acquires from the first of at least two limiters, and then from the rest.
func allowEachAt(limiters []*Limiter, timestamp time.Duration, n int) (allowed, rolledBack bool) {
	var receipt Receipt
	if !limiters[0].allowAt(timestamp, n, &receipt) {
		return false, false
	}
	if len(limiters) == 2 {
		allowed = limiters[1].allowAt(timestamp, n, nil)
	} else {
		allowed, _ = allowEachAt(limiters[1:], timestamp, n)
	}
	if !allowed {
		limiters[0].Rollback(receipt)
	}
	return allowed, !allowed
}
