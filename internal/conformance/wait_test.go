package conformance

import (
	"context"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

// forEachLimiterInBubble is forEachLimiter, on the time of a synctest bubble.
func forEachLimiterInBubble(t *testing.T, from []fixture, test func(*testing.T, fixture), only ...algorithm) {
	t.Helper()
	forEachLimiter(t, from, func(t *testing.T, s fixture) {
		synctest.Test(t, func(t *testing.T) { test(t, s) })
	}, only...)
}

// A waiter is a call to WaitN in progress. Its fields are set once it returns.
type waiter struct {
	elapsed time.Duration
	err     error
	cancel  func()
}

type waiterGroup struct{ sync.WaitGroup }

// start starts a waiter, and returns once it is queued or has finished.
func (group *waiterGroup) start(t *testing.T, limiter weir.Limiter, n int) *waiter {
	ctx, cancel := context.WithCancel(t.Context())
	w, start := &waiter{cancel: cancel}, time.Now()
	group.Go(func() {
		w.err = limiter.WaitN(ctx, n)
		w.elapsed = time.Since(start)
	})
	synctest.Wait()
	return w
}

func TestWaitLimitsAfterIdlePeriod(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		limiter, start := s.newLimiter(t, newLimit(1, time.Second).withBurst(2)), time.Now()
		require.NoError(t, limiter.Wait(t.Context()))
		synctest.Sleep(4 * time.Second)
		for i := range 25 {
			require.NoError(t, limiter.Wait(t.Context()))
			assert.Equal(t, time.Duration(max(4, 3+i))*time.Second, time.Since(start))
		}
	}, token)
}

func TestWaitFailsImmediatelyWhenDeadlineIsTooNear(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		limiter, start := s.newLimiter(t, newLimit(1, time.Second)), time.Now()
		require.True(t, limiter.Allow())
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		err := limiter.Wait(ctx)
		require.ErrorIs(t, err, weir.ErrDeadline)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Zero(t, time.Since(start))
		synctest.Sleep(time.Second)
		assert.True(t, limiter.Allow())
	})
}

func TestWaitSucceedsExactlyAtDeadline(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		limiter := s.newLimiter(t, newLimit(1, time.Second))
		for range 20 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			require.NoError(t, limiter.Wait(ctx))
			cancel()
		}
	})
}

func TestWaitWithDoneContextAcquiresNothing(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		limiter := s.newLimiter(t, newLimit(1, time.Second))
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, limiter.Wait(ctx), context.Canceled)
		assert.True(t, limiter.Allow())
	})
}

func TestWaitWakesOnlyHeadOfQueue(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		clockReads, start := 0, time.Now()
		var mu sync.Mutex
		limiter, err := s.single(newLimit(2, time.Second), func() time.Duration {
			mu.Lock()
			defer mu.Unlock()
			clockReads++
			return time.Since(start)
		})
		require.NoError(t, err)
		var group waiterGroup
		waiters := make([]*waiter, 100)
		for i := range waiters {
			waiters[i] = group.start(t, limiter, 1)
		}
		group.Wait()
		for i, w := range waiters {
			require.NoError(t, w.err)
			assert.Equal(t, time.Duration(i/2)*time.Second, w.elapsed)
		}
		assert.Less(t, clockReads, 3*len(waiters), "a waiter reads the clock on arrival, as the head, and after its timer")
	}, windows...)
}

func TestWaitDoesNotStarveLargeCost(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		limiter := s.newLimiter(t, newLimit(4, 4*time.Second))
		require.True(t, limiter.AllowN(3))
		var group waiterGroup
		large, small, free := group.start(t, limiter, 4), group.start(t, limiter, 1), group.start(t, limiter, 0)
		group.Wait()
		assert.Less(t, large.elapsed, small.elapsed)
		assert.Zero(t, free.elapsed)
	})
}

func TestWaitCancellationFreesQueuePosition(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		limiter := s.newLimiter(t, newLimit(1, time.Second))
		require.True(t, limiter.Allow())
		var group waiterGroup
		first, second := group.start(t, limiter, 1), group.start(t, limiter, 1)
		for _, w := range []*waiter{second, first} {
			w.cancel()
			synctest.Wait()
			require.ErrorIs(t, w.err, context.Canceled)
		}
		third := group.start(t, limiter, 1)
		group.Wait()
		assert.Equal(t, time.Second, third.elapsed)
	})
}

func TestWaitQueueAdvancesWhenHeadIsCancelled(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		limiter := s.newLimiter(t, newLimit(2, time.Second))
		require.True(t, limiter.Allow())
		var group waiterGroup
		head, next := group.start(t, limiter, 2), group.start(t, limiter, 1)
		synctest.Sleep(time.Millisecond)
		head.cancel()
		group.Wait()
		assert.Equal(t, time.Millisecond, next.elapsed)
	})
}

