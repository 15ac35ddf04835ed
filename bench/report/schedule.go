package main

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

const (
	// A pass runs each benchmark that is due. A round is 3 passes, and a cycle 3 rounds.
	passesPerRound = 3
	passesPerCycle = 3 * passesPerRound
	// cycleDuration is the target duration of a cycle.
	cycleDuration = 8 * time.Minute
)

// getBenchTime returns the -benchtime for path. A Redis call is so slow that the
// usual time would not visit each of a benchmark's keys.
func getBenchTime(path string) time.Duration {
	if strings.HasPrefix(path, "Redis") {
		return 300 * time.Millisecond
	}
	return 50 * time.Millisecond
}

// assignPassIntervals sets how often each benchmark runs, from the duration of its
// first run. Those of the main tables run in every pass, and those of the headline
// in every round. The others run in every round, fastest first, as far as
// cycleDuration allows, and otherwise once in a cycle.
func assignPassIntervals(benchmarks []*benchmark) {
	remaining := cycleDuration
	var optional []*benchmark
	for _, b := range benchmarks {
		switch {
		case isMainPath(b.path):
			b.passInterval = 1
		case isHeadlinePath(b.path):
			b.passInterval = passesPerRound
		default:
			b.passInterval = passesPerCycle
			optional = append(optional, b)
		}
		remaining -= b.firstDuration * time.Duration(passesPerCycle/b.passInterval)
	}

	const extraRunCount = passesPerCycle/passesPerRound - 1
	slices.SortFunc(optional, func(a, b *benchmark) int { return cmp.Compare(a.firstDuration, b.firstDuration) })
	for _, b := range optional {
		remaining -= extraRunCount * b.firstDuration
		if remaining < 0 {
			return
		}
		b.passInterval = passesPerRound
	}
}
