package waitqueue

import (
	"container/heap"
	"container/list"
	"context"
	"errors"
	"reflect"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/weir/weir/internal/prefetch"
)

// lastSequence numbers the waiters of all queues in arrival order.
var lastSequence atomic.Uint64

// An entry is one waiter's position in one queue. The queue's mutex guards it
// until the waiter has received from signal.
type entry struct {
	previous, next *entry // in entryList's list; next also links the finished entries
	heapIndex      int    // 1 more than the index in entryList's heap, or 0
	isQueued       bool
	isPooled       bool

	ctx         context.Context
	done        <-chan struct{}
	watch       *watch
	sequence    uint64
	cost        int
	prepaidCost int    // what the account charges for it while it is queued
	bucket      Bucket // if nil, the waiter acquires resource
	resource    Resource
	window      windowResource // inline, to save an allocation

	// A composite entry belongs to a WaitAll. The queue only signals its turn.
	isComposite bool
	isHeld      bool // see hold.go
	// deferral is set while the entry is not prepaid, because another limit will delay it beyond
	// its turn. Its cost would otherwise delay the reservations that are made behind it.
	deferral *list.Element // in routeCost.deferred
	route    *route        // nil if the waiter has one queue
	// earlier is an earlier demand of the same waiter on the key, under another tier. Its cost is included in this one's.
	earlier *entry

	signal       chan struct{} // capacity 1
	err          error
	stackAddress uintptr // in the waiter's Set.wait frame; only for prefetching
}

var entryPool = sync.Pool{New: func() any { return &entry{signal: make(chan struct{}, 1)} }}

func (e *entry) release() {
	if e.isPooled {
		*e = entry{signal: e.signal}
		entryPool.Put(e)
	}
}

const cacheLineSize = 64

func (e *entry) prefetch() {
	prefetch.Lines(uintptr(unsafe.Pointer(e)), unsafe.Sizeof(*e)/cacheLineSize+1)
}

// wakeSuccessor signals the next finished entry. With thousands of waiters a wake-up
// is mostly cache misses, so it first prefetches for the one after that.
func (e *entry) wakeSuccessor() {
	if e.next == nil {
		return
	}
	if following := e.next.next; following != nil {
		// Stacks grow downwards, and most of the frames are below Set.wait's.
		const linesBelow, linesAbove = 11, 5
		prefetch.Lines(following.stackAddress-linesBelow*cacheLineSize, linesBelow+linesAbove)
		prefetch.Lines(reflect.ValueOf(following.signal).Pointer(), 2)
	}
	e.next.signal <- struct{}{}
}

// notify makes a composite waiter attempt again.
func notify(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// getContextError returns why the waiter must not be served. A turn that comes
// exactly at the deadline is still taken.
func (e *entry) getContextError() error {
	err := e.ctx.Err()
	if err != nil && errors.Is(err, context.DeadlineExceeded) && RemainingTimeout(e.ctx) == 0 {
		return nil
	}
	return err
}

// An entryList orders entries by sequence number. Those that arrive in order are
// in a linked list, at constant cost. Those that come from another queue with an
// older number are in a heap.
type entryList struct {
	first, last *entry
	outOfOrder  entryHeap
	backlog     Backlog
}

func (l *entryList) getHead() *entry {
	if len(l.outOfOrder) > 0 && (l.first == nil || l.outOfOrder[0].sequence < l.first.sequence) {
		return l.outOfOrder[0]
	}
	return l.first
}

func (l *entryList) insert(e *entry) {
	e.isQueued = true
	l.backlog.Count++
	l.backlog.Cost += int64(e.cost)
	switch {
	case l.last == nil:
		l.first, l.last = e, e
	case l.last.sequence < e.sequence:
		e.previous = l.last
		l.last.next = e
		l.last = e
	default:
		heap.Push(&l.outOfOrder, e)
	}
}

func (l *entryList) remove(e *entry) {
	e.leaveWatch()
	e.isQueued = false
	l.backlog.Count--
	l.backlog.Cost -= int64(e.cost)
	if e.heapIndex > 0 {
		heap.Remove(&l.outOfOrder, e.heapIndex-1)
		return
	}
	if e.previous == nil {
		l.first = e.next
	} else {
		e.previous.next = e.next
	}
	if e.next == nil {
		l.last = e.previous
	} else {
		e.next.previous = e.previous
	}
	e.previous, e.next = nil, nil
}

// collectEntries returns the entries in no particular order.
func (l *entryList) collectEntries() []*entry {
	entries := append(make([]*entry, 0, l.backlog.Count), l.outOfOrder...)
	for e := l.first; e != nil; e = e.next {
		entries = append(entries, e)
	}
	return entries
}

type entryHeap []*entry

func (h entryHeap) Len() int           { return len(h) }
func (h entryHeap) Less(i, j int) bool { return h[i].sequence < h[j].sequence }

func (h entryHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i+1, j+1
}

func (h *entryHeap) Push(value any) {
	e := value.(*entry)
	*h = append(*h, e)
	e.heapIndex = len(*h)
}

func (h *entryHeap) Pop() any {
	last := len(*h) - 1
	e := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	e.heapIndex = 0
	return e
}
