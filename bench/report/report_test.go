package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// rewritePage returns a page with the named sections, after rewriting it from
// benchmark output.
func rewritePage(t *testing.T, output string, sectionNames ...string) (string, error) {
	t.Helper()
	var page strings.Builder
	for _, name := range sectionNames {
		fmt.Fprintf(&page, "before\n<!-- report: %s -->\nstale\n<!-- end -->\nafter\n", name)
	}
	path := filepath.Join(t.TempDir(), "page.md")
	require.NoError(t, os.WriteFile(path, []byte(page.String()), 0o600))
	r, err := parseResults(strings.NewReader(output), 2)
	require.NoError(t, err)
	rewriteErr := r.rewritePages(path)
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text), rewriteErr
}

func TestRewriteReplacesOnlyGeneratedSections(t *testing.T) {
	// The second run was slow for both implementations, which must not change the ratio.
	page, err := rewritePage(t, `
BenchmarkAdmit/algo=token/impl=weir      1  10 ns/op
BenchmarkAdmit/algo=token/impl=mutex     1  30 ns/op
BenchmarkAdmit/algo=token/impl=weir      1  50 ns/op
BenchmarkAdmit/algo=token/impl=mutex     1 150 ns/op
BenchmarkAdmit/algo=token/impl=weir      1  20 ns/op
BenchmarkAdmit/algo=token/impl=mutex     1  20 ns/op
BenchmarkAdmit/algo=token/impl=weir-2    1  40 ns/op
BenchmarkAdmit/algo=token/impl=mutex-2   1  20 ns/op
`, "mutex", "sweep")
	require.NoError(t, err)
	assert.NotContains(t, page, "stale")
	assert.Contains(t, page, "before\n<!-- report: mutex -->\n| Path |")
	assert.Contains(t, page, "| Admit | token | mutex | ns/op | 20.0 | 30.0 | 3.0× | 40.0 | 20.0 | **0.50×** |\n<!-- end -->\nafter")
	assert.Equal(t, 1, strings.Count(page, "| Admit |"), "a benchmark is in one table")
}

func TestSweepListsEveryBenchmarkWithoutAnotherTable(t *testing.T) {
	page, err := rewritePage(t, `
BenchmarkUnknown/algo=new/impl=weir            1  10 ns/op  8 B/op  0.25 syscalls/op
BenchmarkUnknown/algo=new/impl=weir-leased     1   5 ns/op  8 B/op  0.25 syscalls/op
BenchmarkUnknown/algo=new/impl=channel         1  20 ns/op  8 B/op  2 syscalls/op
BenchmarkIORead/algo=io/rate=1MBps/impl=weir   1  3 %error
BenchmarkBaselineOnly/algo=new/impl=channel    1  7 ns/op
BenchmarkThroughput/algo=new/impl=weir         1  900 tasks/s
BenchmarkThroughput/algo=new/impl=channel      1  300 tasks/s
BenchmarkLatencyAdmit/algo=new/impl=weir       1  9 ns/op  70 p99.9-ns
BenchmarkConstruct/algo=new/impl=weir          1  9 ns/op  384 B/op
`, "tails", "sweep")
	require.NoError(t, err)
	tails, sweep, _ := strings.Cut(page, "report: sweep")
	assert.Contains(t, tails, "| LatencyAdmit | new |  | p99.9-ns | 70.0 |")
	for _, expected := range []string{
		"| Unknown | new | channel | ns/op | 10.0 | 20.0 | 2.0× |",
		"| Unknown | new-leased | channel | ns/op | 5.0 | 20.0 | 4.0× |",
		"| Unknown | new | channel | syscalls/op | 0.25 | 2.0 |  |",
		"| IORead | io, rate=1MBps |  | %error | 3.0 |  |  |",
		"| BaselineOnly | new | channel | ns/op |  | 7.0 |  |",
		"| Throughput | new | channel | tasks/s | 900 | 300 |  |",
		"| Construct | new |  | B/op | 384 |",
	} {
		assert.Contains(t, sweep, expected)
	}
	assert.NotContains(t, sweep, "| Unknown | new | channel | B/op |")
}

