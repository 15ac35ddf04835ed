package gcra

import (
	"math"
	"time"

	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/fixedpoint"
)

// A State is a TAT at one timestamp. Its transitions are pure: each returns the
// next State, which is equal to the receiver if nothing changes.
type State struct {
	params      *Params
	tat         uint64
	virtualTime uint64
	now         time.Duration
}

// Now returns the timestamp of the state.
func (s State) Now() time.Duration { return s.now }

// usedUnits returns the units that have been acquired and have not drained.
func (s State) usedUnits() uint64 { return max(s.tat, s.virtualTime) - s.virtualTime }

// addCost returns the state with n more tokens in use, whether or not they conform.
func (s State) addCost(n int) State {
	s.tat = max(s.tat, s.virtualTime) + uint64(n)*s.params.emissionInterval
	return s
}

// IsValidCost reports whether a cost of n could ever conform.
func (s State) IsValidCost(n int) bool { return s.params.IsValidCost(n) }

// Conforms reports whether a cost of n can be admitted now.
func (s State) Conforms(n int) bool {
	return n == 0 || s.IsValidCost(n) && s.addCost(n).tat-s.virtualTime <= s.params.burstOffset
}

// RemainingTokens returns the largest cost that conforms.
func (s State) RemainingTokens() int {
	p := s.params
	freeUnits := p.burstOffset - min(s.usedUnits(), p.burstOffset)
	switch p.emissionInterval {
	case 0:
		return math.MaxInt
	case 1:
		return int(min(freeUnits, p.maxCost))
	}
	return int(min(freeUnits/p.emissionInterval, p.maxCost))
}

// RetryAfter returns how long until a cost of n conforms, or Never.
func (s State) RetryAfter(n int) time.Duration {
	switch {
	case s.Conforms(n):
		return 0
	case !s.IsValidCost(n):
		return decision.Never
	}
	return s.durationUntil(s.addCost(n).tat - s.params.burstOffset)
}

// ResetAfter returns how long until there is no usage.
func (s State) ResetAfter() time.Duration {
	if s.tat <= s.virtualTime {
		return 0
	}
	return s.durationUntil(s.tat)
}

// durationUntil returns how long until virtual time reaches target, which must be
// greater than it is now.
func (s State) durationUntil(target uint64) time.Duration {
	return inlineDuration(func() time.Duration {
		p := s.params
		elapsed := uint64(s.now - p.origin)
		switch {
		case max(elapsed, target) < p.unscaledLifetime:
			return time.Duration(target - elapsed)
		case p.windowSpeed == 1 && target-s.virtualTime <= p.maxDebt && elapsed < uint64(p.maxElapsed):
			return time.Duration(s.virtualTime - elapsed)
		}
		return s.scaleDurationUntil(target)
	})
}

// scaleDurationUntil is durationUntil for any Params.
func (s State) scaleDurationUntil(target uint64) time.Duration {
	p := s.params
	var laterWindows uint64
	if p.limit.isWindow() {
		// Virtual time is already that of the current window's end.
		if target-s.virtualTime > p.maxDebt {
			laterWindows = (target - s.virtualTime - 1) / p.maxDebt
		}
		target = s.virtualTime
	}
	elapsed, instant := s.now-p.origin, p.unitsPerNanosecond.InverseCeil(target)+laterWindows*uint64(p.limit.Rate.Per)
	delay := time.Duration(instant) - elapsed
	if delay <= 0 || instant >= math.MaxInt64 || elapsed >= p.maxElapsed {
		return decision.Never
	}
	return delay
}

// Acquire takes n tokens if they conform.
func (s State) Acquire(n int) State {
	if n == 0 || !s.Conforms(n) {
		return s
	}
	return s.addCost(n)
}

// AcquireUpTo takes the tokens that conform, at most n.
func (s State) AcquireUpTo(n int) State { return s.Acquire(s.countUpTo(n)) }

func (s State) countUpTo(n int) int { return max(0, min(n, s.RemainingTokens())) }

// Charge takes n tokens whether or not they conform, up to the maximum debt.
func (s State) Charge(n int) State {
	p := s.params
	if n > 0 && s.usedUnits() < p.maxDebt {
		s.tat = max(s.tat, s.virtualTime) + fixedpoint.MulAtMost(uint64(n), p.emissionInterval, p.maxDebt-s.usedUnits())
	}
	return s
}

// Refund returns n tokens, or all that are in use if that is less.
func (s State) Refund(n int) State {
	s.tat -= fixedpoint.MulAtMost(uint64(max(n, 0)), s.params.emissionInterval, s.usedUnits())
	return s
}

// Reset returns all tokens that are in use.
func (s State) Reset() State {
	s.tat -= s.usedUnits()
	return s
}

// Peek returns the decision for a cost of n that is not acquired.
func (s State) Peek(n int) decision.Decision { return s.buildDecision(n, false) }

// buildDecision returns the decision for a cost of n. If acquires is set, the
// details are those of the state after Acquire.
func (s State) buildDecision(n int, acquires bool) decision.Decision {
	return inlineDetails(func() decision.Decision {
		d := decision.Decision{Remaining: s.RemainingTokens()}
		d.Allowed = uint(n) <= uint(d.Remaining)
		switch {
		case !s.IsValidCost(n):
			d.RetryAfter = decision.Never
		case !d.Allowed:
			d.RetryAfter = s.durationUntil(s.addCost(n).tat - s.params.burstOffset)
		case acquires && n > 0 && !s.params.IsUnlimited():
			s, d.Remaining = s.addCost(n), d.Remaining-n
		}
		d.ResetAfter = s.ResetAfter()
		return d
	})
}

// mayBeSkewed reports whether the timestamp may be older than the one that set the
// TAT, as clock.Source.Now allows. Usage would then appear to be from a later
// window, or just above a whole number of tokens, and one token would be missing.
func (s State) mayBeSkewed() bool {
	p, used := s.params, s.usedUnits()
	return used > p.maxDebt || used > 0 && p.maxSkew > 0 && (used-1)%p.emissionInterval < p.maxSkew
}

// isRejectionCertain reports whether a request that needs nextTAT, and does not
// conform, would also not conform at a timestamp clock.MaxSkew later. It is false
// for a word of the wrong parity.
func (s State) isRejectionCertain(nextTAT uint64) bool {
	return nextTAT-s.virtualTime > s.params.burstOffset+s.params.maxSkew && s.tat <= s.virtualTime+s.params.maxDebt
}

// readState returns the state of tat at a new timestamp.
func (p *Params) readState(tat uint64) State {
	s := p.newState(tat, p.clock.Now())
	if p.clock.IsUnordered() && s.mayBeSkewed() {
		return p.newState(tat, p.clock.NowOrdered())
	}
	return s
}
