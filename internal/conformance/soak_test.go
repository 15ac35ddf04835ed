package conformance

import (
	"errors"
	"flag"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/leaky"
	"github.com/weir/weir/timerwheel"
)

var soakTime = flag.Duration("soak", 0, "how long TestSoak runs; 0 skips it")

// A soak runs many more workers than cores, in rounds, while the collector churns.
type soak struct {
	*testing.T
	steps  []func()
	audits []func()
}

func (s *soak) runRound(length time.Duration) {
	var (
		workers sync.WaitGroup
		isOver  atomic.Bool
	)
	time.AfterFunc(length, func() { isOver.Store(true) })
	for _, step := range s.steps {
		for range 3 {
			workers.Go(func() {
				for !isOver.Load() {
					for range 200 {
						step()
					}
					runtime.Gosched()
				}
			})
		}
	}
	workers.Wait()
	for _, audit := range s.audits {
		audit()
	}
}

// addLimiter checks every round against the most that its algorithm may admit in that time.
func (s *soak) addLimiter(fixture fixture) {
	l, keys := newLimit(200, 10*time.Millisecond), 1
	limiter := fixture.newLimiter(s, l)
	allow := func(_, n int) bool { return limiter.AllowN(n) }
	if fixture.keyed != nil {
		// More keys than maxKeys, so that they also overflow and are evicted.
		l, keys = newLimit(5, 50*time.Millisecond), 400
		table, err := fixture.keyed(l, nil, 100)
		require.NoError(s, err)
		limiter = boundKey{table, "other"}
		allow = func(key, n int) bool { return table.AllowN(strconv.Itoa(key), n) }
	}

	admitted, start, reconfigure := make([]atomic.Int64, keys), time.Now(), getReconfigureFunc(limiter)
	s.steps = append(s.steps, func() {
		if key, n := rand.IntN(keys), 1+rand.IntN(2)*rand.IntN(4); allow(key, n) {
			admitted[key].Add(int64(n))
		}
		if reconfigure != nil && rand.IntN(20_000) == 0 {
			assert.NoError(s, reconfigure(newLimit(l.Count-rand.IntN(2), l.Per)))
		}
	})
	s.audits = append(s.audits, func() {
		// An interval can overlap two more windows than fit in it, or start with a full bucket.
		maxAdmitted, total := int64(l.Count)*(int64(time.Since(start)/l.Per)+2), int64(0)
		start = time.Now()
		for key := range admitted {
			n := admitted[key].Swap(0)
			assert.LessOrEqual(s, n, maxAdmitted, fixture.name)
			total += n
		}
		assert.Positive(s, total, fixture.name)
	})
}

// addWaits adds blocking calls, most of which are cancelled or time out.
func (s *soak) addWaits(first, second fixture) {
	stress := newWaitStress(s.T, first, second)
	s.steps = append(s.steps, stress.runStep, stress.runStep)
	s.audits = append(s.audits, stress.audit)
}

// A taskTracker checks that each accepted task has exactly one outcome, and is not early.
type taskTracker struct {
	*soak
	pendingCount, finishedCount atomic.Int64
}

// newTask returns a callback that must not run before due, and a function that records any other outcome.
func (l *taskTracker) newTask(due time.Time) (run, finish func()) {
	var outcomes atomic.Int32
	l.pendingCount.Add(1)
	finish = func() {
		if outcomes.Add(1) > 1 {
			l.Error("a task had two outcomes")
		}
		l.finishedCount.Add(1)
		l.pendingCount.Add(-1)
	}
	return func() {
		if time.Now().Before(due) {
			l.Error("a task ran early")
		}
		finish()
	}, finish
}

func (s *soak) addTasks(step func(*taskTracker)) {
	l := &taskTracker{soak: s}
	s.steps = append(s.steps, func() {
		if l.pendingCount.Load() < 5000 {
			step(l)
		}
	})
	s.audits = append(s.audits, func() {
		assert.Eventually(s, func() bool { return l.pendingCount.Load() == 0 }, time.Minute, time.Millisecond, "a task was lost")
		assert.Positive(s, l.finishedCount.Swap(0))
	})
}

func (s *soak) addWheel(cfg timerwheel.Config) {
	wheel, err := timerwheel.New(cfg)
	require.NoError(s, err)
	s.addTasks(func(l *taskTracker) {
		delay := rand.N(20 * time.Millisecond)
		run, finish := l.newTask(time.Now().Add(delay))
		timer, err := wheel.AfterFunc(delay, run)
		if assert.NoError(s, err) && rand.IntN(2) == 0 && timer.Stop() {
			if rand.IntN(2) == 0 {
				timer.Reset(delay)
			} else {
				finish()
			}
		}
	})
}

func (s *soak) addLeakyBucket(serial bool) {
	bucket, err := leaky.New(leaky.Config{Rate: weir.PerSecond(50_000), Capacity: 1000, Serial: serial})
	require.NoError(s, err)
	s.addTasks(func(l *taskTracker) {
		run, finish := l.newTask(time.Now())
		ticket, err := bucket.Submit(1+rand.IntN(3), run)
		if err != nil && !errors.Is(err, weir.ErrFull) {
			s.Error(err)
		}
		if err != nil || rand.IntN(4) == 0 && ticket.Cancel() {
			finish()
		}
	})
}

func TestSoak(t *testing.T) {
	if *soakTime == 0 {
		t.Skip("run it with make soak")
	}
	defer debug.SetGCPercent(debug.SetGCPercent(10))
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4 * runtime.NumCPU()))
	goroutines, s := runtime.NumGoroutine(), &soak{T: t}
	for i, fixture := range allFixtures {
		s.addLimiter(fixture)
		s.addWaits(fixture, allFixtures[(i+4)%len(allFixtures)])
	}
	s.addWheel(timerwheel.Config{})
	s.addWheel(timerwheel.Config{Inline: true})
	s.addLeakyBucket(false)
	s.addLeakyBucket(true)

	var heaps []int64
	for start := time.Now(); time.Since(start) < *soakTime && !t.Failed(); {
		s.runRound(min(2*time.Second, *soakTime/5))
		heaps = append(heaps, measureLiveHeap()>>10)
	}
	t.Logf("live heap after each round, in KiB: %v", heaps)
	assert.Less(t, heaps[len(heaps)-1], heaps[len(heaps)/3]+4<<10, "memory grew")
	// Eventually runs its condition on a goroutine of its own.
	assert.Eventually(t, func() bool { return runtime.NumGoroutine() <= goroutines+1 }, time.Minute, 10*time.Millisecond, "a goroutine was left")
}
