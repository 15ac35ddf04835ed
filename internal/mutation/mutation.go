// Package mutation checks that tests detect the removal of a safeguard. It
// applies one textual change to a source file through a build overlay, so the
// working tree is never modified, and requires the named tests to fail.
//
// A package lists its mutants in a file with the build tag "mutants", and passes
// them to [Verify] from a test whose name starts with TestMutants. "make mutants"
// runs all such tests. It assumes that "make test" passes on the unmodified code.
package mutation

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A Mutant is the production code with one safeguard removed. Paths are
// relative to the directory of the test that calls [Verify].
type Mutant struct {
	// Name is the name of the mutant's subtest.
	Name string
	// File is the source file to change.
	File string
	// From is the text to replace with To. It must occur exactly once in File.
	From, To string
	// Packages are the packages to test. Nil means the current package.
	Packages []string
	// Run is the -run pattern that selects the tests, of which one must fail.
	Run string
	// ModelCheck builds with the tag "modelcheck", and requires the failure to
	// be a schedule that the model checker found.
	ModelCheck bool
}

// The reasons for which a mutant does not count as detected.
var (
	errNotUnique   = errors.New("the From text must occur exactly once")
	errBuildFailed = errors.New("the mutant does not compile")
	errNoTests     = errors.New("the Run pattern matches no test")
	errTimeout     = errors.New("the tests timed out")
	errSurvived    = errors.New("the mutant survived: every selected test passed")
	errNoSchedule  = errors.New("a test failed, but the model checker reported no schedule")
)

// Verify runs each mutant in a parallel subtest, which fails unless the tests
// that the mutant selects detect it.
func Verify(t *testing.T, mutants []Mutant) {
	t.Helper()
	require.NotEmpty(t, mutants)
	for _, mutant := range mutants {
		t.Run(mutant.Name, func(t *testing.T) {
			t.Parallel()
			require.NoError(t, mutant.checkDetected(t.Context(), t.TempDir()))
		})
	}
}

// checkDetected returns nil if the selected tests fail on the mutant.
func (m Mutant) checkDetected(ctx context.Context, tempDirectory string) error {
	overlayPath, err := m.writeOverlay(tempDirectory)
	if err != nil {
		return err
	}
	args := []string{"test", "-json", "-vet=off", "-failfast", "-count=1", "-overlay=" + overlayPath, "-run=" + m.Run}
	if m.ModelCheck {
		args = append(args, "-tags=modelcheck")
	}
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, "go", append(args, m.Packages...)...)
	command.Stderr = &stderr
	events, runErr := command.Output()
	result, err := parseEvents(events)
	if err != nil {
		return err
	}
	if !result.hasEvents {
		return fmt.Errorf("go test reported no events: %w\n%s", runErr, &stderr)
	}
	err = result.checkFailure(m.ModelCheck)
	if err != nil {
		return fmt.Errorf("%w (Run %q, Packages %q)\n%s", err, m.Run, m.Packages, result.output)
	}
	return nil
}

// writeOverlay writes the mutated file and its overlay description to directory,
// and returns the path of the description.
func (m Mutant) writeOverlay(directory string) (string, error) {
	sourcePath, err := filepath.Abs(m.File)
	if err != nil {
		return "", err
	}
	source, err := os.ReadFile(sourcePath)
	if err != nil {
		return "", err
	}
	matchCount := strings.Count(string(source), m.From)
	if matchCount != 1 {
		return "", fmt.Errorf("%w: %q occurs %d times in %s", errNotUnique, m.From, matchCount, m.File)
	}

	mutatedPath := filepath.Join(directory, filepath.Base(sourcePath))
	err = os.WriteFile(mutatedPath, []byte(strings.Replace(string(source), m.From, m.To, 1)), 0o600)
	if err != nil {
		return "", err
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {sourcePath: mutatedPath}})
	if err != nil {
		return "", err
	}
	overlayPath := filepath.Join(directory, "overlay.json")
	return overlayPath, os.WriteFile(overlayPath, overlay, 0o600)
}
