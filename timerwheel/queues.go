package timerwheel

import (
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/combiner"
	"github.com/weir/weir/internal/percpu"
)

// nearHorizon is the delay below which a timer is near, and from which it is far.
// It is the time that the driver has to process a backlog of far timers.
const nearHorizon = time.Second

// A shard holds the MPSC queues through which the timers created on one CPU
// report changes to the driver. Every pass drains the near and expedited queues
// completely, and the far queue within a work budget, so that a burst of far
// timers does not delay a near one.
type shard struct {
	_     percpu.CacheLinePad
	wheel *Wheel // read-only, so it is kept off the cache line that is written

	_              percpu.CacheLinePad
	nearQueue      atomics.Pointer[Timer]
	farQueue       atomics.Pointer[Timer] // also holds stopped timers
	expeditedQueue atomics.Pointer[Timer] // timers that became near while enqueued
	pendingCount   atomics.Int64
}

// A backlog is the part of the far queues that the driver has detached and not
// yet processed.
type backlog struct {
	lists            []*Timer      // non-empty lists, linked by Timer.next
	earliestDeadline time.Duration // a lower bound, as of when the lists were detached
}

// enqueue pushes t, whose enqueuedBit the caller has set, on the queue for delay.
func (t *Timer) enqueue(delay time.Duration) {
	queue := &t.shard.farQueue
	if delay < nearHorizon {
		queue = &t.shard.nearQueue
	}
	combiner.Push(queue, t, &t.next)
}

// expediteIfNear lets t, which is already enqueued, bypass the backlog.
func (t *Timer) expediteIfNear(delay time.Duration) {
	if delay < nearHorizon && !t.isExpedited.Load() && t.isExpedited.CompareAndSwap(false, true) {
		combiner.Push(&t.shard.expeditedQueue, t, &t.nextExpedited)
	}
}

// publishDeadline tells the driver the deadline of a timer that is already enqueued.
func (w *Wheel) publishDeadline(delay, deadline time.Duration) {
	switch {
	case delay <= 0:
		deadline = wakeImmediately
	case delay >= nearHorizon:
		atomics.StoreMax(&w.invertedFarDeadline, uint64(weir.Never-deadline))
	}
	w.ensurePass(min(deadline, wakeLazily))
}

// drainQueues reschedules the near and expedited timers, and then as much of the
// backlog as workBudget allows. It reports whether there was anything to do.
func (w *Wheel) drainQueues() (foundTimers bool) {
	initialWorkCount := w.driver.slots.workCount
	for i := range w.shards {
		for list := detachQueue(&w.shards[i].nearQueue); list != nil; {
			list = w.processEnqueued(list)
		}
		for list := detachQueue(&w.shards[i].expeditedQueue); list != nil; {
			list = w.processExpedited(list)
		}
	}
	// Detaching only when the backlog is empty keeps new timers from starving it.
	if len(w.driver.backlog.lists) == 0 {
		w.detachFarQueues()
	}
	w.processBacklog()
	return w.driver.slots.workCount != initialWorkCount
}

// detachQueue empties queue and returns its timers. It writes nothing if there are none.
func detachQueue(queue *atomics.Pointer[Timer]) *Timer {
	if queue.Load() == nil {
		return nil
	}
	return queue.Swap(nil)
}

// detachFarQueues takes the deadline bound before the queues. Callers write them
// in the opposite order, so no timer outlives the bound that covers it.
func (w *Wheel) detachFarQueues() {
	b := &w.driver.backlog
	b.earliestDeadline = weir.Never
	if w.invertedFarDeadline.Load() != 0 {
		b.earliestDeadline -= time.Duration(w.invertedFarDeadline.Swap(0))
	}
	for i := range w.shards {
		list := detachQueue(&w.shards[i].farQueue)
		if list != nil {
			b.lists = append(b.lists, list)
		}
	}
}

func (w *Wheel) processBacklog() {
	b, slots := &w.driver.backlog, &w.driver.slots
	workLimit := slots.workCount + workBudget
	for slots.workCount < workLimit && w.hasBacklog() {
		if slots.hasDisplaced() {
			slots.reschedule(slots.displaced.getLast())
			continue
		}
		last := len(b.lists) - 1
		b.lists[last] = w.processEnqueued(b.lists[last])
		if b.lists[last] == nil {
			b.lists = b.lists[:last]
		}
	}
}

func (w *Wheel) hasBacklog() bool {
	return len(w.driver.backlog.lists) > 0 || w.driver.slots.hasDisplaced()
}

// getEarliestFarDeadline returns a lower bound on the deadlines in the far queues
// and the backlog.
func (w *Wheel) getEarliestFarDeadline() time.Duration {
	deadline := weir.Never - time.Duration(w.invertedFarDeadline.Load())
	if len(w.driver.backlog.lists) > 0 {
		deadline = min(deadline, w.driver.backlog.earliestDeadline)
	}
	return deadline
}

// processEnqueued reschedules up to dequeueBatchSize timers of a near or far list,
// and returns the rest. Atomic writes wait for earlier cache misses, so they have a
// loop of their own, and the misses of the second loop overlap.
func (w *Wheel) processEnqueued(list *Timer) (rest *Timer) {
	var batch [dequeueBatchSize]*Timer
	count := 0
	for ; list != nil && count < len(batch); count++ {
		t := list
		list, t.next = t.next, nil
		t.state.Add(^uint64(0)) // clears enqueuedBit, after which a caller may write t.next
		batch[count] = t
	}
	for _, t := range batch[:count] {
		w.driver.slots.reschedule(t)
	}
	return list
}

// processExpedited reschedules the head of an expedited list, and returns the rest.
func (w *Wheel) processExpedited(t *Timer) (rest *Timer) {
	rest, t.nextExpedited = t.nextExpedited, nil
	t.isExpedited.Store(false)
	w.driver.slots.reschedule(t)
	return rest
}

// discardQueues unlinks the enqueued timers of a closed wheel, so that a timer
// that the user still references retains no other.
func (w *Wheel) discardQueues() {
	lists := w.driver.backlog.lists
	for i := range w.shards {
		s := &w.shards[i]
		lists = append(lists, detachQueue(&s.nearQueue), detachQueue(&s.farQueue))
		for t := detachQueue(&s.expeditedQueue); t != nil; {
			t, t.nextExpedited = t.nextExpedited, nil
		}
	}
	for _, t := range lists {
		for t != nil {
			t, t.next = t.next, nil
		}
	}
}
