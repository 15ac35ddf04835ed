//go:build modelcheck

package modelcheck

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/atomics"
)

func TestModelCheckCountsInterleavings(t *testing.T) {
	scenario := func(run *Run) {
		var word atomics.Int64
		for _, name := range []string{"A", "B"} {
			run.Go(name, func() {
				for range 3 {
					word.Add(1)
				}
			})
		}
	}
	for preemptions, expected := range map[int]int{0: 2, 1: 6, Exhaustive: 20} {
		scheduleCount, err := Search{Preemptions: preemptions}.Run(scenario)
		require.NoError(t, err)
		assert.Equal(t, expected, scheduleCount)
	}
}

func TestModelCheckSleepSetsPreserveOutcomes(t *testing.T) {
	collectOutcomes := func(s Search) (map[string]bool, int) {
		seen := map[string]bool{}
		scheduleCount, err := s.Run(func(run *Run) {
			var (
				x, y   atomics.Int64
				loaded [2][4]int64
			)
			for i, ownWord := range []*atomics.Int64{&x, &y} {
				run.Go(fmt.Sprint(i), func() {
					loaded[i][0], loaded[i][1] = x.Load(), y.Load()
					ownWord.Store(1)
					loaded[i][2], loaded[i][3] = x.Load(), y.Load()
				})
			}
			run.Check(func() error {
				seen[fmt.Sprint(loaded)] = true
				return nil
			})
		})
		require.NoError(t, err)
		return seen, scheduleCount
	}
	allOutcomes, unreducedCount := collectOutcomes(Search{Preemptions: 100})
	reducedOutcomes, reducedCount := collectOutcomes(Search{Preemptions: Exhaustive})
	assert.Equal(t, allOutcomes, reducedOutcomes)
	assert.Less(t, reducedCount, unreducedCount)
}

func TestModelCheckReportsBlockingOnSuspendedThread(t *testing.T) {
	scenario := func(run *Run) {
		var (
			mu   atomics.Mutex
			word atomics.Int64
		)
		for _, name := range []string{"A", "B"} {
			run.Go(name, func() {
				mu.Lock()
				defer mu.Unlock()
				word.Add(1)
			})
		}
	}
	_, err := Search{Preemptions: Exhaustive}.Run(scenario)
	require.NoError(t, err)
	_, err = Search{Suspend: true}.Run(scenario)
	require.ErrorContains(t, err, "B is blocked while A is suspended")
}

func TestModelCheckReportsInfiniteLoopInCheck(t *testing.T) {
	_, err := Search{}.Run(func(run *Run) {
		var word atomics.Int64
		run.Check(func() error {
			for {
				word.Load()
			}
		})
	})
	require.ErrorContains(t, err, "the setup and checks have not finished")
}
