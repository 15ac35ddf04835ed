package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A tableSpec describes one comparison table.
type tableSpec struct {
	name        string
	pathPattern *regexp.Regexp
	// unit, if set, replaces defaultUnits for the rows that have it.
	unit string
	// isMain gives the table's benchmarks more runs, and more -cpu values.
	isMain bool
}

const sweepTableName = "sweep"

// tableSpecs assigns benchmarks to tables. A benchmark is in the first table that
// matches its path and that a page has a section for. The last matches every path.
var tableSpecs = []tableSpec{
	{name: "mutex", pathPattern: regexp.MustCompile(`^(Admit|Reject)$`), isMain: true},
	{name: "floor", pathPattern: regexp.MustCompile(`^Floor`), isMain: true},
	{name: "peers", pathPattern: regexp.MustCompile(`^Peer`)},
	{name: "tails", pathPattern: regexp.MustCompile(`Latency`), unit: "p99.9-ns"},
	{name: "adapters", pathPattern: regexp.MustCompile(`^(HTTP|GRPC|IO|Redis)`)},
	{name: "timers", pathPattern: regexp.MustCompile(`^(Timer|Leaky)`)},
	{name: "concurrency", pathPattern: regexp.MustCompile(`^Concurrency`)},
	{name: "keys", pathPattern: regexp.MustCompile(`^Key`)},
	{name: sweepTableName, pathPattern: regexp.MustCompile(``)},
}

// selectTable returns the name of the table for path. sectionNames must include
// sweepTableName.
func selectTable(path string, sectionNames []string) string {
	index := slices.IndexFunc(tableSpecs, func(spec tableSpec) bool {
		return spec.pathPattern.MatchString(path) && slices.Contains(sectionNames, spec.name)
	})
	return tableSpecs[index].name
}

func isMainPath(path string) bool {
	return slices.ContainsFunc(tableSpecs, func(spec tableSpec) bool { return spec.isMain && spec.pathPattern.MatchString(path) })
}

var (
	// The first of defaultUnits that a row has is its primary unit.
	defaultUnits = []string{"ns/op", "cpu-ns/op", "p99-ns"}
	// A secondary unit is shown only as a primary unit, or if a row has no other.
	secondaryUnitPattern = regexp.MustCompile(`^(ns/op|B/op|allocs/op|admitted-%|max-ns|p[\d.]+-ns|.*/s)$`)
	// A constructor's row also shows B/op.
	constructorPathPattern = regexp.MustCompile(`Construct|New$`)
	// Lower is better for a cost unit. Any other unit has no ratio.
	costUnitPattern = regexp.MustCompile(`(^|-)ns($|/)|^B/`)
)

// selectUnits returns the units that a table shows for row: its primary unit, and
// each custom metric.
func (r *results) selectUnits(row row, spec tableSpec) []string {
	available := r.units[row]
	var units []string
	for _, unit := range append([]string{spec.unit}, defaultUnits...) {
		if slices.Contains(available, unit) {
			units = append(units, unit)
			break
		}
	}
	for _, unit := range available {
		if !secondaryUnitPattern.MatchString(unit) || unit == "B/op" && constructorPathPattern.MatchString(row.path) {
			units = appendUnique(units, unit)
		}
	}
	if len(units) == 0 {
		return available
	}
	return units
}

// splitImpls returns weir's implementations of row, and the baselines. An empty
// list is replaced by one empty name, so that the other list is still shown.
func (r *results) splitImpls(row row) (weirImpls, baselines []string) {
	for _, impl := range r.impls[row] {
		if strings.HasPrefix(impl, "weir") {
			weirImpls = append(weirImpls, impl)
		} else {
			baselines = append(baselines, impl)
		}
	}
	if weirImpls == nil {
		weirImpls = []string{""}
	}
	if baselines == nil {
		baselines = []string{""}
	}
	return weirImpls, baselines
}

// formatComparison returns a table with a line for each unit, weir implementation
// and baseline of each of rows, on one core and on all.
func (r *results) formatComparison(rows []row, spec tableSpec) string {
	allCores := fmt.Sprintf("%d cores", r.coreCount)
	t := newTable("Path", "Algorithm", "Baseline", "Unit", "1 core: weir", "baseline", "ratio", allCores+": weir", "baseline", "ratio")
	for _, row := range rows {
		weirImpls, baselines := r.splitImpls(row)
		for _, unit := range r.selectUnits(row, spec) {
			for _, impl := range weirImpls {
				for _, baseline := range baselines {
					t.addLine(r.formatCells(impl, metric{row: row, impl: baseline, unit: unit})...)
				}
			}
		}
	}
	return t.String()
}

// formatCells returns the line that compares impl with baseline, whose cpu it ignores.
func (r *results) formatCells(impl string, baseline metric) []string {
	algo := strings.ReplaceAll(baseline.algo, "/", ", ") + strings.TrimPrefix(impl, "weir")
	cells := []string{baseline.path, algo, baseline.impl, baseline.unit}
	for _, cpu := range []int{1, r.coreCount} {
		baseline.cpu = cpu
		ratio := ""
		// The implementation "none" measures the harness alone, so it is not a competitor.
		if costUnitPattern.MatchString(baseline.unit) && baseline.impl != "none" {
			ratio = r.formatRatio(impl, baseline)
		}
		cells = append(cells, r.formatMedian(metric{baseline.row, impl, baseline.unit, cpu}), r.formatMedian(baseline), ratio)
	}
	return cells
}
