package waitqueue

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/rate"
)

// A Demand is one limiter's part in a WaitAll.
type Demand struct {
	Queues *Set
	Key    uint64
	Cost   int
	// One of Bucket and Window is set.
	Bucket Bucket
	Window Window
	// IsShared reports that callers with other keys have this demand too.
	IsShared bool
	// Rate is the limiter's, or zero if that is unknown.
	Rate rate.Rate
}

// An AcquireFunc acquires the cost of every Demand that has a Window, or of none. If
// one rejects, it returns that demand's index and decision. Otherwise it returns -1.
type AcquireFunc func() (rejectedIndex int, rejection decision.Decision)

// WaitAll blocks until it has acquired every demand at one time.
//
// The waiter takes one sequence number, and joins only the queue of the limiter
// that delays it most. On its turn there it checks them all, and moves to another
// queue if it must, ahead of the waiters that arrived later. So it takes its turn
// everywhere, and occupies no limiter that is not delaying it.
//
// That alone could starve it between two busy limiters. So once it has had two turns
// at one, it may keep its turn there while it waits for another; see keepsTurn.
// Otherwise it then joins a cohort, so that a long queue does not move as a whole.
func WaitAll(ctx context.Context, demands []Demand, acquire AcquireFunc) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	w := newCompositeWaiter(ctx, demands, acquire)
	for i := range w.parts {
		composites := &w.parts[i].Queues.getTable().composites
		composites.Store(w.signal, nil)
		defer composites.Delete(w.signal)
	}
	for {
		isDone, err := w.attempt()
		if isDone {
			return err
		}
		var holdExpiry <-chan time.Time
		if w.holdTimeout > 0 {
			holdExpiry = time.After(w.holdTimeout)
		}
		select {
		case <-w.signal:
		case <-holdExpiry:
		case <-ctx.Done():
		}
	}
}

type compositeWaiter struct {
	ctx      context.Context
	signal   chan struct{}
	acquire  AcquireFunc
	demands  []Demand
	parts    []part // in lock order
	sequence uint64

	turn         turn
	holdInterval time.Duration // see minHoldInterval
	holdTimeout  time.Duration // after which to reconsider a hold, or 0
	cohort       *cohort
	membership   *entry // in cohort
}

// A turn is what a waiter waits for.
type turn struct {
	blocker   *part
	blockedAt time.Time
}

// A part is a composite waiter's state for one queue.
type part struct {
	Demand
	entry     entry
	queue     *queue // valid while it is locked, as is holdDelay
	holdDelay time.Duration
	turnCount int
	lastWait  time.Duration // how long the latest turn took to come
}

// hasReturned reports whether the waiter has left p's queue for another more than once.
func (p *part) hasReturned() bool { return p.turnCount >= 2 }

func compareQueues(a, b Demand) int {
	address := func(d Demand) uintptr { return reflect.ValueOf(d.Queues).Pointer() }
	return cmp.Or(cmp.Compare(address(a), address(b)), cmp.Compare(a.Key, b.Key))
}

func newCompositeWaiter(ctx context.Context, demands []Demand, acquire AcquireFunc) *compositeWaiter {
	w := &compositeWaiter{ctx: ctx, signal: make(chan struct{}, 1), acquire: acquire, demands: demands, holdInterval: minHoldInterval}
	w.parts = make([]part, 0, len(demands))
	for _, demand := range slices.SortedStableFunc(slices.Values(demands), compareQueues) {
		if last := len(w.parts) - 1; last >= 0 && compareQueues(w.parts[last].Demand, demand) == 0 {
			w.mergeDemand(&w.parts[last], demand)
			continue
		}
		w.parts = append(w.parts, part{})
		w.setDemand(&w.parts[len(w.parts)-1], demand)
	}
	if len(w.parts) > 1 {
		route := newRoute(w)
		for i := range w.parts {
			w.parts[i].entry.route = route
		}
	}
	return w
}

func (w *compositeWaiter) setDemand(p *part, demand Demand) {
	p.Demand = demand
	p.entry = entry{ctx: w.ctx, signal: w.signal, isComposite: true, cost: demand.Cost, bucket: demand.Bucket, window: windowResource{demand.Window}}
	p.entry.resource = &p.entry.window
}

// mergeDemand adds another demand on p's key, which must conform after those before it.
func (w *compositeWaiter) mergeDemand(p *part, demand Demand) {
	switch {
	case demand.Rate == rate.Unlimited && demand.Cost >= 0:
	case p.Rate == rate.Unlimited && p.Cost >= 0:
		w.setDemand(p, demand)
	default:
		earlier := p.entry
		earlier.resource = &earlier.window
		demand.Cost = addCosts(p.Cost, demand.Cost)
		w.setDemand(p, demand)
		p.entry.earlier = &earlier
	}
}

// addCosts returns the cost of two demands on one limiter. It is invalid if either is.
func addCosts(a, b int) int {
	if a < 0 || b < 0 {
		return -1
	}
	return a + b // negative on overflow
}

