package conformance

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
)

// startWaitLoop calls WaitN until the returned function is called, which returns the
// number of calls served.
func startWaitLoop(t *testing.T, limiter weir.Limiter, n int) (stop func() int) {
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan int, 1)
	go func() {
		servedCount := 0
		for limiter.WaitN(ctx, n) == nil {
			servedCount++
		}
		result <- servedCount
	}()
	synctest.Wait()
	return func() int {
		cancel()
		return <-result
	}
}

// measureWait returns how long a successful WaitN takes, and fails after an hour.
func measureWait(t *testing.T, limiter weir.Limiter, n int) time.Duration {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	start := time.Now()
	require.NoError(t, limiter.WaitN(ctx, n))
	return time.Since(start)
}

func (s fixture) newAmpleLimiter(t *testing.T) weir.Limiter {
	t.Helper()
	return s.newMember(t, newLimit(10_000, time.Second)).Limiter
}

func TestAllWaitServesEveryStreamOnSharedLimit(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		shared := s.newMember(t, newLimit(1000, time.Second)).Limiter
		var stops []func() int
		for i := range 20 {
			own := s.newMember(t, newLimit(200, time.Second)).Limiter
			stops = append(stops, startWaitLoop(t, weir.All(own, shared), 8+i%2*120))
		}
		synctest.Sleep(30 * time.Second)
		total := 0
		for i, stop := range stops {
			servedCount := stop()
			assert.GreaterOrEqual(t, servedCount, 15, "stream %d", i)
			total += servedCount * (8 + i%2*120)
		}
		assert.Greater(t, total, 30*(1000-128), "a window may be short of one cost")
	})
}

func TestAllWaitTakesTurnAmongDirectWaiters(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		global := s.newMember(t, newLimit(1, time.Second)).Limiter
		defer startWaitLoop(t, global, 1)()
		defer startWaitLoop(t, global, 1)()
		assert.Equal(t, 3*time.Second, measureWait(t, weir.All(global, s.newAmpleLimiter(t)), 1))
	})
}

func TestAllWaitIsNotStarvedBetweenBusyMembers(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		var members []weir.Limiter
		for _, interval := range []time.Duration{700 * time.Millisecond, time.Second, 1300 * time.Millisecond} {
			busy := s.newMember(t, newLimit(1, interval)).Limiter
			defer startWaitLoop(t, busy, 1)()
			defer startWaitLoop(t, busy, 1)()
			members = append(members, busy)
		}
		for range 20 {
			assert.Less(t, measureWait(t, weir.All(members[0], weir.All(members[1:]...)), 1), 15*time.Second)
		}
	})
}

func TestAllWaitIsNotStarvedByAllowOnBuckets(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		first, second := s.newMember(t, newLimit(4, 3*time.Second)), s.newMember(t, newLimit(4, 7*time.Second))
		var (
			poller sync.WaitGroup
			isDone atomic.Bool
		)
		poller.Go(func() {
			for ; !isDone.Load(); time.Sleep(10 * time.Millisecond) {
				countAdmitted(first, 4)
				countAdmitted(second, 4)
			}
		})
		defer poller.Wait()
		defer isDone.Store(true)
		synctest.Wait()
		assert.Less(t, measureWait(t, weir.All(first.Limiter, second.Limiter), 4), 30*time.Second)
	}, token)
}

func TestAllKeyedWaitDoesNotStarveLargerCost(t *testing.T) {
	forEachLimiterInBubble(t, keyedFixtures, func(t *testing.T, s fixture) {
		perKey, err := s.keyed(newLimit(100, time.Second), nil, 10)
		require.NoError(t, err)
		limiter := weir.AllKeyed(perKey, weir.AnyKey[string](s.newMember(t, newLimit(2, time.Second)).Limiter))
		defer startWaitLoop(t, weir.BindKey(limiter, "small"), 1)()
		assert.LessOrEqual(t, measureWait(t, weir.BindKey(limiter, "large"), 2), 2*time.Second)
	})
}

