package bench_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/bench/mutex"
	"github.com/weir/weir/bench/workload"
	"github.com/weir/weir/leaky"
)

// A leakyBucket is what the workloads need of either implementation.
type leakyBucket interface {
	submitTask(task func()) error
	Wait(context.Context) error
	Shutdown(context.Context) error
}

type leakyWeir struct{ *leaky.Bucket }

func (l leakyWeir) submitTask(task func()) error {
	_, err := l.Submit(1, task)
	return err
}

type leakyMutex struct{ *mutex.Leaky }

func (l leakyMutex) submitTask(task func()) error {
	_, err := l.Submit(1, task)
	return err
}

type leakyConstructor func(rate weir.Rate, capacity int) leakyBucket

// runLeakyPair runs a workload on package leaky and on its mutex baseline.
func runLeakyPair(b *testing.B, run func(*testing.B, leakyConstructor)) {
	workload.Run(b, "algo=leaky/impl=weir", func(b *testing.B) {
		b.ReportAllocs()
		run(b, func(rate weir.Rate, capacity int) leakyBucket {
			bucket, err := leaky.New(leaky.Config{Rate: rate, Capacity: capacity})
			if err != nil {
				b.Fatal(err)
			}
			return leakyWeir{bucket}
		})
	})
	workload.Run(b, "algo=leaky/impl=mutex", func(b *testing.B) {
		b.ReportAllocs()
		run(b, func(rate weir.Rate, capacity int) leakyBucket { return leakyMutex{mutex.NewLeaky(rate, capacity)} })
	})
}

// timeLeakyTasks submits tasks on every core, yielding while the bucket is full, and
// times them until all have run.
func timeLeakyTasks(b *testing.B, buckets ...leakyBucket) {
	ran := make([]atomic.Bool, b.N) // a shared counter would cost more than a task does
	workerCount := runtime.GOMAXPROCS(0)
	failures := make(chan error)
	b.ResetTimer()
	for worker := range workerCount {
		go func() {
			var err error
			for i := worker * b.N / workerCount; i < (worker+1)*b.N/workerCount && err == nil; i++ {
				bucket, task := buckets[0], func() { ran[i].Store(true) }
				if len(buckets) > 1 {
					bucket = buckets[rand.IntN(len(buckets))]
				}
				for err = bucket.submitTask(task); errors.Is(err, weir.ErrFull); err = bucket.submitTask(task) {
					runtime.Gosched()
				}
			}
			failures <- err
		}()
	}
	for range workerCount {
		require.NoError(b, <-failures)
	}
	deadline := time.Now().Add(time.Minute)
	for i := range ran {
		for !ran[i].Load() {
			require.True(b, time.Now().Before(deadline), "a task was lost")
			runtime.Gosched()
		}
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "tasks/s")
}

// BenchmarkLeakyRun times a task from Submit to its end, at a rate too high to delay it.
func BenchmarkLeakyRun(b *testing.B) {
	runLeakyPair(b, func(b *testing.B, newBucket leakyConstructor) {
		timeLeakyTasks(b, newBucket(weir.PerSecond(1e9), 1<<14))
	})
}

// BenchmarkLeakyRunQueued is the same at 50 ns a task, so that a burst has to wait.
func BenchmarkLeakyRunQueued(b *testing.B) {
	runLeakyPair(b, func(b *testing.B, newBucket leakyConstructor) {
		timeLeakyTasks(b, newBucket(weir.PerSecond(2e7), 1<<14))
	})
}

// BenchmarkLeakyRunMany spreads the tasks at random over 50,000 buckets.
func BenchmarkLeakyRunMany(b *testing.B) {
	runLeakyPair(b, func(b *testing.B, newBucket leakyConstructor) {
		buckets := make([]leakyBucket, 50_000)
		for i := range buckets {
			buckets[i] = newBucket(weir.PerSecond(1000), 100)
		}
		timeLeakyTasks(b, buckets...)
	})
}

// BenchmarkLeakyWait is a Wait that returns immediately.
func BenchmarkLeakyWait(b *testing.B) {
	runLeakyPair(b, func(b *testing.B, newBucket leakyConstructor) {
		bucket, ctx := newBucket(weir.PerSecond(1e9), 1<<14), b.Context()
		workload.TimeCalls(b, workload.Admitted, func(int) bool { return bucket.Wait(ctx) == nil })
	})
}

// A submitter adapts a bucket to workload.Allower.
type submitter struct{ leakyBucket }

func (s submitter) Allow() bool { return s.submitTask(func() {}) == nil }

// timeLeakySubmits times Submit to a full bucket, or to a long queue. The queued
// tasks are not yet due when it ends, and are dropped outside the timed section.
func timeLeakySubmits(b *testing.B, expected workload.Outcome, run func(*testing.B, workload.Outcome, workload.Allower)) {
	runLeakyPair(b, func(b *testing.B, newBucket leakyConstructor) {
		bucket := submitter{newBucket(weir.PerSecond(10), 1<<30)}
		if expected == workload.Rejected {
			bucket = workload.Exhaust(submitter{newBucket(weir.PerHour(1), 1)})
		}
		run(b, expected, bucket)
		expired, cancel := context.WithCancel(b.Context())
		cancel()
		_ = bucket.Shutdown(expired) // it fails if there were tasks to drop
	})
}

func measureCallLatency(b *testing.B, expected workload.Outcome, l workload.Allower) {
	workload.MeasureLatency(b, expected, runtime.GOMAXPROCS(0), l.Allow)
}

func BenchmarkLeakyAdmit(b *testing.B)  { timeLeakySubmits(b, workload.Admitted, workload.TimeAllow) }
func BenchmarkLeakyReject(b *testing.B) { timeLeakySubmits(b, workload.Rejected, workload.TimeAllow) }
func BenchmarkLeakyLatencyAdmit(b *testing.B) {
	timeLeakySubmits(b, workload.Admitted, measureCallLatency)
}
func BenchmarkLeakyLatencyReject(b *testing.B) {
	timeLeakySubmits(b, workload.Rejected, measureCallLatency)
}

// BenchmarkLeakyNew is the construction of a bucket.
func BenchmarkLeakyNew(b *testing.B) {
	runLeakyPair(b, func(b *testing.B, newBucket leakyConstructor) {
		for b.Loop() {
			newBucket(weir.PerSecond(100), 100)
		}
	})
}
