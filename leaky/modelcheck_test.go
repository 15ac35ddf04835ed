//go:build modelcheck

package leaky

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/modelcheck"
	"github.com/weir/weir/internal/refmodel"
	"github.com/weir/weir/timerwheel"
)

// A fixture is a bucket of 1 per second with a fake wheel. Time advances when a
// thread advances it, and jumps to the timer whenever no thread can run.
type fixture struct {
	*modelcheck.Run
	*modelcheck.FakeTimer
	bucket          *Bucket
	timestamps      []time.Duration // every result of the clock
	isInlineRunning bool
	maxRate         int

	calls                      []modelcheck.Call[model]
	jobs                       []*job
	runningCount, droppedCount int
	isShuttingDown             bool // Shutdown may fail a Submit that has already been admitted
	isStalled                  bool // the schedule may shift, which the model does not do
	failures                   []error
}

// A job is an accepted task and its outcome. The sequence numbers are the run's.
type job struct {
	Ticket
	load                              int
	startTime                         time.Duration
	runCount, cancelCount             int
	submitSequence, submittedSequence int
	startedSequence, finishedSequence int
}

// A model is the specification of admission.
type model struct {
	meter  refmodel.Model
	closed bool
}

// An effect applies a call to the model at a timestamp. It reports false if the
// call would have had another result.
type effect func(model, time.Duration) (model, bool)

func newFixture(r *modelcheck.Run, cfg Config, inline bool) *fixture {
	f := &fixture{Run: r, maxRate: 1}
	f.FakeTimer = r.NewFakeTimer(f.spawnDispatch)
	cfg.Rate = weir.PerSecond(1)
	cfg.Wheel, _ = timerwheel.New(timerwheel.Config{Inline: inline})
	f.bucket = newBucket(cfg, clock.New(f.readClock), f)
	return f
}

// verifyOnCompletion makes time jump when idle, and checks the outcome.
func (f *fixture) verifyOnCompletion() {
	initial := model{meter: refmodel.NewBucket(weir.PerSecond(1), f.bucket.Config().Capacity)}
	f.OnIdle(f.verifyTimerAndJump)
	f.Check(func() error { return f.verifyOutcome(initial) })
}

func (f *fixture) fail(format string, args ...any) {
	f.failures = append(f.failures, fmt.Errorf(format, args...))
}

func (f *fixture) readClock() time.Duration {
	f.Step(false)
	f.timestamps = append(f.timestamps, f.Clock)
	return f.Clock
}

func (f *fixture) dispatchNow(*Bucket) {
	f.Step(true)
	f.spawnDispatch()
}

func (f *fixture) setTimer(_ *Bucket, delay time.Duration) { f.Set(f.Clock + delay) }
func (f *fixture) stopTimer(*Bucket)                       { f.Set(modelcheck.NotScheduled) }

func (f *fixture) spawnDispatch() {
	f.Spawn(func() {
		if f.bucket.inline {
			f.Await(func() bool { return !f.isInlineRunning })
			f.isInlineRunning = true
			defer func() { f.isInlineRunning = false }()
		}
		f.bucket.dispatch()
	})
}

// verifyTimerAndJump checks that the timer is set, and no later than the released
// load takes to drain, whenever a task is pending. That also holds while a caller
// is suspended, unless it may hold the combiner lock or be about to request a pass.
func (f *fixture) verifyTimerAndJump() bool {
	suspended := f.SuspendedThread()
	isPassDelayed := strings.HasPrefix(suspended, "go") || suspended == "reconfigure"
	if suspended == "reconfigure" && f.At != modelcheck.NotScheduled {
		f.isStalled = true // the timer may still be set for the previous rate
	}
	if isPassDelayed || f.isShuttingDown {
		return f.Jump()
	}
	hasPendingTask, largestLoad := false, 0
	for _, j := range f.jobs {
		hasPendingTask = hasPendingTask || j.task != nil && j.task.loadState().isPending()
		if j.cancelCount == 0 {
			largestLoad = max(largestLoad, j.load)
		}
	}
	if suspended != "" {
		largestLoad = f.bucket.Config().Capacity // its job may not be recorded yet
	}
	latest := f.Clock + time.Duration(largestLoad)*time.Second/time.Duration(f.bucket.Config().Rate.Count)
	if hasPendingTask && f.At > latest {
		f.fail("a task is due by %v, and the timer is set for %v", latest, f.At)
	}
	return f.Jump()
}