func TestAllKeyedWaitBlockedByOwnKeyDoesNotBlockOthers(t *testing.T) {
	forEachLimiterInBubble(t, keyedFixtures, func(t *testing.T, s fixture) {
		perKey, err := s.keyed(newLimit(1, 90*time.Second), nil, 1000)
		require.NoError(t, err)
		global := s.newMember(t, newLimit(1, time.Second)).Limiter
		require.True(t, global.Allow())
		limiter := weir.AllKeyed(perKey, weir.AnyKey[string](global))
		defer startWaitLoop(t, weir.BindKey[string](perKey, "contended"), 1)()
		var group waiterGroup
		waiters := append(group.startMany(t, weir.BindKey(limiter, "busy"), 5), group.startMany(t, weir.BindKey(limiter, "contended"), 2)...)
		for i := range 600 {
			require.LessOrEqual(t, measureWait(t, weir.BindKey(limiter, strconv.Itoa(i)), 1), 3*time.Second)
		}
		assert.IsIncreasing(t, group.waitForSeconds(t, waiters...)[:5])
	})
}

func TestAllKeyedWaitMakesFewDecisionsAmongManyKeys(t *testing.T) {
	forEachLimiterInBubble(t, singleFixtures, func(t *testing.T, s fixture) {
		const keyCount = 2000
		perKey, err := keyedFixtures[s.algorithm].keyed(newLimit(100, time.Second), nil, keyCount)
		require.NoError(t, err)
		var clockReads atomic.Int64
		start := time.Now()
		global, err := s.single(newLimit(1, time.Millisecond), func() time.Duration {
			clockReads.Add(1)
			return time.Since(start)
		})
		require.NoError(t, err)
		limiter := weir.AllKeyed(perKey, weir.AnyKey[string](global))
		var (
			group   waiterGroup
			waiters []*waiter
		)
		for key := range keyCount {
			waiters = append(waiters, group.start(t, weir.BindKey(limiter, strconv.Itoa(key)), 1))
		}
		assert.IsIncreasing(t, group.waitForSeconds(t, waiters...))
		assert.Equal(t, (keyCount-1)*time.Millisecond, time.Since(start))
		assert.Less(t, clockReads.Load(), int64(10*keyCount))
	})
}

func TestAllWaitIsRescheduledByReset(t *testing.T) {
	forEachLimiterInBubble(t, keyedFixtures, func(t *testing.T, s fixture) {
		hourly := s.newMember(t, newLimit(1, time.Hour))
		require.True(t, hourly.Allow())
		time.AfterFunc(time.Second, hourly.reset)
		assert.Equal(t, time.Second, measureWait(t, weir.All(s.newAmpleLimiter(t), hourly.Limiter), 1))
	})
}

func TestAllWaitFailureLeavesNoMemberCharged(t *testing.T) {
	forEachLimiterInBubble(t, exactFixtures, func(t *testing.T, s fixture) {
		free, exhausted := s.newMember(t, newLimit(2, time.Hour)), s.newMember(t, newLimit(2, time.Hour))
		require.True(t, exhausted.AllowN(2))
		limiter, before := weir.All(free.Limiter, exhausted.Limiter), exhausted.Peek(1)
		var group waiterGroup
		cancelled, tooLarge := group.start(t, limiter, 1), group.start(t, limiter, 2)
		cancelled.cancel()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, limiter.Wait(ctx), weir.ErrDeadline)
		require.ErrorIs(t, limiter.WaitN(ctx, 3), weir.ErrCost)
		require.ErrorIs(t, weir.All(free.Limiter, free.Limiter).WaitN(ctx, 2), weir.ErrCost)
		require.NoError(t, limiter.WaitN(ctx, 0))
		tooLarge.cancel()
		group.Wait()
		assert.Equal(t, 2, free.Peek(0).Remaining)
		assert.Equal(t, before, exhausted.Peek(1))

		tooLarge = group.start(t, limiter, 2)
		require.NoError(t, exhausted.reconfigure(newLimit(1, time.Hour)))
		group.Wait()
		require.ErrorIs(t, tooLarge.err, weir.ErrCost)
		assert.Zero(t, tooLarge.elapsed)
	})
}

// All the waiters of one key queue at the shared limit, but its own lets only one of them through.
func TestAllKeyedWaitCountsOnlyItsOwnKeyForDeadline(t *testing.T) {
	forEachLimiterInBubble(t, keyedFixtures, func(t *testing.T, s fixture) {
		users, err := s.keyed(newLimit(1, time.Minute), nil, 10)
		require.NoError(t, err)
		global, err := atomicbucket.New(atomicbucket.Config{Rate: weir.PerSecond(10), Burst: 1})
		require.NoError(t, err)
		require.True(t, global.Allow())
		limiter, start := weir.AllKeyed(users, weir.AnyKey[string](global)), time.Now()
		var group waiterGroup
		for range 50 {
			group.start(t, weir.BindKey(limiter, "busy"), 1)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, limiter.Wait(ctx, "busy"), weir.ErrDeadline)
		require.NoError(t, limiter.Wait(ctx, "other"))
		assert.Equal(t, 200*time.Millisecond, time.Since(start))
	})
}

