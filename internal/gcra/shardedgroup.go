package gcra

import (
	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/percpu"
)

// This file is group.go for Sharded.

// MayConform is Peek without the details. It reads no clock if the caller's lease has n.
func (s *Sharded) MayConform(procID uint, n int) bool {
	return inlineBool(func() bool { return n > 0 && s.getLease(procID).Load() > int64(n) || s.mayConformSlow(n) })
}

func (s *Sharded) mayConformSlow(n int) bool {
	if s.leaseCount.Load() == 0 {
		return s.limiter.Conforms(n)
	}
	return s.Peek(n).Allowed
}

// AllowIf acquires n if it conforms and allowRest, which must not block, then returns true.
// A lease cannot be rolled back, since another caller may charge it, so it stays locked instead.
func (s *Sharded) AllowIf(procID uint, n int, allowRest func() bool) (allowed, rolledBack bool) {
	lease := s.getLease(procID)
	word := lease.Load()
	if n > 0 && word > int64(n) && lease.CompareAndSwap(word, leaseLocked) {
		allowed = allowRest()
		if allowed {
			word -= int64(n)
		}
		lease.Store(word)
		return allowed, false
	}
	var receipt Receipt
	if !s.acquireWithReceipt(lease, n, &receipt) {
		return false, false
	}
	allowed = allowRest()
	if !allowed {
		s.Rollback(n, receipt)
	}
	return allowed, !allowed
}

// acquireWithReceipt is acquireShared for any n, and sets the receipt for Rollback.
func (s *Sharded) acquireWithReceipt(lease *atomics.Int64, n int, receipt *Receipt) (allowed bool) {
	if s.leaseSize == 0 || n <= 0 {
		return s.limiter.AllowAt(n, new(SharedTime), receipt)
	}
	receipt.before, allowed = s.acquireShared(lease, n)
	return allowed
}

// Acquire is Decide without a lease, and also sets the receipt for Rollback.
func (s *Sharded) Acquire(n int, receipt *Receipt) decision.Decision {
	switch {
	case s.leaseSize == 0 || n <= 0:
		return s.limiter.AcquireAt(n, new(SharedTime), receipt)
	case !s.acquireWithReceipt(nil, n, receipt):
		return receipt.before.Peek(n)
	}
	return receipt.before.addCost(n).Charge(s.countLeasedTokens()).Peek(0)
}

// Rollback is Limiter.Rollback.
func (s *Sharded) Rollback(n int, receipt Receipt) { s.limiter.Rollback(n, receipt) }

// AllowShardedGroup is AllowGroup for sharded buckets.
func AllowShardedGroup(buckets []*Sharded, n int) (allowed, rolledBack bool) {
	procID := percpu.ProcID()
	for _, s := range buckets[1:] {
		if !s.MayConform(procID, n) {
			return false, false
		}
	}
	return allowEachSharded(buckets, procID, n)
}

// allowEachSharded acquires from the first of at least two buckets, and then from the rest.
func allowEachSharded(buckets []*Sharded, procID uint, n int) (allowed, rolledBack bool) {
	var restRolledBack bool
	allowed, rolledBack = buckets[0].AllowIf(procID, n, func() (allowed bool) {
		if len(buckets) == 2 {
			return n > 0 && tryAcquireLocal(buckets[1].getLease(procID), int64(n)) || buckets[1].Allow(n)
		}
		allowed, restRolledBack = allowEachSharded(buckets[1:], procID, n)
		return allowed
	})
	return allowed, rolledBack || restRolledBack
}
