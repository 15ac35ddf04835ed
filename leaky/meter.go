package leaky

import (
	"math"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/fixedpoint"
	"github.com/weir/weir/internal/waitqueue"
)

// A meter's virtual time is in the units of fixedpoint.NewTokenScale. These bounds keep
// every TAT below frozenBit.
const (
	minVirtualTime = 1 << 60 // leaves range for a TAT in the past
	maxBacklog     = 3 << 59 // exceeds the largest valid Capacity
	maxVirtualTime = frozenBit - 1 - maxBacklog

	// frozenBit marks a TAT whose meter Reconfigure is replacing. No CAS follows it.
	frozenBit = 1 << 63
)

// Indexes of meter.tats.
const (
	admittedTAT = iota // when all accepted load will have drained; it decides admissions
	releasedTAT        // when the load of the started tasks will have; it decides start times
)

// A limit is the part of a Config that Reconfigure can change.
type limit struct {
	rate     weir.Rate
	capacity int
}

// A meter is the state of the generic cell rate algorithm (GCRA) under one limit,
// with two theoretical arrival times (TAT) on one time scale. Every timestamp is
// scaled from the origin, so rounding does not accumulate.
type meter struct {
	tats      [2]atomics.Uint64
	nextLimit atomics.Pointer[limit] // set before either TAT is frozen
	// previous is the meter that this one replaced, while a queued task may have arrived under it.
	previous atomics.Pointer[meter]

	// The rest is immutable.
	limit
	origin             time.Duration // the timestamp at minVirtualTime
	startTime          time.Duration // when it replaced previous
	lifetime           time.Duration // after origin; virtual time stops there instead of overflowing
	unitsPerNanosecond fixedpoint.Ratio
	unitsPerLoad       uint64 // 0 at weir.Unlimited
	maxLoad            uint64
	capacityUnits      uint64
	tickUnits          uint64 // what drains while the wheel is as late as it may be
}

// init starts an empty meter.
func (m *meter) init(l limit, tick, now time.Duration) {
	m.limit, m.origin = l, now-waitqueue.MaxCatchUp // so that a late task keeps its start time across Reconfigure
	switch {
	case l.rate == weir.Unlimited:
		m.maxLoad, m.unitsPerNanosecond = math.MaxInt, fixedpoint.NewRatio(0, 1)
	case l.rate.Count == 0:
		m.unitsPerLoad, m.unitsPerNanosecond = 1, fixedpoint.NewRatio(0, 1)
	default:
		m.maxLoad = uint64(l.capacity)
		m.unitsPerLoad, m.unitsPerNanosecond = fixedpoint.NewTokenScale(uint64(l.rate.Count), uint64(l.rate.Per))
	}
	m.lifetime = time.Duration(min(m.unitsPerNanosecond.InverseCeil(maxVirtualTime-minVirtualTime)-1, math.MaxInt64))
	m.capacityUnits = m.maxLoad * m.unitsPerLoad
	m.tickUnits = m.toVirtualTime(m.origin+tick) - minVirtualTime + 1
}

// toVirtualTime scales a timestamp to units.
func (m *meter) toVirtualTime(timestamp time.Duration) uint64 {
	elapsed := min(max(timestamp-m.origin, 0), m.lifetime)
	return minVirtualTime + m.unitsPerNanosecond.Floor(uint64(elapsed))
}

// scaleArrival is toVirtualTime for the arrival of the first task in the queue. What has drained
// since then did so at the rate of each meter in turn. No later task needs an earlier meter.
func (m *meter) scaleArrival(arrival time.Duration) uint64 {
	previous := m.previous.Load()
	if previous == nil {
		return m.toVirtualTime(arrival)
	}
	if arrival >= m.startTime {
		m.previous.Store(nil)
		return m.toVirtualTime(arrival)
	}
	return m.rescale(previous, previous.scaleArrival(arrival))
}

// rescale converts a virtual time of previous. It stays the same load ahead of or behind
// the virtual time at m.startTime, so progress is neither lost nor gained.
func (m *meter) rescale(previous *meter, virtualTime uint64) uint64 {
	oldTime, newTime := previous.toVirtualTime(m.startTime), m.toVirtualTime(m.startTime)
	distance := fixedpoint.MulDivCeil(max(virtualTime, oldTime)-min(virtualTime, oldTime), m.unitsPerLoad, max(previous.unitsPerLoad, 1))
	if virtualTime >= oldTime {
		return newTime + min(distance, maxBacklog)
	}
	return newTime - min(distance, newTime)
}

// toUnits scales a load to units, and saturates at maxBacklog.
func (m *meter) toUnits(load uint64) uint64 {
	return fixedpoint.MulAtMost(load, m.unitsPerLoad, maxBacklog)
}

// durationUntil returns how long after now, which scales to virtualTime, the virtual
// time reaches target. That is 0 if it already has, and weir.Never if it stops first.
func (m *meter) durationUntil(target uint64, now time.Duration, virtualTime uint64) time.Duration {
	if target <= virtualTime {
		return 0
	}
	return m.durationUntilSlow(target, now)
}

func (m *meter) durationUntilSlow(target uint64, now time.Duration) time.Duration {
	elapsed := m.unitsPerNanosecond.InverseCeil(target - minVirtualTime)
	if elapsed > uint64(m.lifetime) {
		return weir.Never
	}
	return time.Duration(elapsed) - (now - m.origin)
}

// newSuccessor returns the meter that replaces m at now.
func (m *meter) newSuccessor(tats [2]uint64, tick, now time.Duration) *meter {
	next := new(meter)
	next.init(*m.nextLimit.Load(), tick, now)
	if next.rate == m.rate {
		next.origin = m.origin // keeps the fraction of a unit that has drained
	}
	if next.rate.Count == 0 {
		next.unitsPerLoad = max(m.unitsPerLoad, 1) // keeps fractions of a load while nothing drains
	}
	next.startTime = now
	for index, tat := range tats {
		next.tats[index].Store(next.rescale(m, tat))
	}
	next.previous.Store(m)
	if next.rate == m.rate { // reloading an unchanged rate must not lengthen the list
		next.startTime = m.startTime
		next.previous.Store(m.previous.Load())
	}
	return next
}

// loadTAT returns the current meter and one of its TATs, which is not frozen.
func (b *Bucket) loadTAT(index int) (*meter, uint64) {
	for {
		m := b.meter.Load()
		tat := m.tats[index].Load()
		if tat < frozenBit {
			return m, tat
		}
		b.replaceMeter(m)
	}
}

// replaceMeter freezes m and publishes its successor. Any caller that finds a
// frozen TAT helps, so none waits for Reconfigure.
func (b *Bucket) replaceMeter(m *meter) {
	var tats [2]uint64
	for index := range tats {
		tats[index] = m.tats[index].Or(frozenBit) &^ frozenBit
	}
	b.meter.CompareAndSwap(m, m.newSuccessor(tats, b.tick, b.clock.NowMonotonic()))
}

// refundLoad moves a TAT back by load.
func (b *Bucket) refundLoad(index int, load uint64) {
	for {
		m, tat := b.loadTAT(index)
		if m.tats[index].CompareAndSwap(tat, tat-min(m.toUnits(load), tat)) {
			return
		}
	}
}
