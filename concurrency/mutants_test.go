//go:build mutants

package concurrency

import (
	"testing"

	"github.com/weir/weir/internal/mutation"
)

func TestMutantsOfConcurrencyAreDetected(t *testing.T) {
	mutation.Verify(t, []mutation.Mutant{
		{
			Name: "no limit recheck", File: "keyedsemaphore.go", Run: "TestModelCheckGrant", ModelCheck: true,
			From: "if held < s.limit.Load() {", To: "if true {",
		},
		{
			Name: "grant ignores the tag", File: "keyedsemaphore.go", Run: "TestModelCheckRelease", ModelCheck: true,
			From: "s.table.Update(slot, slot.Tag, idleWord+uint64(held)+1)",
			To:   "s.table.Pair(slot.Index).CompareAndSwapSecond(slot.Word, idleWord+uint64(held)+1)",
		},
		{
			Name: "evicts a key with a permit", File: "keyedsemaphore.go", Run: "TestModelCheckRelease", ModelCheck: true,
			From: "return err == nil", To: "return true",
		},
		{
			Name: "no probe", File: "controller.go", Run: "TestAdaptiveDoesNotDrift",
			From: "if c.probeLimit > 0 {", To: "if false {",
		},
	})
}