// attempt locks every queue, and then either ends the wait or queues it.
func (w *compositeWaiter) attempt() (isDone bool, err error) {
	for i := range w.parts {
		p := &w.parts[i]
		p.queue = p.Queues.lockQueue(p.Key, p.Bucket)
	}
	select {
	case <-w.signal: // this attempt sees whatever it announced
	default:
	}
	isDone = true // also if a limiter from outside this module panics
	defer func() { w.unlockQueues(isDone) }()

	blocker, delay, err := w.tryAcquire()
	if err == nil && blocker != nil {
		err = w.ctx.Err()
	}
	if err == nil && blocker != nil {
		err = w.moveTo(blocker, delay)
	}
	return err != nil || blocker == nil, err
}

func (w *compositeWaiter) unlockQueues(leavesAll bool) {
	if leavesAll {
		w.leaveCohort(w.turn)
	}
	for i := range w.parts {
		p := &w.parts[i]
		if leavesAll {
			p.dequeue(false)
		}
		p.queue.dispatchIfChanged()
		p.queue.unlock()
	}
}

// tryAcquire acquires every part, or returns the one to wait for and its delay.
func (w *compositeWaiter) tryAcquire() (*part, time.Duration, error) {
	if err := w.checkEntries(); err != nil {
		return nil, 0, err
	}
	blocker, delay, err := w.findBlocker(false)
	if blocker != nil || err != nil {
		return blocker, delay, err
	}

	// Buckets are charged first, since leaving the queue refunds them.
	for i := range w.parts {
		if w.parts[i].Bucket != nil {
			w.parts[i].enqueue(false)
		}
	}
	blocker, delay, err = w.findBlocker(true)
	if blocker != nil || err != nil {
		return blocker, delay, err
	}
	if index, rejection := w.acquire(); index >= 0 {
		delay, err = toDelay(rejection)
		return w.findPart(w.demands[index]), delay, err
	}
	for i := range w.parts {
		w.parts[i].dequeue(true)
	}
	return nil, 0, nil
}

// findPart returns the part for the queue of demand, or nil.
func (w *compositeWaiter) findPart(demand Demand) *part {
	for i := range w.parts {
		if p := &w.parts[i]; p.Queues == demand.Queues && p.Key == demand.Key {
			return p
		}
	}
	return nil
}

// checkEntries returns the error that ends the wait, if any. On the first attempt
// it numbers the waiter, and counts the waiters ahead of it at each bucket.
func (w *compositeWaiter) checkEntries() error {
	isArrival := w.sequence == 0
	if isArrival {
		w.sequence = lastSequence.Add(1)
	}
	for i := range w.parts {
		p := &w.parts[i]
		p.entry.sequence = w.sequence
		err := cmp.Or(p.entry.err, p.entry.getContextError())
		if err == nil && p.Bucket != nil {
			p.queue.settle(p.Bucket)
			if isArrival {
				err = p.queue.account.checkNewWaiter(&p.entry)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// findBlocker returns the part with the longest delay among those that have one or
// have an older waiter, or nil.
func (w *compositeWaiter) findBlocker(onlyBuckets bool) (blocker *part, longest time.Duration, err error) {
	for i := range w.parts {
		p := &w.parts[i]
		if onlyBuckets && p.Bucket == nil {
			continue
		}
		delay, err := p.queue.checkAsHead(&p.entry)
		if err != nil {
			return nil, 0, err
		}
		head := p.queue.entries.getHead()
		p.holdDelay = p.queue.computeHoldDelay(&p.entry)
		isBehind := head != nil && head.sequence < w.sequence && p.entry.cost != 0 || p.holdDelay > 0
		if (delay > 0 || isBehind) && (blocker == nil || delay > longest) {
			blocker, longest = p, delay
		}
	}
	return blocker, longest, nil
}

// moveTo makes the waiter wait for blocker, whose delay is known to be at least delay.
func (w *compositeWaiter) moveTo(blocker *part, delay time.Duration) error {
	if err := checkDeadline(w.ctx, delay); err != nil && blocker.queue.hasOneRate() {
		return err
	}
	now, last := time.Now(), w.turn
	if blocker != last.blocker {
		if last.blocker != nil {
			last.blocker.turnCount++
			last.blocker.lastWait = now.Sub(last.blockedAt)
		}
		w.turn = turn{blocker, now}
	}
	isHolding := w.updateHolds(delay, now)
	if isHolding || !blocker.isAlternating() {
		w.leaveCohort(last)
	} else if !w.joinCohort(last) {
		blocker.dequeue(false)
		return nil
	}
	blocker.enqueue(blocker.entry.route.isDelayedElsewhere(blocker))
	blocker.queue.setRetry(&blocker.entry, now.Add(limitSleep(max(delay, blocker.holdDelay))))
	return nil
}

// enqueue queues p unless it is queued. An entry that is prepaid stays so.
func (p *part) enqueue(isDeferred bool) {
	switch {
	case !p.entry.isQueued:
		p.queue.insert(&p.entry, isDeferred)
	case p.entry.deferral != nil:
		p.queue.prepayEntry(&p.entry, isDeferred)
	}
}

func (p *part) dequeue(wasServed bool) {
	if p.entry.isQueued {
		p.queue.remove(&p.entry, wasServed)
	}
}
