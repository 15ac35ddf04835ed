package leaky_test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/leaky"
	"github.com/weir/weir/timerwheel"
)

func TestWaitMovesUpAfterCancellationsInAnyOrder(t *testing.T) {
	for _, isShuffled := range []bool{false, true} {
		forEachModeInBubble(t, newConfig(10, 1000), func(t *testing.T, b *testBucket) {
			require.NoError(t, b.Wait(t.Context()))
			var cancels []func()
			for range 100 {
				ctx, cancel := context.WithCancel(t.Context())
				awaitResult := startCall(func() error { return b.Wait(ctx) })
				cancels = append(cancels, func() {
					cancel()
					require.ErrorIs(t, awaitResult(), context.Canceled)
				})
			}
			awaitQueued := startCall(func() error { return b.Wait(t.Context()) })
			if isShuffled {
				rand.New(rand.NewPCG(1, 1)).Shuffle(len(cancels), func(i, j int) { cancels[i], cancels[j] = cancels[j], cancels[i] })
			}
			for _, cancel := range cancels {
				cancel()
			}
			require.NoError(t, awaitQueued())
			assert.Equal(t, 100*ms, b.getElapsed())
			require.NoError(t, b.Wait(t.Context()))
			assert.Equal(t, 200*ms, b.getElapsed())
		})
	}
}

func TestWaitDeliversRateWhileCallersDisconnect(t *testing.T) {
	for _, afterDrain := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			b := newBucket(t, leaky.Config{Rate: weir.PerSecond(100), Capacity: 200, AfterDrain: afterDrain})
			var (
				secondMinuteCount atomic.Int64
				group             sync.WaitGroup
			)
			for b.getElapsed() < 2*time.Minute {
				ctx := contextCancelledAfter(t, time.Second)
				group.Go(func() {
					if b.Wait(ctx) == nil && b.getElapsed().Truncate(time.Minute) == time.Minute {
						secondMinuteCount.Add(1)
					}
				})
				time.Sleep(time.Second / 150)
			}
			group.Wait()
			assert.InDelta(t, 6000, secondMinuteCount.Load(), 1)
		})
	}
}

func TestReconfigureDrainsWaitersInOrderAtNewRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBucket(t, newConfig(1, 4000))
		require.NoError(t, b.Wait(t.Context()))
		var group sync.WaitGroup
		startWaiter := func(position time.Duration) {
			group.Go(func() {
				err := b.Wait(t.Context())
				if assert.NoError(t, err) {
					assert.Equal(t, position*ms, b.getElapsed())
				}
			})
			synctest.Wait()
		}
		for index := range time.Duration(3000) {
			startWaiter(1 + index)
		}
		require.NoError(t, b.Reconfigure(newConfig(1000, 4000)))
		startWaiter(3001)
		group.Wait()
	})
}

func TestReconfigureToLowerRateKeepsLoad(t *testing.T) {
	forEachModeInBubble(t, newConfig(1000, 1000), func(t *testing.T, b *testBucket) {
		b.requireAccepted(999)
		b.requireAccepted(1)
		synctest.Wait()
		require.NoError(t, b.Reconfigure(newConfig(10, 1000)))
		synctest.Sleep(100*ms - 1)
		b.requireRejected(1, weir.ErrFull)
		synctest.Sleep(1)
		b.requireAccepted(1)
		synctest.Sleep(time.Hour)
		assert.Equal(t, []time.Duration{0, 99_900 * ms, 100 * time.Second}, b.takeStartTimes())
	})
}

func TestReconfigureKeepsProgressOfDrainingTask(t *testing.T) {
	forEachModeInBubble(t, leaky.Config{Rate: weir.PerHour(1), Capacity: 2, AfterDrain: true}, func(t *testing.T, b *testBucket) {
		b.requireAccepted(1)
		b.requireAccepted(1)
		synctest.Sleep(30 * time.Minute)
		require.NoError(t, b.Reconfigure(newConfig(0, 2)))
		synctest.Sleep(30 * time.Minute)
		require.NoError(t, b.Reconfigure(leaky.Config{Rate: weir.PerMinute(1), Capacity: 2}))
		synctest.Sleep(time.Hour)
		assert.Equal(t, toSeconds(3630, 3690), b.takeStartTimes())
	})
}

