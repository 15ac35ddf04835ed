//go:build mutants

package leaky_test

import (
	"testing"

	"github.com/weir/weir/internal/mutation"
)

func TestMutantsOfBucketAreDetected(t *testing.T) {
	var mutants []mutation.Mutant
	for _, m := range []struct{ name, file, from, to, run string }{
		{"closed is not checked", "admit.go", "state&closedBit != 0 || ", "", "TestSubmitReportsClosedBeforeFull"},
		{"stalled load is ignored", "admit.go", "ahead = max(ahead, b.getStalledUnits(m, state))", "", "TestSubmitCountsStalledTasks"},
		{"zero loads are unbounded", "admit.go", " || units == 0 && state.queuedCount() >= m.capacity", "", "TestSubmitValidatesLoad"},
		{"Submit overtakes SubmitWait", "admit.go", " || !r.isBlocked && !b.blockedSubmits.IsEmpty(0)", "", "TestSubmitWaitServes"},
		{"late retry is not backdated", "admit.go", "virtualTime = m.toVirtualTime(max(r.arrival, now-waitqueue.MaxCatchUp))", "_ = waitqueue.MaxCatchUp", "TestSubmitWaitKeepsRate"},
		{"counter sets the schedule", "admit.go", "tat > virtualTime+maxSkewUnits && !isAboutToFit", "!isAboutToFit", "TestSubmitIsExactWithEarlyCounter"},
		{"counter rejects a load that fits", "admit.go", "&& !isAboutToFit", "|| isAboutToFit", "TestSubmitIsExactWithEarlyCounter"},
		{"no margin for the tick", "admit.go", "drained = m.tickUnits", "", "TestSubmitAcceptsWhileWheel"},
		{"margin behind a running task", "admit.go", "!b.serial || state.runningCount() == 0", "true", "TestSubmitBoundsQueue"},
		{"no margin for AfterDrain", "admit.go", "drained += m.toUnits(b.largestLoad.Load())", "", "TestBucketMatchesReferenceModel"},
		{"unlimited catch-up", "dispatch.go", "now-waitqueue.MaxCatchUp", "now-1000*waitqueue.MaxCatchUp", "TestDispatchLimitsCatchUp"},
		{"no catch-up", "dispatch.go", "now-waitqueue.MaxCatchUp", "now-0*waitqueue.MaxCatchUp", "TestDispatchKeepsRate"},
		{"inline tasks are batched", "dispatch.go", "(b.serial || b.inline) &&", "b.serial &&", "TestDispatchLimitsCatchUpWhenLateTask"},
		{"inline wheel is not yielded", "dispatch.go", "length == maxSequenceLength", "false", "TestDispatchYieldsInlineWheel"},
		{"admitted TAT does not shift", "dispatch.go", "\tb.shiftAdmittedTAT()\n", "", "TestDispatchLimitsCatchUpAfterProcess"},
		{"arrival is lost in Reconfigure", "dispatch.go", "m.scaleArrival(arrival)", "m.toVirtualTime(arrival)", "TestReconfigureKeepsProgress"},
		{"cancelled tasks are retained", "dispatch.go", "b.queue.removeCancelled(b.loadState().queuedCount())", "", "TestBucketFrees"},
		{"pass does not wake SubmitWait", "dispatch.go", "b.blockedSubmits.Wake(0)", "", "TestSubmitWaitBlocksDuringStall"},
		{"Cancel does not wake SubmitWait", "task.go", "b.blockedSubmits.Wake(0)", "", "TestSubmitWaitRetriesAfterCancel"},
		{"Cancel does not refund", "task.go", "b.refundLoad(admittedTAT, t.loadState().load())", "", "TestCancelMovesLaterTasksUp"},
		{"Reconfigure requests no pass", "bucket.go", "b.requestPass(immediately)", "", "TestReconfigureKeepsLoad"},
		{"Reconfigure interrupts no waiter", "bucket.go", "b.changed.broadcast()", "", "TestReconfigureFailsWaiters"},
		{"Reconfigure drops a fraction", "meter.go", "next.origin = m.origin", "", "TestReconfigureAccumulatesNoError"},
		{"Reconfigure drops catch-up", "meter.go", "now-waitqueue.MaxCatchUp", "now-0*waitqueue.MaxCatchUp", "TestReconfigureKeepsCatchUp"},
		{"Wait overtakes", "wait.go", "if hasTasksAhead ||", "if hasTasksAhead && false ||", "TestWaitDoesNotOvertake"},
		{"no grace at the deadline", "wait.go", "lateness < releaseGrace", "false", "TestWaitSucceedsAtDeadline"},
		{"wheel is not watched", "submitwait.go", "go s.watchWheel()", "", "TestWheelCloseFailsSubmitWait"},
	} {
		mutants = append(mutants, mutation.Mutant{Name: m.name, File: m.file, From: m.from, To: m.to, Run: m.run})
	}

	for _, m := range []struct{ name, file, from, to, scenario string }{
		{"admission without CAS", "admit.go", "CompareAndSwap(tat, max(tat, virtualTime)+units)", "Swap(max(tat, virtualTime)+units) < frozenBit", "remaining_capacity"},
		{"release without CAS", "dispatch.go", "CompareAndSwap(tat, nextTAT)", "Swap(nextTAT) < frozenBit", "idle_wait_races"},
		{"idle Wait releases without CAS", "wait.go", "CompareAndSwap(released, virtualTime+units)", "Swap(virtualTime+units) < frozenBit", "idle_wait_races"},
		{"claim without CAS", "task.go", "!t.state.CompareAndSwap(uint64(state), uint64(state&^pendingBit))", "t.state.Swap(uint64(state&^pendingBit)) == 0", "two_cancels"},
		{"wakeup is not withdrawn", "dispatch.go", "b.combiner.SetNextWakeup(weir.Never)", "", "remaining_capacity"},
		{"lost claim is not refunded", "dispatch.go", "b.refundLoad(releasedTAT, state.load())", "", "cancel_races"},
		{"dropped task runs", "dispatch.go", "return !isDropped", "return true", "shutdown_expires"},
		{"dropped waiter succeeds", "dispatch.go", "t.state.Store(uint64(droppedBit))", "", "waiter_is_released"},
		{"sealed bucket accepts", "bucket.go", "if state.isSealed() {\n\t\treturn Ticket", "if false {\n\t\treturn Ticket", "shutdown_expires"},
		{"Cancel requests no pass", "task.go", "b.requestPass(immediately)", "", "cancel_moves_up"},
		{"Shutdown is not woken", "shutdown.go", "state == closedBit || ", "", "shutdown_waits"},
		{"TATs are not frozen", "meter.go", "Or(frozenBit) &^ frozenBit", "Load()", "reconfigure_races"},
		{"frozen TAT is not helped", "meter.go", "\t\tb.replaceMeter(m)\n", "", "reconfigure_races"},
	} {
		mutants = append(mutants, mutation.Mutant{
			Name: m.name, File: m.file, From: m.from, To: m.to, Run: "TestModelCheckBucket/" + m.scenario, ModelCheck: true,
		})
	}
	mutation.Verify(t, mutants)
}
