// Command table reads rounds of benchmark output, shows progress, and prints
// their medians as one table. "make bench" runs it.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

func main() {
	log.SetFlags(0)
	results, err := parseResults(os.Stdin, os.Stderr)
	if err == nil {
		err = results.writeTable(os.Stdout, runtime.NumCPU())
	}
	if err != nil {
		log.Fatal("table: ", err)
	}
}

// A metric identifies one series of samples.
type metric struct {
	path, algo, impl, unit string
	cpu                    int
}

type results struct {
	machine string
	algos   []string
	cpus    []int
	samples map[metric][]float64
}

var resultLinePattern = regexp.MustCompile(`^Benchmark(?:Leaky)?(\w+)/algo=(\w+)/impl=(\w+)(?:-(\d+))?\s+\d+\s+(.*)`)

func parseResults(input io.Reader, progress io.Writer) (*results, error) {
	r := &results{samples: map[metric][]float64{}}
	lines, round, failed := bufio.NewScanner(input), 0, false
	for lines.Scan() {
		line := lines.Text()
		match := resultLinePattern.FindStringSubmatch(line)
		switch {
		case match != nil:
			r.addResult(match)
			fmt.Fprint(progress, ".")
		case strings.HasPrefix(line, "goos:"):
			round++
			fmt.Fprintf(progress, "\nround %d ", round)
		case strings.HasPrefix(line, "cpu: "):
			r.machine = strings.TrimPrefix(line, "cpu: ") + ", "
		case line != "PASS" && !strings.HasPrefix(line, "goarch:") && !strings.HasPrefix(line, "pkg:"):
			failed = failed || strings.Contains(line, "FAIL") || strings.HasPrefix(line, "panic:")
			fmt.Fprintln(progress, line)
		}
	}
	fmt.Fprint(progress, "\n\n")
	if failed || len(r.samples) == 0 {
		return nil, errors.New("a benchmark failed, or none ran")
	}
	return r, lines.Err()
}

func (r *results) addResult(match []string) {
	cpu, _ := strconv.Atoi(match[4])
	m := metric{path: match[1], algo: match[2], impl: match[3], cpu: max(cpu, 1)}
	if !slices.Contains(r.algos, m.algo) {
		r.algos = append(r.algos, m.algo)
	}
	if !slices.Contains(r.cpus, m.cpu) {
		r.cpus = append(r.cpus, m.cpu)
	}
	for pair := range slices.Chunk(strings.Fields(match[5]), 2) {
		value, err := strconv.ParseFloat(pair[0], 64)
		if err == nil && len(pair) == 2 {
			m.unit = pair[1]
			r.samples[m] = append(r.samples[m], value)
		}
	}
}

// computeMedian returns 0 if there are no samples.
func (r *results) computeMedian(m metric) float64 {
	sorted := slices.Sorted(slices.Values(r.samples[m]))
	if len(sorted) == 0 {
		return 0
	}
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

func (r *results) writeTable(out io.Writer, coreCount int) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "algorithm\tpath\tcpu\tweir ns\tmutex ns\tratio\tallocs\tweir p50/p99/p99.9\tmutex p50/p99/p99.9\t")
	for _, algo := range r.algos {
		for _, path := range []string{"Admit", "Reject"} {
			for _, cpu := range r.cpus {
				getMedian := func(path, impl, unit string) float64 { return r.computeMedian(metric{path, algo, impl, unit, cpu}) }
				formatPercentiles := func(impl string) string {
					latency := "Latency" + path
					return fmt.Sprintf("%.0f/%.0f/%.0f", getMedian(latency, impl, "p50-ns"), getMedian(latency, impl, "p99-ns"), getMedian(latency, impl, "p99.9-ns"))
				}
				weirTime, mutexTime, mark := getMedian(path, "weir", "ns/op"), getMedian(path, "mutex", "ns/op"), " "
				if cpu > coreCount {
					mark = "*"
				}
				fmt.Fprintf(table, "%s\t%s\t%d%s\t%.1f\t%.1f\t%.1fx\t%.0f/%.0f\t%s\t%s\t\n", algo, strings.ToLower(path), cpu, mark,
					weirTime, mutexTime, mutexTime/weirTime, getMedian(path, "weir", "allocs/op"), getMedian(path, "mutex", "allocs/op"), formatPercentiles("weir"), formatPercentiles("mutex"))
			}
		}
	}
	fmt.Fprintf(table, "\n%s%s. Medians of interleaved rounds. Times are wall ns per call, over all goroutines.\n", r.machine, runtime.Version())
	fmt.Fprintln(table, "Allocs are weir/mutex. Percentiles are ns, and include one read of the timer's clock.")
	if slices.ContainsFunc(r.cpus, func(cpu int) bool { return cpu > coreCount }) {
		fmt.Fprintf(table, "* Oversubscribed: this machine has %d cores.\n", coreCount)
	}
	return table.Flush()
}
