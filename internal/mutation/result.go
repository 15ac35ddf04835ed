package mutation

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
)

// A testResult summarizes one run of "go test -json".
type testResult struct {
	hasEvents   bool
	buildFailed bool
	testStarted bool
	testFailed  bool
	output      string
}

// parseEvents summarizes the output of "go test -json".
func parseEvents(events []byte) (testResult, error) {
	var (
		result testResult
		output strings.Builder
	)
	started := map[string]bool{} // by package
	for line := range bytes.Lines(events) {
		var event struct{ Action, Package, Output, FailedBuild string }
		err := json.Unmarshal(line, &event)
		if err != nil {
			return result, fmt.Errorf("invalid go test event %q: %w", line, err)
		}
		result.hasEvents = true
		output.WriteString(event.Output)
		switch {
		case event.FailedBuild != "":
			result.buildFailed = true
		case event.Action == "run":
			result.testStarted = true
			started[event.Package] = true
		case event.Action == "fail" && started[event.Package]:
			// A panic outside the test's goroutine fails only the package.
			result.testFailed = true
		}
	}
	result.output = output.String()
	return result, nil
}

// checkFailure returns nil if a test ran and failed, with a model checker
// schedule if requireSchedule is set.
func (r testResult) checkFailure(requireSchedule bool) error {
	switch {
	case r.buildFailed:
		return errBuildFailed
	case !r.testStarted:
		return errNoTests
	case strings.Contains(r.output, "panic: test timed out"):
		// An overloaded machine has the same effect, so this proves nothing.
		return errTimeout
	case !r.testFailed:
		return errSurvived
	case requireSchedule && !strings.Contains(r.output, "WEIR_SCHEDULE="):
		return errNoSchedule
	}
	return nil
}
