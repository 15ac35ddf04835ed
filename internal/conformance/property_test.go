package conformance

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/internal/refmodel"
)

// An oracle applies the same calls to a limiter and to its model.
type oracle struct {
	*testing.T
	algorithm
	limit   limit
	limiter weir.Limiter
	now     *time.Duration
	model   refmodel.Model
	// tolerance is 1 ns if the emission interval is not a whole number of nanoseconds.
	tolerance time.Duration
	// lastAcquireTime is the latest timestamp at which any cost was acquired.
	lastAcquireTime time.Duration
}

func newOracle(t *testing.T, s fixture, l limit) *oracle {
	o := &oracle{T: t, algorithm: s.algorithm, limit: l, model: s.newModel(l)}
	o.limiter, o.now = s.newWithManualClock(t, l)
	if s.algorithm == token && l.Count > 0 && l.Per%time.Duration(l.Count) != 0 {
		o.tolerance = 1
	}
	return o
}

// requireMatch requires each field to equal the model's at some time within the tolerance.
func (o *oracle) requireMatch(actual weir.Decision, n int) {
	exact, late := o.model.Peek(*o.now, n), o.model.Peek(*o.now+o.tolerance, n)
	if actual.Allowed != exact.Allowed && actual.Allowed != late.Allowed ||
		actual.Allowed != (actual.RetryAfter == 0) ||
		actual.Remaining < exact.Remaining || actual.Remaining > late.Remaining ||
		actual.RetryAfter > exact.RetryAfter || actual.RetryAfter < late.RetryAfter ||
		actual.ResetAfter > exact.ResetAfter || actual.ResetAfter < late.ResetAfter {
		require.Equal(o, exact, actual, "cost %d at %d under %+v, burst %d, %d buckets", n, *o.now, o.limit.Rate, o.limit.burst, o.limit.buckets)
	}
}

func (o *oracle) recordAcquire(n int) {
	if n > 0 {
		o.model, o.lastAcquireTime = o.model.Acquire(*o.now, n), max(o.lastAcquireTime, *o.now)
	}
}

func (o *oracle) checkPeek(n int) weir.Decision {
	actual := o.limiter.Peek(n)
	o.requireMatch(actual, n)
	return actual
}

func (o *oracle) checkAllow(n int) {
	expected := o.checkPeek(n).Allowed
	require.Equal(o, expected, o.limiter.AllowN(n))
	if expected {
		o.recordAcquire(n)
	}
}

func (o *oracle) checkDecide(n int) {
	peeked, actual := o.checkPeek(n), o.limiter.Decide(n)
	if !peeked.Allowed || n == 0 {
		require.Equal(o, peeked, actual)
		return
	}
	o.recordAcquire(n)
	o.requireMatch(actual, 0)
}

// chargeOrRefund calls Charge or Refund, if the limiter has them.
func (o *oracle) chargeOrRefund(n int, isRefund bool) {
	var charge, refund func(int)
	switch l := unwrapLimiter(o.limiter).(type) {
	case *atomicbucket.Bucket:
		charge, refund = l.Charge, l.Refund
	case *atomicbucket.Keyed[string]:
		charge, refund = func(n int) { l.Charge("key", n) }, func(n int) { l.Refund("key", n) }
	default:
		return
	}
	if n < 0 || n > o.getQuota(o.limit) {
		return
	}
	if isRefund {
		refund(n)
		o.model = o.model.Refund(max(*o.now, o.lastAcquireTime), n)
	} else if o.model.Acquire(*o.now, n).Peek(*o.now, 0).ResetAfter < year { // below the maximum debt
		charge(n)
		o.recordAcquire(n)
	}
}

// reconfigureQuota changes a window's Count or a bucket's Burst, if the limiter has Reconfigure.
func (o *oracle) reconfigureQuota(quota int) {
	next, apply := o.limit, getReconfigureFunc(o.limiter)
	if o.algorithm == token {
		next.burst = quota
	} else {
		next.Count = quota
	}
	if apply == nil {
		return
	}
	err := apply(next)
	if err == nil {
		o.limit, o.model = next, o.reconfigureModel(o.model, *o.now, next)
	}
}

// A chooser returns a number from 0 to maximum.
type chooser func(maximum int64) int64

