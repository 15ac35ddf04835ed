package gcra

import (
	"math"
	"time"

	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/fixedpoint"
)

// NoTime is a timestamp before every other.
const NoTime = time.Duration(math.MinInt64)

// A Ledger is a wait queue's view of a token bucket. Waiters are charged on
// arrival, so that decisions cannot overtake them and need not know of them. The
// units in use are then the sum of three parts:
//
//   - usage, which has been admitted. Only this part delays the head of the queue.
//     It is negative by the refill that waiters have yet to be released for.
//   - the prepaid cost of the waiters and of the reservations made behind them.
//   - padding, which keeps decisions from taking the time of a reservation after
//     the waiters ahead of it have been cancelled, or from overtaking a waiter whose tier
//     has a smaller burst.
//
// All three are in the units of the tier that owns the word, which a waiter's tier does only once it is
// served. A Ledger writes no word itself. The zero value has nothing prepaid.
type Ledger struct {
	state       State // after the latest Settle
	prepaidCost int64
	padding     int64 // in units
	// clampedUsage is what a lower Burst removed from usage only because of the head's prepayment.
	clampedUsage int64
}

// A Schedule is what a wait queue requires of its bucket.
type Schedule struct {
	// QueuedCost is the cost that must be prepaid.
	QueuedCost int64
	// DueTime is when the queue was to be served. Refill since then, up to
	// MaxCatchUp, is kept for the waiters even though the bucket is full.
	DueTime, MaxCatchUp time.Duration
	// PauseEnd is the first time at which a waiter may be served.
	PauseEnd time.Duration
	// LastReservation is the latest reservation behind a waiter, or zero.
	LastReservation ReservationToken
	// BlockFor is how long decisions must be rejected, whatever the usage is.
	BlockFor time.Duration
	// Head is the Params of the first waiter's tier, or nil if nothing waits.
	Head *Params
	// RaisesTAT makes the TAT increase, so that a concurrent reservation keeps its time.
	RaisesTAT bool
}

// State returns the state that the latest Settle requires the bucket to have.
func (l *Ledger) State() State { return l.state }

// PrepaidCost returns the tokens that are charged and not yet released.
func (l *Ledger) PrepaidCost() int64 { return l.prepaidCost }

// HasPadding reports whether more is charged than usage and the prepaid cost.
func (l *Ledger) HasPadding() bool { return l.padding > 0 }

// AddPrepaid records a cost that a reservation has already charged.
func (l *Ledger) AddPrepaid(n int) {
	l.prepaidCost += int64(n)
	if l.state.params != nil {
		l.state = l.state.Charge(n)
	}
}

// Release turns a prepaid cost into usage. The state does not change.
func (l *Ledger) Release(n int) { l.prepaidCost, l.clampedUsage = l.prepaidCost-int64(n), 0 }

// WithdrawHead restores the usage that the bucket would have had without a head that is not served.
func (l *Ledger) WithdrawHead() { l.padding, l.clampedUsage = l.padding-l.clampedUsage, 0 }

// IsOwnedBy reports whether usage drains at the rate of p's tier.
func (l *Ledger) IsOwnedBy(p *Params) bool { return l.state.params.tier == p.tier }

// toUnits converts tokens, saturating low enough that two results can be added.
func (p *Params) toUnits(tokens int64) int64 {
	return int64(fixedpoint.MulAtMost(uint64(tokens), p.emissionInterval, maxTAT/2))
}

// convertUnits returns the units under p for those of another Params, rounded up.
func (p *Params) convertUnits(units int64, from *Params) int64 {
	if units <= 0 || from.IsUnlimited() {
		return 0
	}
	return int64(min(fixedpoint.MulDivCeil(uint64(units), p.emissionInterval, from.emissionInterval), maxTAT/2))
}

// countUnitsUntil returns the units that drain between s.now and a time that is not earlier.
func (s State) countUnitsUntil(end time.Duration) int64 {
	return int64(s.params.newState(0, end).virtualTime - s.virtualTime)
}

// computePauseFloor returns the usage at which the first token conforms at
// pauseEnd, or 0 if that has passed.
func (s State) computePauseFloor(pauseEnd time.Duration) int64 {
	p := s.params
	if pauseEnd <= s.now || p.burstOffset == 0 {
		return 0
	}
	return int64(min(uint64(s.countUnitsUntil(pauseEnd))+p.burstOffset-p.emissionInterval, p.maxDebt))
}

func (l *Ledger) computeUsage(s State) int64 {
	return int64(s.usedUnits()) - s.params.toUnits(l.prepaidCost) - l.padding
}

// Settle sets l to the ledger that follows previous, with the State that makes s meet schedule.
func (l *Ledger) Settle(previous *Ledger, s State, schedule *Schedule) {
	usage, clampedUsage := previous.recoverUsage(s, schedule)
	if floor := s.computePauseFloor(schedule.PauseEnd); floor > 0 {
		usage = max(usage, floor)
	}
	required := max(0, min(usage, maxTAT/2)+s.params.toUnits(schedule.QueuedCost))
	used := max(required+s.computeTierPadding(schedule.Head), s.computeBlockingFloor(schedule))
	used = min(used, int64(s.params.maxDebt))
	if used != int64(s.usedUnits()) {
		s.tat = s.virtualTime + uint64(used)
	}
	*l = Ledger{s, schedule.QueuedCost, max(0, used-required), clampedUsage}
}

