package leaky_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/leaky"
)

const maxTrafficRate = 200 // per second

// A call is one request of a traffic run, and its outcome.
type call struct {
	load           int
	arrival, start time.Duration
	startCount     int
	failed         bool // rejected or cancelled
}

// A rateChange starts a period of constant rate.
type rateChange struct {
	time      time.Duration
	perSecond int
}

// A trafficRun sends seeded random calls to a bucket, and records their outcomes.
type trafficRun struct {
	*testBucket
	random       *rand.Rand
	hasSlowTasks bool
	group        sync.WaitGroup
	calls        []*call // in arrival order
	rateChanges  []rateChange
}

func (r *trafficRun) drawDuration(limit time.Duration) time.Duration {
	return time.Duration(r.random.Int64N(int64(limit)))
}

func (r *trafficRun) reconfigure() {
	rate := 20 + r.random.IntN(maxTrafficRate-20)
	require.NoError(r.t, r.Reconfigure(newConfig(rate, 3+r.random.IntN(100))))
	r.rateChanges = append(r.rateChanges, rateChange{r.getElapsed(), rate})
}

// getDrainedLoad returns the integral of the rate up to end.
func (r *trafficRun) getDrainedLoad(end time.Duration) (load float64) {
	for _, change := range slices.Backward(r.rateChanges) {
		if change.time < end {
			load += float64(change.perSecond) * (end - change.time).Seconds()
			end = change.time
		}
	}
	return load
}

// startCall starts a Submit, SubmitWait or Wait, which may be cancelled or time out.
func (r *trafficRun) startCall() {
	c := &call{load: r.random.IntN(5), arrival: r.getElapsed()}
	if r.Config().AfterDrain {
		c.load = 1 // a small task cannot use all that a cancelled large one has drained
	}
	r.calls = append(r.calls, c)
	var runTime time.Duration
	if r.hasSlowTasks && r.random.IntN(50) == 0 {
		runTime = r.drawDuration(time.Second)
	}
	recordStart := func() {
		c.start = r.getElapsed()
		c.startCount++
	}
	task := func() {
		recordStart()
		time.Sleep(runTime)
	}
	ctx, timeout, method := r.t.Context(), r.drawDuration(time.Second), r.random.IntN(8)
	switch r.random.IntN(3) {
	case 0:
		ctx = contextWithTimeout(r.t, timeout)
	case 1:
		ctx = contextCancelledAfter(r.t, timeout)
	}

	r.group.Go(func() {
		var (
			ticket leaky.Ticket
			err    error
		)
		switch {
		case method == 0:
			ticket, err = r.SubmitWait(ctx, c.load, task)
		case method < 4:
			ticket, err = r.Submit(c.load, task)
		default:
			err = r.WaitN(ctx, c.load)
			if err == nil {
				recordStart()
			}
		}
		if err == nil && ctx != r.t.Context() {
			<-ctx.Done()
			c.failed = ticket.Cancel()
		} else if err != nil {
			c.failed = true
			isExpected := errors.Is(err, weir.ErrFull) || errors.Is(err, weir.ErrCost) ||
				errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
			assert.True(r.t, isExpected, "unexpected error: %v", err)
		}
	})
}

// verifyUpperBound checks arrival order, and the load released in every interval.
func (r *trafficRun) verifyUpperBound(started []*call) {
	catchUp := tick
	if r.hasSlowTasks {
		catchUp = 50 * ms
	}
	var previous call
	backlog := 0.0 // the released load that the rate has not drained
	for index, c := range started {
		require.GreaterOrEqual(r.t, c.start, previous.start, "call %d overtook another", index)
		drained := r.getDrainedLoad(c.start) - r.getDrainedLoad(previous.start)
		backlog = math.Max(0, backlog+float64(previous.load)-drained)
		require.LessOrEqual(r.t, backlog, maxTrafficRate*catchUp.Seconds()+1e-3, "call %d started early", index)
		previous = *c
	}
}

// verifyLowerBound checks the load released while a call that later started was queued.
func (r *trafficRun) verifyLowerBound(started []*call) {
	var (
		previousStart                  time.Duration
		available, delivered, schedule float64
	)
	for index, c := range started {
		available += r.getDrainedLoad(c.start) - r.getDrainedLoad(max(c.arrival, previousStart))
		delivered += float64(c.load)
		previousStart = c.start
		if !r.Config().AfterDrain { // each task starts as if no failed call had been made
			schedule = math.Max(schedule, r.getDrainedLoad(c.arrival))
			require.InDelta(r.t, schedule, r.getDrainedLoad(c.start), maxTrafficRate*tick.Seconds()+1e-3, "call %d", index)
			schedule += float64(c.load)
		}
	}
	assert.GreaterOrEqual(r.t, delivered, 0.99*available)
	assert.Greater(r.t, available, delivered/2, "the bucket was rarely overloaded")
}

// The bubble fails if a goroutine is left, and so if any call starves.
func TestBucketKeepsGuaranteesUnderSustainedTraffic(t *testing.T) {
	for seed := range uint64(24) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cfg := newConfig(1, 1)
				cfg.Serial, cfg.AfterDrain, cfg.Wheel = seed&1 != 0, seed%3 == 0, newWheel(t, seed&2 != 0)
				r := &trafficRun{testBucket: newBucket(t, cfg), random: rand.New(rand.NewPCG(seed, 2))}
				r.hasSlowTasks = seed&4 != 0 && seed&3 != 0
				r.reconfigure()
				for index := range 2000 {
					isOverloaded := index%500 < 450
					if isOverloaded {
						synctest.Sleep(r.drawDuration(8 * ms))
					} else {
						synctest.Sleep(r.drawDuration(100 * ms))
					}
					if r.random.IntN(200) == 0 {
						r.reconfigure()
					}
					r.startCall()
				}
				r.group.Wait()
				require.NoError(t, r.Shutdown(t.Context()))

				for _, c := range r.calls {
					require.True(t, c.failed && c.startCount == 0 || !c.failed && c.startCount == 1, "%+v", c)
				}
				started := slices.DeleteFunc(slices.Clone(r.calls), func(c *call) bool { return c.failed })
				require.Less(t, len(started), len(r.calls))
				require.Greater(t, len(started), 200)
				r.verifyUpperBound(started)
				if !r.hasSlowTasks {
					r.verifyLowerBound(started)
				}
			})
		})
	}
}
