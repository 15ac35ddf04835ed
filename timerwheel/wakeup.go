package timerwheel

import (
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/clock"
)

// A wakeupTimer starts a pass at a given time. Only the driver uses it.
type wakeupTimer interface {
	// set replaces the wakeup time. weir.Never releases the timer's resources.
	set(wakeupTime time.Duration)
}

// A systemTimer sets both a runtime timer and a kernel timer, and the first to
// expire starts the pass. An idle Go process rounds its timers up to a millisecond,
// but wakes immediately for the kernel's. A busy one seldom polls the kernel, but
// checks its own timers at each goroutine switch. Even a poll needs both, because
// callers leave their timers for it to find.
type systemTimer struct {
	getTime      func() time.Duration
	onExpire     func()
	runtimeTimer *time.Timer // nil until the first set
	kernelTimer  kernelTimer
	inBubble     bool // the kernel does not follow the time of a synctest bubble
}

func newSystemTimer(getTime func() time.Duration, onExpire func()) *systemTimer {
	return &systemTimer{getTime: getTime, onExpire: onExpire, inBubble: clock.InSynctestBubble()}
}

func (s *systemTimer) set(wakeupTime time.Duration) {
	if wakeupTime == weir.Never {
		s.release()
		return
	}
	delay := wakeupTime - s.getTime()
	if s.runtimeTimer == nil {
		s.runtimeTimer = time.AfterFunc(delay, s.onExpire)
	} else {
		s.runtimeTimer.Reset(delay)
	}
	// The runtime timer is enough for a wakeup that is already due.
	if delay > 0 && !s.inBubble {
		s.kernelTimer.set(delay, s.onExpire)
	}
}

func (s *systemTimer) release() {
	s.kernelTimer.release()
	if s.runtimeTimer != nil {
		s.runtimeTimer.Stop()
	}
}
