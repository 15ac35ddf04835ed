package leaky

import (
	"sync"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/timerwheel"
)

// A scheduler calls Bucket.dispatch. The model checker replaces the wheel through it.
type scheduler interface {
	// dispatchNow schedules one call as soon as possible. Any goroutine may use it.
	dispatchNow(b *Bucket)
	// setTimer schedules a call after delay, and stopTimer cancels it. Each replaces
	// the previous timer, and requires the combiner lock.
	setTimer(b *Bucket, delay time.Duration)
	stopTimer(b *Bucket)
}

// A wheelScheduler ignores the wheel's errors. The only one is that the wheel is
// closed, which drops the tasks.
type wheelScheduler struct{}

func (wheelScheduler) dispatchNow(b *Bucket) { _, _ = b.wheel.AfterFunc(0, b.dispatch) }
func (wheelScheduler) stopTimer(b *Bucket)   { b.timer.Stop() }

func (wheelScheduler) setTimer(b *Bucket, delay time.Duration) {
	if b.timer == nil {
		b.timer, _ = b.wheel.AfterFunc(delay, b.dispatch)
	} else {
		b.timer.Reset(delay)
	}
}

var defaultWheel struct {
	sync.Mutex
	wheel *timerwheel.Wheel
}

// getDefaultWheel replaces the shared wheel if a caller of Bucket.Config has closed it.
func getDefaultWheel(source clock.Source) (_ *timerwheel.Wheel, err error) {
	if source.IsInBubble() {
		return timerwheel.New(timerwheel.Config{})
	}
	defaultWheel.Lock()
	defer defaultWheel.Unlock()
	if defaultWheel.wheel == nil || defaultWheel.wheel.Closed() {
		defaultWheel.wheel, err = timerwheel.New(timerwheel.Config{})
	}
	return defaultWheel.wheel, err
}
