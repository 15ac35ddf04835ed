package leaky_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/leaky"
)

func contextWithTimeout(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// contextCancelledAfter returns a context that is cancelled after d, and has no deadline.
func contextCancelledAfter(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(d, cancel)
	return ctx
}

// startCall starts a call, and returns a function that waits for its error.
func startCall(call func() error) func() error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	return func() error { return <-result }
}

func (b *testBucket) submitWait(ctx context.Context, load int) error {
	_, err := b.SubmitWait(ctx, load, b.recordStart)
	return err
}

func TestWaitGainsNoBurstFromIdling(t *testing.T) {
	forEachModeInBubble(t, newConfig(1, 2), func(t *testing.T, b *testBucket) {
		require.NoError(t, b.Wait(t.Context()))
		time.Sleep(4 * time.Second)
		for i := range time.Duration(25) {
			require.NoError(t, b.Wait(t.Context()))
			require.Equal(t, (4+i)*time.Second, b.getElapsed())
		}
	})
}

func TestWaitFailsImmediately(t *testing.T) {
	forEachModeInBubble(t, newConfig(1, 2), func(t *testing.T, b *testBucket) {
		require.ErrorIs(t, b.Wait(contextWithTimeout(t, 0)), context.DeadlineExceeded)
		require.ErrorIs(t, b.submitWait(contextWithTimeout(t, 0), 1), context.DeadlineExceeded)
		require.ErrorIs(t, b.WaitN(t.Context(), 3), weir.ErrCost)
		require.ErrorIs(t, b.submitWait(t.Context(), -1), weir.ErrCost)
		require.NoError(t, b.Wait(t.Context()))
		require.ErrorIs(t, b.Wait(contextWithTimeout(t, 100*ms)), weir.ErrDeadline)
		require.ErrorIs(t, b.submitWait(contextWithTimeout(t, 100*ms), 2), weir.ErrDeadline)
		require.ErrorIs(t, b.WaitN(t.Context(), 2), weir.ErrFull)
		assert.Zero(t, b.getElapsed())
		assert.Equal(t, time.Second, b.requireAccepted(1).Delay(), "no failed call consumed capacity")
	})
}

func TestWaitSucceedsAtDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBucket(t, newConfig(1, 2))
		b.requireAccepted(1)
		for range 50 {
			require.NoError(t, b.Wait(contextWithTimeout(t, time.Second)))
		}
		b.requireAccepted(1)
		for range 50 {
			require.NoError(t, b.submitWait(contextWithTimeout(t, time.Second), 1))
		}
	})
}

func TestWaitRefundsLoadOnCancellation(t *testing.T) {
	forEachModeInBubble(t, newConfig(1, 9), func(t *testing.T, b *testBucket) {
		b.requireAccepted(8)
		wait := startCall(func() error { return b.Wait(contextCancelledAfter(t, time.Second)) })
		assert.Equal(t, 1, b.Len())
		require.ErrorIs(t, wait(), context.Canceled)
		require.ErrorIs(t, b.submitWait(contextCancelledAfter(t, time.Second), 9), context.Canceled)
		assert.Zero(t, b.Len())
		assert.Equal(t, 6*time.Second, b.requireAccepted(1).Delay())
	})
}

func TestSubmitWaitServesInArrivalOrder(t *testing.T) {
	forEachModeInBubble(t, newConfig(1, 3), func(t *testing.T, b *testBucket) {
		b.requireAccepted(3)
		var group sync.WaitGroup
		for _, expected := range []struct {
			load           int
			returns, delay time.Duration
		}{{3, 3, 0}, {1, 4, 2}, {2, 6, 1}} {
			group.Go(func() {
				ticket, err := b.SubmitWait(t.Context(), expected.load, b.recordStart)
				if assert.NoError(t, err) {
					assert.Equal(t, expected.returns*time.Second, b.getElapsed())
					assert.Equal(t, expected.delay*time.Second, ticket.Delay())
				}
			})
			synctest.Wait()
		}
		synctest.Sleep(2 * time.Second)
		b.requireRejected(1, weir.ErrFull)
		group.Wait()
		require.NoError(t, b.Shutdown(t.Context()))
		assert.Equal(t, toSeconds(0, 3, 6, 7), b.takeStartTimes())
	})
}

