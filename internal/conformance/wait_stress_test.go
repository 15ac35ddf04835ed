package conformance

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/weir/weir"
)

// A waitStress makes real-time waits, most of which end early, on two members and on All of them.
type waitStress struct {
	*testing.T
	limit    limit
	members  [2]member
	all      [2]weir.Limiter // in both orders
	admitted [2]atomic.Int64 // less refunds
	start    time.Time
}

var stressLimit = newLimit(100, 5*time.Millisecond)

func newWaitStress(t *testing.T, first, second fixture) *waitStress {
	return newWaitStressOf(t, first.newMember(t, stressLimit), second.newMember(t, stressLimit))
}

func newWaitStressOf(t *testing.T, first, second member) *waitStress {
	s := &waitStress{T: t, limit: stressLimit, members: [2]member{first, second}, start: time.Now()}
	s.all = [2]weir.Limiter{weir.All(s.members[0].Limiter, s.members[1].Limiter), weir.All(s.members[1].Limiter, s.members[0].Limiter)}
	return s
}

func (s *waitStress) runStep() {
	index, n := rand.IntN(2), 1+rand.IntN(30)
	m, admitted := s.members[index], &s.admitted[index]
	switch kind := rand.IntN(40); {
	case kind < 16 && s.wait(m, n), kind == 16 && m.AllowN(n):
		admitted.Add(int64(n))
	case kind > 16 && kind < 32 && s.wait(s.all[index], n), kind == 32 && s.all[index].AllowN(n):
		s.admitted[0].Add(int64(n))
		s.admitted[1].Add(int64(n))
	case kind == 33 && m.reconfigure != nil:
		err := m.reconfigure(newLimit(s.limit.Count-rand.IntN(2), s.limit.Per).withBurst(s.limit.Count))
		if err != nil {
			s.Error(err)
		}
	case kind == 34 && m.refund != nil:
		m.charge(n)
		m.refund(n)
		admitted.Add(-int64(n))
	case kind == 35 && m.pause != nil:
		m.pause(rand.N(time.Millisecond))
	case kind == 36 && m.reserve != nil:
		reservation, _ := m.reserve(n, 10*time.Millisecond)
		reservation.Cancel()
	}
}

func (s *waitStress) wait(limiter weir.Limiter, n int) (wasServed bool) {
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	switch timeout := rand.N(10 * time.Millisecond); rand.IntN(4) {
	case 0:
		ctx = s.Context()
	case 1:
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	default:
		defer time.AfterFunc(timeout, cancel).Stop()
	}
	err := limiter.WaitN(ctx, n)
	if err != nil && !errors.Is(err, context.Canceled) && !errors.Is(err, context.DeadlineExceeded) {
		s.Error(err)
	}
	return err == nil
}

// audit checks the steps since the previous audit, all of which must have returned.
func (s *waitStress) audit() {
	// An interval can overlap two more windows than fit in it, or start with a full bucket.
	maxAdmitted := int64(s.limit.Count) * (int64(time.Since(s.start)/s.limit.Per) + 2)
	for i, m := range s.members {
		admitted := s.admitted[i].Swap(0)
		assert.LessOrEqual(s, admitted, maxAdmitted)
		assert.Less(s, m.Peek(0).ResetAfter, time.Second, "failed waits left debt")
	}
	s.start = time.Now()
}

// A lost wake-up or a deadlock blocks one of the waits that have no timeout.
func TestWaitUnderRealTimeStress(t *testing.T) {
	for i, first := range allFixtures {
		t.Run(first.name, func(t *testing.T) {
			t.Parallel()
			newWaitStress(t, first, allFixtures[(i+4)%len(allFixtures)]).runWorkers()
		})
	}
}

func TestWaitOnTiersOfOneKeyUnderRealTimeStress(t *testing.T) {
	tiers := newBucketTiers(t, nil, stressLimit, newLimit(70, stressLimit.Per))
	bindTier := func(tier keyedLimiter) member { return toMember(boundKey{keyedLimiter: tier}) }
	newWaitStressOf(t, bindTier(tiers[0]), bindTier(tiers[1])).runWorkers()
}

func (s *waitStress) runWorkers() {
	var workers sync.WaitGroup
	for range 16 {
		workers.Go(func() {
			for range 60 {
				s.runStep()
			}
		})
	}
	workers.Wait()
	assert.Positive(s, s.admitted[0].Load())
	s.audit()
}
