package leaky

import (
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/timerwheel"
)

func TestTypesFitTheirSizeClasses(t *testing.T) {
	assert.LessOrEqual(t, unsafe.Sizeof(task{}), uintptr(32))
	assert.LessOrEqual(t, unsafe.Sizeof(taskBlock{}), uintptr(512))
	assert.LessOrEqual(t, unsafe.Sizeof(Bucket{}), uintptr(384))
}

// A manualWheel is a scheduler and a clock for one goroutine.
type manualWheel struct {
	now, timerDeadline time.Duration
	isPassRequested    bool
	nextSkew           time.Duration // how early the next timestamp is
	onStopTimer        func()
}

func (w *manualWheel) readClock() time.Duration {
	now := w.now - w.nextSkew
	w.nextSkew = 0
	return now
}

func (w *manualWheel) dispatchNow(*Bucket) { w.isPassRequested = true }

func (w *manualWheel) stopTimer(*Bucket) {
	w.timerDeadline = weir.Never
	w.onStopTimer()
}

func (w *manualWheel) setTimer(_ *Bucket, delay time.Duration) { w.timerDeadline = w.now + delay }

// dispatchUntil advances the clock to end, and dispatches on time.
func (w *manualWheel) dispatchUntil(b *Bucket, end time.Duration) {
	for w.isPassRequested || w.timerDeadline <= end {
		if !w.isPassRequested {
			w.now = max(w.now, w.timerDeadline)
		}
		w.isPassRequested = false
		b.dispatch()
	}
	w.now = end
}

func newManualBucket(t *testing.T, cfg Config, inline bool) (*Bucket, *manualWheel) {
	var err error
	cfg.Wheel, err = timerwheel.New(timerwheel.Config{Inline: inline})
	require.NoError(t, err)
	w := &manualWheel{timerDeadline: weir.Never, onStopTimer: func() {}}
	source := clock.NewUnorderedForTest(w.readClock, w.readClock)
	return newBucket(cfg, source, w), w
}

func TestDispatchLimitsCatchUpAfterProcessSuspension(t *testing.T) {
	const interval = 10 * time.Millisecond
	b, w := newManualBucket(t, Config{Rate: weir.Every(interval), Capacity: 100}, true)
	var startTimes []time.Duration
	for range 100 {
		_, err := b.Submit(1, func() { startTimes = append(startTimes, w.now) })
		require.NoError(t, err)
	}
	w.dispatchUntil(b, 0)
	w.now = 2 * time.Second
	w.dispatchUntil(b, w.now)
	require.Len(t, startTimes, 1+6, "the first task, and then one task plus 50 ms of load")

	ticket, err := b.Submit(1, func() {})
	require.NoError(t, err)
	assert.Equal(t, 94*interval, ticket.Delay(), "the schedule has shifted")
	w.dispatchUntil(b, time.Hour)
	require.Len(t, startTimes, 100)
	for index, startTime := range startTimes[6:] {
		assert.Equal(t, 2*time.Second+time.Duration(index)*interval, startTime)
	}
}

func TestSubmitIsExactWithEarlyCounter(t *testing.T) {
	for _, capacity := range []int{1, 2} {
		b, w := newManualBucket(t, Config{Rate: weir.PerSecond(1), Capacity: capacity, AfterDrain: true}, true)
		var lastStart time.Duration
		submit := func() error {
			if b.wasBusy.Load() { // the first timestamp is then the counter's
				w.nextSkew = clock.MaxSkew
			}
			_, err := b.Submit(1, func() { lastStart = w.now })
			return err
		}
		for range capacity {
			require.NoError(t, submit())
		}
		w.dispatchUntil(b, time.Second/2)
		require.ErrorIs(t, submit(), weir.ErrFull)
		require.True(t, b.wasBusy.Load())
		w.dispatchUntil(b, time.Second)
		require.NoError(t, submit(), "the load fits by the monotonic clock")

		require.ErrorIs(t, submit(), weir.ErrFull)
		w.dispatchUntil(b, time.Minute)
		require.NoError(t, submit())
		w.dispatchUntil(b, time.Hour)
		assert.Equal(t, time.Minute+time.Second, lastStart, "the counter must not set the schedule")
	}
}

func TestSubmitReportsClosedBeforeFull(t *testing.T) {
	b, _ := newManualBucket(t, Config{Rate: weir.PerSecond(1), Capacity: 1}, true)
	for _, expected := range []error{nil, weir.ErrFull, weir.ErrFull} {
		_, err := b.Submit(1, func() {})
		require.ErrorIs(t, err, expected)
	}
	b.Close()
	_, err := b.Submit(1, func() {})
	require.ErrorIs(t, err, weir.ErrClosed)
}

func TestDispatchRunsBatchDuringFurtherPasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, w := newManualBucket(t, Config{Rate: weir.PerSecond(1), Capacity: 1}, false)
		started := make(chan struct{})
		_, err := b.Submit(1, func() { close(started) })
		require.NoError(t, err)
		w.onStopTimer = func() {
			w.onStopTimer = func() { <-started } // the second pass deadlocks if it delays the task
			b.dispatch()
		}
		b.dispatch()
	})
}

// A concurrent Wait may charge the released TAT at a later timestamp than the caller's.
func TestTryReleaseRereadsClockBeforeDelaying(t *testing.T) {
	b, w := newManualBucket(t, Config{Rate: weir.PerSecond(1), Capacity: 2}, true)
	require.NoError(t, b.Wait(t.Context()))
	w.now = time.Second
	assert.Zero(t, b.tryRelease(1, 0, 0))
}