// The waiters that their own key will delay must not delay a reservation on the shared limit.
func TestReservationIgnoresWaitersThatAnotherLimitDelays(t *testing.T) {
	forEachLimiterInBubble(t, keyedFixtures, func(t *testing.T, s fixture) {
		for perKey, expectedDelay := range map[int]time.Duration{1: 200 * time.Millisecond, 5: 600 * time.Millisecond, 50: 5100 * time.Millisecond} {
			users, err := s.keyed(newLimit(perKey, time.Hour), nil, 10)
			require.NoError(t, err)
			global, err := atomicbucket.New(atomicbucket.Config{Rate: weir.PerSecond(10), Burst: 1})
			require.NoError(t, err)
			require.True(t, global.Allow())
			limiter := weir.BindKey(weir.AllKeyed(users, weir.AnyKey[string](global)), "busy")
			var group waiterGroup
			for range 50 {
				group.start(t, limiter, 1)
			}
			reservation, err := global.Reserve(1, weir.Never)
			require.NoError(t, err)
			assert.Equal(t, expectedDelay, reservation.Delay(), "%d per key", perKey)
		}
	})
}

// startWaitLoops is startWaitLoop for several goroutines with a cost of 1.
func startWaitLoops(t *testing.T, limiter weir.Limiter, goroutineCount int) (stop func() int) {
	stops := make([]func() int, goroutineCount)
	for i := range stops {
		stops[i] = startWaitLoop(t, limiter, 1)
	}
	return func() (servedCount int) {
		for _, stop := range stops {
			servedCount += stop()
		}
		return servedCount
	}
}

// The members' windows are out of phase, so a waiter must hold its cost at one for the other.
func TestHeldCostLeavesRestOfRateToLaterWaiters(t *testing.T) {
	const seconds = 20
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		first := s.newMember(t, newLimit(200, time.Second)).Limiter
		stopFirst := startWaitLoops(t, first, 3)
		synctest.Sleep(430 * time.Millisecond)
		second := s.newMember(t, newLimit(300, time.Second)).Limiter
		stopSecond, stopBoth := startWaitLoops(t, second, 3), startWaitLoops(t, weir.All(first, second), 4)
		synctest.Sleep(seconds * time.Second)
		firstCount, secondCount, bothCount := stopFirst(), stopSecond(), stopBoth()
		assert.GreaterOrEqual(t, bothCount, seconds)
		// The initial quota counts too.
		assert.GreaterOrEqual(t, firstCount+bothCount, (seconds+1)*200*99/100)
		assert.GreaterOrEqual(t, secondCount+bothCount, (seconds+1)*300*99/100)
	})
}

func TestManyAllWaitersTakeTheirTurnsBetweenBusyMembers(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		bucket := singleFixtures[token].newLimiter(t, newLimit(200, time.Second).withBurst(20))
		other := s.newMember(t, newLimit(300, time.Second)).Limiter
		defer startWaitLoops(t, bucket, 3)()
		defer startWaitLoops(t, other, 3)()
		synctest.Sleep(250 * time.Millisecond)
		var group waiterGroup
		start := time.Now()
		group.startMany(t, weir.All(bucket, other), 150)
		group.Wait()
		assert.Less(t, time.Since(start), 5*time.Second)
	})
}

// At some of these times the waiter holds its cost at the shared bucket.
func TestHoldEndsWhenOtherMemberIsPausedOrCharged(t *testing.T) {
	for name, delayKey := range map[string]func(member){
		"Pause":  func(own member) { own.pause(time.Hour) },
		"Charge": func(own member) { own.charge(36_000) },
	} {
		for step := range 100 {
			synctest.Test(t, func(t *testing.T) {
				own := keyedFixtures[token].newMember(t, newLimit(10, time.Second).withBurst(1))
				shared := singleFixtures[token].newLimiter(t, newLimit(7, time.Second).withBurst(1))
				stopOwn, stopShared := startWaitLoop(t, own.Limiter, 1), startWaitLoop(t, shared, 1)
				defer startWaitLoop(t, weir.All(own.Limiter, shared), 1)()
				synctest.Sleep(time.Duration(step) * 13 * time.Millisecond)
				delayKey(own)
				stopOwn()
				stopShared()
				synctest.Sleep(2 * time.Second)
				assert.True(t, shared.Allow(), "%s at step %d", name, step)
			})
		}
	}
}