// The second task counts as draining from its arrival, at each rate in turn, once the first is cancelled.
func TestReconfigureKeepsProgressOfTaskThatMovesUp(t *testing.T) {
	cfg := leaky.Config{Rate: weir.PerSecond(1), Capacity: 100, AfterDrain: true}
	forEachModeInBubble(t, cfg, func(t *testing.T, b *testBucket) {
		first := b.requireAccepted(50)
		synctest.Sleep(time.Second)
		b.requireAccepted(10)
		for _, count := range []int{2, 0, 1} {
			synctest.Sleep(2 * time.Second)
			require.NoError(t, b.Reconfigure(newConfig(count, 100)))
		}
		require.True(t, first.Cancel())
		synctest.Sleep(time.Minute)
		assert.Equal(t, toSeconds(11), b.takeStartTimes())
	})
}

func TestReconfigureKeepsProgressBehindSerialTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBucket(t, leaky.Config{Rate: weir.PerSecond(1), Capacity: 100, AfterDrain: true, Serial: true})
		b.submitTask(1, func() { time.Sleep(800 * ms) })
		b.requireAccepted(1)
		synctest.Sleep(1500 * ms)
		require.NoError(t, b.Reconfigure(newConfig(2, 100)))
		synctest.Sleep(time.Minute)
		assert.Equal(t, 1800*ms, slices.Max(b.takeStartTimes()))
	})
}

func TestReconfigureAccumulatesNoError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := leaky.Config{Rate: weir.Rate{Count: 2, Per: 3}, Capacity: 1 << 20}
		b := newBucket(t, cfg)
		b.requireAccepted(20_000)
		for range 1000 {
			time.Sleep(time.Nanosecond)
			require.NoError(t, b.Reconfigure(cfg))
		}
		assert.InDelta(t, 29_000, b.requireAccepted(1).Delay(), 1)
	})
}

func TestReconfigureKeepsCatchUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wheel, err := timerwheel.New(timerwheel.Config{Tick: 10 * ms})
		require.NoError(t, err)
		b := newBucket(t, leaky.Config{Rate: weir.PerSecond(1000), Capacity: 2000, Wheel: wheel})
		b.submitRepeatedly(1, 2000)
		for index := range 100 {
			synctest.Sleep(5 * ms)
			require.NoError(t, b.Reconfigure(newConfig(1000+index%2, 2000)))
		}
		synctest.Sleep(10 * ms)
		assert.GreaterOrEqual(t, len(b.takeStartTimes()), 500)
	})
}

func TestReconfigureFailsWaitersThatNoLongerFit(t *testing.T) {
	forEachModeInBubble(t, newConfig(1, 10), func(t *testing.T, b *testBucket) {
		b.requireAccepted(2)
		awaitLarge := startCall(func() error { return b.WaitN(t.Context(), 7) })
		awaitSmall := startCall(func() error { return b.Wait(t.Context()) })
		awaitFirstBlocked := startCall(func() error { return b.submitWait(t.Context(), 4) })
		awaitLargeBlocked := startCall(func() error { return b.submitWait(t.Context(), 5) })
		require.NoError(t, b.Reconfigure(newConfig(1, 4)))
		require.ErrorIs(t, awaitLarge(), weir.ErrCost)
		require.ErrorIs(t, awaitLargeBlocked(), weir.ErrCost)
		assert.Zero(t, b.getElapsed())
		require.NoError(t, awaitSmall())
		assert.Equal(t, 2*time.Second, b.getElapsed())
		require.NoError(t, awaitFirstBlocked())
		assert.Equal(t, 3*time.Second, b.getElapsed())
	})
}

func TestDispatchLimitsCatchUpAfterSlowTask(t *testing.T) {
	for _, mode := range []struct{ serial, inline bool }{{true, false}, {false, true}, {true, true}} {
		synctest.Test(t, func(t *testing.T) {
			b := newBucket(t, leaky.Config{Rate: weir.PerSecond(10), Capacity: 100, Serial: mode.serial, Wheel: newWheel(t, mode.inline)})
			b.submitTask(1, func() { time.Sleep(8 * time.Second) })
			require.Equal(t, 99, b.submitRepeatedly(1, 1000))
			synctest.Sleep(7 * time.Second)
			assert.Equal(t, 1, b.submitRepeatedly(1, 1000), "only the first task's load has drained")
			require.NoError(t, b.Shutdown(t.Context()))

			expected := []time.Duration{8 * time.Second}
			for index := range time.Duration(99) {
				expected = append(expected, 8050*ms+index*100*ms)
			}
			assert.Equal(t, expected, b.takeStartTimes())
		})
	}
}

