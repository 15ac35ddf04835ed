//go:build mutants

package conformance

import (
	"testing"

	"github.com/weir/weir/internal/mutation"
)

func TestMutantsOfWaitingAreDetected(t *testing.T) {
	mutation.Verify(t, []mutation.Mutant{
		{
			Name: "rollback returns what has drained", File: "../gcra/group.go",
			From: "units := min(uint64(n)*p.emissionInterval, p.newState(after.tat, s.now).usedUnits())",
			To:   "units := uint64(n) * p.emissionInterval",
			Run:  "ModelCheckAllRollback/token", ModelCheck: true,
		},
		{
			Name: "no rollback in a group of rings", File: "../slidinglog/group.go",
			From: "limiters[0].Rollback(receipt)",
			To:   "_ = receipt",
			Run:  "ModelCheckAllRollback/log/static", ModelCheck: true,
		},
		{
			Name: "no rollback at a shared timestamp", File: "../compose/transaction.go",
			From: "if !allowed {",
			To:   "if false {",
			Run:  "TestAllRollsBackWhenLastMemberRejects",
		},
		{
			Name: "no peek before the first acquisition", File: "../compose/transaction.go",
			From: "if !t.mayConform(&shared) {",
			To:   "if false {",
			Run:  "ModelCheckAllRollback/fixed/resolved", ModelCheck: true,
		},
		{
			Name: "unbounded catch-up", File: "../gcra/ledger.go",
			From: "min(s.now-schedule.DueTime, schedule.MaxCatchUp)",
			To:   "(s.now - schedule.DueTime)",
			Run:  "TestWaitLimitsCatchUpAfterStall",
		},
		{
			Name: "waiters ignore reservations", File: "../waitqueue/account.go",
			From: "dueTime = max(dueTime, first.dueTime)",
			To:   "_ = first",
			Run:  "TestWaitProperties",
		},
		{
			Name: "a cancellation frees a reservation's time", File: "../gcra/ledger.go",
			From: "if token.params != nil &&",
			To:   "if false &&",
			Run:  "TestReservationKeepsItsTime",
		},
		{
			Name: "a combined wait overtakes older waiters", File: "../waitqueue/composite.go",
			From: "head.sequence < w.sequence",
			To:   "false",
			Run:  "TestWaitPropertiesUnderMixedTraffic",
		},
		{
			Name: "a combined wait never keeps a turn", File: "../waitqueue/hold.go",
			From: "case !p.hasReturned() ||",
			To:   "case true ||",
			Run:  "TestAllWaitIsNotStarvedBetweenBusyMembers",
		},
		{
			Name: "later waiters use the held cost", File: "../waitqueue/hold.go",
			From: "oldest == nil || oldest.sequence >= e.sequence",
			To:   "true || oldest.sequence >= e.sequence",
			Run:  "TestAllWaitIsNotStarvedBetweenBusyMembers",
		},
		{
			Name: "a hold is not reconsidered", File: "../waitqueue/composite.go",
			From: "if w.holdTimeout > 0 {",
			To:   "if false {",
			Run:  "TestHoldEndsWhenOtherMember",
		},
		{
			Name: "a deferred waiter does not move up", File: "../waitqueue/account.go",
			From: "next != nil && n > 0",
			To:   "next != nil && n < 0",
			Run:  "TestDeferredWaiterMovesUp",
		},
		{
			Name: "every waiter of a cohort is queued", File: "../waitqueue/cohort.go",
			From: "return w.cohort.members.getHead() == w.membership",
			To:   "return true",
			Run:  "TestAllWaitWorkDoesNotGrow",
		},
		{
			Name: "a hold never outlasts reservations", File: "../waitqueue/hold.go",
			From: "2*w.holdInterval",
			To:   "w.holdInterval",
			Run:  "TestAllWaitIsNotStarvedByReservations",
		},
		{
			Name: "a kept turn does not block decisions", File: "../waitqueue/hold.go",
			From: "return oldest.route.waiter.holdInterval",
			To:   "return 0",
			Run:  "TestAllWaitIsNotStarvedByAllowOnBuckets",
		},
		{
			Name: "a shared limit is kept for a key's own", File: "../waitqueue/hold.go",
			From: "return blocker.IsShared",
			To:   "return true",
			Run:  "TestAllKeyedWaitBlockedByOwnKey",
		},
	})
}