func TestDeferredWaiterMovesUpAfterCancellation(t *testing.T) {
	forEachExhaustedBucket(t, newLimit(1, time.Second), func(t *testing.T, global member, group *waiterGroup) {
		limiter := weir.All(global.Limiter, singleFixtures[token].newLimiter(t, newLimit(1, time.Hour)))
		group.start(t, global, 1)
		cancelled, deferred := group.start(t, limiter, 1), group.start(t, limiter, 1)
		cancelled.cancel()
		synctest.Wait()
		reservation, err := global.reserve(1, weir.Never)
		require.NoError(t, err)
		assert.Equal(t, 3*time.Second, reservation.Delay())
		assert.Equal(t, []float64{2}, group.waitForSeconds(t, deferred))
	})
}

func TestAllWaitIdlesSaturatedMemberOnlyAtSmallBurst(t *testing.T) {
	for burst, minShare := range map[int]float64{1: 0.85, 0: 0.99} {
		synctest.Test(t, func(t *testing.T) {
			first, err := atomicbucket.New(atomicbucket.Config{Rate: weir.PerSecond(10), Burst: burst})
			require.NoError(t, err)
			second, err := atomicbucket.New(atomicbucket.Config{Rate: weir.PerSecond(7), Burst: burst})
			require.NoError(t, err)
			stopFirst, stopSecond, stopBoth := startWaitLoop(t, first, 1), startWaitLoop(t, second, 1), startWaitLoop(t, weir.All(first, second), 1)
			synctest.Sleep(100 * time.Second)
			stopFirst()
			secondCount, bothCount := stopSecond(), stopBoth()
			assert.Greater(t, bothCount, 100)
			assert.GreaterOrEqual(t, float64(secondCount+bothCount), minShare*700, "burst %d", burst)
		})
	}
}

// A countingContext counts the calls of Err, which each attempt of a waiter makes.
type countingContext struct {
	context.Context //nolint:containedctx // it is a context
	callCount       *atomic.Int64
}

func (c countingContext) Err() error {
	c.callCount.Add(1)
	return c.Context.Err()
}

// The limit that delays the oldest waiter changes about every second, and the others must not all follow it.
func TestAllWaitWorkDoesNotGrowWithWaiterCount(t *testing.T) {
	forEachLimiterInBubble(t, singleFixtures, func(t *testing.T, s fixture) {
		const waiterCount = 1500
		first, second := s.newLimiter(t, newLimit(20, time.Second)), singleFixtures[log].newLimiter(t, newLimit(20, time.Second))
		var (
			callCount atomic.Int64
			group     sync.WaitGroup
			random    = rand.New(rand.NewPCG(1, 1))
			seconds   = make([]float64, waiterCount)
			start     = time.Now()
		)
		for i := range waiterCount {
			secondCost := 1 + random.IntN(5)
			limiter, n := weir.All(first, weir.MapCost(second, func(int) int { return secondCost })), 1+random.IntN(5)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if i%5 == 0 {
				defer time.AfterFunc(time.Duration(random.Int64N(int64(200*time.Second))), cancel).Stop()
			}
			group.Go(func() {
				if limiter.WaitN(countingContext{ctx, &callCount}, n) == nil {
					seconds[i] = time.Since(start).Seconds()
				}
			})
			synctest.Wait()
		}
		group.Wait()
		served := slices.DeleteFunc(seconds, func(elapsed float64) bool { return elapsed == 0 })
		assert.Greater(t, len(served), waiterCount*3/4)
		assert.IsNonDecreasing(t, served)
		assert.Less(t, callCount.Load(), int64(40*waiterCount))
	})
}

// Each bucket has a backlog of reservations that is longer than a first hold.
func TestAllWaitIsNotStarvedByReservations(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		var (
			group   sync.WaitGroup
			buckets []weir.Limiter
		)
		for _, count := range []int{10, 7} {
			bucket := singleFixtures[token].newMember(t, newLimit(count, time.Second).withBurst(1))
			buckets = append(buckets, bucket.Limiter)
			for range 20 {
				group.Go(func() {
					for ctx.Err() == nil {
						reservation, err := bucket.reserve(1, weir.Never)
						if err != nil {
							t.Errorf("Reserve failed: %v", err)
							return
						}
						time.Sleep(reservation.Delay())
					}
				})
			}
		}
		synctest.Sleep(time.Second)
		defer group.Wait()
		defer cancel()
		assert.Less(t, measureWait(t, weir.All(buckets...), 1), time.Minute)
	})
}
