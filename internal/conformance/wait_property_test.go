package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

const (
	trafficDuration = 20 * time.Second
	trafficRate     = 50 // per second, for each limited member
	trafficQuota    = 10
)

// A release is a cost that a member let through. A negative one is a refund.
type release struct {
	time time.Duration
	cost int
}

type trafficMember struct {
	member
	fixture
	releases []release
}

// A trafficRoute is a combinator, with what it charges each member per unit of cost.
type trafficRoute struct {
	limiter weir.Limiter
	weights map[*trafficMember]int
	calls   []*trafficCall // in arrival order
}

type trafficCall struct {
	cost                int
	arrival, completion time.Duration
	err                 error
}

// A trafficSimulation sends random traffic to three members, directly and through combinators.
type trafficSimulation struct {
	*testing.T
	random  *rand.Rand
	start   time.Time
	limit   limit
	members []*trafficMember
	routes  []*trafficRoute
	callers sync.WaitGroup
}

func newTrafficSimulation(t *testing.T, seed uint64, first fixture) *trafficSimulation {
	s := &trafficSimulation{T: t, random: rand.New(rand.NewPCG(seed, uint64(crc32.ChecksumIEEE([]byte(first.name))))), start: time.Now()}
	s.limit = newLimit(trafficQuota, time.Second*trafficQuota/trafficRate)
	for _, f := range []fixture{first, pickRandom(s.random, allFixtures), pickRandom(s.random, allFixtures)} {
		m := &trafficMember{member: f.newMember(t, s.limit), fixture: f}
		s.members = append(s.members, m)
		s.addRoute(m.Limiter, map[*trafficMember]int{m: 1})
	}
	return s
}

func pickRandom[T any](random *rand.Rand, values []T) T { return values[random.IntN(len(values))] }

func (s *trafficSimulation) addRoute(limiter weir.Limiter, weights map[*trafficMember]int) {
	s.routes = append(s.routes, &trafficRoute{limiter: limiter, weights: weights})
}

func (s *trafficSimulation) getTime() time.Duration { return time.Since(s.start) }

// startCall starts a wait that has a deadline, is cancelled later, or neither.
func (s *trafficSimulation) startCall(route *trafficRoute, cost int, mustEnd bool) {
	ctx, cancel := context.WithCancel(s.Context())
	timeout := time.Duration(s.random.Int64N(int64(2 * time.Second)))
	switch kind := s.random.IntN(5); {
	case kind < 2:
		time.AfterFunc(timeout, cancel)
	case kind < 4 || mustEnd:
		cancel()
		ctx, cancel = context.WithTimeout(s.Context(), timeout)
	}
	call := &trafficCall{cost: cost, arrival: s.getTime()}
	route.calls = append(route.calls, call)
	s.callers.Go(func() {
		defer cancel()
		call.err = route.limiter.WaitN(ctx, cost)
		call.completion = s.getTime()
	})
}

func (s *trafficSimulation) reserve(m *trafficMember, cost int) {
	if m.reserve == nil {
		return
	}
	reservation, err := m.reserve(cost, 3*time.Second)
	switch {
	case err != nil:
		require.ErrorIs(s, err, weir.ErrDeadline)
	case s.random.IntN(3) == 0:
		time.AfterFunc(reservation.Delay()/2, reservation.Cancel)
	default:
		m.releases = append(m.releases, release{s.getTime() + reservation.Delay(), cost})
	}
}

// applyControl records the quota that a control adds as a negative release.
func (s *trafficSimulation) applyControl(m *trafficMember) {
	n := 1 + s.random.IntN(trafficQuota)
	switch kind := s.random.IntN(5); {
	case kind == 0 && m.charge != nil:
		m.charge(n)
	case kind == 1 && m.pause != nil:
		m.pause(time.Duration(n) * 20 * time.Millisecond)
	case kind == 2 && m.refund != nil:
		m.refund(n)
		m.releases = append(m.releases, release{s.getTime(), -n})
	case kind == 3 && m.reset != nil:
		m.reset()
		m.releases = append(m.releases, release{s.getTime(), -resetCost})
	case kind == 4 && m.reconfigure != nil:
		lower := newLimit(trafficQuota-n%3, s.limit.Per).withBurst(trafficQuota)
		require.NoError(s, m.reconfigure(lower))
	}
}

// resetCost is more than any usage.
const resetCost = 1000

// finish waits for every call, which deadlocks the bubble if one is never served.
func (s *trafficSimulation) finish() {
	s.callers.Wait()
	for i, route := range s.routes {
		var lastCompletion time.Duration
		for _, call := range route.calls {
			if call.err != nil {
				require.True(s, errors.Is(call.err, context.Canceled) || errors.Is(call.err, context.DeadlineExceeded), "error %v", call.err)
				continue
			}
			require.GreaterOrEqual(s, call.completion, lastCompletion, "route %d served the call of %v out of order", i, call.arrival)
			lastCompletion = call.completion
			for m, weight := range route.weights {
				m.releases = append(m.releases, release{call.completion, weight * call.cost})
			}
		}
	}
	for _, m := range s.members {
		s.checkBound(m)
	}
}