// drawLogUniform returns a number up to maximum, with every order of magnitude equally likely.
func (choose chooser) drawLogUniform(maximum int64) int64 { return choose(maximum >> choose(62)) }

func (choose chooser) drawLimit(a algorithm) limit {
	maximum := int64(math.MaxInt)
	if a == log {
		maximum = 3000
	}
	l := newLimit(int(choose(min(maximum, 1<<choose(40)))), time.Duration(1+choose(int64(20*year)>>choose(59))))
	switch choose(3) {
	case 0:
		l.Count = int(1 + choose(12))
	case 1:
		l.Per = time.Duration(1+choose(100)) * time.Second
	}
	if choose(2) > 0 {
		l.burst, l.buckets = int(choose(min(math.MaxInt, int64(1)<<choose(36)))), int(choose(40))
	}
	return l
}

// runCalls makes calls of every kind, at the boundary values that earlier decisions report.
func (o *oracle) runCalls(choose chooser, callCount int) {
	weighted := choose(2) > 0
	for range callCount {
		n, state := 1, o.checkPeek(1)
		if quota := int64(o.getQuota(o.limit)); weighted {
			n = []int{1, 1, 0, -1, state.Remaining, state.Remaining + 1, int(quota), int(choose(quota)), int(choose(quota / 8)), int(choose(3))}[choose(9)]
		}

		var elapsed time.Duration
		switch choose(11) {
		case 0, 1:
			elapsed = o.checkPeek(n).RetryAfter - time.Duration(choose(1))
		case 2, 3, 4:
			elapsed = time.Duration(choose(int64(o.limit.Per) / int64(o.limit.Count/2+1)))
		case 5:
			elapsed = []time.Duration{1, state.ResetAfter - 1, state.ResetAfter, o.limit.Per / 3, time.Duration(choose.drawLogUniform(int64(4 * year)))}[choose(4)]
		case 6:
			// The clock steps backward. Only the bucket's model specifies the exact result.
			if o.algorithm == token && o.tolerance == 0 && choose(4) == 0 {
				*o.now -= time.Duration(choose.drawLogUniform(int64(*o.now)))
			}
		}
		if elapsed > 0 && elapsed < 10*year-*o.now {
			*o.now += elapsed
		}

		switch choice := choose(40); {
		case choice < 2:
			o.chargeOrRefund(n, choice == 0)
		case choice == 2 && o.algorithm != token:
			o.reconfigureQuota(int(choose(min(2*int64(o.limit.Count)+2, math.MaxInt))))
		case choice < 25:
			o.checkAllow(n)
		default:
			o.checkDecide(n)
		}
	}
}

// runOracle runs an oracle under a drawn limit, and reports whether the limit was valid.
func runOracle(t *testing.T, s fixture, choose chooser, callCount int) bool {
	l := choose.drawLimit(s.algorithm)
	_, err := s.single(l, nil)
	if err != nil {
		return false
	}
	newOracle(t, s, l).runCalls(choose, callCount)
	return true
}

func TestLimiterMatchesReferenceModel(t *testing.T) {
	forEachLimiter(t, exactFixtures, func(t *testing.T, s fixture) {
		t.Parallel()
		random := rand.New(rand.NewPCG(1, uint64(len(s.name))))
		for validCount := 0; validCount < 150; {
			isValid := runOracle(t, s, func(maximum int64) int64 { return int64(random.Uint64N(uint64(maximum) + 1)) }, 200)
			if isValid {
				validCount++
			}
		}
	})
}

func FuzzCalls(f *testing.F) {
	for seed := range 2 * len(exactFixtures) {
		script := make([]byte, 2000)
		_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(script)
		f.Add(uint8(seed), script)
	}
	f.Fuzz(func(t *testing.T, fixtureIndex uint8, script []byte) {
		runOracle(t, exactFixtures[int(fixtureIndex)%len(exactFixtures)], func(maximum int64) int64 {
			var word [8]byte
			width := 1
			if maximum > math.MaxUint8 {
				width = 8
			}
			script = script[copy(word[:width], script):]
			return int64(binary.LittleEndian.Uint64(word[:]) % (uint64(maximum) + 1))
		}, min(len(script)/4, 500))
	})
}