func TestSubmitWaitBlocksDuringStall(t *testing.T) {
	for _, serial := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			b, release := newStalledBucket(t, 2, serial)
			tickets := []leaky.Ticket{b.requireAccepted(1), b.requireAccepted(1)}
			synctest.Sleep(time.Minute)
			require.ErrorIs(t, b.submitWait(contextCancelledAfter(t, time.Minute), 1), context.Canceled)

			var order []int
			for i := range 4 {
				go func() {
					_, err := b.SubmitWait(t.Context(), 1, func() { order = append(order, i) })
					assert.NoError(t, err)
				}()
				synctest.Sleep(time.Minute)
			}
			assert.Equal(t, 2, b.Len())
			tickets[1].Cancel()
			synctest.Sleep(time.Minute)
			assert.Equal(t, 2, b.Len(), "one task was cancelled, and one was accepted")
			require.NoError(t, b.Reconfigure(newConfig(1, 3)))
			synctest.Sleep(time.Minute)
			assert.Equal(t, 3, b.Len())
			release()
			synctest.Sleep(time.Minute)
			assert.Equal(t, []int{0, 1, 2, 3}, order)
		})
	}
}

func TestSubmitDoesNotOvertakeSubmitWaitDuringStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBucket(t, leaky.Config{Rate: weir.PerSecond(100), Capacity: 1, Serial: true})
		sleepOneSecond := func() { time.Sleep(time.Second) }
		b.submitTask(1, sleepOneSecond)
		synctest.Sleep(20 * ms)
		resubmit := func() {
			defer sleepOneSecond()
			_, err := b.Submit(1, sleepOneSecond)
			assert.ErrorIs(t, err, weir.ErrFull)
		}
		b.submitTask(1, resubmit)
		synctest.Sleep(20 * ms)
		first := startCall(func() error {
			_, err := b.SubmitWait(contextWithTimeout(t, 30*time.Second), 1, resubmit)
			return err
		})
		second := startCall(func() error { return b.submitWait(contextWithTimeout(t, 30*time.Second), 1) })
		require.NoError(t, first())
		assert.Equal(t, time.Second, b.getElapsed())
		require.NoError(t, second())
		assert.Equal(t, 2*time.Second, b.getElapsed())
		synctest.Sleep(time.Minute)
		b.requireAccepted(1)
	})
}

func TestSubmitSucceedsAfterSubmitWaitIsCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, release := newStalledBucket(t, 1, true)
		defer release()
		ticket := b.requireAccepted(1)
		synctest.Sleep(time.Minute)
		first := startCall(func() error { return b.submitWait(contextCancelledAfter(t, 2*time.Minute), 1) })
		require.ErrorIs(t, b.submitWait(contextCancelledAfter(t, time.Minute), 1), context.Canceled)
		require.ErrorIs(t, first(), context.Canceled)
		ticket.Cancel()
		b.requireAccepted(1)
	})
}

// A load of 0 fits before the blocked call ahead of it does.
func TestSubmitWaitKeepsOrderOfMixedLoads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBucket(t, leaky.Config{Rate: weir.PerSecond(1), Capacity: 1, Serial: true})
		b.requireAccepted(1)
		var expected, actual []int
		for i := range 100 {
			ctx := t.Context()
			if i%7 == 3 {
				ctx = contextCancelledAfter(t, ms)
			} else {
				expected = append(expected, i)
			}
			startCall(func() error {
				_, err := b.SubmitWait(ctx, []int{1, 0, 0}[i%3], func() { actual = append(actual, i) })
				return err
			})
		}
		synctest.Sleep(time.Minute)
		assert.Equal(t, expected, actual)
	})
}

func TestReconfigureReschedulesSubmitWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBucket(t, leaky.Config{Rate: weir.PerHour(1), Capacity: 1, Serial: true})
		b.requireAccepted(1)
		first := startCall(func() error { return b.submitWait(t.Context(), 1) })
		require.NoError(t, b.Reconfigure(newConfig(1, 1)))
		_, err := b.SubmitWait(t.Context(), 1, b.recordStart)
		require.NoError(t, err)
		require.NoError(t, first())
		assert.Equal(t, 2*time.Second, b.getElapsed())
		require.NoError(t, b.Shutdown(t.Context()))
		assert.Equal(t, toSeconds(0, 1, 2), b.takeStartTimes())
	})
}

func TestCloseLetsAcceptedTasksRun(t *testing.T) {
	forEachModeInBubble(t, newConfig(1, 3), func(t *testing.T, b *testBucket) {
		b.requireAccepted(1)
		b.requireAccepted(1)
		accepted := startCall(func() error { return b.Wait(t.Context()) })
		blocked := startCall(func() error { return b.submitWait(t.Context(), 1) })
		b.Close()
		b.Close()
		require.ErrorIs(t, blocked(), weir.ErrClosed)
		b.requireRejected(0, weir.ErrClosed)
		require.ErrorIs(t, b.Wait(t.Context()), weir.ErrClosed)
		assert.Zero(t, b.getElapsed())
		require.NoError(t, accepted())
		assert.Equal(t, toSeconds(0, 1), b.takeStartTimes())
		assert.False(t, b.Config().Wheel.Closed())
	})
}

