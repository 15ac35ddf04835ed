package compose

import (
	"slices"

	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/waitqueue"
)

// A Request is pooled memory for the members of one call that have no Plan.
type Request struct {
	members   []Member
	calls     Transaction // those of members come first
	decisions []decision.Decision

	scratch       []Releaser
	borrowedCount int // the prefix of scratch that is in use
}

// A Releaser is memory that a Node needs until the request is released.
type Releaser interface{ Release() }

// Borrow returns a T that is pooled with request.
func Borrow[T any, P interface {
	*T
	Releaser
}](request *Request) P {
	first := request.borrowedCount
	request.borrowedCount++
	index := first
	for ; index < len(request.scratch); index++ {
		if _, ok := request.scratch[index].(P); ok {
			break
		}
	}
	if index == len(request.scratch) {
		request.scratch = append(request.scratch, P(new(T)))
	}
	request.scratch[first], request.scratch[index] = request.scratch[index], request.scratch[first]
	return request.scratch[first].(P)
}

// Release returns the request, which may be nil, to the pool.
func (r *Request) Release() {
	if r != nil {
		r.reset()
		putRequest(r)
	}
}

func (r *Request) reset() {
	for _, borrowed := range r.scratch[:r.borrowedCount] {
		borrowed.Release()
	}
	clear(r.members)
	clear(r.calls)
	r.members, r.calls, r.borrowedCount = r.members[:0], r.calls[:0], 0
}

// Add appends a member.
func (r *Request) Add(backend Backend, queues *waitqueue.Set, hash uint64, n int) {
	// Release has zeroed the spare capacity, so no whole Member is copied.
	index := len(r.members)
	r.members = slices.Grow(r.members, 1)[:index+1]
	m := &r.members[index]
	m.Backend, m.queues, m.kind, m.Index = backend, queues, getKind(backend), index
	r.calls = append(r.calls, Call{hash: hash, cost: n})
}

// Members returns the members, in the order of Add.
func (r *Request) Members() []Member { return r.members }

// BuildTransaction returns the calls of the members and then planned, unsorted. No Add may follow it.
func (r *Request) BuildTransaction(planned Transaction) Transaction {
	for i := range r.members {
		r.calls[i].Member = &r.members[i]
	}
	r.calls = append(r.calls, planned...)
	return r.calls
}

// BorrowDecisions returns memory for the result of each call of the transaction.
func (r *Request) BorrowDecisions() []decision.Decision {
	r.decisions = slices.Grow(r.decisions[:0], len(r.calls))[:len(r.calls)]
	return r.decisions
}
