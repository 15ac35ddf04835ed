package combiner

import "github.com/weir/weir/internal/atomics"

// DispatchBatch calls runJob for each job, starting on the caller's goroutine, so
// that a job which blocks delays no other. It takes ownership of jobs, and may
// return before other goroutines have finished theirs.
//
// A goroutine per job would cost several times as much as a short job. Instead,
// before each job a worker ensures that one standby worker is runnable. If the
// job blocks, the standby worker continues with the remaining jobs.
func DispatchBatch[T any](jobs []T, runJob func(T)) {
	if len(jobs) == 1 {
		runJob(jobs[0]) // saves allocating a workerGroup
		return
	}
	group := &workerGroup[T]{jobs: jobs, runJob: runJob}
	group.runWorker()
}

type workerGroup[T any] struct {
	jobs           []T // each element belongs to the worker that claimed its index
	runJob         func(T)
	claimedJobs    atomics.Int64
	standbyWorkers atomics.Int32 // started, and yet to claim a job
}

func (g *workerGroup[T]) runWorker() {
	for {
		index := int(g.claimedJobs.Add(1)) - 1
		if index >= len(g.jobs) {
			return
		}
		if index+1 < len(g.jobs) && g.standbyWorkers.Load() <= 0 {
			g.standbyWorkers.Add(1)
			atomics.Go(g.runStandbyWorker)
		}
		job := g.jobs[index]
		clear(g.jobs[index : index+1]) // so that a blocked job retains no finished one
		g.runJob(job)
	}
}

func (g *workerGroup[T]) runStandbyWorker() {
	g.standbyWorkers.Add(-1)
	g.runWorker()
}
