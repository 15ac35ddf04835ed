package waitqueue

import "context"

// A watch cancels a run of adjacent entries that have the same Done channel, as the
// workers of a pool do. Each then blocks in a plain receive. A select costs twice as
// much, and would have them all contend for that channel's lock.
type watch struct {
	first *entry
	stop  func() bool
}

// watchContext arranges for e, the last entry, to finish when its context is done.
// It returns the channel that the waiter itself must select on, if any.
func (q *queue) watchContext(e *entry) <-chan struct{} {
	e.done = e.ctx.Done()
	previous := e.previous
	if e.done == nil || previous == nil || previous.done != e.done {
		return e.done
	}
	e.watch = previous.watch
	if e.watch == nil {
		w := &watch{first: e}
		w.stop = context.AfterFunc(e.ctx, func() { q.cancelWatched(w) })
		e.watch = w
	}
	return nil
}

// leaveWatch must precede the removal of e from its list.
func (e *entry) leaveWatch() {
	w := e.watch
	switch {
	case w == nil || w.first != e:
	case e.next != nil && e.next.watch == w:
		w.first = e.next
	default:
		w.first = nil
		w.stop()
	}
}

func (q *queue) cancelWatched(w *watch) {
	q.mu.Lock()
	defer q.unlock()
	q.dispatch() // a turn at the deadline is taken
	for w.first != nil {
		q.finish(w.first, w.first.ctx.Err())
	}
	q.dispatchIfChanged()
}