func TestAllowDoesNotOvertakeBucketWaiter(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		limiter := s.newLimiter(t, newLimit(2, 2*time.Second))
		require.True(t, limiter.AllowN(2))
		var group waiterGroup
		w := group.start(t, limiter, 2)
		synctest.Sleep(time.Second)
		assert.False(t, limiter.Allow())
		group.Wait()
		assert.Equal(t, 2*time.Second, w.elapsed)
	}, token)
}

func TestReconfigureReschedulesAndFailsWaiters(t *testing.T) {
	forEachLimiterInBubble(t, exactFixtures, func(t *testing.T, s fixture) {
		limiter := s.newLimiter(t, newLimit(2, time.Hour))
		require.True(t, limiter.AllowN(2))
		var group waiterGroup
		small, large := group.start(t, limiter, 1), group.start(t, limiter, 2)
		reconfigure(t, limiter, newLimit(3, time.Hour))
		synctest.Wait()
		reconfigure(t, limiter, newLimit(1, time.Hour))
		group.Wait()
		require.NoError(t, small.err)
		require.ErrorIs(t, large.err, weir.ErrCost)
		assert.Zero(t, small.elapsed+large.elapsed)
	})
}

func TestResetReschedulesOnlyItsKey(t *testing.T) {
	forEachLimiterInBubble(t, keyedFixtures, func(t *testing.T, s fixture) {
		limiter, err := s.keyed(newLimit(1, time.Hour), nil, 10)
		require.NoError(t, err)
		require.True(t, limiter.Allow("a"))
		var group waiterGroup
		a, b := group.start(t, boundKey{limiter, "a"}, 1), group.start(t, boundKey{limiter, "b"}, 1)
		synctest.Sleep(time.Minute)
		limiter.Reset("a")
		group.Wait()
		assert.Equal(t, time.Minute, a.elapsed)
		assert.Zero(t, b.elapsed)
	})
}

func TestWaitCancellationInOverflowLeavesNoDebt(t *testing.T) {
	forEachLimiterInBubble(t, keyedFixtures, func(t *testing.T, s fixture) {
		limiter, err := s.keyed(newLimit(5, time.Second), nil, 10)
		require.NoError(t, err)
		floodKeys(limiter)
		var group waiterGroup
		for range 100 {
			group.start(t, boundKey{limiter, "late"}, 1).cancel()
			group.Wait()
		}
		synctest.Sleep(time.Second)
		assert.True(t, limiter.AllowN("new", 5))
	})
}

func TestWaitCancellationAfterResetIsNotRefundedTwice(t *testing.T) {
	forEachLimiterInBubble(t, keyedFixtures, func(t *testing.T, s fixture) {
		limiter, err := s.keyed(newLimit(2, time.Hour), nil, 10)
		require.NoError(t, err)
		require.True(t, limiter.AllowN("key", 2))
		var group waiterGroup
		first, second := group.start(t, boundKey{limiter, "key"}, 2), group.start(t, boundKey{limiter, "key"}, 2)
		limiter.Reset("key")
		require.False(t, limiter.Allow("key"), "the tokens belong to the first waiter")
		second.cancel()
		group.Wait()
		require.NoError(t, first.err)
		assert.Equal(t, 30*time.Minute, limiter.Peek("key", 1).RetryAfter)
	}, token)
}

func TestWaitCancellationInAnyOrderConsumesNothing(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		for _, isShuffled := range []bool{false, true} {
			limiter := s.newLimiter(t, newLimit(1, 100*time.Millisecond))
			require.True(t, limiter.Allow())
			var group waiterGroup
			waiters := group.startMany(t, limiter, 100)
			if isShuffled {
				rand.New(rand.NewPCG(1, 2)).Shuffle(len(waiters), reflect.Swapper(waiters))
			}
			for _, w := range waiters {
				w.cancel()
				synctest.Wait()
				require.ErrorIs(t, w.err, context.Canceled)
			}
			last := group.start(t, limiter, 1)
			group.Wait()
			assert.Equal(t, 100*time.Millisecond, last.elapsed)
		}
	})
}

// startMany starts count waiters of cost 1, in order.
func (group *waiterGroup) startMany(t *testing.T, limiter weir.Limiter, count int) (waiters []*waiter) {
	for range count {
		waiters = append(waiters, group.start(t, limiter, 1))
	}
	return waiters
}

