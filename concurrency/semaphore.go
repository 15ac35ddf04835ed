package concurrency

import (
	"context"
	"time"

	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/backoff"
	"github.com/weir/weir/internal/percpu"
)

const limitShift = 32

// A semaphore has the limit in the high half of one word, and the number of permits
// held in the low half. So a grant's CAS fails if the limit has changed.
type semaphore struct {
	waiters
	_    percpu.CacheLinePad
	word atomics.Uint64
	_    percpu.CacheLinePad
}

func (s *semaphore) getLimit() int    { return int(s.word.Load() >> limitShift) }
func (s *semaphore) getInFlight() int { return int(uint32(s.word.Load())) }

// setLimit changes the limit. The caller must then call dispatch.
func (s *semaphore) setLimit(limit int) {
	for isSet := false; !isSet; {
		word := s.word.Load()
		isSet = s.word.CompareAndSwap(word, uint64(limit)<<limitShift|uint64(uint32(word)))
	}
}

// tryIncrement takes a permit if one is free, regardless of waiters.
func (s *semaphore) tryIncrement() bool {
	return inlineBool(func() bool {
		var retry backoff.Backoff
		for {
			word := s.word.Load()
			if uint32(word) >= uint32(word>>limitShift) {
				return false
			}
			if s.word.CompareAndSwap(word, word+1) {
				return true
			}
			retry.Pause()
		}
	})
}

// tryAcquire takes a permit if one is free and there is no waiter.
func (s *semaphore) tryAcquire() bool { return !s.hasWaiters() && s.tryIncrement() }

// acquire waits for a permit.
func (s *semaphore) acquire(ctx context.Context) error {
	return inlineError(func() error {
		if ctx.Err() == nil && s.tryAcquire() {
			return nil
		}
		return s.queues.Wait(ctx, 0, 1, s)
	})
}

func (s *semaphore) hasWaiters() bool { return !s.queues.IsUnkeyedEmpty() }

// dispatch serves the waiters for which there are permits.
func (s *semaphore) dispatch() {
	inlineDispatch(func() {
		if s.hasWaiters() {
			s.queues.Dispatch(0)
		}
	})
}

// decrement returns a permit, and reports how many were held before. The caller
// must then call dispatch.
func (s *semaphore) decrement() (inFlight int) {
	inFlight = int(uint32(s.word.Add(^uint64(0))) + 1)
	if inFlight == 0 {
		s.word.Add(1) // the subtraction borrowed from the limit
		panic(doubleReleaseMessage)
	}
	return inFlight
}

// TryAcquire implements waitqueue.Resource.
func (s *semaphore) TryAcquire(uint64, int) (time.Duration, error) {
	return computeDelay(s.tryIncrement()), nil
}
