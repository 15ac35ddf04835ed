package combiner

import (
	"math"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
)

func TestCombinerReportsScheduledWakeup(t *testing.T) {
	var c Combiner
	assert.False(t, c.IsWakeupScheduled(math.MaxInt64-1))
	c.SetNextWakeup(time.Second)
	assert.True(t, c.IsWakeupScheduled(time.Second))
	assert.False(t, c.IsWakeupScheduled(time.Second-1))
}

func TestCombinerReportsRequestedPassUntilItBegins(t *testing.T) {
	var c Combiner
	c.RequestPass(func() { assert.False(t, c.IsWakeupScheduled(0), "before Run is scheduled") })
	assert.True(t, c.IsWakeupScheduled(0))
	c.Run(func() { assert.False(t, c.IsWakeupScheduled(0), "during the pass") })
}

func TestCombinerMergesRunsIntoOneMorePass(t *testing.T) {
	var c Combiner
	passCount := 0
	c.Run(func() {
		passCount++
		if passCount == 1 {
			c.Run(func() { t.Error("a pass ran inside another") })
			c.Run(func() { t.Error("a pass ran inside another") })
		}
	})
	assert.Equal(t, 2, passCount)
}

func TestCombinerRepeatsPassAfterGoexit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c Combiner
		passCount := 0
		go c.Run(func() {
			passCount++
			if passCount == 1 {
				runtime.Goexit()
			}
		})
		synctest.Wait()
		c.Run(func() { passCount++ })
		assert.Equal(t, 3, passCount)
	})
}

func TestDispatchBatchRunsEachJobWhileOthersBlock(t *testing.T) {
	for jobCount := range 5 {
		synctest.Test(t, func(t *testing.T) {
			runCounts := make([]int, jobCount)
			jobs := make([]*int, jobCount)
			for i := range jobs {
				jobs[i] = &runCounts[i]
			}
			go DispatchBatch(jobs, func(runCount *int) {
				*runCount++
				<-t.Context().Done()
			})
			synctest.Wait()
			for _, runCount := range runCounts {
				assert.Equal(t, 1, runCount)
			}
		})
	}
}

func TestDispatchBatchRetainsNoFinishedJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type job struct {
			blocks bool
			_      [64]byte // avoids the tiny allocator
		}
		jobs := []*job{{}, {blocks: true}}
		finishedJob := weak.Make(jobs[0])
		go DispatchBatch(jobs, func(j *job) {
			if j.blocks {
				<-t.Context().Done()
			}
		})
		synctest.Wait()
		runtime.GC()
		assert.Nil(t, finishedJob.Value())
	})
}

func TestDispatchBatchStartsFewGoroutines(t *testing.T) {
	var runCount atomic.Int32
	runJob := func(int) { runCount.Add(1) }
	// AllocsPerRun uses one CPU, where a standby worker runs only if the first is preempted.
	for jobCount, maxAllocations := range map[int]float64{1: 0, 1000: 10} {
		batches := make([][]int, 11)
		for i := range batches {
			batches[i] = make([]int, jobCount)
		}
		allocations := testing.AllocsPerRun(len(batches)-1, func() {
			DispatchBatch(batches[0], runJob)
			batches = batches[1:]
		})
		assert.LessOrEqual(t, allocations, maxAllocations)
	}
	assert.Positive(t, runCount.Load())
}