func (f *fixture) verifyOutcome(initial model) error {
	lostCount := 0
	for _, j := range f.jobs {
		if j.task != nil && j.task.loadState()&droppedBit != 0 {
			j.runCount = 0 // the waiter returns ErrClosed
		}
		switch outcomeCount := j.runCount + j.cancelCount; {
		case outcomeCount == 0:
			lostCount++
		case outcomeCount > 1:
			f.fail("a task has %d outcomes", outcomeCount)
		case j.runCount == 1:
			f.verifyStart(j)
		}
	}
	if lostCount != f.droppedCount {
		f.fail("%d tasks did not run, and Shutdown reported %d", lostCount, f.droppedCount)
	}
	b := f.bucket
	if b.Len() != 0 || b.queue != (queue{}) || b.intake.Load() != nil {
		f.fail("the idle bucket retains a task")
	}
	if !f.isShuttingDown {
		if b.queuedLoad.Load() != 0 {
			f.fail("the idle bucket counts queued load")
		}
		_, released := b.loadTAT(releasedTAT)
		m, admitted := b.loadTAT(admittedTAT)
		if released > max(admitted, m.toVirtualTime(f.Clock)) {
			f.fail("the released TAT includes load that was not admitted")
		}
		if !f.isStalled && !modelcheck.Linearizable(initial, f.calls) {
			f.fail("no order of calls explains the results")
		}
	}
	return errors.Join(f.failures...)
}

// verifyStart checks that j did not start early, nor out of order if Serial.
func (f *fixture) verifyStart(j *job) {
	startedLoad, largestLoad := 0, 0
	for _, other := range f.jobs {
		if other.runCount > 0 && other.startTime <= j.startTime {
			startedLoad, largestLoad = startedLoad+other.load, max(largestLoad, other.load)
		}
		if f.bucket.serial && other.submittedSequence < j.submitSequence && other.finishedSequence > j.startedSequence {
			f.fail("a Serial task overtook another")
		}
	}
	if !f.bucket.afterDrain {
		startedLoad -= largestLoad
	}
	if time.Duration(startedLoad)*time.Second > j.startTime*time.Duration(f.maxRate) {
		f.fail("a load of %d had to drain before a start at %v", startedLoad, j.startTime)
	}
}

// record makes a call, and adds it to the history.
func (f *fixture) record(call func() effect) {
	start, firstIndex := f.NextTimestamp(), len(f.timestamps)
	applyEffect := call()
	timestamps := slices.Compact(append(slices.Clone(f.timestamps[firstIndex:]), f.Clock))
	f.calls = append(f.calls, modelcheck.Call[model]{Start: start, End: f.NextTimestamp(), Apply: func(m model) (successors []model) {
		for _, now := range timestamps {
			successor, ok := applyEffect(m, now)
			if ok {
				successors = append(successors, successor)
			}
		}
		return successors
	}})
}

// recordAdmission records a call that queues or releases a new job.
func (f *fixture) recordAdmission(load int, call func(*job) error) *job {
	j := &job{load: load, submitSequence: f.NextTimestamp()}
	f.record(func() effect {
		err := call(j)
		if err == nil {
			j.submittedSequence, f.jobs = f.NextTimestamp(), append(f.jobs, j)
		}
		return func(m model, now time.Duration) (model, bool) {
			expected := m.meter.Peek(now, load)
			switch {
			case m.closed:
				return m, errors.Is(err, weir.ErrClosed)
			case !expected.Allowed:
				return m, errors.Is(err, weir.ErrFull)
			}
			m.meter = m.meter.Acquire(now, load)
			if f.bucket.afterDrain {
				expected = m.meter.Peek(now, 0)
			}
			return m, err == nil && j.Delay() == expected.ResetAfter
		}
	})
	return j
}

func (f *fixture) submit(load int) *job {
	return f.recordAdmission(load, func(j *job) (err error) {
		j.Ticket, err = f.bucket.Submit(load, func() { f.runJob(j) })
		return err
	})
}

// startWait is WaitN up to where it blocks on channels.
func (f *fixture) startWait(load int) {
	f.recordAdmission(load, func(j *job) error {
		r := request{load: load}
		isReleased, err := f.bucket.admitWaiter(context.Background(), &r)
		if err != nil {
			return err
		}
		wake := func() { j.runCount, j.startTime = j.runCount+1, f.Clock }
		if isReleased {
			wake()
			return nil
		}
		j.Ticket, err = f.bucket.enqueue(&r, wake, pendingBit|waiterBit)
		return err
	})
}

