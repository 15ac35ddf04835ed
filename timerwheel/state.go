package timerwheel

import "time"

// A state is the word through which callers and the driver share a timer:
//
//	bits 1..63  the deadline, in nanoseconds of the wheel's time, or 0 if the timer
//	            is not pending; it saturates at 292 years, which means never
//	bit  0      enqueuedBit: the timer is in a near or far queue, or about to be
//
// The CAS that replaces a deadline decides the outcome of that arming. The caller
// that sets enqueuedBit pushes the timer, and only the driver clears the bit, so
// Timer.next is in one queue at most. ABA is harmless: equal states mean the same.
type state uint64

const enqueuedBit state = 1

func newEnqueuedState(deadline time.Duration) state { return state(deadline)<<1 | enqueuedBit }

func (s state) getDeadline() time.Duration { return time.Duration(s >> 1) }
func (s state) isPending() bool            { return s.getDeadline() != 0 }
func (s state) isEnqueued() bool           { return s&enqueuedBit != 0 }

// isPostponedBy reports whether s is pending, and due no later than deadline.
func (s state) isPostponedBy(deadline time.Duration) bool {
	return s.isPending() && deadline >= s.getDeadline()
}

// applyReset does not enqueue a timer that it postpones: the driver reaches the
// timer by its previous deadline, and reschedules it then.
func (s state) applyReset(deadline time.Duration) state {
	if s.isPostponedBy(deadline) {
		return state(deadline)<<1 | s&enqueuedBit
	}
	return newEnqueuedState(deadline)
}

func (s state) applyFire() state { return s & enqueuedBit }
