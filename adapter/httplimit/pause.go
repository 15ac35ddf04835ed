package httplimit

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/weir/weir"
)

// A pauseTable holds a key's requests while a server's Retry-After is in force.
//
// A pause cancels the key's waits on the limiter, which consumes nothing. When
// it ends they enter the limiter again one after another, in arrival order.
// Holding requests after their waits would release them all at one instant.
type pauseTable[K comparable] struct {
	mu     sync.Mutex        // guards queues and everything in them
	queues map[K]*pauseQueue // only keys that are paused or have waiters
}

type pauseQueue struct {
	waiters    list.List     // of *pauseWaiter, in arrival order
	next       *list.Element // the first waiter that has not entered the limiter, or nil
	timer      *time.Timer   // ends the pause; nil when there is none
	resumeTime time.Time
}

type pauseWaiter struct {
	// interrupt cancels the current attempt, so that the waiter checks the queue again.
	interrupt context.CancelFunc
}

func newPauseTable[K comparable]() *pauseTable[K] {
	return &pauseTable[K]{queues: map[K]*pauseQueue{}}
}

// waitUnpaused returns nil when wait has succeeded and key is not paused.
func (t *pauseTable[K]) waitUnpaused(ctx context.Context, key K, wait func(context.Context, K) error) error {
	queue, element := t.enqueueWaiter(key)
	defer t.removeWaiter(key, queue, element)
	for ctx.Err() == nil {
		isInterrupted, err := t.runAttempt(ctx, queue, element, func(ctx context.Context) error { return wait(ctx, key) })
		if !isInterrupted {
			return err
		}
	}
	return ctx.Err()
}

// runAttempt calls wait if element is next and there is no pause, and otherwise
// blocks until the queue changes.
func (t *pauseTable[K]) runAttempt(ctx context.Context, queue *pauseQueue, element *list.Element, wait func(context.Context) error) (isInterrupted bool, err error) {
	deadline, hasDeadline := ctx.Deadline()
	attemptCtx, cancel := context.WithCancel(ctx)
	defer cancel()

	t.mu.Lock()
	element.Value.(*pauseWaiter).interrupt = cancel
	isPaused := queue.timer != nil
	isNext := queue.next == element
	resumeTime := queue.resumeTime
	t.mu.Unlock()

	switch {
	case isPaused && hasDeadline && deadline.Before(resumeTime):
		return false, weir.ErrDeadline
	case isPaused || !isNext:
		<-attemptCtx.Done()
		return true, nil
	}
	err = wait(notifyOnBlock(attemptCtx, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if attemptCtx.Err() == nil { // otherwise a pause has reset queue.next
			queue.advancePast(element)
		}
	}))
	return attemptCtx.Err() != nil && ctx.Err() == nil, err
}

// pauseKey holds key's requests for delay, unless a pause already ends later.
func (t *pauseTable[K]) pauseKey(key K, delay time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	queue := t.getOrCreateQueue(key)
	resumeTime := time.Now().Add(delay)
	if queue.timer != nil {
		if !resumeTime.After(queue.resumeTime) {
			return
		}
		queue.timer.Stop()
	}
	queue.resumeTime = resumeTime
	queue.timer = time.AfterFunc(delay, func() { t.resumeKey(key, queue, resumeTime) })
	queue.next = queue.waiters.Front()
	for element := queue.next; element != nil; element = element.Next() {
		interruptWaiter(element)
	}
}

func (t *pauseTable[K]) resumeKey(key K, queue *pauseQueue, resumeTime time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !queue.resumeTime.Equal(resumeTime) {
		return // the pause was extended as this timer fired
	}
	queue.timer = nil
	interruptWaiter(queue.next)
	t.deleteIfUnused(key, queue)
}

func (t *pauseTable[K]) enqueueWaiter(key K) (*pauseQueue, *list.Element) {
	t.mu.Lock()
	defer t.mu.Unlock()
	queue := t.getOrCreateQueue(key)
	element := queue.waiters.PushBack(&pauseWaiter{interrupt: func() {}})
	if queue.next == nil {
		queue.next = element
	}
	return queue, element
}

func (t *pauseTable[K]) removeWaiter(key K, queue *pauseQueue, element *list.Element) {
	t.mu.Lock()
	defer t.mu.Unlock()
	queue.advancePast(element)
	queue.waiters.Remove(element)
	t.deleteIfUnused(key, queue)
}

func (t *pauseTable[K]) getOrCreateQueue(key K) *pauseQueue {
	queue := t.queues[key]
	if queue == nil {
		queue = new(pauseQueue)
		t.queues[key] = queue
	}
	return queue
}

func (t *pauseTable[K]) deleteIfUnused(key K, queue *pauseQueue) {
	if queue.timer == nil && queue.waiters.Len() == 0 {
		delete(t.queues, key)
	}
}

// advancePast makes the following waiter next, if element is.
func (q *pauseQueue) advancePast(element *list.Element) {
	if q.next == element {
		q.next = element.Next()
		interruptWaiter(q.next)
	}
}

func interruptWaiter(element *list.Element) {
	if element != nil {
		element.Value.(*pauseWaiter).interrupt()
	}
}