func TestDispatchLimitsCatchUpWhenLateTaskIsSlow(t *testing.T) {
	for _, serial := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			b := newBucket(t, leaky.Config{Rate: weir.PerSecond(100), Capacity: 100, Serial: serial, Wheel: newWheel(t, !serial)})
			for range 2 {
				b.submitTask(1, func() { time.Sleep(time.Second) })
			}
			b.submitRepeatedly(1, 98)
			synctest.Sleep(2*time.Second + 5*ms)
			assert.Len(t, b.takeStartTimes(), 6, "one task plus 50 ms of load")
		})
	}
}

func TestSubmitBoundsQueueBehindSlowTaskAtAnyRate(t *testing.T) {
	for _, rate := range []weir.Rate{weir.PerSecond(1e9), weir.Unlimited} {
		synctest.Test(t, func(t *testing.T) {
			b := newBucket(t, leaky.Config{Rate: rate, Capacity: 10, Serial: true})
			b.submitTask(1, func() { time.Sleep(time.Minute) })
			for range 100 {
				synctest.Sleep(ms)
				b.submitRepeatedly(1, 100)
			}
			assert.Equal(t, 10, b.Len())
			require.NoError(t, b.Shutdown(t.Context()))
		})
	}
}

func TestSubmitAcceptsWhileWheelIsOneTickLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBucket(t, newConfig(1e6, 2))
		b.requireAccepted(1)
		for range 1000 {
			b.requireAccepted(1)
			synctest.Sleep(time.Microsecond)
		}
	})
}

func TestSubmitWaitKeepsRateWhenRetriesAreLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBucket(t, leaky.Config{Rate: weir.PerSecond(100), Capacity: 1, Serial: true})
		b.submitTask(1, func() { time.Sleep(45 * ms) })
		var group sync.WaitGroup
		for range 10 {
			group.Go(func() { assert.NoError(t, b.submitWait(t.Context(), 1)) })
		}
		group.Wait()
		require.NoError(t, b.Shutdown(t.Context()))
		assert.Equal(t, 100*ms, slices.Max(b.takeStartTimes()))
	})
}

func TestSubmitWaitCountsBlockedCallsAheadForDeadline(t *testing.T) {
	forEachModeInBubble(t, newConfig(1, 2), func(t *testing.T, b *testBucket) {
		b.requireAccepted(2)
		awaitFirst := startCall(func() error { return b.submitWait(t.Context(), 2) })
		require.ErrorIs(t, b.submitWait(contextWithTimeout(t, 3*time.Second-1), 1), weir.ErrDeadline)
		assert.Zero(t, b.getElapsed())
		require.NoError(t, b.submitWait(contextWithTimeout(t, 3*time.Second), 1))
		require.NoError(t, awaitFirst())
	})
}

func TestWaitDoesNotOvertakeStalledTasks(t *testing.T) {
	for _, serial := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			b, release := newStalledBucket(t, 5, serial)
			if !serial {
				b.requireAccepted(0)
			}
			time.AfterFunc(time.Minute, release)
			require.NoError(t, b.Wait(t.Context()))
			assert.Equal(t, time.Minute, b.getElapsed())
		})
	}
}

func TestSubmitWaitRetriesAfterCancelOnBlockedWheel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, release := newStalledBucket(t, 1, false)
		defer release()
		ticket := b.requireAccepted(1)
		synctest.Sleep(time.Minute)
		awaitResult := startCall(func() error { return b.submitWait(t.Context(), 1) })
		require.True(t, ticket.Cancel())
		require.NoError(t, awaitResult())
	})
}

