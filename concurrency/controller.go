package concurrency

import "math"

// Each ratio is of a window's latency to the baseline.
const (
	targetRatio   = 1.55
	queueingRatio = 1.15 // above it, the backend has a queue

	// gain is the exponent that turns targetRatio/ratio into a step. With heavy-tailed
	// service times, latency rises almost as the square of the limit.
	gain        = 0.5
	maxStep     = 2   // the largest factor by which a step changes the limit
	headroom    = 2   // the limit grows to at most this multiple of the permits in use
	dropFactor  = 0.8 // the step after excess drops
	probeWeight = 0.3 // a consistent probe's share of the baseline
	maxProbeGap = 16  // in windows with a queue
	// A limit that has moved by this factor may be following a change of the unloaded
	// latency, so a probe is due.
	maxUnprobedChange = 1.4
	minLogNoise       = 0.1 // the least change of log latency that contradicts the baseline
)

// A controller computes the limit from samples. It is not safe for concurrent use.
type controller struct {
	window             window
	minLimit, maxLimit float64
	limit              float64
	probeLimit         float64 // replaces limit during a probe, and is otherwise 0
	probedLimit        float64 // the limit at the last probe that agreed with the baseline
	logBaseline        float64 // the unloaded log latency, or 0 before the first window

	idleStreak int // consecutive windows that reached the limit without a queue
	busyStreak int // windows with a queue, since the last probe or unused limit
	probeGap   int // the busyStreak at which to probe
}

func newController(initialLimit int) controller {
	return controller{limit: float64(initialLimit), probedLimit: 1, probeGap: 1}
}

func (c *controller) setRange(minLimit, maxLimit int) {
	c.minLimit, c.maxLimit = float64(minLimit), float64(maxLimit)
	c.limit = c.clamp(c.limit)
}

func (c *controller) clamp(limit float64) float64 { return min(max(limit, c.minLimit), c.maxLimit) }

func (c *controller) getLimit() int {
	if c.probeLimit > 0 {
		return int(c.clamp(c.probeLimit + 0.25)) // mostly rounded down, to stay below capacity
	}
	return int(math.Round(c.limit))
}

// addSample records s, and reports whether the limit may have changed.
func (c *controller) addSample(s sample) bool {
	if !c.window.add(s) {
		return false
	}
	switch {
	case c.window.hasExcessDrops():
		// The bound keeps a few drops at low traffic from collapsing the limit.
		c.limit = max(dropFactor*min(c.limit, float64(c.window.peakUsage)), c.limit/maxStep)
		c.probeLimit, c.idleStreak = 0, 0
	case c.probeLimit > 0:
		c.finishProbe()
	default:
		c.adjustLimit()
	}
	c.limit, c.window = c.clamp(c.limit), window{start: max(s.end, c.window.start+minWindowInterval)}
	return true
}

// compareWithBaseline returns the window's log latency minus the baseline, and the
// largest difference that could be noise.
func (c *controller) compareWithBaseline() (difference, noise float64) {
	mean, standardError := c.window.computeLogLatency()
	if c.logBaseline == 0 {
		c.logBaseline = mean
	}
	return mean - c.logBaseline, minLogNoise + 2.5*standardError
}

// adjustLimit takes one step toward targetRatio, and starts a probe if one is due.
func (c *controller) adjustLimit() {
	difference, noise := c.compareWithBaseline()
	isFaster := difference < -noise
	if isFaster { // No queue makes calls faster, so the baseline is at most this.
		c.logBaseline, c.probeGap = c.logBaseline+difference, 1
	}
	ratio := math.Exp(max(difference, 0))
	switch {
	case c.window.peakUsage < int64(c.getLimit()):
		// The limit rejected nothing, so noise must not lower it.
		c.idleStreak, c.busyStreak, ratio = 0, 0, ratio/math.Exp(noise)
	case ratio < queueingRatio && !isFaster:
		c.idleStreak++
	default:
		c.idleStreak = 0
		c.busyStreak++
	}

	usage := min(float64(c.window.peakUsage), c.limit)
	// Steps grow while they cause no queue, so a limit far below capacity doubles.
	step := math.Pow(targetRatio/ratio, gain*float64(max(1, c.idleStreak-1)))
	switch {
	case c.busyStreak >= c.probeGap || c.busyStreak > 0 && max(c.limit/c.probedLimit, c.probedLimit/c.limit) > maxUnprobedChange:
		c.probeLimit = max(1, c.getProbeFactor()*usage/min(ratio, 2*maxStep))
	case step < 1:
		c.limit = usage * max(step, 1.0/maxStep)
	default:
		c.limit = max(c.limit, min(c.limit*min(step, maxStep), headroom*usage))
	}
}

// getProbeFactor returns a probe's share of the estimated capacity. It is lower while no
// probe has agreed with the baseline, so that a queue in it would exceed the noise.
func (c *controller) getProbeFactor() float64 {
	if c.probeGap == 1 {
		return 0.6
	}
	return 0.85
}

// finishProbe ends a probe that agrees with the baseline. Otherwise this one may have had
// a queue too, so another follows at a lower limit.
func (c *controller) finishProbe() {
	difference, noise := c.compareWithBaseline()
	if math.Abs(difference) <= noise {
		c.logBaseline += probeWeight * difference
		c.probedLimit = c.limit
		c.probeLimit, c.busyStreak, c.probeGap = 0, 0, min(4*c.probeGap, maxProbeGap)
		return
	}
	c.logBaseline, c.busyStreak, c.probeGap = c.logBaseline+difference, 0, 1
	c.limit *= math.Exp(min(difference, 0))
	if c.getLimit() > int(c.minLimit) {
		c.probeLimit = max(1, c.probeLimit*c.getProbeFactor())
	} else {
		c.probeLimit = 0
	}
}
