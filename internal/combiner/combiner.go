package combiner

import (
	"math"
	"time"

	"github.com/weir/weir/internal/atomics"
)

// A Combiner serializes the passes of a consumer. The zero value is unlocked and
// has no wakeup scheduled.
type Combiner struct {
	// runRequests counts the calls of Run that no pass has served yet. It is the
	// combiner lock: the goroutine that raises it from 0 holds the lock.
	runRequests atomics.Int32
	// startedPasses counts the passes that have begun. The lock holder writes it.
	startedPasses atomics.Uint64
	// requestedPass is the sequence number of a pass that is certain to begin.
	requestedPass atomics.Uint64
	// invertedWakeupTime is MaxInt64 minus the wakeup time, so that 0 means none.
	// The lock holder writes it.
	invertedWakeupTime atomics.Int64
}

// SetNextWakeup declares that a pass will begin in time for any work that is due
// at or after wakeupTime, which must not be negative. MaxInt64 means no wakeup.
// The caller holds the combiner lock, and checks its queue afterwards.
func (c *Combiner) SetNextWakeup(wakeupTime time.Duration) {
	c.invertedWakeupTime.Store(int64(math.MaxInt64 - wakeupTime))
}

// IsWakeupScheduled reports whether work that is already pushed, and is due at
// deadline, can be left to a pass that is scheduled or requested.
func (c *Combiner) IsWakeupScheduled(deadline time.Duration) bool {
	return int64(deadline) >= math.MaxInt64-c.invertedWakeupTime.Load() || c.requestedPass.Load() > c.startedPasses.Load()
}

// RequestPass calls scheduleRun, which must cause a call of Run. Until that pass
// begins, IsWakeupScheduled reports true. The request is published after
// scheduleRun returns, so that no producer relies on a caller that is suspended here.
func (c *Combiner) RequestPass(scheduleRun func()) {
	nextPass := c.startedPasses.Load() + 1
	scheduleRun()
	c.requestedPass.Store(nextPass) // a stale store only causes a redundant request
}

// Run calls runPass under the combiner lock. If another goroutine holds the lock,
// Run returns immediately and that goroutine runs one more pass.
func (c *Combiner) Run(runPass func()) {
	if c.runRequests.Add(1) == 1 {
		c.runPasses(runPass)
	}
}

// runPasses runs passes until no request is left, and so releases the lock.
func (c *Combiner) runPasses(runPass func()) {
	requestCount := c.runRequests.Load()
	defer func() {
		if requestCount > 0 { // runPass called runtime.Goexit, as t.FailNow does
			atomics.Go(func() { c.runPasses(runPass) })
		}
	}()
	for requestCount > 0 {
		c.startedPasses.Add(1)
		runPass()
		requestCount = c.runRequests.Add(-requestCount)
	}
}
