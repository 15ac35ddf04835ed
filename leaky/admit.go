package leaky

import (
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/backoff"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/validate"
	"github.com/weir/weir/internal/waitqueue"
)

// A request holds the arguments and results of admit.
type request struct {
	load      int
	timeout   time.Duration // the longest acceptable delay
	isBlocked bool          // the caller is the first blocked call of SubmitWait, and has set arrival

	arrival     time.Duration // the timestamp from which the load may drain
	delay       time.Duration // until the task starts; if isBlocked and ErrFull, until load may fit
	chargedLoad uint64        // load, or 0 at weir.Unlimited
}

// admit charges r.load to the admitted TAT and fills in the results, or fails and
// charges nothing.
func (b *Bucket) admit(r *request) error {
	var retry backoff.Backoff
	for {
		state := b.loadState()
		m, tat := b.loadTAT(admittedTAT)
		err := b.checkLoad(state, m, r.load)
		if err != nil {
			return err
		}
		units := uint64(r.load) * m.unitsPerLoad
		maxAhead := m.capacityUnits - units // the most undrained load that r.load fits behind
		now, virtualTime := b.readClock(m, tat, maxAhead)
		if units > 0 && tat > virtualTime+maxAhead {
			if r.isBlocked {
				r.delay = m.durationUntil(tat-maxAhead, now, virtualTime)
			}
			return weir.ErrFull
		}

		// The admitted TAT drains even while tasks cannot start, so their load counts too.
		ahead := tat - min(tat, virtualTime)
		if state.queuedCount() > 0 {
			ahead = max(ahead, b.getStalledUnits(m, state))
		}
		isFull := units > 0 && ahead > maxAhead || units == 0 && state.queuedCount() >= m.capacity
		if isFull || !r.isBlocked && !b.blockedSubmits.IsEmpty(0) {
			r.delay = weir.Never
			return weir.ErrFull
		}

		if b.afterDrain {
			ahead += units
		}
		r.delay = m.durationUntil(virtualTime+ahead, now, virtualTime)
		switch {
		case r.delay == weir.Never && units > 0:
			return weir.ErrFull // virtual time has reached the meter's lifetime
		case r.delay == weir.Never && state.queuedCount() == 0:
			r.delay = 0 // see tryRelease
		case r.delay > max(r.timeout, 0):
			return weir.ErrDeadline
		}

		if r.isBlocked { // a late retry must not lower the rate
			virtualTime = m.toVirtualTime(max(r.arrival, now-waitqueue.MaxCatchUp))
		} else {
			r.arrival = now
		}
		if m.tats[admittedTAT].CompareAndSwap(tat, max(tat, virtualTime)+units) {
			r.chargedLoad = min(uint64(r.load), units)
			return nil
		}
		retry.Pause()
	}
}

// checkLoad returns the error that no delay would remove, if there is one.
func (b *Bucket) checkLoad(state lifecycleState, m *meter, load int) error {
	switch {
	case state&closedBit != 0 || b.wheel.Closed():
		return weir.ErrClosed
	case uint64(load) > m.maxLoad:
		return weir.ErrCost
	}
	return nil
}

// maxSkewUnits is at least clock.MaxSkew at any rate.
const maxSkewUnits = uint64(clock.MaxSkew) * validate.MaxGCRATokensPerNanosecond

// readClock returns a timestamp for admit, and its virtual time. The CPU counter
// can be clock.MaxSkew early, so it is used only if that changes nothing: the
// bucket is not about to be empty, when the timestamp would set the schedule, and
// the request is not about to fit.
func (b *Bucket) readClock(m *meter, tat, maxAhead uint64) (now time.Duration, virtualTime uint64) {
	wasBusy := b.wasBusy.Load()
	if wasBusy {
		now = b.clock.Now()
		virtualTime = m.toVirtualTime(now)
		isAboutToFit := tat > virtualTime+maxAhead && tat <= virtualTime+maxAhead+maxSkewUnits
		if tat > virtualTime+maxSkewUnits && !isAboutToFit {
			return now, virtualTime
		}
	}
	now = b.clock.NowMonotonic()
	virtualTime = m.toVirtualTime(now)
	isBusy := tat > virtualTime+maxSkewUnits && b.clock.IsUnordered()
	if isBusy != wasBusy {
		b.wasBusy.Store(isBusy)
	}
	return now, virtualTime
}

// getStalledUnits returns the queued load, less what may have drained without
// any task being overdue. It exceeds the admitted TAT's figure only in a stall.
func (b *Bucket) getStalledUnits(m *meter, state lifecycleState) uint64 {
	var drained uint64
	if !b.serial || state.runningCount() == 0 {
		drained = m.tickUnits
	}
	if b.afterDrain {
		drained += m.toUnits(b.largestLoad.Load()) // the first task drains while it is queued
	}
	queued := m.toUnits(b.queuedLoad.Load())
	return queued - min(drained, queued)
}
