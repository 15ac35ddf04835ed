package clock

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

const (
	// resyncInterval is how long a synchronization is valid. A counter that slows
	// to a fifth of its frequency is then still detected within a millisecond.
	resyncInterval = 250 * time.Microsecond
	// maxSampleError is the longest interval between two reads of Go's clock for
	// which the count between them is usable as a sample.
	maxSampleError = 700 * time.Nanosecond

	// untrusted is a start so far from any time that no conversion is valid.
	untrusted = math.MinInt64
)

// hardware is the two clocks that a syncPoint synchronizes.
type hardware struct {
	readCounter func() uint64 // ordered after earlier instructions
	readClock   func() int64  // Go's clock, in nanoseconds
	mayStep     bool          // readClock is the wall clock, which can be set backwards
}

// A syncPoint converts the CPU's counter to the time of Go's clock.
//
// A count converts to count*scale + offset, which is valid only within the
// resyncInterval from start, which is a read of Go's clock. So a counter
// that jumps, resets or differs between cores is either detected immediately or
// wrong by less than resyncInterval. After an invalid result the caller reads
// Go's clock and resynchronizes; nothing runs in the background.
//
// Time never decreases across a resync: the conversion is biased to lag Go's
// clock slightly, and floor holds it at the latest timestamp of Go's clock.
//
// Readers need no lock. The scale changes only after an interval as untrusted,
// successive offsets differ by nanoseconds, and any combination of old and new
// fields is still within resyncInterval of a true timestamp.
//
// One caller resynchronizes at a time. The others do not wait, but use Go's clock.
type syncPoint struct {
	start    atomic.Int64 // or untrusted
	scale    atomic.Uint64
	offset   atomic.Int64
	floor    atomic.Int64
	resumeAt atomic.Int64 // no resync before this time

	resyncing   atomic.Bool // guards calibration
	calibration calibration
}

// scaleCount multiplies count by scale, which is nanoseconds per count times
// 2^58. Every few years the result wraps, which is handled as a jump.
func scaleCount(count, scale uint64) int64 {
	count, _ = bits.Mul64(count<<6, scale)
	return int64(count)
}

// read returns an ordered timestamp from hw.
func (p *syncPoint) read(hw hardware) time.Duration {
	now, ok := convertCount(p, hw.readCounter())
	if !ok {
		return p.resync(hw)
	}
	return now
}

// resync returns the time of Go's clock, and synchronizes the counter with it if
// calls are frequent enough to benefit.
func (p *syncPoint) resync(hw hardware) time.Duration {
	now := hw.readClock()
	if now < p.resumeAt.Load() {
		return time.Duration(now)
	}
	previous := p.floor.Load()
	for (previous < now || hw.mayStep) && !p.floor.CompareAndSwap(previous, now) {
		previous = p.floor.Load()
	}
	isFrequent := now-previous < int64(2*resyncInterval)
	if isFrequent && p.resyncing.CompareAndSwap(false, true) {
		count := hw.readCounter()
		if hw.readClock()-now <= int64(maxSampleError) {
			p.applySample(sample{count, now})
		}
		p.resyncing.Store(false)
	}
	return time.Duration(now)
}

func (p *syncPoint) applySample(s sample) {
	scale, resumeAt := p.calibration.addSample(s)
	p.resumeAt.Store(resumeAt)
	if scale == 0 {
		p.start.Store(untrusted)
		return
	}
	p.scale.Store(scale)
	p.offset.Store(s.time - scaleCount(s.count, scale))
	p.start.Store(s.time)
}
