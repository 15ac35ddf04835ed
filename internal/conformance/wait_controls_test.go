package conformance

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
)

// A member is a limiter, or one key of one, that the combinators see as built-in.
// A control that its type lacks is nil.
type member struct {
	weir.Limiter
	reconfigure    func(limit) error
	reset          func()
	charge, refund func(n int)
	pause          func(time.Duration)
	reserve        func(n int, maxWait time.Duration) (atomicbucket.Reservation, error)
}

func (s fixture) newMember(tb testing.TB, l limit) member {
	tb.Helper()
	return toMember(s.newLimiter(tb, l))
}

func toMember(limiter weir.Limiter) member {
	m := member{Limiter: limiter, reconfigure: getReconfigureFunc(limiter)}
	const key = "key"
	if keyed, ok := unwrapLimiter(limiter).(keyedLimiter); ok {
		m.Limiter, m.reset = weir.BindKey[string](keyed, key), func() { keyed.Reset(key) }
	}
	switch b := unwrapLimiter(limiter).(type) {
	case *atomicbucket.Bucket:
		m.charge, m.refund, m.pause, m.reserve = b.Charge, b.Refund, b.Pause, b.Reserve
	case *atomicbucket.Keyed[string]:
		m.charge = func(n int) { b.Charge(key, n) }
		m.refund = func(n int) { b.Refund(key, n) }
		m.pause = func(d time.Duration) { b.Pause(key, d) }
		m.reserve = func(n int, maxWait time.Duration) (atomicbucket.Reservation, error) {
			return b.Reserve(key, n, maxWait)
		}
	}
	return m
}

// forEachExhaustedBucket runs test on the buckets that have controls, with no token left.
func forEachExhaustedBucket(t *testing.T, l limit, test func(*testing.T, member, *waiterGroup)) {
	t.Helper()
	forEachLimiterInBubble(t, exactFixtures, func(t *testing.T, s fixture) {
		bucket := s.newMember(t, l)
		require.True(t, bucket.AllowN(token.getQuota(l)))
		test(t, bucket, new(waiterGroup))
	}, token)
}

func (m member) mustReserve(t *testing.T) atomicbucket.Reservation {
	t.Helper()
	reservation, err := m.reserve(1, weir.Never)
	require.NoError(t, err)
	return reservation
}

// waitForSeconds returns how many seconds each waiter took to be served.
func (group *waiterGroup) waitForSeconds(t *testing.T, waiters ...*waiter) (seconds []float64) {
	t.Helper()
	group.Wait()
	for _, w := range waiters {
		require.NoError(t, w.err)
		seconds = append(seconds, w.elapsed.Seconds())
	}
	return seconds
}

func TestReconfigureDrainsBucketWaitersInOrder(t *testing.T) {
	forEachExhaustedBucket(t, newLimit(1, time.Second), func(t *testing.T, bucket member, group *waiterGroup) {
		waiters := group.startMany(t, bucket, 3000)
		require.NoError(t, bucket.reconfigure(newLimit(1000, time.Second).withBurst(1)))
		assert.False(t, bucket.Allow())
		waiters = append(waiters, group.start(t, bucket, 1))
		group.Wait()
		for i, w := range waiters {
			require.Equal(t, time.Duration(i+1)*time.Millisecond, w.elapsed)
		}
	})
}

func TestReconfigureToLowerRateClampsUsage(t *testing.T) {
	forEachExhaustedBucket(t, newLimit(1000, time.Second), func(t *testing.T, bucket member, group *waiterGroup) {
		require.NoError(t, bucket.reconfigure(newLimit(10, time.Second)))
		assert.Equal(t, 100*time.Millisecond, bucket.Decide(1).RetryAfter)
		assert.Equal(t, []float64{0.1}, group.waitForSeconds(t, group.start(t, bucket, 1)))
	})
}

func TestReconfigureFailsOrServesWaitersAtAnyPosition(t *testing.T) {
	forEachLimiterInBubble(t, exactFixtures, func(t *testing.T, s fixture) {
		limiter := s.newMember(t, newLimit(4, time.Hour))
		require.True(t, limiter.AllowN(4))
		var group waiterGroup
		head, large, last := group.start(t, limiter, 1), group.start(t, limiter, 4), group.start(t, limiter, 2)
		require.NoError(t, limiter.reconfigure(newLimit(3, time.Hour)))
		synctest.Wait()
		require.ErrorIs(t, large.err, weir.ErrCost)
		synctest.Sleep(time.Second)
		require.NoError(t, limiter.reconfigure(limit{Rate: weir.Unlimited}))
		assert.Equal(t, []float64{1, 1}, group.waitForSeconds(t, head, last))
	})
}

func TestReconfigureToZeroRateFailsWaitersAndRefundsThem(t *testing.T) {
	forEachExhaustedBucket(t, newLimit(1, time.Second), func(t *testing.T, bucket member, group *waiterGroup) {
		waiters := group.startMany(t, bucket, 3)
		require.NoError(t, bucket.reconfigure(newLimit(0, time.Second)))
		group.Wait()
		for _, w := range waiters {
			require.ErrorIs(t, w.err, weir.ErrCost)
		}
		require.NoError(t, bucket.reconfigure(newLimit(1, time.Second)))
		assert.Equal(t, time.Second, bucket.Peek(1).RetryAfter)
	})
}

