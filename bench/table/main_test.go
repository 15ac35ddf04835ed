package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const benchmarkOutput = `goos: linux
BenchmarkAdmit/algo=token/impl=weir-4   100   10 ns/op   0 B/op   0 allocs/op
BenchmarkAdmit/algo=token/impl=weir-4   100   90 ns/op   0 B/op   0 allocs/op
BenchmarkAdmit/algo=token/impl=weir-4   100   20 ns/op   0 B/op   0 allocs/op
BenchmarkAdmit/algo=token/impl=mutex-4  100   50 ns/op   8 B/op   1 allocs/op
BenchmarkLatencyAdmit/algo=token/impl=weir-4  100   50 ns/op   1 p50-ns   2 p99-ns   3 p99.9-ns
PASS
`

func TestTableShowsMediansAndMarksOversubscription(t *testing.T) {
	r, err := parseResults(strings.NewReader(benchmarkOutput), io.Discard)
	require.NoError(t, err)
	var table strings.Builder
	require.NoError(t, r.writeTable(&table, 2))
	assert.Regexp(t, `token +admit +4\* +20.0 +50.0 +2.5x +0/1 +1/2/3 `, table.String())
}

func TestParseResultsRejectsFailedBenchmark(t *testing.T) {
	_, err := parseResults(strings.NewReader(benchmarkOutput+"--- FAIL: BenchmarkReject\n"), io.Discard)
	require.Error(t, err)
}
