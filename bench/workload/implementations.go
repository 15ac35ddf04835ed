// Package workload has the loops that the benchmarks time, and the limiters
// that they call. The peers module uses the same ones.
package workload

import (
	"flag"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/bench/mutex"
	"github.com/weir/weir/logring"
	"github.com/weir/weir/ringwindow"
)

// An Implementation is a named constructor for one algorithm.
type Implementation[L any] struct {
	Algo, Impl string
	New        func(rate weir.Rate, maxKeys int) L
}

// An Allower is all that the main workloads need of a limiter.
type Allower interface{ Allow() bool }

// A KeyedAllower is an Allower for each key.
type KeyedAllower interface{ Allow(key string) bool }

// Run is b.Run, with GOMAXPROCS at the first value of -cpu. Package testing makes its
// trial run before it applies that value, and reports it as that value's result if it
// used b.Loop or took longer than -benchtime.
func Run(b *testing.B, name string, run func(*testing.B)) {
	b.Helper()
	first, _, _ := strings.Cut(flag.Lookup("test.cpu").Value.String(), ",")
	procs, _ := strconv.Atoi(strings.TrimSpace(first)) // 0, which changes nothing, without -cpu
	runtime.GOMAXPROCS(procs)
	b.Run(name, run)
}

// RunEach runs a sub-benchmark for each implementation.
func RunEach[L any](b *testing.B, implementations []Implementation[L], run func(*testing.B, Implementation[L])) {
	b.Helper()
	for _, s := range implementations {
		Run(b, fmt.Sprintf("algo=%s/impl=%s", s.Algo, s.Impl), func(b *testing.B) {
			b.ReportAllocs()
			run(b, s)
		})
	}
}

// Must is for constructors whose configuration is known to be valid.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// ListLimiters lists each weir limiter, followed by its mutex baseline on each of clocks.
func ListLimiters(clocks ...string) (implementations []Implementation[weir.Limiter]) {
	addAlgorithm := func(algo string, newWeir func(weir.Rate) weir.Limiter, newBaseline func(weir.Rate, mutex.Clock) weir.Limiter) {
		implementations = append(implementations, Implementation[weir.Limiter]{algo, "weir", func(r weir.Rate, _ int) weir.Limiter { return newWeir(r) }})
		for _, impl := range clocks {
			newClock := map[string]func() mutex.Clock{Mutex: mutex.NewGoClock, MutexOnWeirClock: mutex.NewWeirClock}[impl]
			implementations = append(implementations, Implementation[weir.Limiter]{algo, impl, func(r weir.Rate, _ int) weir.Limiter { return newBaseline(r, newClock()) }})
		}
	}
	newBucketBaseline := func(r weir.Rate, c mutex.Clock) weir.Limiter { return mutex.NewBucket(r, c) }
	addAlgorithm("token", func(r weir.Rate) weir.Limiter { return Must(atomicbucket.New(atomicbucket.Config{Rate: r})) }, newBucketBaseline)
	addAlgorithm("sharded", func(r weir.Rate) weir.Limiter { return Must(atomicbucket.NewSharded(atomicbucket.Config{Rate: r})) }, newBucketBaseline)
	addAlgorithm("fixed",
		func(r weir.Rate) weir.Limiter { return Must(ringwindow.NewFixed(ringwindow.FixedConfig{Rate: r})) },
		func(r weir.Rate, c mutex.Clock) weir.Limiter { return mutex.NewFixed(r, c) })
	addAlgorithm("sliding",
		func(r weir.Rate) weir.Limiter { return Must(ringwindow.NewSliding(ringwindow.SlidingConfig{Rate: r})) },
		func(r weir.Rate, c mutex.Clock) weir.Limiter { return mutex.NewLog(r, r.Per/10, c) })
	addAlgorithm("log",
		func(r weir.Rate) weir.Limiter { return Must(logring.New(logring.Config{Rate: r})) },
		func(r weir.Rate, c mutex.Clock) weir.Limiter { return mutex.NewLog(r, time.Nanosecond, c) })
	return implementations
}

// The implementation names of the mutex baselines, by clock.
const (
	Mutex            = "mutex"
	MutexOnWeirClock = "mutex+clock"
)

// ListKeyedLimiters lists each keyed weir limiter, followed by its mutex baseline.
func ListKeyedLimiters() []Implementation[KeyedAllower] {
	return []Implementation[KeyedAllower]{
		{"token", "weir", func(r weir.Rate, keys int) KeyedAllower {
			return Must(atomicbucket.NewKeyed[string](atomicbucket.Config{Rate: r}, keys))
		}},
		{"token", Mutex, func(r weir.Rate, _ int) KeyedAllower { return mutex.NewKeyedBucket[string](r) }},
		{"fixed", "weir", func(r weir.Rate, keys int) KeyedAllower {
			return Must(ringwindow.NewKeyedFixed[string](ringwindow.FixedConfig{Rate: r}, keys))
		}},
		{"fixed", Mutex, func(r weir.Rate, _ int) KeyedAllower { return mutex.NewKeyedFixed[string](r) }},
		{"sliding", "weir", func(r weir.Rate, keys int) KeyedAllower {
			return Must(ringwindow.NewKeyedSliding[string](ringwindow.SlidingConfig{Rate: r}, keys))
		}},
		{"sliding", Mutex, func(r weir.Rate, _ int) KeyedAllower { return mutex.NewKeyedLog[string](r, r.Per/10) }},
		{"log", "weir", func(r weir.Rate, keys int) KeyedAllower {
			return Must(logring.NewKeyed[string](logring.Config{Rate: r}, keys))
		}},
		{"log", Mutex, func(r weir.Rate, _ int) KeyedAllower { return mutex.NewKeyedLog[string](r, time.Nanosecond) }},
	}
}