func TestWaitDeliversRateUnderOverloadWithCancellation(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		limiter, start := s.newLimiter(t, newLimit(100, time.Second)), time.Now()
		var (
			callers        sync.WaitGroup
			inSecondMinute atomic.Int64
		)
		for time.Since(start) < 2*time.Minute {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Second, cancel)
			callers.Go(func() {
				if limiter.Wait(ctx) == nil && time.Since(start)/time.Minute == 1 {
					inSecondMinute.Add(1)
				}
			})
			time.Sleep(time.Second / 150)
		}
		callers.Wait()
		assert.InDelta(t, 6000, inSecondMinute.Load(), 1)
	})
}

// Go's timers ignore a suspend, which a calendar window's clock does not.
func TestWaitNoticesClockStepDuringLongDelay(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		var now atomic.Int64
		limiter, err := s.single(newLimit(1, 24*time.Hour), func() time.Duration { return time.Duration(now.Load()) })
		require.NoError(t, err)
		for _, route := range []weir.Limiter{limiter, weir.All(limiter)} {
			limiter.Allow()
			time.AfterFunc(time.Second, func() { now.Add(int64(24 * time.Hour)) })
			var group waiterGroup
			assert.Less(t, group.waitForSeconds(t, group.start(t, route, 1))[0], 120.0)
		}
	}, fixed)
}

func TestWaitersWithOneContextAreCancelledTogether(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		limiter := s.newLimiter(t, newLimit(1, time.Second))
		require.True(t, limiter.Allow())
		ctx, cancel := context.WithCancel(t.Context())
		var (
			group       waiterGroup
			others      []*waiter
			servedCount atomic.Int64
		)
		for i := range 20 {
			group.Go(func() {
				if limiter.Wait(ctx) == nil {
					servedCount.Add(1)
				}
			})
			synctest.Wait()
			if i%10 == 9 {
				others = append(others, group.start(t, limiter, 1))
			}
		}
		time.AfterFunc(3500*time.Millisecond, cancel)
		assert.Equal(t, []float64{4, 5}, group.waitForSeconds(t, others...))
		assert.EqualValues(t, 3, servedCount.Load())
	})
}

func TestWaitCountsBucketWaitersAheadForDeadline(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		limiter, start := s.newMember(t, newLimit(1, time.Second)), time.Now()
		var group waiterGroup
		group.startMany(t, limiter, 5)
		ctx, cancel := context.WithTimeout(t.Context(), 4500*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, limiter.Wait(ctx), weir.ErrDeadline)
		require.ErrorIs(t, weir.All(limiter.Limiter).Wait(ctx), weir.ErrDeadline)
		assert.Zero(t, time.Since(start))
		group.Wait()
	}, token)
}

// Exactness over many waiters shows that the queue adds no rounding of its own.
func TestWaitKeepsFractionalSchedule(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		var group waiterGroup
		waiters := group.startMany(t, s.newLimiter(t, newLimit(3, time.Second).withBurst(1)), 301)
		group.Wait()
		assert.Equal(t, 100*time.Second, waiters[300].elapsed)
	}, token)
}

func TestWaitSleepsOnGoTimersWithStoppedClock(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		limiter, _ := s.newWithManualClock(t, newLimit(1, time.Second))
		var group waiterGroup
		waiters := group.startMany(t, limiter, 4)
		group.Wait()
		for i, w := range waiters {
			assert.Equal(t, time.Duration(i)*time.Second, w.elapsed)
		}
	}, token)
}

// A jump of the limiter's clock is what a waiter sees when its timer is late.
func TestWaitLimitsCatchUpAfterStall(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		for stall, expectedBatch := range map[time.Duration]int{30 * time.Millisecond: 4, 2 * time.Second: 6, time.Hour: 6} {
			var offset atomic.Int64
			start := time.Now()
			limiter, err := s.single(newLimit(100, time.Second).withBurst(1), func() time.Duration {
				return time.Since(start) + time.Duration(offset.Load())
			})
			require.NoError(t, err)
			require.True(t, limiter.Allow())
			var group waiterGroup
			waiters := group.startMany(t, limiter, 100)
			offset.Store(int64(stall))
			if limiter.Allow() {
				expectedBatch--
			}
			group.Wait()
			for i, w := range waiters {
				expected := time.Duration(max(1, i+2-expectedBatch)) * 10 * time.Millisecond
				require.InDelta(t, expected, w.elapsed, float64(10*time.Millisecond), "stall %v, waiter %d", stall, i)
			}
			batch := slices.IndexFunc(waiters, func(w *waiter) bool { return w.elapsed > 10*time.Millisecond })
			assert.LessOrEqual(t, batch, 6, "Burst plus 50 ms of Rate")
			assert.GreaterOrEqual(t, batch, expectedBatch)
		}
	}, token)
}
