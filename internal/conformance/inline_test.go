package conformance

import (
	"os/exec"
	"regexp"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A fast path that grows past the compiler's budget still works, but takes half as long again.
func TestFastPathsAreWithinInliningBudget(t *testing.T) {
	if runtime.GOARCH != "amd64" || testing.Short() {
		t.Skip("one native build is enough")
	}
	output, err := exec.CommandContext(t.Context(), "go", "build", "-gcflags=-m=2", "../gcra", "../slidinglog", "../keytable").CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "can inline (*Keyed).acquire.func1")
	assert.Empty(t, regexp.MustCompile(`cannot inline \S+\.func1: function too complex.*`).FindAllString(string(output), -1))
}
