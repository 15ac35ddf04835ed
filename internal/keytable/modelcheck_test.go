//go:build modelcheck

package keytable

import (
	"fmt"
	"testing"

	"github.com/weir/weir/internal/modelcheck"
)

// The limiters' scenarios are too long for the three preemptions that a duplicate needs.
func TestModelCheckInsertCreatesNoDuplicate(t *testing.T) {
	modelcheck.Verify(t, modelcheck.Search{Preemptions: 3}, func(run *modelcheck.Run) {
		table := New(Size{Groups: 1, GroupBits: 1})
		for i, hash := range []uint64{1, 2, 2} {
			run.Go(fmt.Sprint("inserter", i), func() {
				if miss := table.Find(hash); !miss.IsFound() {
					table.Insert(miss, hash, 0, func(Slot) uint64 { return 1 }, func(Slot) bool { return false })
				}
			})
		}
		run.Check(func() error {
			first, second := table.Load(0), table.Load(1)
			if first.IsFound() && second.IsFound() && first.Tag.matches(2) && second.Tag.matches(2) {
				return fmt.Errorf("one key has two slots: %+v and %+v", first, second)
			}
			return nil
		})
	})
}
