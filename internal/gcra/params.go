package gcra

import (
	"math"
	"time"

	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/fixedpoint"
	"github.com/weir/weir/internal/rate"
	"github.com/weir/weir/internal/validate"
)

// Params is a [Limit] on a clock. It measures cost and virtual time in one unit,
// chosen so that a token is a whole number of units and a bucket drains a unit in
// at most a nanosecond. Each timestamp is scaled from the origin, so rounding
// errors do not accumulate.
type Params struct {
	clock  clock.Source
	origin time.Duration // the timestamp at which virtual time is 0
	// unscaledLifetime is maxElapsed if virtual time equals the time since origin, as
	// it does in a bucket whose tokens take whole nanoseconds. Otherwise it is 0.
	unscaledLifetime uint64

	// These are 0 for a bucket. windowEnd, the only mutable field, only increases. It
	// is the latest that findWindowEnd published, and is valid for windowLength before it.
	windowEnd    atomics.Uint64
	windowLength uint64
	windowSpeed  uint64 // unitsPerNanosecond, which is a whole number

	emissionInterval uint64 // units per token; 0 if unlimited
	burstOffset      uint64 // maxCost in units
	maxFastPathCost  uint64 // the largest cost that cannot overflow even a word of the wrong generation
	maxDebt          uint64 // the most units that may be in use
	maxSkew          uint64 // the units by which an unordered timestamp may be early

	unitsPerNanosecond fixedpoint.Ratio
	hasCustomClock     bool
	epoch              uint16 // counts the earlier Params that were unlimited, and so forgot all usage
	tier               uint32 // of a Keyed
	limit              Limit
	maxCost            uint64
	maxElapsed         time.Duration // after origin, when virtual time stops to prevent overflow
}

// init sets the parameters for limit. previous, if not nil, is what they replace.
func (p *Params) init(limit Limit, previous *Params, t *timeline) {
	p.limit, p.clock, p.emissionInterval = limit, t.clock, 1
	p.origin, p.hasCustomClock = t.createdAt, t.clock.IsCustom() && !limit.isCalendar()
	if previous != nil {
		p.origin, p.epoch = t.clock.Now(), previous.epoch
	}
	if previous != nil && previous.IsUnlimited() {
		p.epoch++
		previous = nil
	}
	switch {
	case limit.Rate == rate.Unlimited:
		p.emissionInterval, p.maxCost, p.unitsPerNanosecond = 0, math.MaxInt, fixedpoint.NewRatio(0, 1)
		return
	case limit.isWindow():
		p.initWindow(previous, t)
	case limit.Rate.Count == 0:
		// Nothing drains, but usage must be kept until the rate is positive again.
		p.unitsPerNanosecond, p.maxDebt = fixedpoint.NewRatio(0, 1), maxTAT
		if previous != nil {
			p.emissionInterval, p.burstOffset = previous.emissionInterval, previous.burstOffset
		}
		return
	default:
		p.initBucket(previous)
	}
	p.burstOffset = p.maxCost * p.emissionInterval
	p.maxFastPathCost = min(p.maxCost, tagMask/p.emissionInterval)
}

func (p *Params) initBucket(previous *Params) {
	count, per := uint64(p.limit.Rate.Count), uint64(p.limit.Rate.Per)
	if previous != nil && previous.limit.Rate == p.limit.Rate {
		p.origin = previous.origin // keeps the fraction of a unit that has drained
	}
	p.maxCost = uint64(p.limit.Burst)
	p.emissionInterval, p.unitsPerNanosecond = fixedpoint.NewTokenScale(count, per)
	p.maxDebt = p.maxCost*p.emissionInterval + p.unitsPerNanosecond.Floor(uint64(validate.MaxRefillDuration(p.limit.Rate)))
	p.maxElapsed = time.Duration(p.unitsPerNanosecond.InverseCeil(maxTAT-p.maxDebt+1) - 1)
	if count*p.emissionInterval == per {
		p.unscaledLifetime = uint64(p.maxElapsed)
	}
	if p.clock.IsUnordered() {
		// The bound sends at most one call in 16 to the general path.
		p.maxSkew = min(p.unitsPerNanosecond.Floor(uint64(clock.MaxSkew)), p.emissionInterval/16)
	}
}

