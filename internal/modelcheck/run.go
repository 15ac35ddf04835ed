//go:build modelcheck

package modelcheck

import (
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/weir/weir/internal/atomics"
)

// A Scenario creates new state and starts its threads on the run. It must be
// deterministic.
type Scenario func(*Run)

// A Run is one execution of a scenario under one schedule. Its threads are
// coroutines, so exactly one runs at a time, and only from one atomic
// operation to the next.
type Run struct {
	threads              []*thread
	running              *thread // nil during setup and checks, where steps do not yield
	suspended            *thread
	onWraparound         func()
	onIdle               func() bool
	checks               []func() error
	trace                []*thread
	lastTimestamp        int
	writeCount           int
	unscheduledStepCount int
}

// maxUnscheduledSteps bounds the steps that do not yield, which Search.Budget does not count.
const maxUnscheduledSteps = 1_000_000

type role int

const (
	lockFree   role = iota // must finish even while another thread is suspended
	blocking               // must finish, but may wait for a suspended thread
	background             // may stay blocked permanently
)

type thread struct {
	name      string
	role      role
	resume    func() (struct{}, bool)
	stop      func()
	yield     func(struct{}) bool
	ready     func() bool // the condition that it waits for, or nil
	stepCount int
	skipYield bool // already scheduled, so its next Step does not yield
	done      bool

	nextIsLoad bool // its next step is a load
	inSleepSet bool // schedules that run that load before the next write are already covered
}

// abortSignal is the panic value that unwinds a thread still blocked when its run ends.
type abortSignal struct{}

// Go starts a thread that must finish even while another is suspended.
func (r *Run) Go(name string, f func()) { r.startThread(name, lockFree, f) }

// GoBlocking starts a thread that may wait for other threads, as Reconfigure may.
func (r *Run) GoBlocking(name string, f func()) { r.startThread(name, blocking, f) }

// Spawn starts a goroutine of the code under test, which may stay blocked.
func (r *Run) Spawn(f func()) { r.startThread(fmt.Sprint("go", len(r.threads)), background, f) }

// OnWraparound sets f to run when no other thread is runnable, before a suspended
// thread resumes. Typically f generates enough time and traffic to reuse every
// slot. It runs as a thread, and only in runs that suspended a thread.
func (r *Run) OnWraparound(f func()) { r.onWraparound = f }

// OnIdle sets f to run whenever no thread is runnable, not counting a suspended
// one. Typically f advances the clock to the next timer. Its steps do not yield,
// and it reports whether it changed any state.
func (r *Run) OnIdle(f func() bool) { r.onIdle = f }

// SuspendedThread returns the name of the suspended thread, or "".
func (r *Run) SuspendedThread() string {
	if r.suspended == nil {
		return ""
	}
	return r.suspended.name
}

// RunningThread returns the name of the thread that is taking a step, or "".
func (r *Run) RunningThread() string {
	if r.running == nil {
		return ""
	}
	return r.running.name
}

// Check adds an assertion on the final state, which runs after the last step.
func (r *Run) Check(f func() error) { r.checks = append(r.checks, f) }

// WriteCount returns the number of atomic writes so far, including failed CAS attempts.
func (r *Run) WriteCount() int { return r.writeCount }

// NextTimestamp returns a number greater than any it returned before.
func (r *Run) NextTimestamp() int {
	r.lastTimestamp++
	return r.lastTimestamp
}

// Step is a scheduling point. Package atomics calls it before each atomic
// operation; fake clocks and system calls must call it themselves.
func (r *Run) Step(writes bool) {
	if t := r.running; t != nil {
		if !t.skipYield && !t.yield(struct{}{}) {
			panic(abortSignal{})
		}
		t.skipYield = false
	} else {
		r.countUnscheduledStep()
	}
	if writes {
		r.writeCount++
	}
}

// Load is Step for an atomic load.
func (r *Run) Load() {
	if t := r.running; t != nil {
		t.nextIsLoad = true
		r.Step(false)
		t.nextIsLoad = false
	} else {
		r.countUnscheduledStep()
	}
}

func (r *Run) countUnscheduledStep() {
	r.unscheduledStepCount++
	if r.unscheduledStepCount > maxUnscheduledSteps {
		panic(fmt.Sprintf("the setup and checks have not finished in %d steps", maxUnscheduledSteps))
	}
}

// Pause is a scheduling point that merges the code after it with the next atomic
// operation into one step. Call it before an operation under test, so that the
// operation's start timestamp is as late as possible.
func (r *Run) Pause() {
	r.Step(false)
	if r.running != nil {
		r.running.skipYield = true
	}
}

