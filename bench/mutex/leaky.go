package mutex

import (
	"context"
	"math/bits"
	"sync"
	"time"

	"github.com/weir/weir"
)

// maxCatchUp is how late a task may start without shifting the schedule.
const maxCatchUp = 50 * time.Millisecond

// Leaky is a leaky bucket that starts each task on its own goroutine. Waiting
// tasks are in a linked list, with one timer for the first. Like package leaky it
// is exact, moves tasks up when one is cancelled, limits catch-up, bounds its queue
// by its capacity, and can wait for its tasks to finish.
type Leaky struct {
	rate      weir.Rate
	capacity  int
	drainTime leakyTime // of a full bucket
	origin    time.Time
	tasks     sync.WaitGroup

	mu          sync.Mutex
	admitted    leakyTime // when all accepted load will have drained
	released    leakyTime // when the load of the started tasks will have drained
	head, tail  *leakyTask
	unusedTasks []leakyTask
	timer       *time.Timer
	queuedCount int
	queuedLoad  int
	closed      bool
}

// A leakyTime is whole nanoseconds, and a remainder in units of 1/Count of one.
type leakyTime struct {
	whole     time.Duration
	remainder uint64
}

func (t leakyTime) roundUp() time.Duration { return t.whole + time.Duration(min(t.remainder, 1)) }

func (t leakyTime) raiseTo(floor time.Duration) leakyTime {
	if t.whole < floor {
		return leakyTime{whole: floor}
	}
	return t
}

type leakyTask struct {
	previous, next *leakyTask
	run            func() // nil once started or cancelled
	load           int
}

// A LeakyTicket identifies an accepted task.
type LeakyTicket struct {
	bucket *Leaky
	task   *leakyTask // nil if it started immediately
	delay  time.Duration
}

// NewLeaky returns an empty bucket. The rate's Count must be positive.
func NewLeaky(rate weir.Rate, capacity int) *Leaky {
	l := &Leaky{rate: rate, capacity: capacity, origin: time.Now()}
	l.drainTime = l.addLoad(leakyTime{}, capacity)
	return l
}

// addLoad returns t plus the time that load takes to drain.
func (l *Leaky) addLoad(t leakyTime, load int) leakyTime {
	high, low := bits.Mul64(uint64(load), uint64(l.rate.Per))
	low, carry := bits.Add64(low, t.remainder, 0)
	whole, remainder := bits.Div64(high+carry, low, uint64(l.rate.Count))
	return leakyTime{t.whole + time.Duration(whole), remainder}
}

// Submit queues run to start when the load ahead of it has drained.
func (l *Leaky) Submit(load int, run func()) (LeakyTicket, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delay, isQueued, err := l.admit(load)
	switch {
	case err != nil:
		return LeakyTicket{}, err
	case isQueued:
		return l.enqueue(load, run, delay), nil
	}
	l.tasks.Go(run)
	return LeakyTicket{}, nil
}

// Wait returns when a task of load 1 would start.
func (l *Leaky) Wait(ctx context.Context) error {
	err := ctx.Err()
	if err != nil {
		return err
	}
	l.mu.Lock()
	delay, isQueued, err := l.admit(1)
	if !isQueued {
		l.mu.Unlock()
		return err
	}
	released := make(chan struct{})
	ticket := l.enqueue(1, func() { close(released) }, delay)
	l.mu.Unlock()
	select {
	case <-released:
	case <-ctx.Done():
		if ticket.Cancel() {
			return ctx.Err()
		}
	}
	return nil
}

// admit charges load. Unless the task has to be queued, it also releases it.
func (l *Leaky) admit(load int) (delay time.Duration, isQueued bool, err error) {
	switch {
	case l.closed:
		return 0, false, weir.ErrClosed
	case load < 0 || load > l.capacity:
		return 0, false, weir.ErrCost
	}
	now := time.Since(l.origin)
	start := l.admitted.raiseTo(now)
	end := l.addLoad(start, load)
	excess := end.whole - now - l.drainTime.whole
	isFull := excess > 0 || excess == 0 && end.remainder > l.drainTime.remainder
	if isFull || l.queuedLoad+load > l.capacity || l.queuedCount >= l.capacity {
		return 0, false, weir.ErrFull
	}
	l.admitted, delay = end, start.roundUp()-now
	if delay == 0 && l.head == nil {
		l.released = end
		return 0, false, nil
	}
	return delay, true, nil
}

// allocateTask takes the tasks of a long queue from blocks, as package leaky does.
func (l *Leaky) allocateTask() *leakyTask {
	if l.queuedCount < 256 {
		return new(leakyTask)
	}
	if len(l.unusedTasks) == 0 {
		l.unusedTasks = make([]leakyTask, 16)
	}
	t := &l.unusedTasks[0]
	l.unusedTasks = l.unusedTasks[1:]
	return t
}

func (l *Leaky) enqueue(load int, run func(), delay time.Duration) LeakyTicket {
	t := l.allocateTask()
	*t = leakyTask{previous: l.tail, run: run, load: load}
	switch {
	case l.tail != nil:
		l.tail.next = t
	case l.timer != nil:
		l.head = t
		l.timer.Reset(delay)
	default:
		l.head = t
		l.timer = time.AfterFunc(delay, l.startDueTasks)
	}
	l.tail = t
	l.queuedCount++
	l.queuedLoad += load
	return LeakyTicket{l, t, delay}
}

// unlink removes t from the queue, and returns its function.
func (l *Leaky) unlink(t *leakyTask) func() {
	if t.previous == nil {
		l.head = t.next
	} else {
		t.previous.next = t.next
	}
	if t.next == nil {
		l.tail = t.previous
	} else {
		t.next.previous = t.previous
	}
	l.queuedCount--
	l.queuedLoad -= t.load
	run := t.run
	*t = leakyTask{}
	return run
}

func (l *Leaky) startDueTasks() {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Since(l.origin)
	for l.head != nil && l.released.roundUp() <= now {
		l.released = l.addLoad(l.released.raiseTo(now-maxCatchUp), l.head.load)
		l.tasks.Go(l.unlink(l.head))
	}
	l.admitted = l.addLoad(l.released, l.queuedLoad)
	if l.head != nil {
		l.timer.Reset(l.released.roundUp() - now)
	}
}

// Len returns the number of accepted tasks that have not started.
func (l *Leaky) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.queuedCount
}

// Shutdown rejects new tasks and waits for the accepted ones to finish. If ctx
// ends first, it drops those that have not started.
func (l *Leaky) Shutdown(ctx context.Context) error {
	started := make(chan struct{})
	l.mu.Lock()
	l.closed = true
	l.enqueue(0, func() { close(started) }, 0)
	l.mu.Unlock()
	select {
	case <-started:
		l.tasks.Wait()
		return nil
	case <-ctx.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.head != nil {
		l.unlink(l.head)
	}
	return ctx.Err()
}

// Delay returns how long the task was expected to wait when it was accepted.
func (t LeakyTicket) Delay() time.Duration { return t.delay }

// Cancel prevents the task from running, and reports whether this call did that.
func (t LeakyTicket) Cancel() bool {
	if t.task == nil {
		return false
	}
	l := t.bucket
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.task.run == nil {
		return false
	}
	l.unlink(t.task)
	l.admitted = l.addLoad(l.released, l.queuedLoad)
	return true
}
