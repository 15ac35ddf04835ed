package main

import (
	"fmt"
	"runtime"
	"slices"

	"github.com/weir/weir/bench/workload"
)

// A headlineLine is one line of the README's table.
type headlineLine struct {
	title, path, algo       string
	baseline, baselineTitle string
}

var headlineLines = []headlineLine{
	{"Token bucket, admit", "Admit", "token", "mutex", "mutex"},
	{"Token bucket, admit", "PeerAdmit", "token", "x-time-rate", "`x/time/rate`"},
	{"Token bucket, reject", "Reject", "token", "mutex", "mutex"},
	{"Sharded bucket, admit", "Admit", "sharded", "mutex", "mutex"},
	{"Fixed window, admit", "Admit", "fixed", "mutex", "mutex"},
	{"Sliding window, admit", "Admit", "sliding", "mutex", "mutex"},
	{"Sliding log, admit", "Admit", "log", "mutex", "mutex"},
	{"1,000 keys, admit", "PeerKeysThousand", "token", "sethvargo", "`sethvargo/go-limiter`"},
	{"Leaky bucket, submit and run", "LeakyRun", "leaky", "mutex", "mutex"},
	{"Timer, start and stop", "TimerStartStop", "wheel", "time.AfterFunc", "`time.AfterFunc`"},
}

// floorLines end the README's table. They are omitted on a machine where weir does
// not read the CPU's counter.
var floorLines = []headlineLine{
	{title: "*CPU counter read alone*", path: "FloorReject", algo: "token", baseline: "counter"},
	{title: "*CPU counter read and CAS alone*", path: "FloorAdmit", algo: "token", baseline: "counter+CAS"},
}

func isHeadlinePath(path string) bool {
	return slices.ContainsFunc(headlineLines, func(line headlineLine) bool { return line.path == path })
}

func (l headlineLine) getMetric(impl string, cpu int) metric {
	return metric{row{l.path, l.algo}, impl, "ns/op", cpu}
}

// formatHeadline fails if a benchmark of headlineLines has no result.
func (r *results) formatHeadline() (string, error) {
	allCores := fmt.Sprintf("%d cores", r.coreCount)
	t := newTable("Path", "ns, 1 core", "Baseline", "Speedup, 1 core", allCores, "Over a mutex on the same clock, 1 core", allCores)
	for _, line := range headlineLines {
		_, ok := r.computeRatio("weir", line.getMetric(line.baseline, 1))
		if !ok {
			return "", fmt.Errorf("the headline needs ns/op of Benchmark%s/algo=%s for impl=weir and impl=%s", line.path, line.algo, line.baseline)
		}
		cells := []string{line.title, r.formatMedian(line.getMetric("weir", 1)), line.baselineTitle}
		for _, baseline := range []string{line.baseline, workload.MutexOnWeirClock} {
			for _, cpu := range []int{1, r.coreCount} {
				cells = append(cells, r.formatRatio("weir", line.getMetric(baseline, cpu)))
			}
		}
		t.addLine(cells...)
	}
	for _, line := range floorLines {
		median := r.formatMedian(line.getMetric(line.baseline, 1))
		if median != "" {
			t.addLine(line.title, median, "", "", "", "", "")
		}
	}
	return t.String(), nil
}

func (r *results) formatMachine() string {
	runCount := len(r.samples[headlineLines[0].getMetric("weir", 1)])
	return fmt.Sprintf("Measured on %s, %d cores, %s; %d runs of the main benchmarks.\n", r.machine, r.coreCount, runtime.Version(), runCount)
}
