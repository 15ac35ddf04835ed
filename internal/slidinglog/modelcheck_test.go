//go:build modelcheck

package slidinglog

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/modelcheck"
	"github.com/weir/weir/internal/rate"
)

// A copy would give the right results, but decisions must not allocate.
func TestModelCheckConflictNeverCopiesRing(t *testing.T) {
	limit, err := NewWindowLimit(rate.Rate{Count: 10, Per: 20}, 2)
	require.NoError(t, err)
	modelcheck.Verify(t, modelcheck.Search{Preemptions: 2}, func(run *modelcheck.Run) {
		var (
			l   Limiter
			now time.Duration
		)
		l.Init(limit, clock.New(func() time.Duration {
			run.Step(false)
			return now
		}))
		l.Allow(1)
		now = 10
		l.Allow(1)
		first := l.ring.Load()
		run.Go("same bucket", func() { l.Decide(1) })
		run.Go("next bucket", func() {
			l.Allow(1)
			now = 20
			l.Allow(1)
		})
		run.Check(func() error {
			if l.ring.Load() != first {
				return errors.New("the ring was copied")
			}
			return nil
		})
	})
}
