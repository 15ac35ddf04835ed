package conformance

import (
	"cmp"
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/internal/refmodel"
	"github.com/weir/weir/logring"
	"github.com/weir/weir/ringwindow"
)

const year = 365 * 24 * time.Hour

type algorithm int

const (
	token algorithm = iota
	fixed
	sliding
	log
)

// A limit is the configuration of any algorithm; each ignores the fields that do not apply.
type limit struct {
	weir.Rate
	burst, buckets int
}

func newLimit(count int, per time.Duration) limit {
	return limit{Count: count, Per: per}
}

func (l limit) withBurst(burst int) limit     { l.burst = burst; return l }
func (l limit) withBuckets(buckets int) limit { l.buckets = buckets; return l }

// getQuota returns the largest cost that can be admitted.
func (a algorithm) getQuota(l limit) int {
	if a == token && l.Count > 0 {
		return cmp.Or(l.burst, l.Count)
	}
	return l.Count
}

func (a algorithm) newModel(l limit) refmodel.Model {
	switch a {
	case token:
		return refmodel.NewBucket(l.Rate, a.getQuota(l))
	case fixed:
		return refmodel.NewWindow(l.Rate, 1)
	case sliding:
		return refmodel.NewWindow(l.Rate, cmp.Or(l.buckets, int(min(10, l.Per))))
	}
	return refmodel.NewLog(l.Rate)
}

// A fixture is one public type under test. A keyed one is also tested as a
// single limiter, through one key.
type fixture struct {
	name string
	algorithm
	single func(limit, weir.Clock) (weir.Limiter, error)
	keyed  func(limit, weir.Clock, int) (keyedLimiter, error)
}

type keyedLimiter interface {
	weir.Keyed[string]
	AllowBatch(keys []string, costs []int, allowed []bool) int
	Reset(key string)
	Len() int
	Overflows() uint64
}

func (l limit) bucket(c weir.Clock) atomicbucket.Config {
	return atomicbucket.Config{Rate: l.Rate, Burst: l.burst, Clock: c}
}

func (l limit) fixed(c weir.Clock) ringwindow.FixedConfig {
	return ringwindow.FixedConfig{Rate: l.Rate, Clock: c}
}

func (l limit) sliding(c weir.Clock) ringwindow.SlidingConfig {
	return ringwindow.SlidingConfig{Rate: l.Rate, Buckets: l.buckets, Clock: c}
}

func (l limit) log(c weir.Clock) logring.Config { return logring.Config{Rate: l.Rate, Clock: c} }

func newSingleFixture[C any, L weir.Limiter](name string, a algorithm, config func(limit, weir.Clock) C, build func(C) (L, error)) fixture {
	return fixture{name: name, algorithm: a, single: func(l limit, c weir.Clock) (weir.Limiter, error) {
		return build(config(l, c))
	}}
}

func newKeyedFixture[C any, L keyedLimiter](name string, a algorithm, config func(limit, weir.Clock) C, build func(C, int) (L, error)) fixture {
	return fixture{
		name: name, algorithm: a,
		keyed: func(l limit, c weir.Clock, maxKeys int) (keyedLimiter, error) { return build(config(l, c), maxKeys) },
		single: func(l limit, c weir.Clock) (weir.Limiter, error) {
			k, err := build(config(l, c), 1)
			return boundKey{k, "key"}, err
		},
	}
}

var (
	singleFixtures = []fixture{
		newSingleFixture("token", token, limit.bucket, atomicbucket.New),
		newSingleFixture("fixed", fixed, limit.fixed, ringwindow.NewFixed),
		newSingleFixture("sliding", sliding, limit.sliding, ringwindow.NewSliding),
		newSingleFixture("log", log, limit.log, logring.New),
	}
	keyedFixtures = []fixture{
		newKeyedFixture("keyed token", token, limit.bucket, atomicbucket.NewKeyed[string]),
		newKeyedFixture("keyed fixed", fixed, limit.fixed, ringwindow.NewKeyedFixed[string]),
		newKeyedFixture("keyed sliding", sliding, limit.sliding, ringwindow.NewKeyedSliding[string]),
		newKeyedFixture("keyed log", log, limit.log, logring.NewKeyed[string]),
	}
	sharded = newSingleFixture("sharded", token, limit.bucket, atomicbucket.NewSharded)

	exactFixtures = slices.Concat(singleFixtures, keyedFixtures)
	// With the small bursts of most tests, the sharded bucket is exact too.
	allFixtures = append(slices.Clone(exactFixtures), sharded)
)