// Await blocks the thread until ready, which must take no steps, reports true.
func (r *Run) Await(ready func() bool) {
	if t := r.running; t != nil {
		t.ready, t.skipYield = ready, t.skipYield && ready()
		r.Step(false)
		t.ready = nil
	}
}

func (r *Run) startThread(name string, role role, f func()) {
	t := &thread{name: name, role: role, skipYield: true}
	t.resume, t.stop = iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			if p := recover(); p != nil && p != (abortSignal{}) {
				panic(p)
			}
		}()
		t.yield = yield
		growStack(0)
		f()
	})
	r.threads = append(r.threads, t)
}

// growStack makes a new thread's stack grow once, while there is nothing to copy.
//
//go:noinline
func growStack(i int) byte {
	var padding [6 << 10]byte
	return padding[i]
}

// executeScenario runs the scenario once, calling choose at every choice point.
func (r *Run) executeScenario(scenario Scenario, s Search, choose func(options int) int) (err error) {
	atomics.Current = r
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v", p)
		}
		r.running = nil
		for _, t := range r.threads {
			t.stop()
		}
		atomics.Current = nil
	}()
	scenario(r)
	if err := r.runThreads(s, choose); err != nil {
		return err
	}
	if t := r.findUnfinished(blocking); t != nil {
		return fmt.Errorf("%s is blocked permanently", t.name)
	}
	for _, check := range r.checks {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

// runThreads steps threads until none is runnable. Choice 0 always continues the
// current thread, so the first schedule has no preemptions.
func (r *Run) runThreads(s Search, choose func(options int) int) error {
	var (
		last        *thread
		options     []*thread
		preemptions int
		maySuspend  = s.Suspend
	)
	for {
		options = r.appendRunnable(options[:0], last)
		switch {
		case len(options) > 0:
		case r.onIdle != nil && r.onIdle():
			continue
		case r.suspended == nil:
			return nil
		case r.findUnfinished(lockFree) != nil:
			return fmt.Errorf("%s is blocked while %s is suspended", r.findUnfinished(lockFree).name, r.suspended.name)
		case r.onWraparound != nil:
			r.Go("wraparound", r.onWraparound)
			r.onWraparound = nil
			continue
		default:
			r.suspended = nil
			continue
		}

		canContinue := options[0] == last
		if canContinue && maySuspend && choose(2) == 1 {
			r.suspended, maySuspend = last, false
			continue
		}
		if canContinue && preemptions >= s.Preemptions {
			options = options[:1]
		}
		options = slices.DeleteFunc(options, func(t *thread) bool { return t.inSleepSet })
		if len(options) == 0 {
			return errCovered
		}
		choice := 0
		if len(options) > 1 {
			choice = choose(len(options))
		}
		next := options[choice]
		if s.usesSleepSets() {
			r.updateSleepSet(options[:choice], next)
		}
		if canContinue && next != last {
			preemptions++
		}
		last = next
		r.runStep(next)
		if next.stepCount > s.Budget {
			return fmt.Errorf("%s has not finished in %d steps", next.name, s.Budget)
		}
	}
}

// errCovered ends a run that differs from an earlier run only in the order of two loads.
var errCovered = errors.New("covered by another schedule")

// updateSleepSet implements partial-order reduction. Earlier schedules ran each
// thread in explored at this point. If its next step is a load, and only loads
// follow, running it later is equivalent.
func (r *Run) updateSleepSet(explored []*thread, next *thread) {
	for _, t := range r.threads {
		t.inSleepSet = next.nextIsLoad && t.nextIsLoad && (t.inSleepSet || slices.Contains(explored, t))
	}
}

// runStep resumes t until its next scheduling point.
func (r *Run) runStep(t *thread) {
	r.trace = append(r.trace, t)
	r.running = t
	_, alive := t.resume()
	r.running, t.done = nil, !alive
	t.stepCount++
}

// appendRunnable appends the runnable threads to list, with last at the front.
func (r *Run) appendRunnable(list []*thread, last *thread) []*thread {
	for _, t := range r.threads {
		switch {
		case t.done || t == r.suspended || t.ready != nil && !t.ready():
		case t == last:
			list = slices.Insert(list, 0, t)
		default:
			list = append(list, t)
		}
	}
	return list
}

// findUnfinished returns an unfinished thread, not suspended, whose role is at most maxRole.
func (r *Run) findUnfinished(maxRole role) *thread {
	for _, t := range r.threads {
		if !t.done && t != r.suspended && t.role <= maxRole {
			return t
		}
	}
	return nil
}
