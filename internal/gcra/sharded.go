package gcra

import (
	"math/bits"
	"runtime"

	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/backoff"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/percpu"
	"github.com/weir/weir/internal/rate"
)

// Sharded is a bucket that leases tokens to each core.
//
// While the bucket has enough tokens, a shard may take a lease. It admits from
// that with no clock read and no shared write, and charges the bucket afterwards
// for what it used. The bucket admits only if that leaves leaseSize tokens for
// each lease, so every charge conforms, and the bound of Burst + Rate*T holds.
// Before it rejects, a caller revokes the leases, so that none is left unused on
// an idle core.
//
// A late charge can lose the refill of the tokens used, and a suspended caller can
// hold a lease. All leases together are a twentieth of the burst, so the two
// losses stay within a tenth.
//
// A lease is counted before its holder's CAS on the bucket, and uncounted after its
// charge. So the CAS of a caller that missed the count fails.
type Sharded struct {
	limiter        Limiter
	_              [24]byte // ends the word's block
	shards         []shard
	leaseSize      int
	leaseCount     atomics.Int64
	pendingUpdates atomics.Int64 // while there are any, no lease is granted
	_              [56]byte      // leaves 24 of 512 bytes for the owner
}

// A shard's lease is 1 more than its unused tokens, or one of these.
const (
	noLease     = 0
	leaseLocked = -1 // one caller is renewing or releasing it, or is in AllowIf; others use the bucket
)

type shard struct {
	_     percpu.CacheLinePad
	lease atomics.Int64
}

// minLeaseSize is the smallest lease that saves more than it costs.
const minLeaseSize = 4

// ComputeShardLayout returns the number of shards for a limit on coreCount cores,
// and the size of each lease. A small burst gets no leases, and so is exact.
func ComputeShardLayout(limit Limit, coreCount int) (shardCount, leaseSize int) {
	budget := limit.Burst / 20
	if budget < minLeaseSize || limit.Rate.Count == 0 || limit.Rate == rate.Unlimited {
		return 1, 0
	}
	shardCount = 1 << min(bits.Len(uint(coreCount-1)), bits.Len(uint(budget/minLeaseSize))-1)
	return shardCount, budget / shardCount
}

// Init starts a full bucket. shardCount must be a power of 2.
func (s *Sharded) Init(limit Limit, source clock.Source, shardCount, leaseSize int) {
	s.limiter.Init(limit, source)
	s.shards = make([]shard, shardCount+1)[:shardCount] // the extra one pads the last
	s.leaseSize = leaseSize
}

// LoadParams is Limiter.LoadParams.
func (s *Sharded) LoadParams() *Params { return s.limiter.LoadParams() }

// Limit returns the limit.
func (s *Sharded) Limit() Limit { return s.limiter.Limit() }

func (s *Sharded) getLease(procID uint) *atomics.Int64 {
	return &s.shards[procID&uint(len(s.shards)-1)].lease
}

// tryAcquireLocal takes a positive n from lease.
func tryAcquireLocal(lease *atomics.Int64, n int64) bool {
	word := lease.Load()
	return word > n && lease.CompareAndSwap(word, word-n)
}

// Allow acquires n tokens if they conform.
func (s *Sharded) Allow(n int) bool {
	return inlineAllow(func() bool {
		switch {
		case s.leaseCount.Load() > 0 && n > 0:
			procID := percpu.Pin() // percpu.ProcID, inlined
			percpu.Unpin()
			if tryAcquireLocal(s.getLease(procID), int64(n)) {
				return true
			}
		case s.leaseSize == 0 || n <= 0:
			return s.limiter.Allow(n)
		case !s.limiter.Conforms(n):
			return false
		}
		_, allowed := s.acquireShared(s.getLease(percpu.ProcID()), n)
		return allowed
	})
}

// Decide is Allow with estimates of the details.
func (s *Sharded) Decide(n int) decision.Decision {
	if s.leaseSize == 0 || n <= 0 {
		return s.limiter.Decide(n)
	}
	lease := s.getLease(percpu.ProcID())
	if !tryAcquireLocal(lease, int64(n)) {
		if s.leaseCount.Load() == 0 {
			if d := s.limiter.Peek(n); !d.Allowed {
				return d
			}
		}
		if state, allowed := s.acquireShared(lease, n); !allowed {
			return state.Peek(n)
		}
	}
	return s.estimateState(lease).Peek(0)
}