// forEachLimiter runs test on each of fixtures that has one of algorithms. With no
// algorithms, it runs on every fixture.
func forEachLimiter(t *testing.T, fixtures []fixture, test func(*testing.T, fixture), algorithms ...algorithm) {
	t.Helper()
	for _, s := range fixtures {
		if len(algorithms) == 0 || slices.Contains(algorithms, s.algorithm) {
			t.Run(s.name, func(t *testing.T) { test(t, s) })
		}
	}
}

// newLimiter builds a limiter on the built-in clock.
func (s fixture) newLimiter(tb testing.TB, l limit) weir.Limiter {
	tb.Helper()
	limiter, err := s.single(l, nil)
	require.NoError(tb, err)
	return limiter
}

// newWithManualClock builds a limiter on a clock that the test sets. The clock's origin is
// far from 0, because limiters must accept any origin.
func (s fixture) newWithManualClock(tb testing.TB, l limit) (weir.Limiter, *time.Duration) {
	tb.Helper()
	now := new(time.Duration)
	limiter, err := s.single(l, func() time.Duration { return *now - 3*year - 7 })
	require.NoError(tb, err)
	return limiter, now
}

func (s fixture) newKeyedWithManualClock(tb testing.TB, l limit, maxKeys int) (keyedLimiter, *time.Duration) {
	tb.Helper()
	now := new(time.Duration)
	limiter, err := s.keyed(l, func() time.Duration { return *now }, maxKeys)
	require.NoError(tb, err)
	return limiter, now
}

type reconfigurable[C any] interface{ Reconfigure(C) error }

// getReconfigureFunc returns a limiter's Reconfigure, or nil if it has none.
func getReconfigureFunc(limiter weir.Limiter) func(limit) error {
	switch r := unwrapLimiter(limiter).(type) {
	case reconfigurable[atomicbucket.Config]:
		return func(l limit) error { return r.Reconfigure(l.bucket(nil)) }
	case reconfigurable[ringwindow.FixedConfig]:
		return func(l limit) error { return r.Reconfigure(l.fixed(nil)) }
	case reconfigurable[ringwindow.SlidingConfig]:
		return func(l limit) error { return r.Reconfigure(l.sliding(nil)) }
	case reconfigurable[logring.Config]:
		return func(l limit) error { return r.Reconfigure(l.log(nil)) }
	}
	return nil
}

func unwrapLimiter(limiter weir.Limiter) any {
	if bound, ok := limiter.(boundKey); ok {
		return bound.keyedLimiter
	}
	return limiter
}

type boundKey struct {
	keyedLimiter
	key string
}

func (o boundKey) Allow() bool                    { return o.keyedLimiter.Allow(o.key) }
func (o boundKey) AllowN(n int) bool              { return o.keyedLimiter.AllowN(o.key, n) }
func (o boundKey) Decide(n int) weir.Decision     { return o.keyedLimiter.Decide(o.key, n) }
func (o boundKey) Peek(n int) weir.Decision       { return o.keyedLimiter.Peek(o.key, n) }
func (o boundKey) Wait(ctx context.Context) error { return o.keyedLimiter.Wait(ctx, o.key) }
func (o boundKey) WaitN(ctx context.Context, n int) error {
	return o.keyedLimiter.WaitN(ctx, o.key, n)
}

// countAdmitted calls Allow callCount times, and returns the number of admissions.
func countAdmitted(limiter weir.Limiter, callCount int) (admittedCount int) {
	for range callCount {
		if limiter.Allow() {
			admittedCount++
		}
	}
	return admittedCount
}
