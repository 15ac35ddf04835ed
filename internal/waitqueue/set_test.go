package waitqueue

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/decision"
)

// A semaphore is a Resource with no timer.
type semaphore struct {
	queues     Set
	permits    atomic.Int64
	maxWaiters int
	isClosed   atomic.Bool
}

func (s *semaphore) Check(_ uint64, _ int, ahead Backlog) (time.Duration, error) {
	switch {
	case s.isClosed.Load():
		return 0, decision.ErrClosed
	case s.maxWaiters > 0 && ahead.Count >= s.maxWaiters:
		return 0, decision.ErrFull
	}
	return decision.Never, nil
}

func (s *semaphore) TryAcquire(_ uint64, n int) (time.Duration, error) {
	if s.permits.Load() < int64(n) {
		return decision.Never, nil
	}
	s.permits.Add(-int64(n))
	return 0, nil
}

func (s *semaphore) startWait(ctx context.Context, key uint64) <-chan error {
	result := make(chan error, 1)
	go func() { result <- s.queues.Wait(ctx, key, 1, s) }()
	synctest.Wait()
	return result
}

func TestSetServesInOrderAndReportsResourceErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &semaphore{maxWaiters: 3}
		first, second, third := s.startWait(t.Context(), 0), s.startWait(t.Context(), 0), s.startWait(t.Context(), 0)
		require.ErrorIs(t, <-s.startWait(t.Context(), 0), decision.ErrFull)

		s.permits.Add(1)
		s.queues.Wake(0)
		require.NoError(t, <-first)
		assert.Empty(t, second)

		s.isClosed.Store(true)
		s.queues.DispatchAll()
		require.ErrorIs(t, <-second, decision.ErrClosed)
		require.ErrorIs(t, <-third, decision.ErrClosed)
		assert.True(t, s.queues.IsEmpty(0))
	})
}

func TestSetRemovesEmptyQueues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(semaphore)
		ctx, cancel := context.WithCancel(t.Context())
		s.startWait(t.Context(), 1000)
		for i := range uint64(300) {
			s.startWait(ctx, 1+i%100)
		}
		table := s.queues.keyed.Load()
		assert.EqualValues(t, 101, table.queueCount.Load())
		cancel()
		synctest.Wait()
		assert.EqualValues(t, 1, table.queueCount.Load())
		assert.True(t, s.queues.IsEmpty(1))
		assert.False(t, s.queues.IsEmpty(1000))
	})
}

func TestSetLosesNoPermitToCancellation(t *testing.T) {
	for _, key := range []uint64{0, 1} {
		s := new(semaphore)
		s.permits.Store(2)
		var workers sync.WaitGroup
		for range 16 {
			workers.Go(func() {
				for range 1000 {
					ctx, cancel := context.WithTimeout(t.Context(), rand.N(50*time.Microsecond))
					if s.queues.Wait(ctx, key, 1, s) == nil {
						time.Sleep(rand.N(2 * time.Nanosecond))
						s.permits.Add(1)
						s.queues.Dispatch(key)
					}
					cancel()
				}
			})
		}
		workers.Wait()
		assert.EqualValues(t, 2, s.permits.Load())
		assert.True(t, s.queues.IsEmpty(key))
	}
}

func TestEntryListOrdersBySequence(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var list entryList
	entries := make([]entry, 200)
	for _, i := range random.Perm(len(entries)) {
		entries[i].sequence = uint64(i)
		list.insert(&entries[i])
	}
	for i := 1; i < len(entries); i += 2 {
		list.remove(&entries[i])
	}
	for i := 0; i < len(entries); i += 2 {
		require.Same(t, &entries[i], list.getHead())
		list.remove(&entries[i])
	}
	assert.Nil(t, list.getHead())
}
