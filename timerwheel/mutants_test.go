//go:build mutants

package timerwheel

import (
	"testing"

	"github.com/weir/weir/internal/mutation"
)

func TestMutantsOfWheelAreDetected(t *testing.T) {
	mutation.Verify(t, []mutation.Mutant{{
		Name: "no drain after publishing the wakeup", File: "driver.go",
		From: "foundTimers := w.pollQueues(now)", To: "foundTimers := false",
		Run: "TestModelCheckWheel/has_just_expired/preempted", ModelCheck: true,
	}, {
		Name: "firing ignores a concurrent change", File: "driver.go",
		From: "if !t.casState(observed, observed.applyFire()) {", To: "if t.casState(observed, observed.applyFire()); false {",
		Run: "TestModelCheckWheel/stop_races_expiry", ModelCheck: true,
	}, {
		Name: "a timer is expedited twice", File: "queues.go",
		From: "t.isExpedited.CompareAndSwap(false, true)", To: "func() bool { t.isExpedited.Store(true); return true }()",
		Run: "TestModelCheckWheel/two_resets/preempted", ModelCheck: true,
	}, {
		Name: "firing overtakes an overdue backlog", File: "driver.go",
		From: "min(now, w.getEarliestFarDeadline())", To: "now",
		Run: "TestModelCheckLimits/a_far_timer", ModelCheck: true,
	}, {
		Name: "an enqueued timer is not expedited", File: "timer.go",
		From: "t.expediteIfNear(d)", To: "",
		Run: "TestStoppingManyTimersDelaysNoNearTimer",
	}, {
		Name: "the backlog has no work budget", File: "queues.go",
		From: "slots.workCount + workBudget", To: "slots.workCount + 1<<40",
		Run: "TestStoppingManyTimersDelaysNoNearTimer",
	}, {
		Name: "firing has no work budget", File: "driver.go",
		From: "d.slots.workCount + workBudget", To: "d.slots.workCount + 1<<40",
		Run: "TestClusteredTimersDelayNoEarlierTimer",
	}, {
		Name: "slots cascade only when due", File: "slots.go",
		From: "target.count > slotCapacity", To: "false",
		Run: "TestClusteredTimersDelayNoEarlierTimer",
	}, {
		Name: "firing overtakes displaced timers", File: "slots.go",
		From: "maxDeadline = min(maxDeadline, s.displaced.earliestDeadline)", To: "",
		Run: "TestDisplacedTimerFiresInDeadlineOrder",
	}, {
		Name: "a blocked listener is not replaced", File: "timerfd_linux.go",
		From: "s.directCall != nil && s.directCall != k", To: "false",
		Run: "TestKernelTimerIsNotDelayedByBlockedCallback/called",
	}})
}

func TestMutantsOfCombinerAreDetected(t *testing.T) {
	const directory = "../internal/combiner/"
	mutation.Verify(t, []mutation.Mutant{{
		Name: "push ignores a concurrent push", File: directory + "stack.go",
		From: "if head.CompareAndSwap(*link, node) {", To: "if head.Store(node); true {",
		Run: "TestModelCheckWheel/two_starts/random", ModelCheck: true,
	}, {
		Name: "a pass is published before it is scheduled", File: directory + "combiner.go",
		From: "\tscheduleRun()\n", To: "\tdefer scheduleRun()\n",
		Run: "TestModelCheckWheel/two_starts/suspended", ModelCheck: true,
	}, {
		Name: "a request during a pass is dropped", File: directory + "combiner.go",
		From: "requestCount = c.runRequests.Add(-requestCount)", To: "c.runRequests.Store(0); requestCount = 0",
		Run: "TestModelCheckWheel/a_start_races/random", ModelCheck: true,
	}, {
		Name: "a standby worker is not replaced", File: directory + "dispatch.go",
		From: "g.standbyWorkers.Add(-1)", To: "",
		Packages: []string{directory}, Run: "TestDispatchBatchRunsEachJob",
	}})
}
