package main

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"

	"golang.org/x/perf/benchfmt"
	"golang.org/x/perf/benchmath"
)

// A row is one workload on one algorithm. Any key=value elements between algo and
// impl in the benchmark's name are part of algo.
type row struct{ path, algo string }

// A metric identifies one series of samples of a row.
type metric struct {
	row
	impl, unit string
	cpu        int
}

// results holds every sample of a run. Its lists are in order of first appearance.
type results struct {
	machine   string
	coreCount int
	rows      []row
	impls     map[row][]string
	units     map[row][]string
	cpus      []int                // sorted
	samples   map[metric][]float64 // in the order of the runs
}

var benchmarkNamePattern = regexp.MustCompile(`^(.+?)/algo=(.+)/impl=(.+?)(?:-(\d+))?$`)

func parseResults(input io.Reader, coreCount int) (*results, error) {
	r := &results{coreCount: coreCount, impls: map[row][]string{}, units: map[row][]string{}, samples: map[metric][]float64{}}
	reader := benchfmt.NewReader(input, "results")
	for reader.Scan() {
		var err error
		switch record := reader.Result().(type) {
		case *benchfmt.Result:
			err = r.addResult(record)
		case *benchfmt.SyntaxError:
			err = record
		}
		if err != nil {
			return nil, err
		}
	}
	slices.Sort(r.cpus)
	return r, reader.Err()
}

func (r *results) addResult(result *benchfmt.Result) error {
	match := benchmarkNamePattern.FindStringSubmatch(result.Name.String())
	if match == nil {
		return fmt.Errorf("invalid benchmark name %q: expected <Path>/algo=…/impl=…", result.Name)
	}
	cpu, _ := strconv.Atoi(match[4]) // the suffix is absent for -cpu 1
	m := metric{path: match[1], algo: match[2], impl: match[3], cpu: max(cpu, 1)}
	r.machine = fmt.Sprintf("%s, %s/%s", cmp.Or(result.GetConfig("cpu"), "unnamed CPU"), result.GetConfig("goos"), result.GetConfig("goarch"))
	r.rows = appendUnique(r.rows, m.row)
	r.impls[m.row] = appendUnique(r.impls[m.row], m.impl)
	r.cpus = appendUnique(r.cpus, m.cpu)
	for _, v := range result.Values {
		if v.OrigUnit != "" { // undo benchfmt's conversion to base units
			v.Unit, v.Value = v.OrigUnit, v.OrigValue
		}
		m.unit = v.Unit
		r.units[m.row] = appendUnique(r.units[m.row], m.unit)
		r.samples[m] = append(r.samples[m], v.Value)
	}
	return nil
}

func appendUnique[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// summarizeSamples returns benchstat's median and 95% confidence interval.
func summarizeSamples(samples []float64) benchmath.Summary {
	return benchmath.AssumeNothing.Summary(benchmath.NewSample(slices.Clone(samples), &benchmath.DefaultThresholds), 0.95)
}

func (r *results) computeMedian(m metric) float64 { return summarizeSamples(r.samples[m]).Center }

// computeRatio returns the median, over the runs, of baseline's sample divided by
// impl's. The two samples of a run are adjacent in time, so a change in the
// machine's speed tends to cancel. It reports false if no run has a ratio.
func (r *results) computeRatio(impl string, baseline metric) (float64, bool) {
	measured := baseline
	measured.impl = impl
	var ratios []float64
	for i := range min(len(r.samples[baseline]), len(r.samples[measured])) {
		if r.samples[measured][i] > 0 {
			ratios = append(ratios, r.samples[baseline][i]/r.samples[measured][i])
		}
	}
	if len(ratios) == 0 {
		return 0, false
	}
	return summarizeSamples(ratios).Center, true
}
