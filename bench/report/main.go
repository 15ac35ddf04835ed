// Command report runs the benchmarks, and rewrites the tables and charts of
// docs/performance.md and README.md from their results. "make report" runs it:
//
//	report [flags] [package directory ...]
//
// It runs every benchmark of each package. With no package, it rewrites the pages
// from an existing results file.
//
// It is a module of its own, so that weir's users never fetch a plotting library.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"
)

func main() {
	log.SetFlags(0)
	resultsPath := flag.String("results", "results.txt", "the `file` of results, in the format of go test -bench")
	docsDirectory := flag.String("docs", "../../docs", "the `directory` of performance.md")
	roundCount := flag.Int("rounds", 3, "the number of rounds")
	cpuList := flag.String("cpu", "1,2,4,8", "the GOMAXPROCS `values` of the scaling chart")
	flag.Parse()

	r := runner{roundCount: *roundCount, cpuList: *cpuList, coreCount: runtime.NumCPU(), progress: os.Stderr}
	err := generateReport(r, flag.Args(), *resultsPath, *docsDirectory)
	if err != nil {
		log.Fatal("report: ", err)
	}
}

// generateReport changes no page if a benchmark fails. The results of the other
// benchmarks remain in resultsPath.
func generateReport(r runner, packageDirectories []string, resultsPath, docsDirectory string) error {
	if len(packageDirectories) > 0 {
		err := r.runPackages(packageDirectories, resultsPath)
		if err != nil {
			return err
		}
	}
	file, err := os.Open(resultsPath)
	if err != nil {
		return err
	}
	defer file.Close()
	results, err := parseResults(file, r.coreCount)
	if err != nil {
		return fmt.Errorf("%s: %w", resultsPath, err)
	}
	err = results.rewritePages(filepath.Join(docsDirectory, "performance.md"), filepath.Join(docsDirectory, "..", "README.md"))
	if err != nil {
		return err
	}
	return errors.Join(
		results.drawScaling(filepath.Join(docsDirectory, "scaling.png")),
		results.drawLatency(filepath.Join(docsDirectory, "latency.png")),
	)
}