func (f *fixture) runJob(j *job) {
	j.runCount, j.startTime, j.startedSequence = j.runCount+1, f.Clock, f.NextTimestamp()
	f.runningCount++
	if f.runningCount > 1 && (f.bucket.serial || f.bucket.inline) {
		f.fail("two tasks ran concurrently")
	}
	f.Step(false)
	f.runningCount--
	j.finishedSequence = f.NextTimestamp()
}

func (f *fixture) cancel(j *job) {
	f.record(func() effect {
		cancelled := j.Cancel()
		if cancelled {
			j.cancelCount++
		}
		return func(m model, now time.Duration) (model, bool) {
			if cancelled {
				m.meter = m.meter.Refund(now, j.load)
			}
			return m, true
		}
	})
}

func (f *fixture) closeBucket() {
	f.record(func() effect {
		f.bucket.Close()
		return func(m model, _ time.Duration) (model, bool) {
			m.closed = true
			return m, true
		}
	})
}

func (f *fixture) startReconfigure(perSecond, capacity int) {
	f.maxRate = max(f.maxRate, perSecond)
	f.Go("reconfigure", func() {
		f.record(func() effect {
			err := f.bucket.Reconfigure(Config{Rate: weir.PerSecond(perSecond), Capacity: capacity})
			return func(m model, now time.Duration) (model, bool) {
				m.meter = m.meter.Reconfigure(now, weir.PerSecond(perSecond), capacity)
				return m, err == nil
			}
		})
		if capacity > 2 {
			f.submit(0) // its delay reveals the rate
		}
	})
}

// startShutdown starts a Shutdown whose context does not end.
func (f *fixture) startShutdown() {
	f.isShuttingDown = true
	f.GoBlocking("shutdown", func() {
		f.bucket.Close()
		for changed, isFinished := f.bucket.trySeal(); !isFinished; changed, isFinished = f.bucket.trySeal() {
			f.Await(func() bool {
				select {
				case <-changed:
					return true
				default:
					return false
				}
			})
		}
		returnSequence := f.NextTimestamp()
		f.Check(func() error {
			if slices.ContainsFunc(f.jobs, func(j *job) bool { return j.finishedSequence > returnSequence }) {
				return errors.New("a task finished after Shutdown returned")
			}
			return nil
		})
	})
}

func (f *fixture) startExpiredShutdown() {
	f.isShuttingDown = true
	f.Go("shutdown", func() {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		failure, ok := errors.AsType[*ShutdownError](f.bucket.Shutdown(ctx))
		if ok {
			f.droppedCount += failure.Dropped
		}
	})
}