// TryAdvance is Settle for the common case in which only time has passed, and not
// more than MaxCatchUp beyond DueTime. It reports whether that is the case.
func (l *Ledger) TryAdvance(previous *Ledger, s State, schedule *Schedule) bool {
	isUnchanged := s.params == previous.state.params && s.tat == previous.state.tat && s.tat > s.virtualTime &&
		previous.prepaidCost == schedule.QueuedCost && previous.padding == 0
	if !isUnchanged || schedule.DueTime < s.now-schedule.MaxCatchUp || schedule.RaisesTAT || schedule.BlockFor > 0 {
		return false
	}
	*l = Ledger{s, previous.prepaidCost, 0, previous.clampedUsage}
	return true
}

// Prepay charges for a new waiter, out of the padding first. ExceedsMaxDebt must
// be false for it.
func (l *Ledger) Prepay(n int) {
	s := &l.state
	units := s.params.toUnits(int64(n))
	fromPadding := min(units, l.padding)
	l.prepaidCost += int64(n)
	l.padding -= fromPadding
	if units > fromPadding {
		s.tat = s.virtualTime + min(s.usedUnits()+uint64(units-fromPadding), s.params.maxDebt)
	}
}

// recoverUsage returns the usage in s, after whatever has happened since the latest
// Settle, and the next value of clampedUsage.
func (l *Ledger) recoverUsage(s State, schedule *Schedule) (usage, clampedUsage int64) {
	var catchUp int64
	if schedule.DueTime < s.now {
		catchUp = s.countUnitsUntil(s.now + min(s.now-schedule.DueTime, schedule.MaxCatchUp))
	}
	// DueTime is rounded up to a nanosecond, and that must not shift the schedule.
	tolerance := int64(s.params.unitsPerNanosecond.Floor(1)) + 1
	last := l.state
	usage, clampedUsage = l.computeUsage(s), l.clampedUsage
	switch {
	case last.params == s.params:
		// Decisions made during a stall do not make up for the refill that it wasted.
		last.virtualTime = s.virtualTime
		if wasted := -catchUp - l.computeUsage(last); wasted > tolerance {
			usage += wasted
		}
	case last.params != nil:
		usage, clampedUsage = l.convertUsage(s, schedule.PauseEnd)
	}
	if usage < -catchUp-tolerance {
		return -catchUp, max(0, usage+clampedUsage+catchUp)
	}
	return usage, clampedUsage
}

// convertUsage is the part of recoverUsage for an s under other Params than the latest Settle.
func (l *Ledger) convertUsage(s State, pauseEnd time.Duration) (usage, clampedUsage int64) {
	p, last := s.params, l.state
	usage, clampedUsage = l.computeUsage(s)+l.padding-p.convertUnits(l.padding, last.params), l.clampedUsage
	if p.tier != last.params.tier {
		return usage, p.convertUnits(clampedUsage, last.params)
	}

	// A new rate has the time of its Reconfigure as its origin.
	last = last.params.newState(last.tat, max(last.now, min(p.origin, s.now)))
	lastUsage := l.computeUsage(last)
	if pauseEnd > s.now {
		// A pause keeps its end under another rate, not its number of tokens.
		excess := p.convertUnits(lastUsage-last.computePauseFloor(pauseEnd), last.params)
		chargedSince := int64(s.usedUnits()) - int64(p.newState(p.migrate(last).tat, s.now).usedUnits())
		return s.computePauseFloor(pauseEnd) + excess + chargedSince, 0
	}
	countClamped := func(used int64) int64 { return int64(p.countClampedUnits(uint64(max(0, used)), last.params)) }
	total, unpadded := int64(last.usedUnits()), int64(last.usedUnits())-l.padding
	usage += p.convertUnits(countClamped(total)-countClamped(unpadded), last.params)
	return usage, p.convertUnits(clampedUsage+countClamped(unpadded)-countClamped(lastUsage), last.params)
}

// computeTierPadding returns by how many units the burst of s exceeds that of head, which may be nil.
func (s State) computeTierPadding(head *Params) int64 {
	if head == nil || head.tier == s.params.tier {
		return 0
	}
	return max(0, int64(s.params.burstOffset)-s.params.toUnits(int64(head.maxCost)))
}

// computeBlockingFloor returns the least units in use that schedule allows.
func (s State) computeBlockingFloor(schedule *Schedule) int64 {
	var floor int64
	if schedule.RaisesTAT {
		floor = int64(s.usedUnits()) + 1
	}
	if schedule.BlockFor > 0 {
		floor = max(floor, int64(s.params.burstOffset)+s.countUnitsUntil(s.now+schedule.BlockFor))
	}
	// A reservation made under another rate does not hold back the callers after it.
	token := &schedule.LastReservation
	if token.params != nil && token.params.limit.Rate == s.params.limit.Rate && token.params.origin == s.params.origin {
		floor = max(floor, int64(token.tat-token.params.burstOffset+s.params.burstOffset-s.virtualTime))
	}
	return floor
}

// ExceedsMaxDebt reports whether usage and cost are more than the word can hold.
func (l *Ledger) ExceedsMaxDebt(cost int64) bool {
	p := l.state.params
	return l.computeUsage(l.state)+p.toUnits(cost) > int64(p.maxDebt)
}

// ComputeDelay returns how long until a cost of n conforms under p, after usage and costAhead.
func (l *Ledger) ComputeDelay(p *Params, costAhead int64, n int) time.Duration {
	s := l.state
	burst := int64(s.params.burstOffset)
	if p != s.params {
		burst = s.params.toUnits(int64(p.maxCost))
	}
	excess := l.computeUsage(s) + s.params.toUnits(costAhead+int64(n)) - burst
	switch {
	case excess <= 0 || n == 0:
		return 0
	case uint64(excess)+s.params.burstOffset > s.params.maxDebt:
		return decision.Never
	}
	return s.durationUntil(s.virtualTime + uint64(excess))
}
