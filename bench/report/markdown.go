package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// A table is a Markdown table under construction.
type table struct{ strings.Builder }

func newTable(columns ...string) *table {
	t := new(table)
	t.addLine(columns...)
	t.WriteString(strings.Repeat("|---", len(columns)) + "|\n")
	return t
}

func (t *table) addLine(cells ...string) { t.WriteString("| " + strings.Join(cells, " | ") + " |\n") }

// formatMedian returns the median of m, or "" if m has no samples.
func (r *results) formatMedian(m metric) string {
	if r.samples[m] == nil {
		return ""
	}
	median := r.computeMedian(m)
	switch magnitude := math.Abs(median); {
	case magnitude < 1:
		return strconv.FormatFloat(median, 'g', 2, 64)
	case magnitude < 100:
		return strconv.FormatFloat(median, 'f', 1, 64)
	}
	return strconv.FormatFloat(median, 'f', 0, 64)
}

// formatRatio returns the result of computeRatio, in bold if impl is worse than
// baseline, or "" if there is none.
func (r *results) formatRatio(impl string, baseline metric) string {
	ratio, ok := r.computeRatio(impl, baseline)
	switch {
	case !ok:
		return ""
	case ratio < 0.995:
		return fmt.Sprintf("**%.2f×**", ratio)
	case ratio < 100:
		return fmt.Sprintf("%.1f×", ratio)
	}
	return fmt.Sprintf("%.0f×", ratio)
}
