// Package waitqueue is the FIFO queue behind every blocking call.
//
// A [Set] has a queue for each key that has waiters, and each queue has its own
// mutex and one timer. No waiter stores a due time: whoever changes the queue or
// the limiter runs a dispatch, which asks the limiter about the head again. So
// a cancellation is an unlink, and those behind it move up at no further cost.
//
// Invariants:
//
//  1. A queue is visible in its Set before it first reads the limiter, and a
//     caller that frees capacity looks for the queue afterwards. One of the two
//     sees the other, so no wake-up is lost.
//  2. Every queue is ordered by one process-wide sequence number. A waiter
//     waits only for older ones, so waiters that are in several queues cannot deadlock.
//  3. Decisions take no mutex of this package.
package waitqueue

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

// MaxCatchUp is how late a release may be without shifting the schedule.
const MaxCatchUp = 50 * time.Millisecond

// A Resource is what waiters acquire. Its methods are called with the queue's
// mutex held, on any goroutine, and must not call the Set except for IsEmpty and
// Wake. Both return a delay: 0 if cost n is available now, otherwise how long until
// it may be, or decision.Never to wait for a Wake. An error fails the waiter.
type Resource interface {
	// Check acquires nothing. It is called for a caller that arrives behind other
	// waiters, and by DispatchAll for every waiter, with a zero Backlog.
	Check(key uint64, n int, ahead Backlog) (time.Duration, error)
	// TryAcquire acquires n for the head of the queue if the delay is 0.
	TryAcquire(key uint64, n int) (time.Duration, error)
}

// A Backlog describes the waiters in a queue.
type Backlog struct {
	Count int
	Cost  int64 // the sum, which may wrap for costs near MaxInt
}

// A Set is the queues of one limiter. A limiter with no keys uses key 0. The zero
// value is ready to use, and a queue exists only while it has waiters, a pause or a reservation behind waiters.
type Set struct {
	unkeyed atomic.Pointer[queue]
	keyed   atomic.Pointer[queueTable]
}

type queueTable struct {
	queueCount atomic.Int64
	queues     sync.Map // uint64 to *queue; Load takes no lock
	// composites has the signal channel of each WaitAll with a demand on the Set, queued here or not.
	composites sync.Map
}

// IsEmpty reports whether key has no queue. It is lock-free.
func (s *Set) IsEmpty(key uint64) bool { return s.findQueue(key) == nil }

// IsUnkeyedEmpty is IsEmpty(0), and inlines.
func (s *Set) IsUnkeyedEmpty() bool { return s.unkeyed.Load() == nil }

// CanBypass reports whether a blocking call may try its limiter directly: ctx is
// not done, and a cost of n overtakes no waiter. It is lock-free.
func (s *Set) CanBypass(ctx context.Context, key uint64, n int) bool {
	return ctx.Err() == nil && (n == 0 || s.IsEmpty(key))
}

// Wait blocks until resource.TryAcquire has acquired n for this caller, in arrival
// order, and returns nil exactly if it has. It fails with decision.ErrDeadline as
// soon as resource reports a delay beyond ctx's deadline. It calls ctx.Done only
// after the caller is queued.
func (s *Set) Wait(ctx context.Context, key uint64, n int, resource Resource) error {
	return s.wait(ctx, key, n, func(e *entry) { e.resource = resource }, nil)
}

func (s *Set) wait(ctx context.Context, key uint64, n int, setResource func(*entry), bucket Bucket) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	q := s.lockQueue(key, bucket)
	e := q.newEntry(ctx, n)
	e.bucket, e.stackAddress = bucket, uintptr(unsafe.Pointer(&key))
	var (
		mustAwait bool
		err       error
	)
	if bucket != nil {
		mustAwait, err = q.admitPrepaid(e)
	} else {
		setResource(e)
		mustAwait, err = q.admit(e)
	}
	var done <-chan struct{}
	if e.isQueued {
		done = q.watchContext(e)
	}
	q.unlock()
	if mustAwait {
		err = q.await(e, done)
	}
	e.release()
	return err
}

// Wake makes key's queue dispatch soon. It is lock-free: a goroutine takes the mutex.
func (s *Set) Wake(key uint64) {
	if q := s.findQueue(key); q != nil {
		q.wake()
	}
}

// Dispatch serves key's waiters before it returns. It is lock-free if there are none.
func (s *Set) Dispatch(key uint64) {
	if q := s.findQueue(key); q != nil {
		q.mu.Lock()
		q.reschedule()
		q.unlock()
	}
}

// DispatchAll is Dispatch for every key, after a change of limit. It also fails
// each waiter, at any position, that Resource.Check now rejects.
func (s *Set) DispatchAll() {
	if q := s.unkeyed.Load(); q != nil {
		q.lockAndRecheck()
	}
	if table := s.keyed.Load(); table != nil {
		for _, q := range table.queues.Range {
			q.(*queue).lockAndRecheck()
		}
		for signal := range table.composites.Range {
			notify(signal.(chan struct{}))
		}
	}
}

func (s *Set) findQueue(key uint64) *queue {
	if key == 0 {
		return s.unkeyed.Load()
	}
	return s.findKeyedQueue(key)
}

func (s *Set) findKeyedQueue(key uint64) *queue {
	table := s.keyed.Load()
	if table == nil || table.queueCount.Load() == 0 {
		return nil
	}
	found, _ := table.queues.Load(key)
	q, _ := found.(*queue)
	return q
}

// lockQueue returns key's queue with its mutex held, creating it if necessary.
func (s *Set) lockQueue(key uint64, bucket Bucket) *queue {
	for {
		q := s.findQueue(key)
		if q == nil {
			q = newQueue(s, key, bucket)
			q.mu.Lock()
			if s.tryInsertQueue(q) {
				return q
			}
			q.mu.Unlock()
			continue
		}
		q.mu.Lock()
		if !q.isRemoved {
			return q
		}
		q.mu.Unlock()
	}
}

// getTable allocates the table on its first call.
func (s *Set) getTable() *queueTable {
	if s.keyed.Load() == nil {
		s.keyed.CompareAndSwap(nil, new(queueTable))
	}
	return s.keyed.Load()
}

func (s *Set) tryInsertQueue(q *queue) bool {
	if q.key == 0 {
		return s.unkeyed.CompareAndSwap(nil, q)
	}
	table := s.getTable()
	_, exists := table.queues.LoadOrStore(q.key, q)
	if !exists {
		table.queueCount.Add(1)
	}
	return !exists
}

func (s *Set) removeQueue(q *queue) {
	if q.key == 0 {
		s.unkeyed.Store(nil)
		return
	}
	table := s.keyed.Load()
	table.queues.Delete(q.key)
	table.queueCount.Add(-1)
}
