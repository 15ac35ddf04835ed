package concurrency

import (
	"time"

	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/backoff"
	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/keytable"
)

// idleWord is the word of a key with no permit; the low half counts its permits.
// Words recur under different tags, so a grant compares the tag too.
const idleWord = 1 << 32

// A keyedSemaphore counts each key's permits in its slot. Only a key with none is
// evicted, so there is no floor.
type keyedSemaphore struct {
	waiters
	limit atomics.Uint32
	table keytable.Table
}

func countPermits(slot keytable.Slot) uint32 {
	if !slot.IsInitialized() {
		return 0
	}
	return uint32(slot.Word)
}

// tryIncrement takes one of a key's permits if one is free, regardless of waiters.
// It fails with ErrFull if the key has no slot and none is free.
func (s *keyedSemaphore) tryIncrement(hash uint64) (isAcquired bool, err error) {
	var retry backoff.Backoff
	for {
		slot := s.table.Find(hash)
		if !slot.IsFound() {
			slot, err = s.claimSlot(slot, hash)
			if err != nil {
				return false, err
			}
		}
		held := countPermits(slot)
		if held >= s.limit.Load() {
			return false, nil
		}
		if slot.IsFound() && s.table.Update(slot, slot.Tag, idleWord+uint64(held)+1) {
			// The limit is in another word, so it may have been lowered before the CAS.
			if held < s.limit.Load() {
				return true, nil
			}
			s.decrement(hash)
			s.queues.Wake(hash)
		}
		retry.Pause()
	}
}

// claimSlot is keytable.Table.Insert, evicting only a key that holds no permit.
func (s *keyedSemaphore) claimSlot(miss keytable.Slot, hash uint64) (slot keytable.Slot, err error) {
	measureUsage := func(slot keytable.Slot) uint64 { return uint64(countPermits(slot)) }
	slot = s.table.Insert(miss, hash, 0, measureUsage, func(victim keytable.Slot) bool {
		if countPermits(victim) > 0 {
			err = decision.ErrFull
		}
		return err == nil
	})
	return slot, err
}

// decrement returns one of a key's permits. The caller must then dispatch its queue.
func (s *keyedSemaphore) decrement(hash uint64) {
	var retry backoff.Backoff
	for {
		slot := s.table.Find(hash)
		if countPermits(slot) == 0 {
			panic(doubleReleaseMessage)
		}
		if s.table.Pair(slot.Index).CompareAndSwapSecond(slot.Word, slot.Word-1) {
			return
		}
		retry.Pause()
	}
}

// TryAcquire implements waitqueue.Resource.
func (s *keyedSemaphore) TryAcquire(hash uint64, _ int) (time.Duration, error) {
	isAcquired, err := s.tryIncrement(hash)
	return computeDelay(isAcquired), err
}

func (s *keyedSemaphore) releasePermit(hash uint64, _ bool) {
	s.decrement(hash)
	s.queues.Dispatch(hash)
}
