//go:build (amd64 || arm64) && !purego

package clock

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A fixture is a syncPoint on fake hardware.
type fixture struct {
	*testing.T
	syncPoint
	random   *rand.Rand
	time     int64
	count    float64
	perNano  float64
	skew     func() float64 // of the core that reads the counter
	goReads  int
	mayStep  bool
	previous time.Duration
}

func newFixture(t *testing.T, perNano float64) *fixture {
	f := &fixture{T: t, random: rand.New(rand.NewPCG(1, 1)), time: 1e12, count: 7e14, perNano: perNano, skew: func() float64 { return 0 }}
	f.start.Store(untrusted)
	return f
}

func (r *fixture) advance(d time.Duration) {
	r.time += int64(d)
	r.count += float64(d) * r.perNano
}

func (r *fixture) hardware() hardware {
	return hardware{
		mayStep: r.mayStep,
		readCounter: func() uint64 {
			r.advance(10)
			return uint64(r.count + r.skew())
		},
		readClock: func() int64 {
			r.goReads++
			r.advance(time.Duration(20 + r.random.IntN(100)))
			return r.time
		},
	}
}

// readFor reads the clock for a duration. It returns the worst error, the longest step
// backwards, and whether the counter gave most of the timestamps.
func (r *fixture) readFor(length time.Duration) (maxError, maxDecrease time.Duration, usesCounter bool) {
	hw, end, reads := r.hardware(), r.time+int64(length), 0
	for r.goReads = 0; r.time < end; reads++ {
		r.advance(time.Duration(r.random.IntN(2) * r.random.IntN(10_000)))
		now := r.read(hw)
		deviation := time.Duration(r.time) - now
		maxError, maxDecrease, r.previous = max(maxError, deviation, -deviation), max(maxDecrease, r.previous-now), now
	}
	return maxError, maxDecrease, r.goReads < reads/10
}

// requireHealthy requires the counter to be in use, accurate and monotonic.
func (r *fixture) requireHealthy() {
	r.Helper()
	maxError, maxDecrease, usesCounter := r.readFor(30 * time.Millisecond)
	require.Less(r, maxError, time.Microsecond)
	require.Zero(r, maxDecrease)
	require.True(r, usesCounter)
}

func TestCalibrationIsAccurateAtAnyFrequency(t *testing.T) {
	for _, perNano := range []float64{0.024, 0.1215, 1, 2.445, 5.7} {
		r := newFixture(t, perNano)
		maxError, maxDecrease, _ := r.readFor(25 * time.Millisecond)
		assert.Less(t, maxError, time.Microsecond)
		assert.Zero(t, maxDecrease)
		r.requireHealthy()
	}
}

func TestSyncPointRecoversFromFaults(t *testing.T) {
	for name, fault := range map[string]func(*fixture){
		"jumps far ahead":    func(r *fixture) { r.count += 1e13 },
		"jumps a little":     func(r *fixture) { r.count += 300_000 },
		"jumps back":         func(r *fixture) { r.count -= 300_000 },
		"resets":             func(r *fixture) { r.count = 0 },
		"stops in a suspend": func(r *fixture) { r.time += 500_000 },
		"doubles in speed":   func(r *fixture) { r.perNano *= 2 },
		"slows to a third":   func(r *fixture) { r.perNano /= 3 },
		"slows by 1%":        func(r *fixture) { r.perNano *= 0.99 },
	} {
		t.Run(name, func(t *testing.T) {
			for _, at := range []time.Duration{1, 3, 35} { // estimating, validating, in use
				r := newFixture(t, 3)
				r.readFor(at * time.Millisecond)
				fault(r)
				maxError, _, _ := r.readFor(50 * time.Millisecond)
				assert.Less(t, maxError, time.Millisecond)
				r.requireHealthy()
			}
		})
	}
}

func TestCalibrationDisablesInconsistentCounter(t *testing.T) {
	for _, skew := range []float64{30_000, 600_000, 1e10} {
		r := newFixture(t, 3)
		r.readFor(30 * time.Millisecond)
		r.skew = func() float64 { return skew * float64(r.random.IntN(2)) }
		maxError, _, _ := r.readFor(2 * time.Second)
		assert.Less(t, maxError, time.Millisecond)

		r.skew = func() float64 { return 0 }
		maxError, _, usesCounter := r.readFor(100 * time.Millisecond)
		assert.Zero(t, maxError)
		assert.False(t, usesCounter)
	}
}

func TestCalibrationToleratesRareFaults(t *testing.T) {
	r := newFixture(t, 3)
	for range 2 * maxPenalty / errorPenalty {
		r.count = 0
		r.readFor(150 * time.Millisecond)
	}
	r.requireHealthy()
}

func TestCalibrationRejectsStoppedCounter(t *testing.T) {
	maxError, _, usesCounter := newFixture(t, 0).readFor(200 * time.Millisecond)
	assert.Less(t, maxError, time.Microsecond)
	assert.False(t, usesCounter)
}

func TestSuspendedResyncBlocksNoReader(t *testing.T) {
	r := newFixture(t, 3)
	r.readFor(30 * time.Millisecond)
	r.resyncing.Store(true)
	r.start.Store(untrusted)
	maxError, maxDecrease, _ := r.readFor(time.Millisecond)
	assert.Zero(t, maxError+maxDecrease)
}

func TestWallClockFollowsSteps(t *testing.T) {
	for _, step := range []time.Duration{time.Minute, -time.Minute} {
		f := newFixture(t, 3)
		f.mayStep = true
		f.readFor(30 * time.Millisecond)
		f.time += int64(step)
		f.readFor(10 * time.Millisecond)
		f.requireHealthy()
	}
}