func TestShutdownWaitsForTasksToFinish(t *testing.T) {
	forEachModeInBubble(t, newConfig(1, 3), func(t *testing.T, b *testBucket) {
		b.requireAccepted(1)
		b.submitTask(1, func() { time.Sleep(time.Minute) })
		other := startCall(func() error { return b.Shutdown(t.Context()) })
		require.NoError(t, b.Shutdown(t.Context()))
		require.NoError(t, other())
		assert.Equal(t, 61*time.Second, b.getElapsed())
		require.NoError(t, b.Shutdown(contextWithTimeout(t, 0)))
	})
}

func requireDropped(t *testing.T, err error, dropped int, cause error) {
	t.Helper()
	failure, ok := errors.AsType[*leaky.ShutdownError](err)
	require.True(t, ok, "actual %v", err)
	require.ErrorIs(t, err, cause)
	require.ErrorContains(t, err, cause.Error())
	require.Equal(t, dropped, failure.Dropped)
}

func TestShutdownDropsQueuedTasksOnExpiry(t *testing.T) {
	forEachModeInBubble(t, newConfig(1, 99), func(t *testing.T, b *testBucket) {
		b.submitTask(5, func() { time.Sleep(3 * time.Second) })
		b.requireAccepted(50).Cancel()
		ticket := b.requireAccepted(1)
		wait := startCall(func() error { return b.Wait(t.Context()) })
		requireDropped(t, b.Shutdown(contextWithTimeout(t, time.Second)), 2, context.DeadlineExceeded)
		require.ErrorIs(t, wait(), weir.ErrClosed)
		assert.False(t, ticket.Cancel())
		assert.Zero(t, b.Len())

		requireDropped(t, b.Shutdown(contextWithTimeout(t, time.Second)), 0, context.DeadlineExceeded)
		require.NoError(t, b.Shutdown(t.Context()))
		assert.Equal(t, 3*time.Second, b.getElapsed())
		synctest.Sleep(0)
		assert.Zero(t, b.Config().Wheel.Len())
		synctest.Sleep(time.Hour)
		assert.Empty(t, b.takeStartTimes())
	})
}

func TestWheelCloseDropsTasksAndFailsWaiters(t *testing.T) {
	forEachModeInBubble(t, newConfig(1, 3), func(t *testing.T, b *testBucket) {
		b.requireAccepted(1)
		ticket := b.requireAccepted(1)
		wait := startCall(func() error { return b.Wait(t.Context()) })
		blocked := startCall(func() error { return b.submitWait(t.Context(), 1) })
		b.Config().Wheel.Close()
		require.ErrorIs(t, wait(), weir.ErrClosed)
		require.ErrorIs(t, blocked(), weir.ErrClosed)
		b.requireRejected(0, weir.ErrClosed)
		assert.False(t, ticket.Cancel())
		assert.Zero(t, b.Len())
		requireDropped(t, b.Shutdown(t.Context()), 1, weir.ErrClosed)
		assert.Zero(t, b.getElapsed())
		synctest.Sleep(time.Hour)
		assert.Equal(t, toSeconds(0), b.takeStartTimes())
	})
}

func TestWheelCloseDropsTasksBehindRunningTask(t *testing.T) {
	for _, serial := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			b, release := newStalledBucket(t, 9, serial)
			b.submitTask(1, func() { time.Sleep(time.Minute) })
			b.requireAccepted(1)
			ticket := b.requireAccepted(1)
			wait := startCall(func() error { return b.Wait(t.Context()) })
			synctest.Sleep(time.Minute)
			release()
			synctest.Sleep(time.Second)
			b.Config().Wheel.Close()
			require.ErrorIs(t, wait(), weir.ErrClosed)
			assert.False(t, ticket.Cancel())
			synctest.Sleep(time.Hour)
			assert.Empty(t, b.takeStartTimes())
			requireDropped(t, b.Shutdown(t.Context()), 2, weir.ErrClosed)
		})
	}
}

func TestShutdownWaitsForRunningTasksAfterWheelClose(t *testing.T) {
	forEachModeInBubble(t, newConfig(1, 3), func(t *testing.T, b *testBucket) {
		b.submitTask(1, func() { time.Sleep(time.Minute) })
		synctest.Wait()
		b.Config().Wheel.Close()
		requireDropped(t, b.Shutdown(contextWithTimeout(t, time.Second)), 0, context.DeadlineExceeded)
		require.NoError(t, b.Shutdown(t.Context()))
		assert.Equal(t, time.Minute, b.getElapsed())
	})
}