func TestWheelCloseFailsSubmitWait(t *testing.T) {
	forEachModeInBubble(t, newConfig(1, 1), func(t *testing.T, b *testBucket) {
		b.requireAccepted(1)
		synctest.Wait()
		awaitFirst := startCall(func() error { return b.submitWait(t.Context(), 1) })
		awaitSecond := startCall(func() error { return b.submitWait(t.Context(), 1) })
		b.Config().Wheel.Close()
		require.ErrorIs(t, awaitFirst(), weir.ErrClosed)
		require.ErrorIs(t, awaitSecond(), weir.ErrClosed)
		assert.Zero(t, b.getElapsed())
	})
}

func TestTicketRetainsNoFunction(t *testing.T) {
	forEachModeInBubble(t, newConfig(1, 9), func(t *testing.T, b *testBucket) {
		submitCapturing := func() (leaky.Ticket, weak.Pointer[[64]byte]) {
			data := new([64]byte)
			return b.submitTask(1, func() { data[0]++ }), weak.Make(data)
		}
		finished, finishedData := submitCapturing()
		cancelled, cancelledData := submitCapturing()
		require.True(t, cancelled.Cancel())
		synctest.Sleep(time.Minute)
		runtime.GC()
		assert.Nil(t, finishedData.Value())
		assert.Nil(t, cancelledData.Value())
		assert.False(t, finished.Cancel())
		assert.False(t, cancelled.Cancel())
	})
}

// At the new rate each task's load is 2^64 units, and takes centuries to drain.
func TestReconfigureSaturatesBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBucket(t, newConfig(1e9, 1<<20))
		var tickets []leaky.Ticket
		for range 12 {
			tickets = append(tickets, b.requireAccepted(1<<10))
		}
		synctest.Wait()
		require.NoError(t, b.Reconfigure(leaky.Config{Rate: weir.Every(1 << 54), Capacity: 20}))
		for _, ticket := range tickets[8:] {
			require.True(t, ticket.Cancel())
		}
		synctest.Sleep(80 * year)
		assert.Len(t, b.takeStartTimes(), 2, "each load saturates at 54 years")
		synctest.Sleep(160 * year)
		b.requireRejected(1, weir.ErrFull)
		require.NoError(t, b.Reconfigure(leaky.Config{Rate: weir.Unlimited, Capacity: 20}))
		require.NoError(t, b.Shutdown(t.Context()))
		assert.Len(t, b.takeStartTimes(), 6)
	})
}

func TestReconfigureLeavesUnusedBucketEmpty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBucket(t, newConfig(1e9, 10))
		require.NoError(t, b.Reconfigure(newConfig(5e8, 10)))
		assert.Zero(t, b.requireAccepted(10).Delay())
	})
}

func TestShutdownStopsTimerOfDroppedTasks(t *testing.T) {
	forEachModeInBubble(t, newConfig(1, 2), func(t *testing.T, b *testBucket) {
		b.submitRepeatedly(1, 2)
		requireDropped(t, b.Shutdown(contextWithTimeout(t, ms)), 1, context.DeadlineExceeded)
		synctest.Wait()
		assert.Zero(t, b.Config().Wheel.Len())
	})
}

func TestWaitFailsWithErrClosedIfCountedAsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, release := newStalledBucket(t, 1, true)
		defer release()
		ctx, cancel := context.WithCancel(t.Context())
		awaitResult := startCall(func() error { return b.Wait(ctx) })
		cancel()
		synctest.Wait()
		requireDropped(t, b.Shutdown(ctx), 1, context.Canceled)
		require.ErrorIs(t, awaitResult(), weir.ErrClosed)
	})
}

func TestDispatchYieldsInlineWheel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wheel := newWheel(t, true)
		b := newBucket(t, leaky.Config{Rate: weir.PerSecond(1000), Capacity: 1000, AfterDrain: true, Wheel: wheel})
		for range 1000 {
			b.submitTask(1, func() { time.Sleep(2 * ms) })
		}
		_, err := wheel.AfterFunc(10*ms, b.recordStart)
		require.NoError(t, err)
		require.NoError(t, b.Shutdown(t.Context()))
		synctest.Wait()
		assert.Equal(t, 2*time.Second, b.getElapsed().Truncate(time.Second))
		assert.Less(t, slices.Max(b.takeStartTimes()), time.Second)
	})
}
