package atomicbucket

import (
	"time"

	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/gcra"
	"github.com/weir/weir/internal/waitqueue"
)

// A Reservation is tokens that have been acquired ahead of time. Copies of it
// refer to the same tokens. The zero value holds none.
type Reservation struct{ state *reservationState }

type reservationState struct {
	isCancelled atomics.Bool

	// One of limiter and keys is set, unless Reserve failed.
	limiter *gcra.Limiter
	keys    *gcra.Keyed
	hash    uint64
	token   gcra.ReservationToken
	queues  *waitqueue.Set
	queued  *waitqueue.Reservation // nil unless it was made behind waiters
}

// Reserve acquires n tokens now, if they will be due within maxWait. The caller
// must sleep for the reservation's Delay before acting. That time is fixed, whatever
// the waiters ahead do. The error is [weir.ErrCost] if n can never pass and
// [weir.ErrDeadline] if the delay would be longer, and then nothing is acquired. Pass
// [weir.Never] to accept any delay up to the cap on debt.
func (b *Bucket) Reserve(n int, maxWait time.Duration) (r Reservation, err error) {
	// Small enough to inline, so that the state can stay on the caller's stack.
	r.state = new(reservationState)
	return r, b.reserve(r.state, n, maxWait)
}

//go:noinline
func (b *Bucket) reserve(r *reservationState, n int, maxWait time.Duration) (err error) {
	call := waitqueue.ReserveCall{Queues: &b.queues}
	err = b.limiter.Reserve(&r.token, n, maxWait, call.Register)
	r.queued = call.Finish(&r.token)
	if err == nil {
		r.limiter, r.queues = &b.limiter, &b.queues
	}
	return err
}

// Reserve is [Bucket.Reserve] for a key.
func (k *Keyed[K]) Reserve(key K, n int, maxWait time.Duration) (r Reservation, err error) {
	r.state = new(reservationState)
	return r, k.reserve(r.state, key, n, maxWait)
}

//go:noinline
func (k *Keyed[K]) reserve(r *reservationState, key K, n int, maxWait time.Duration) (err error) {
	hash := k.hash.Sum(key)
	call := waitqueue.ReserveCall{Queues: k.queues, Key: hash}
	err = k.keys.Reserve(&r.token, hash, n, maxWait, call.Register)
	r.queued = call.Finish(&r.token)
	k.hash.Retain(key, hash)
	if err == nil {
		r.keys, r.hash, r.queues = &k.keys, hash, k.queues
	}
	return err
}

// Delay returns how long after the call to Reserve the tokens are due.
func (r Reservation) Delay() time.Duration {
	if r.state == nil {
		return 0
	}
	return r.state.token.Delay()
}

// Cancel returns the tokens if nothing has been admitted or reconfigured since they
// were reserved, or if they were reserved behind waiters and are not yet due.
// Otherwise they stay acquired, because later callers were given times that assume
// them. A Refund counts as undoing that much of what was admitted. Only the first
// call has any effect, and a caller that has acted on the reservation must not cancel it.
func (r Reservation) Cancel() {
	s := r.state
	if s == nil || s.queues == nil || s.isCancelled.Swap(true) {
		return
	}
	switch {
	case s.queued != nil && s.queued.Cancel():
		return
	case s.limiter != nil:
		s.limiter.Cancel(s.token)
	default:
		s.keys.Cancel(s.hash, s.token)
	}
	s.queues.Wake(s.hash)
}