var scenarios = []struct {
	name   string
	config Config
	inline bool
	start  func(*fixture)
}{
	{"submits race for the remaining capacity", Config{Capacity: 2}, false, func(f *fixture) {
		f.submit(1)
		f.Go("A", func() { f.submit(1) })
		f.Go("B", func() { f.submit(1) })
	}},
	{"submits race the clock", Config{Capacity: 9}, false, func(f *fixture) {
		f.Go("A", func() { f.submit(2) })
		f.Go("B", func() { f.submit(1) })
		f.Elapse(f.bucket.tick)
	}},
	{"submits race a stall", Config{Capacity: 9}, false, func(f *fixture) {
		f.isStalled = true
		f.Go("A", func() { f.submit(2) })
		f.Go("B", func() { f.submit(1) })
		f.Elapse(time.Second)
	}},
	{"submits race on an inline wheel", Config{Capacity: 9}, true, func(f *fixture) {
		f.Go("A", func() { f.submit(0) })
		f.Go("B", func() { f.submit(1) })
	}},
	{"waits race a submit", Config{Capacity: 9}, false, func(f *fixture) {
		f.Go("A", func() { f.startWait(1) })
		f.Go("B", func() { f.submit(1); f.startWait(2) })
	}},
	{"cancel races the start and a submit", Config{Capacity: 9}, false, func(f *fixture) {
		j := f.submit(1)
		f.Go("A", func() { f.cancel(j) })
		f.Go("B", func() { f.submit(1) })
	}},
	{"cancel moves up a draining task", Config{Capacity: 9, AfterDrain: true}, false, func(f *fixture) {
		j := f.submit(3)
		f.submit(1)
		f.Go("A", func() { f.cancel(j) })
	}},
	{"two cancels race", Config{Capacity: 9, Serial: true}, false, func(f *fixture) {
		j := f.submit(1)
		f.Go("A", func() { f.cancel(j) })
		f.Go("B", func() { f.cancel(j); f.submit(1) })
	}},
	{"close races submits", Config{Capacity: 1}, false, func(f *fixture) {
		f.Go("A", func() { f.submit(1) })
		f.Go("B", func() { f.submit(1) })
		f.Go("C", f.closeBucket)
	}},
	{"shutdown waits", Config{Capacity: 9}, false, func(f *fixture) {
		j := f.submit(1)
		f.Go("A", func() { f.submit(1); f.cancel(j) })
		f.startShutdown()
	}},
	{"two shutdowns wait", Config{Capacity: 9}, false, func(f *fixture) {
		f.Go("A", func() { f.submit(1) })
		f.startShutdown()
		f.startShutdown()
	}},
	{"shutdown expires", Config{Capacity: 9}, false, func(f *fixture) {
		j := f.submit(1)
		f.Go("A", func() { f.submit(1); f.cancel(j) })
		f.startExpiredShutdown()
	}},
	{"shutdown expires as a waiter is released", Config{Capacity: 9}, false, func(f *fixture) {
		f.submit(0)
		f.startWait(1)
		f.startExpiredShutdown()
	}},
	{"serial submits race", Config{Capacity: 9, Serial: true}, false, func(f *fixture) {
		f.Go("A", func() { f.submit(0); f.submit(1) })
		f.Go("B", func() { f.submit(1) })
	}},
	{"reconfigure races serial submits", Config{Capacity: 9, Serial: true}, false, func(f *fixture) {
		f.submit(2)
		f.Go("A", func() { f.submit(1); f.submit(1) })
		f.startReconfigure(10, 9)
	}},
	{"reconfigure races a submit and its cancel", Config{Capacity: 3}, false, func(f *fixture) {
		f.submit(1)
		f.Go("A", func() { f.cancel(f.submit(2)); f.submit(1) })
		f.startReconfigure(4, 2)
	}},
	{"two reconfigures race", Config{Capacity: 3}, false, func(f *fixture) {
		f.startWait(1)
		f.startReconfigure(2, 3)
		f.startReconfigure(4, 3)
	}},
}

func TestModelCheckBucket(t *testing.T) {
	searches := map[string]modelcheck.Search{
		"preempted": {Preemptions: 1},
		"suspended": {Suspend: true},
		"random":    {Random: 1000, Suspend: true},
	}
	t.Run("an idle wait races a pass", func(t *testing.T) {
		modelcheck.Verify(t, modelcheck.Search{Preemptions: 2}, func(r *modelcheck.Run) {
			f := newFixture(r, Config{Capacity: 9}, false)
			f.verifyOnCompletion()
			f.Go("A", func() { f.startWait(1) })
			f.Go("B", func() { f.submit(1) })
		})
	})
	for _, scenario := range scenarios {
		for kind, search := range searches {
			t.Run(scenario.name+"/"+kind, func(t *testing.T) {
				modelcheck.Verify(t, search, func(r *modelcheck.Run) {
					f := newFixture(r, scenario.config, scenario.inline)
					f.verifyOnCompletion()
					scenario.start(f)
				})
			})
		}
	}
}

func TestModelCheckRejectionWritesNothing(t *testing.T) {
	for name, idleTime := range map[string]time.Duration{"full": 0, "stalled": time.Minute} {
		t.Run(name, func(t *testing.T) {
			modelcheck.Verify(t, modelcheck.Search{Preemptions: 3}, func(r *modelcheck.Run) {
				f := newFixture(r, Config{Capacity: 1}, true)
				f.isInlineRunning = true // the wheel is blocked permanently
				f.submit(1)
				f.Clock += idleTime
				f.submit(1)
				writeCount := r.WriteCount()
				r.Go("A", func() { f.submit(1) })
				r.Go("B", func() { f.submit(1) })
				r.Check(func() error {
					if len(f.jobs) != 1 || r.WriteCount() != writeCount {
						return fmt.Errorf("%d tasks were accepted, with %d more writes", len(f.jobs), r.WriteCount()-writeCount)
					}
					return nil
				})
			})
		})
	}
}
