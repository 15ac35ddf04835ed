package conformance

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/internal/refmodel"
)

// A keySource sends one request from each of a sequence of new keys.
type keySource struct {
	limiter  keyedLimiter
	now      *time.Duration
	keyCount int
}

// send spreads keyCount requests over duration, and returns the number rejected.
func (s *keySource) send(keyCount int, duration time.Duration) (rejectedCount int) {
	for range keyCount {
		*s.now += duration / time.Duration(keyCount)
		s.keyCount++
		if !s.limiter.Allow("new" + strconv.Itoa(s.keyCount)) {
			rejectedCount++
		}
	}
	return rejectedCount
}

func newKeySource(t *testing.T, s fixture, l limit, maxKeys int) *keySource {
	limiter, now := s.newKeyedWithManualClock(t, l, maxKeys)
	return &keySource{limiter: limiter, now: now}
}

func TestKeyedFloodRejectsNoOrdinaryTraffic(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		source := newKeySource(t, s, newLimit(100, time.Minute), 10_000)
		assert.Zero(t, source.send(4000*5, 5*time.Second), "before the flood")
		assert.Zero(t, source.send(80_000, 0), "during the flood")
		assert.Zero(t, source.send(4000*30, 30*time.Second), "after the flood")

		overflows := source.limiter.Overflows()
		assert.Positive(t, overflows)
		assert.Zero(t, source.send(4000*5, 5*time.Second))
		assert.Equal(t, overflows, source.limiter.Overflows(), "the floors have drained under continuous traffic")
	}, token)
}

func TestKeyedFloodOfTenTimesMaxKeysRejectsNothing(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		for _, maxKeys := range []int{1, 100, 5000} {
			assert.Zero(t, newKeySource(t, s, newLimit(100, time.Hour), maxKeys).send(10*maxKeys, 0))
		}
	})
}

func TestKeyedFalseRejectionsEndWithinTwoPeriods(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		const maxKeys = 500
		for _, count := range []int{1, 5, 20} {
			source := newKeySource(t, s, newLimit(count, time.Minute), maxKeys)
			require.Positive(t, source.send(100*maxKeys, time.Second))
			source.send(2*maxKeys*9/10, 2*time.Minute)
			assert.Zero(t, source.send(10*maxKeys*9/10, 10*time.Minute), "Count %d", count)
		}
	})
}

func TestKeyedLargeDebtsDoNotAffectOtherKeys(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		source := newKeySource(t, s, newLimit(10, time.Minute), 1000)
		source.send(100_000, 0)
		for debtor := range 20 {
			source.limiter.(*atomicbucket.Keyed[string]).Charge(strconv.Itoa(debtor), 14_400)
		}
		source.send(100_000, 0)
		*source.now += 12 * time.Hour
		assert.Zero(t, source.send(900, 0))
		for debtor := range 20 {
			assert.False(t, source.limiter.Allow(strconv.Itoa(debtor)), "half of the debt remains")
		}
	}, token)
}

// A floodRun makes random calls to the tiers of a table that is far too small.
type floodRun struct {
	*testing.T
	algorithm
	random *rand.Rand
	now    *time.Duration
	tiers  []keyedLimiter
	limits []limit
	// bound is the limit that no key may exceed: the only tier's, or the largest of any.
	bound  limit
	models map[string]refmodel.Model
}

func (r *floodRun) getModel(key string) refmodel.Model {
	if r.models[key] == nil {
		return r.newModel(r.bound)
	}
	return r.models[key]
}

func (r *floodRun) recordAdmission(key string, n int) {
	require.True(r, r.getModel(key).Peek(*r.now, n).Allowed, "key %s exceeded its limit at %v", key, *r.now)
	r.models[key] = r.getModel(key).Acquire(*r.now, n)
}

func (r *floodRun) reconfigureTier(tier int) {
	next := r.limits[tier]
	next.Count = []int{4, 5, 8, 10}[r.random.IntN(4)]
	if len(r.tiers) == 1 {
		next.burst = 3 + r.random.IntN(8)
		r.bound = next
		for key, model := range r.models {
			r.models[key] = r.reconfigureModel(model, *r.now, next)
		}
	}
	r.limits[tier] = next
	reconfigureKeyed(r.T, r.tiers[tier], next)
}

func (r *floodRun) makeCall(keyCount int) {
	tier, key, n := r.random.IntN(len(r.tiers)), strconv.Itoa(r.random.IntN(1+r.random.IntN(keyCount))), 1+r.random.IntN(3)
	limiter := r.tiers[tier]
	switch choice := r.random.IntN(400); {
	case choice == 0:
		r.reconfigureTier(tier)
	case choice < 5:
		limiter.Reset(key)
		delete(r.models, key)
	case choice < 10 && r.algorithm == token:
		limiter.(*atomicbucket.Keyed[string]).Charge(key, n)
		r.models[key] = r.getModel(key).Acquire(*r.now, n)
	case choice < 60:
		allowed := make([]bool, 3)
		for range limiter.AllowBatch([]string{key, key, key}, nil, allowed) {
			r.recordAdmission(key, 1)
		}
	case choice < 200 && limiter.Decide(key, n).Allowed, choice >= 200 && limiter.AllowN(key, n):
		r.recordAdmission(key, n)
	}
}

func TestKeyedFloodKeepsEachKeyWithinLimitAndEnds(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		t.Parallel()
		for seed := range uint64(6) {
			r := floodRun{T: t, algorithm: s.algorithm, random: rand.New(rand.NewPCG(seed, 1)), models: map[string]refmodel.Model{}}
			r.bound = newLimit(10, time.Second).withBurst(10).withBuckets(4)
			r.limits = []limit{r.bound, newLimit(4, time.Second).withBurst(4), newLimit(8, time.Second).withBurst(6)}[:1+seed%3]
			r.tiers, r.now = s.newTiers(t, 1, r.limits...)
			for call := range 8000 {
				*r.now += time.Duration(r.random.IntN(3000)) * time.Microsecond
				r.makeCall([]int{200, 10}[call/1000%2])
			}
			require.Greater(t, r.tiers[0].Overflows(), uint64(300))

			*r.now += 5 * time.Second // two refill periods at the lowest rate
			for tier, limiter := range r.tiers {
				for key := range 8 {
					require.True(t, limiter.AllowN(strconv.Itoa(8*tier+key), r.getQuota(r.limits[tier])))
				}
			}
		}
	})
}