func TestHeadlineShowsSameClockRatioAndCounterCost(t *testing.T) {
	var output strings.Builder
	for _, line := range headlineLines {
		fmt.Fprintf(&output, "Benchmark%s/algo=%s/impl=weir 1 10 ns/op\n", line.path, line.algo)
		fmt.Fprintf(&output, "Benchmark%s/algo=%s/impl=%s 1 40 ns/op\n", line.path, line.algo, line.baseline)
	}
	output.WriteString("BenchmarkAdmit/algo=token/impl=mutex+clock 1 15 ns/op\n")
	output.WriteString("BenchmarkFloorReject/algo=token/impl=counter 1 8 ns/op\n")
	page, err := rewritePage(t, output.String(), "headline", "sweep")
	require.NoError(t, err)
	assert.Contains(t, page, "| Token bucket, admit | 10.0 | mutex | 4.0× |  | 1.5× |  |\n")
	assert.Contains(t, page, "| *CPU counter read alone* | 8.0 |")
	assert.NotContains(t, page, "CAS alone")
}

func TestRewriteLeavesPageUnchangedOnError(t *testing.T) {
	for expected, sectionNames := range map[string][]string{
		`no section "sweep"`:                 {"mutex"},
		`unknown section "misspelt"`:         {"sweep", "misspelt"},
		"ns/op of BenchmarkAdmit/algo=token": {"sweep", "headline"},
	} {
		page, err := rewritePage(t, "", sectionNames...)
		require.ErrorContains(t, err, expected)
		assert.Equal(t, len(sectionNames), strings.Count(page, "stale"))
	}
}

func TestRunnerRunsEveryBenchmarkAndReportsFailures(t *testing.T) {
	resultsPath := filepath.Join(t.TempDir(), "results.txt")
	err := runner{roundCount: 2, cpuList: "1,3", coreCount: 1, progress: io.Discard}.runPackages([]string{"testdata"}, resultsPath)
	require.ErrorContains(t, err, "deliberate failure")
	require.ErrorContains(t, err, `invalid benchmark name "Misnamed"`)

	output, err := os.ReadFile(resultsPath)
	require.NoError(t, err)
	r, err := parseResults(strings.NewReader(string(output)), 1)
	require.NoError(t, err)
	mainRow, otherRow := row{"Admit", "token"}, row{"Unknown", "new"}
	assert.Equal(t, []row{mainRow, otherRow}, r.rows)
	assert.Len(t, r.samples[metric{mainRow, "weir", "ns/op", 3}], 2*passesPerRound)
	assert.Len(t, r.samples[metric{otherRow, "weir", "ns/op", 1}], 2)
	assert.Empty(t, r.samples[metric{otherRow, "weir", "ns/op", 3}])
}

func TestScheduleRepeatsFastestBenchmarksWithinCycleDuration(t *testing.T) {
	// The mandatory runs take 9×10 + 3×60 + 40 + 30 + 20 = 360 s, which leaves 120 s.
	benchmarks := []*benchmark{
		{path: "Admit", firstDuration: 10 * time.Second},
		{path: "TimerStartStop", firstDuration: 60 * time.Second},
		{path: "Slowest", firstDuration: 40 * time.Second},
		{path: "Slow", firstDuration: 30 * time.Second},
		{path: "Fast", firstDuration: 20 * time.Second},
	}
	assignPassIntervals(benchmarks)
	intervals := map[string]int{}
	for _, b := range benchmarks {
		intervals[b.path] = b.passInterval
	}
	assert.Equal(t, map[string]int{"Admit": 1, "TimerStartStop": 3, "Slowest": 9, "Slow": 3, "Fast": 3}, intervals)
}
