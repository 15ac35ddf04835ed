package clock

import (
	"math"
	"time"
)

const (
	// estimationInterval is the shortest interval that gives the frequency, usually
	// to a few tens of parts per million. A worse estimate fails validation.
	estimationInterval = int64(2 * time.Millisecond)
	validationInterval = int64(10 * time.Millisecond)

	// Each misprediction adds errorPenalty and each validation subtracts 1, so an
	// occasional suspend does not disable the counter.
	errorPenalty = 8
	maxPenalty   = 8 * errorPenalty

	// The scales of counters from 100 GHz down to 16 MHz.
	minScale = 1 << 58 / 100
	maxScale = 1 << 58 * 62
)

// A sample is a count, and the time of Go's clock just before it.
type sample struct {
	count uint64
	time  int64
}

// A calibration estimates the counter's frequency from samples. An estimate is
// used only after it has predicted a later sample, so a jump during estimation
// cannot set the wrong frequency.
type calibration struct {
	last        sample
	estimate    uint64 // a scale, or 0
	isValidated bool
	penalty     int
}

// addSample returns the scale to use from s on; or 0, and when to sample next.
func (c *calibration) addSample(s sample) (scale uint64, resumeAt int64) {
	counted, elapsed := s.count-c.last.count, s.time-c.last.time
	deviation := scaleCount(counted, c.estimate) - elapsed
	isPredicted := c.estimate != 0 && max(deviation, -deviation) <= 2*int64(maxSampleError)+elapsed>>13

	switch {
	case c.last == sample{}:
		c.last = s
	case !isPredicted && c.estimate != 0:
		*c = calibration{last: s, penalty: c.penalty + errorPenalty}
	case elapsed < estimationInterval:
	case isPredicted && elapsed < validationInterval:
		c.isValidated = true
	case isPredicted:
		c.last, c.isValidated, c.penalty = s, true, max(0, c.penalty-1)
	default:
		c.last = s
		measured := float64(elapsed) / float64(counted) * (1 << 58)
		if measured >= minScale && measured <= maxScale {
			c.estimate = uint64(measured)
		} else {
			c.penalty += errorPenalty
		}
	}

	switch {
	case c.penalty >= maxPenalty:
		return 0, math.MaxInt64
	case !c.isValidated:
		return 0, c.last.time + estimationInterval
	}
	// Run 244 parts per million slow, which is 61 ns in a resyncInterval, to stay
	// behind Go's clock despite the estimate's error.
	return c.estimate - c.estimate>>12, 0
}
