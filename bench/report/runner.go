package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A runner runs every benchmark of some packages in interleaved rounds. Each run
// has its own process, so that it does not inherit another benchmark's heap.
type runner struct {
	roundCount int
	cpuList    string // the -cpu values of the main tables, besides 1 and coreCount
	coreCount  int
	progress   io.Writer
}

// A benchmark is one top-level benchmark function.
type benchmark struct {
	path              string // the function's name, without "Benchmark"
	binary, directory string
	firstDuration     time.Duration
	passInterval      int // it runs in one of this many passes; set after the first pass
	err               error
}

// runPackages writes the results to resultsPath. A benchmark that fails does not
// stop the others.
func (r runner) runPackages(directories []string, resultsPath string) error {
	if r.roundCount < 1 {
		return fmt.Errorf("invalid -rounds %d: must be at least 1", r.roundCount)
	}
	binaryDirectory, err := os.MkdirTemp("", "report")
	if err != nil {
		return err
	}
	defer os.RemoveAll(binaryDirectory)
	var benchmarks []*benchmark
	for i, directory := range directories {
		listed, err := buildBenchmarks(directory, filepath.Join(binaryDirectory, strconv.Itoa(i)+".exe"))
		if err != nil {
			return err
		}
		benchmarks = append(benchmarks, listed...)
	}

	file, err := os.Create(resultsPath)
	if err != nil {
		return err
	}
	for pass := range r.roundCount * passesPerRound {
		for _, b := range benchmarks {
			if b.err != nil || pass > 0 && pass%b.passInterval != 0 {
				continue
			}
			start := time.Now()
			b.err = r.runBenchmark(b, file)
			duration := time.Since(start)
			if pass == 0 {
				b.firstDuration = duration
			}
			fmt.Fprintf(r.progress, "round %d of %d: %s %.1fs\n", pass/passesPerRound+1, r.roundCount, b.path, duration.Seconds())
		}
		if pass == 0 {
			assignPassIntervals(benchmarks)
		}
	}
	errs := []error{file.Close()}
	for _, b := range benchmarks {
		errs = append(errs, b.err)
	}
	return errors.Join(errs...)
}

// buildBenchmarks compiles the tests in directory to binary, and lists its benchmarks.
func buildBenchmarks(directory, binary string) ([]*benchmark, error) {
	_, err := runCommand(directory, "go", "test", "-c", "-o", binary)
	if err != nil {
		return nil, err
	}
	names, err := runCommand(directory, binary, "-test.list", "^Benchmark")
	if err != nil {
		return nil, err
	}
	var benchmarks []*benchmark
	for name := range strings.FieldsSeq(string(names)) {
		if !strings.HasPrefix(name, "BenchmarkSlow") { // those take minutes each
			benchmarks = append(benchmarks, &benchmark{path: strings.TrimPrefix(name, "Benchmark"), binary: binary, directory: directory})
		}
	}
	return benchmarks, nil
}

// runBenchmark runs b once, and copies its output to results if it is valid.
func (r runner) runBenchmark(b *benchmark, results io.Writer) error {
	cpus := []string{"1", strconv.Itoa(r.coreCount)}
	if isMainPath(b.path) {
		cpus = append(cpus, strings.Split(r.cpuList, ",")...)
	}
	slices.Sort(cpus)
	output, err := runCommand(b.directory, b.binary, "-test.run", "^$", "-test.bench", "^Benchmark"+b.path+"$",
		"-test.benchtime", getBenchTime(b.path).String(), "-test.cpu", strings.Join(slices.Compact(cpus), ","))
	if err != nil {
		return err
	}
	_, err = parseResults(bytes.NewReader(output), r.coreCount)
	if err != nil {
		return err
	}
	_, err = results.Write(output)
	return err
}

// runCommand returns the standard output of a command that runs in directory.
func runCommand(directory, name string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	command := exec.Command(name, args...)
	command.Dir = directory
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("%v in %s: %w\n%s%s", command, directory, err, output, &stderr)
	}
	return output, nil
}
