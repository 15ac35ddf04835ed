package leaky

// A queue is a singly linked FIFO list of tasks, for one goroutine. A cancelled
// task stays in it until it is first, or until removeCancelled.
type queue struct {
	head, tail *task
	length     int
}

// appendStack appends the tasks of an intake stack, oldest first.
func (q *queue) appendStack(newest *task) {
	var oldest *task
	for t := newest; t != nil; q.length++ {
		older := t.next
		t.next = oldest
		oldest, t = t, older
	}
	if q.head == nil {
		q.head = oldest
	} else {
		q.tail.next = oldest
	}
	q.tail = newest
}

// removeHead clears the link, so that a retained Ticket retains no other task.
func (q *queue) removeHead() *task {
	t := q.head
	q.head, t.next = t.next, nil
	q.length--
	if q.head == nil {
		q.tail = nil
	}
	return t
}

// removeCancelled unlinks the cancelled tasks once they outnumber the pending
// ones, which makes its amortized cost constant.
func (q *queue) removeCancelled(pendingCount int) {
	if q.length <= 2*pendingCount {
		return
	}
	for range q.length {
		t := q.removeHead()
		if t.loadState().isPending() {
			q.appendStack(t)
		}
	}
}
