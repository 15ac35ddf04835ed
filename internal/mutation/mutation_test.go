//go:build mutants

package mutation

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMutantsCountOnlyTestFailuresAsDetection(t *testing.T) {
	const (
		increment      = "c.value.Add(1)"
		racyIncrement  = "c.value.Store(c.value.Load() + 1)"
		wrongIncrement = "c.value.Add(2)"
	)
	cases := []struct {
		name, from, to, run string
		modelCheck          bool
		expected            error
	}{
		{"failed assertion", increment, wrongIncrement, "TestCounter", false, nil},
		{"panic in another goroutine", increment, `go panic("mutant"); select {}`, "TestCounter", false, nil},
		{"failed schedule", increment, racyIncrement, "TestModelCheck", true, nil},
		{"survivor", increment, racyIncrement, "TestCounter", false, errSurvived},
		{"failure without a schedule", increment, wrongIncrement, "TestCounter", true, errNoSchedule},
		{"compile error", increment, "undefined()", "TestCounter", false, errBuildFailed},
		{"no matching test", increment, wrongIncrement, "TestAbsent", false, errNoTests},
		{"absent text", "absent", "", "TestCounter", false, errNotUnique},
		{"repeated text", "c.value", "", "TestCounter", false, errNotUnique},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			mutant := Mutant{
				File: "testdata/counter/counter.go", From: c.from, To: c.to,
				Packages: []string{"./testdata/counter"}, Run: c.run, ModelCheck: c.modelCheck,
			}
			require.ErrorIs(t, mutant.checkDetected(t.Context(), t.TempDir()), c.expected)
		})
	}
}

func TestMutantsDoNotCountTimeoutAsDetection(t *testing.T) {
	result, err := parseEvents([]byte(`{"Action":"run","Package":"p","Test":"TestSlow"}
{"Action":"output","Package":"p","Test":"TestSlow","Output":"panic: test timed out after 10m0s\n"}
{"Action":"fail","Package":"p"}
`))
	require.NoError(t, err)
	require.ErrorIs(t, result.checkFailure(false), errTimeout)
}