// checkBound replays the releases on the reference model. No timer is late in a
// bubble, so there is no catch-up to allow for.
func (s *trafficSimulation) checkBound(m *trafficMember) {
	slices.SortStableFunc(m.releases, func(a, b release) int { return cmp.Compare(a.time, b.time) })
	if m.algorithm == token {
		s.checkBucketBound(m)
		return
	}
	model := m.newModel(s.limit)
	isReset := func(r release) bool { return r.cost < 0 }
	for i, r := range m.releases {
		// A release at the time of a Reset may have preceded it.
		switch {
		case isReset(r):
			model = m.newModel(s.limit)
		case i > 0 && slices.ContainsFunc(m.releases[:i], func(other release) bool { return isReset(other) && other.time == r.time }):
		default:
			require.True(s, model.Peek(r.time, r.cost).Allowed, "%s exceeded its limit at %v", m.name, r.time)
			model = model.Acquire(r.time, r.cost)
		}
	}
}

// checkBucketBound lets a refund count whenever it is used, since a reservation made
// after one can be due at the same time as one made before.
func (s *trafficSimulation) checkBucketBound(m *trafficMember) {
	var (
		used, refunded float64
		last           time.Duration
	)
	for _, r := range m.releases {
		used, last = max(0, used-(r.time-last).Seconds()*trafficRate), r.time
		if r.cost < 0 {
			refunded -= float64(r.cost)
			continue
		}
		used += float64(r.cost)
		excess := max(0, used-trafficQuota-1e-6)
		require.LessOrEqual(s, excess, refunded, "%s exceeded its limit at %v", m.name, r.time)
		used, refunded = used-excess, refunded-excess
	}
}

func runTrafficSimulations(t *testing.T, run func(*trafficSimulation)) {
	t.Helper()
	forEachLimiter(t, allFixtures, func(t *testing.T, first fixture) {
		for seed := range uint64(3) {
			t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
				// Test fails if a goroutine is left in the bubble.
				synctest.Test(t, func(t *testing.T) {
					run(newTrafficSimulation(t, seed, first))
				})
			})
		}
	})
}

func TestWaitPropertiesUnderMixedTraffic(t *testing.T) {
	runTrafficSimulations(t, func(s *trafficSimulation) {
		a, b, c := s.members[0], s.members[1], s.members[2]
		doubled := weir.MapCost(c.Limiter, func(n int) int { return 2 * n })
		selected := weir.Select(func(int) weir.Keyed[int] { return weir.WithName("a", weir.AnyKey[int](a.Limiter)) })
		s.addRoute(weir.All(a.Limiter, b.Limiter), map[*trafficMember]int{a: 1, b: 1})
		s.addRoute(weir.All(b.Limiter, weir.All(doubled, nil)), map[*trafficMember]int{b: 1, c: 2})
		s.addRoute(weir.BindKey(weir.AllKeyed(selected, weir.AnyKey[int](weir.All(c.Limiter, b.Limiter))), 0), map[*trafficMember]int{a: 1, b: 1, c: 1})

		usesControls := s.random.IntN(2) == 0
		for s.getTime() < trafficDuration {
			m, cost := pickRandom(s.random, s.members), 1+s.random.IntN(4)
			switch kind := s.random.IntN(40); {
			case kind == 0 && usesControls:
				s.applyControl(m)
			case kind < 3:
				s.reserve(m, cost)
			case kind < 6:
				if m.AllowN(cost) {
					m.releases = append(m.releases, release{s.getTime(), cost})
				}
			default:
				s.startCall(pickRandom(s.random, s.routes), cost, false)
			}
			synctest.Sleep(1 + time.Duration(s.random.ExpFloat64()*float64(15*time.Millisecond)))
		}
		s.finish()
		// The traffic never lets a queue empty, so a starved call would outlast it.
		for i, route := range s.routes {
			for _, call := range route.calls {
				require.Less(s, call.completion-call.arrival, trafficDuration/2, "route %d starved the call of %v", i, call.arrival)
			}
		}
	})
}

func TestWaitPropertiesUnderOverload(t *testing.T) {
	runTrafficSimulations(t, func(s *trafficSimulation) {
		m := s.members[0]
		s.routes = s.routes[:1]
		s.addRoute(weir.All(s.members[1].newAmpleLimiter(s.T), weir.All(m.Limiter)), map[*trafficMember]int{m: 1})
		for s.getTime() < trafficDuration {
			if s.random.IntN(50) == 0 {
				s.reserve(m, 1)
			} else {
				s.startCall(pickRandom(s.random, s.routes), 1, true)
			}
			synctest.Sleep(1 + time.Duration(s.random.ExpFloat64()*float64(time.Second/(3*trafficRate))))
		}
		s.finish()
		isInSteadyState := func(r release) bool { return r.time >= 2*time.Second && r.time < trafficDuration }
		delivered := len(slices.DeleteFunc(m.releases, func(r release) bool { return !isInSteadyState(r) }))
		assert.GreaterOrEqual(s, float64(delivered), 0.99*trafficRate*(trafficDuration-2*time.Second).Seconds())
	})
}