func TestRefundGoesToWaitersFirst(t *testing.T) {
	for _, n := range []int{1, 1000} {
		forEachExhaustedBucket(t, newLimit(1, time.Second), func(t *testing.T, bucket member, group *waiterGroup) {
			waiters := group.startMany(t, bucket, 3)
			bucket.refund(n)
			assert.False(t, bucket.Allow())
			assert.Equal(t, []float64{0, 1, 2}, group.waitForSeconds(t, waiters...))
		})
	}
}

func TestChargeDelaysWaiters(t *testing.T) {
	forEachExhaustedBucket(t, newLimit(1, time.Second), func(t *testing.T, bucket member, group *waiterGroup) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		result := make(chan error, 1)
		go func() { result <- bucket.Wait(ctx) }()
		synctest.Wait()
		waiters := group.startMany(t, bucket, 2)
		bucket.charge(30)
		require.ErrorIs(t, <-result, weir.ErrDeadline)
		require.NoError(t, ctx.Err())
		assert.Equal(t, []float64{31, 32}, group.waitForSeconds(t, waiters...))
	})
}

func TestResetBetweenWaitersKeepsRate(t *testing.T) {
	forEachLimiterInBubble(t, keyedFixtures, func(t *testing.T, s fixture) {
		limiter := s.newMember(t, newLimit(2, time.Hour))
		var group waiterGroup
		require.Equal(t, 2, countAdmitted(limiter, 3))
		a := group.start(t, limiter, 1)
		limiter.reset()
		synctest.Wait()
		require.Equal(t, 1, countAdmitted(limiter, 3))
		b := group.start(t, limiter, 1)
		a.cancel()
		c := group.start(t, limiter, 1)
		expected := []float64{0, 3600, 3600}
		if s.algorithm == token {
			expected[1] = 1800
		}
		assert.Equal(t, expected, group.waitForSeconds(t, a, b, c))
	})
}

func TestPauseDelaysWaitersAndResumesAtRate(t *testing.T) {
	forEachExhaustedBucket(t, newLimit(1, time.Second).withBurst(5), func(t *testing.T, bucket member, group *waiterGroup) {
		waiters := group.startMany(t, bucket, 3)
		for _, d := range []time.Duration{5 * time.Second, 10 * time.Second, 10 * time.Second, time.Second, 0, -time.Hour} {
			bucket.pause(d)
		}
		bucket.refund(100)
		assert.False(t, bucket.Allow())
		waiters[0].cancel()
		assert.Equal(t, []float64{10, 11}, group.waitForSeconds(t, waiters[1:]...))
	})
}

func TestPauseKeepsItsEndThroughRefundAndReconfigure(t *testing.T) {
	for _, next := range []limit{newLimit(100, time.Second), newLimit(1, time.Second), newLimit(1e6, time.Second)} {
		forEachExhaustedBucket(t, newLimit(100, time.Second), func(t *testing.T, bucket member, _ *waiterGroup) {
			synctest.Sleep(time.Minute)
			bucket.pause(10 * time.Second)
			synctest.Sleep(time.Second)
			bucket.refund(1e6)
			require.NoError(t, bucket.reconfigure(next))
			assert.Equal(t, 9*time.Second, bucket.Peek(1).RetryAfter)
			synctest.Sleep(9 * time.Second)
			assert.Equal(t, 1, countAdmitted(bucket, 5))
		})
	}
}

func TestPauseKeepsLongerDebtAndAcceptsAnyDuration(t *testing.T) {
	forEachExhaustedBucket(t, newLimit(1, time.Second), func(t *testing.T, bucket member, _ *waiterGroup) {
		bucket.charge(59)
		bucket.pause(time.Second)
		assert.Equal(t, time.Minute, bucket.Peek(1).RetryAfter)
		bucket.pause(weir.Never)
		assert.Equal(t, 20*year, bucket.Peek(1).RetryAfter)
		if bucket.reset != nil {
			bucket.reset()
			assert.NoError(t, bucket.Wait(t.Context()))
		}
	})
}

func TestPauseFailsWaitersWhoseDeadlineIsTooNear(t *testing.T) {
	forEachExhaustedBucket(t, newLimit(1, time.Second), func(t *testing.T, bucket member, group *waiterGroup) {
		head := group.start(t, bucket, 1)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		time.AfterFunc(time.Millisecond, func() { bucket.pause(time.Minute - time.Millisecond) })
		require.ErrorIs(t, bucket.Wait(ctx), weir.ErrDeadline)
		require.NoError(t, ctx.Err())
		assert.Equal(t, []float64{60}, group.waitForSeconds(t, head))
	})
}

func TestPauseDelaysWaitsAtUnlimitedRate(t *testing.T) {
	forEachExhaustedBucket(t, limit{Rate: weir.Unlimited}, func(t *testing.T, bucket member, group *waiterGroup) {
		bucket.pause(time.Second)
		assert.Equal(t, []float64{1, 1}, group.waitForSeconds(t, group.startMany(t, bucket, 2)...))
	})
}