func (p *Params) initWindow(previous *Params, t *timeline) {
	per := uint64(p.limit.Rate.Per)
	p.maxCost, p.windowLength = uint64(p.limit.Rate.Count), per
	minLength := per
	if p.limit.isCalendar() {
		// A calendar window stays current after a backward step of the wall clock.
		p.clock, p.windowLength, minLength = t.clock.ToWallClock(), math.MaxInt64, per/8*7
	}
	p.origin = t.findWindowStart(&p.limit, p.clock, p.origin)

	// A boundary must drain all usage, including that admitted under a higher Count.
	speed := max(1, fixedpoint.MulDivCeil(p.maxCost, 1, minLength))
	if previous != nil {
		speed = max(speed, previous.windowSpeed)
	}
	p.windowSpeed, p.unitsPerNanosecond, p.maxDebt = speed, fixedpoint.NewRatio(speed, 1), minLength*speed
	p.maxElapsed = time.Duration(maxTAT/speed - 2*per)
	p.windowEnd.Store(p.findWindowEnd(p.origin, 0))
}

// IsUnlimited reports whether the rate is rate.Unlimited, which charges nothing.
func (p *Params) IsUnlimited() bool { return p.emissionInterval == 0 }

// IsWindow reports whether the limit is a fixed window.
func (p *Params) IsWindow() bool { return p.limit.isWindow() }

// IsValidCost reports whether a cost of n could ever conform.
func (p *Params) IsValidCost(n int) bool { return uint64(n) <= p.maxCost }

func (p *Params) clampElapsed(now time.Duration) uint64 {
	return uint64(min(max(now-p.origin, 0), p.maxElapsed))
}

// findWindowEnd returns the end of the window that contains now. It publishes the
// result if tat shows that this is not the window's first call, so that a limiter
// with one call per window does not write two words.
func (p *Params) findWindowEnd(now time.Duration, tat uint64) uint64 {
	elapsed := p.clampElapsed(now)
	if p.limit.isCalendar() {
		end := p.limit.boundaries.windowEnd(time.Unix(0, int64(p.origin)+int64(elapsed)))
		atomics.StoreMax(&p.windowEnd, uint64(end.UnixNano()-int64(p.origin)))
		return p.windowEnd.Load()
	}
	end := elapsed - elapsed%p.windowLength + p.windowLength
	if tat > end*p.windowSpeed {
		atomics.StoreMax(&p.windowEnd, end)
	}
	return end
}

// newState returns the state of tat at now.
func (p *Params) newState(tat uint64, now time.Duration) State {
	return inlineState(func() State {
		elapsed := uint64(now - p.origin)
		if elapsed < p.unscaledLifetime {
			return State{p, tat, elapsed, now}
		}
		end := p.windowEnd.Load()
		switch {
		case end-1-elapsed < p.windowLength:
		case p.windowLength == 0:
			return State{p, tat, p.unitsPerNanosecond.Floor(p.clampElapsed(now)), now}
		default:
			end = p.findWindowEnd(now, tat)
		}
		return State{p, tat, end * p.windowSpeed, now}
	})
}

// convert returns the state under p that has the tokens in use of s, rounded up.
func (p *Params) convert(s State) State {
	if s.params == p {
		return s
	}
	if p.limit.isCalendar() && s.params.limit.isCalendar() && p.origin == s.params.origin {
		// After a backward step of the wall clock, p must not be in an earlier window.
		atomics.StoreMax(&p.windowEnd, s.params.windowEnd.Load())
	}
	converted := p.newState(0, s.now)
	converted.tat = converted.virtualTime
	if s.usedUnits() > 0 {
		converted.tat += min(fixedpoint.MulDivCeil(s.usedUnits(), p.emissionInterval, s.params.emissionInterval), p.maxDebt)
	}
	return converted
}

// migrate is convert for Reconfigure. It clamps a bucket's usage to the new burst,
// and keeps debt beyond the old burst.
func (p *Params) migrate(s State) State {
	s.tat -= p.countClampedUnits(s.usedUnits(), s.params)
	return p.convert(s)
}

// countClampedUnits returns how many of the units in use under previous migrate removes.
func (p *Params) countClampedUnits(used uint64, previous *Params) uint64 {
	if p.limit.isWindow() || p.maxCost == 0 {
		return 0
	}
	withinBurst := min(used, previous.burstOffset)
	return withinBurst - fixedpoint.MulAtMost(p.maxCost, previous.emissionInterval, withinBurst)
}
