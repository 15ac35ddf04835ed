//go:build modelcheck

package modelcheck

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Exhaustive as a Search's Preemptions tries every interleaving, except for the
// order of adjacent loads, which no thread can observe.
const Exhaustive = math.MaxInt

// replayVar names the environment variable that limits a search to one schedule.
const replayVar = "WEIR_SCHEDULE"

// A Search specifies which schedules to try.
type Search struct {
	// Preemptions bounds how often a runnable thread is descheduled.
	// Every schedule within the bound is tried.
	Preemptions int
	// Suspend also suspends any one thread at any of its steps, until the other
	// threads and then the scenario's OnWraparound function have finished. A
	// suspension does not count as a preemption.
	Suspend bool
	// Random, if positive, tries that many seeded schedules instead, with no
	// bound on preemptions.
	Random int
	// Budget is the maximum number of steps for one thread; 0 means 1,000.
	Budget int
}

// usesSleepSets reports whether the search may skip reorderings of loads. A
// bounded search may not: the equivalent schedule might exceed the bound.
func (s Search) usesSleepSets() bool {
	return s.Preemptions == Exhaustive && s.Random == 0 && !s.Suspend
}

// A Failure is a schedule under which a scenario failed.
type Failure struct {
	Cause error
	// Schedule has a base-36 digit for each choice, and is the argument for Replay.
	Schedule string
	steps    string
}

func (f *Failure) Error() string {
	return fmt.Sprintf("%v\nsteps:%s\nreplay this test with %s=%s", f.Cause, f.steps, replayVar, f.Schedule)
}

// Verify fails the test unless the scenario holds under every schedule of the
// search, and logs how many there were.
func Verify(t *testing.T, s Search, scenario Scenario) {
	t.Helper()
	if schedule, ok := os.LookupEnv(replayVar); ok {
		require.NoError(t, s.Replay(scenario, schedule))
		return
	}
	scheduleCount, err := s.Run(scenario)
	require.NoError(t, err)
	require.Greater(t, scheduleCount, 1, "the scenario has only one schedule")
	t.Logf("explored %d schedules", scheduleCount)
}

// Run tries the search's schedules until one fails. It returns how many it
// tried, and a *Failure or nil.
func (s Search) Run(scenario Scenario) (int, error) {
	if s.Random > 0 {
		return s.runRandomSchedules(scenario)
	}
	// Depth first: replay a prefix of choices, take choice 0 after it,
	// and then advance the deepest choice that has untried options.
	var path []choicePoint
	for scheduleCount := 0; ; {
		var err error
		path, err = s.runSchedule(scenario, replayChoices(path))
		if !errors.Is(err, errCovered) {
			scheduleCount++
			if err != nil {
				return scheduleCount, err
			}
		}
		for len(path) > 0 && path[len(path)-1].isLastOption() {
			path = path[:len(path)-1]
		}
		if len(path) == 0 {
			return scheduleCount, nil
		}
		path[len(path)-1].choice++
	}
}

// Replay runs the one schedule that a Failure of this search named.
func (s Search) Replay(scenario Scenario, schedule string) error {
	var path []choicePoint
	for _, digit := range schedule {
		path = append(path, choicePoint{choice: max(0, strings.IndexRune(digits, digit))})
	}
	_, err := s.runSchedule(scenario, replayChoices(path))
	return err
}

func (s Search) runRandomSchedules(scenario Scenario) (int, error) {
	random := rand.New(rand.NewPCG(1, uint64(s.Random)))
	for scheduleCount := 1; scheduleCount <= s.Random; scheduleCount++ {
		// Some faults need a context switch at every step, others one long delay.
		switchOdds := 1 << random.IntN(6)
		_, err := s.runSchedule(scenario, func(_, options int) int {
			if random.IntN(switchOdds) > 0 {
				return 0
			}
			return random.IntN(options)
		})
		if err != nil {
			return scheduleCount, err
		}
	}
	return s.Random, nil
}

const digits = "0123456789abcdefghijklmnopqrstuvwxyz"

// A choicePoint records which of its options the scheduler took.
type choicePoint struct{ choice, options int }

func (f choicePoint) isLastOption() bool { return f.choice == f.options-1 }

// replayChoices returns a choice function that follows path, then takes choice 0.
func replayChoices(path []choicePoint) func(depth, options int) int {
	return func(depth, options int) int {
		if depth < len(path) {
			return min(path[depth].choice, options-1)
		}
		return 0
	}
}

// runSchedule runs one schedule and returns the choice points that it passed.
func (s Search) runSchedule(scenario Scenario, choose func(depth, options int) int) ([]choicePoint, error) {
	s.Budget = cmp.Or(s.Budget, 1000)
	if s.Random > 0 {
		s.Preemptions = Exhaustive
	}
	path := make([]choicePoint, 0, 64)
	run := &Run{trace: make([]*thread, 0, 128)}
	err := run.executeScenario(scenario, s, func(options int) int {
		choice := choose(len(path), options)
		path = append(path, choicePoint{choice, options})
		return choice
	})
	if err == nil || errors.Is(err, errCovered) {
		return path, err
	}
	schedule := make([]byte, len(path))
	for i, f := range path {
		schedule[i] = digits[f.choice]
	}
	return path, &Failure{err, strings.TrimRight(string(schedule), "0") + "0", formatTrace(run.trace)}
}

// formatTrace run-length encodes a trace, for example as " A×3 B×1".
func formatTrace(trace []*thread) string {
	var text strings.Builder
	for i, from := 0, 0; i < len(trace); i++ {
		if i+1 == len(trace) || trace[i+1] != trace[i] {
			fmt.Fprintf(&text, " %s×%d", trace[i].name, i+1-from)
			from = i + 1
		}
	}
	return text.String()
}
