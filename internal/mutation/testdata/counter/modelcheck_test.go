//go:build modelcheck

package counter

import (
	"fmt"
	"testing"

	"github.com/weir/weir/internal/modelcheck"
)

func TestModelCheckCounterLosesNoIncrement(t *testing.T) {
	modelcheck.Verify(t, modelcheck.Search{Preemptions: modelcheck.Exhaustive}, func(run *modelcheck.Run) {
		var c counter
		run.Go("A", c.incrementValue)
		run.Go("B", c.incrementValue)
		run.Check(func() error {
			if c.loadValue() != 2 {
				return fmt.Errorf("value is %d, expected 2", c.loadValue())
			}
			return nil
		})
	})
}