// Peek estimates the decision for n, and acquires nothing. It too revokes the
// leases before it rejects, since their used tokens refill only once charged.
func (s *Sharded) Peek(n int) decision.Decision {
	lease := s.getLease(percpu.ProcID())
	state := s.estimateState(lease)
	if !state.Conforms(n) && state.IsValidCost(n) && s.leaseCount.Load() > 0 && s.revokeLeases() {
		state = s.estimateState(lease)
	}
	return state.Peek(n)
}

// estimateState assumes that every lease but the caller's is used up.
func (s *Sharded) estimateState(lease *atomics.Int64) State {
	return s.limiter.Load().Charge(s.countLeasedTokens() - int(max(0, lease.Load()-1)))
}

func (s *Sharded) countLeasedTokens() int { return int(s.leaseCount.Load()) * s.leaseSize }

func (s *Sharded) countUsedTokens(lease int64) int {
	if lease <= noLease {
		return 0
	}
	return s.leaseSize + 1 - int(lease)
}

// acquireShared takes a positive n from the bucket, and renews lease, if not nil,
// when there are enough tokens. If it rejects, it returns the bucket's state less the leases.
func (s *Sharded) acquireShared(lease *atomics.Int64, n int) (State, bool) {
	var retry backoff.Backoff
	mayRenew := lease != nil && n <= s.leaseSize
	for {
		state, word := s.limiter.load(false)
		leased := s.countLeasedTokens()
		switch {
		case !state.IsValidCost(n):
			return state, false
		case !state.Conforms(n + leased):
			if leased == 0 || !s.revokeLeases() {
				return state.Charge(leased), false
			}
		case mayRenew && state.Conforms(n+2*len(s.shards)*s.leaseSize) && s.pendingUpdates.Load() == 0:
			mayRenew = false
			if charged, ok := s.renewLease(lease, n); ok {
				return charged, true
			}
		case s.compareAndSwap(word, state, state.addCost(n)):
			return state, true
		default:
			retry.Pause()
		}
	}
}

// compareAndSwap stores next, which has more usage than from, in the bucket.
func (s *Sharded) compareAndSwap(word uint64, from, next State) bool {
	s.limiter.timeline.recordAcquireTime(from)
	return s.limiter.compareAndSwap(word, from, next)
}

// renewLease charges the bucket for n and for the tokens used from lease, and refills lease.
// It returns the state to which it added n.
func (s *Sharded) renewLease(lease *atomics.Int64, n int) (charged State, ok bool) {
	previous := lease.Load()
	if previous == leaseLocked || !lease.CompareAndSwap(previous, leaseLocked) {
		return charged, false
	}
	if previous == noLease {
		s.leaseCount.Add(1)
	}
	state, word := s.limiter.load(false)
	charged = state.Charge(s.countUsedTokens(previous))
	if charged.Conforms(n+s.countLeasedTokens()) && s.compareAndSwap(word, state, charged.addCost(n)) {
		lease.Store(int64(s.leaseSize) + 1)
		return charged, true
	}
	s.releaseLease(lease, previous)
	return charged, false
}

// revokeLeases releases every lease, and reports whether there were any.
func (s *Sharded) revokeLeases() (found bool) {
	for i := range s.shards {
		lease := &s.shards[i].lease
		for previous := lease.Load(); previous > noLease; previous = lease.Load() {
			if lease.CompareAndSwap(previous, leaseLocked) {
				s.releaseLease(lease, previous)
				found = true
				break
			}
		}
	}
	return found
}

// releaseLease charges and uncounts a lease that the caller has locked.
func (s *Sharded) releaseLease(lease *atomics.Int64, previous int64) {
	if used := s.countUsedTokens(previous); used > 0 {
		s.limiter.Charge(used)
	}
	s.leaseCount.Add(-1)
	lease.Store(noLease)
}

// UpdateMonotonic is Limiter.UpdateMonotonic, on a bucket that has no leases. It
// serves blocking calls, and so may wait for a locked lease.
func (s *Sharded) UpdateMonotonic(transition func(State) State) State {
	s.pendingUpdates.Add(1)
	for {
		state, word := s.limiter.load(true)
		switch {
		case s.leaseCount.Load() > 0:
			if !s.revokeLeases() {
				runtime.Gosched()
			}
		case s.limiter.compareAndSwap(word, state, s.limiter.timeline.applyTransition(state, transition)):
			s.pendingUpdates.Add(-1) // a defer would deepen every waiter's stack
			return state
		}
	}
}