func TestReservationDoesNotDelayWaitersAhead(t *testing.T) {
	forEachExhaustedBucket(t, newLimit(1, time.Second), func(t *testing.T, bucket member, group *waiterGroup) {
		waiters := group.startMany(t, bucket, 2)
		assert.Equal(t, 3*time.Second, bucket.mustReserve(t).Delay())
		waiters = append(waiters, group.start(t, bucket, 1))
		assert.Equal(t, []float64{1, 2, 4}, group.waitForSeconds(t, waiters...))
	})
}

func TestReservationKeepsItsTimeWhenWaitersAheadCancel(t *testing.T) {
	forEachExhaustedBucket(t, newLimit(1, time.Second), func(t *testing.T, bucket member, group *waiterGroup) {
		cancelled := group.startMany(t, bucket, 2)
		assert.Equal(t, 3*time.Second, bucket.mustReserve(t).Delay())
		cancelled[0].cancel()
		cancelled[1].cancel()
		group.Wait()
		assert.Equal(t, 4*time.Second, bucket.mustReserve(t).Delay())
		assert.Equal(t, []float64{1, 2, 5}, group.waitForSeconds(t, group.startMany(t, bucket, 3)...))
	})
}

func TestReservationCancelledBehindWaitersIsRefunded(t *testing.T) {
	forEachExhaustedBucket(t, newLimit(1, time.Second), func(t *testing.T, bucket member, group *waiterGroup) {
		first := group.start(t, bucket, 1)
		reservation := bucket.mustReserve(t)
		second := group.start(t, bucket, 1)
		reservation.Cancel()
		reservation.Cancel()
		assert.Equal(t, 3*time.Second, bucket.Peek(1).RetryAfter)
		assert.Equal(t, []float64{1, 2}, group.waitForSeconds(t, first, second))
	})
}

func TestFailedWaiterLeavesUsageAfterLowerBurst(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		for _, cost := range []int{100, 50} { // the first can no longer fit, and the second is cancelled
			m := s.newMember(t, newLimit(1, time.Second).withBurst(100))
			if m.reconfigure == nil {
				return
			}
			require.True(t, m.AllowN(55))
			var group waiterGroup
			w := group.start(t, m, cost)
			require.NoError(t, m.reconfigure(newLimit(1, time.Second).withBurst(60)))
			w.cancel()
			group.Wait()
			require.Error(t, w.err)
			assert.Equal(t, 5, m.Peek(0).Remaining)
		}
	}, token)
}

// forEachPausable runs test on each bucket that has Pause, with a rate of 1 a second and a burst of 10.
func forEachPausable(t *testing.T, test func(*testing.T, member)) {
	t.Helper()
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		if m := s.newMember(t, newLimit(1, time.Second).withBurst(10)); m.pause != nil {
			test(t, m)
		}
	}, token)
}

func TestPauseOutlastsCancelAndRollback(t *testing.T) {
	forEachPausable(t, func(t *testing.T, m member) {
		reservation, err := m.reserve(10, weir.Never)
		require.NoError(t, err)
		m.pause(900 * time.Millisecond)
		reservation.Cancel()
		assert.Equal(t, 900*time.Millisecond, m.Peek(1).RetryAfter)

		synctest.Sleep(time.Minute)
		require.False(t, weir.All(m.Limiter, rejectsAfterCall{weir.All(), func() { m.pause(5 * time.Second) }}).AllowN(10))
		assert.Equal(t, 5*time.Second, m.Peek(1).RetryAfter)
	})
}

func TestPauseKeepsChargeThroughReconfigure(t *testing.T) {
	forEachPausable(t, func(t *testing.T, m member) {
		m.pause(6 * time.Second)
		synctest.Sleep(time.Second)
		m.charge(1000)
		require.NoError(t, m.reconfigure(newLimit(2, time.Second).withBurst(10)))
		assert.Equal(t, 505*time.Second, m.Peek(1).RetryAfter)
	})
}

func TestPauseKeepsUsageThroughZeroRate(t *testing.T) {
	forEachPausable(t, func(t *testing.T, m member) {
		m.pause(5 * time.Second)
		require.NoError(t, m.reconfigure(newLimit(0, time.Second)))
		synctest.Sleep(6 * time.Second)
		require.NoError(t, m.reconfigure(newLimit(1, time.Second).withBurst(10)))
		assert.Equal(t, 1, m.Peek(0).Remaining)
	})
}

func TestAllWaitFailsWhenMemberThatDoesNotDelayItShrinks(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		blocker, other := s.newMember(t, newLimit(5, time.Hour)), s.newMember(t, newLimit(5, time.Hour))
		if other.reconfigure == nil {
			return
		}
		require.True(t, blocker.AllowN(5))
		var group waiterGroup
		w := group.start(t, weir.All(blocker.Limiter, other.Limiter), 5)
		require.NoError(t, other.reconfigure(newLimit(2, time.Hour)))
		group.Wait()
		require.ErrorIs(t, w.err, weir.ErrCost)
		assert.Zero(t, w.elapsed)
	})
}
