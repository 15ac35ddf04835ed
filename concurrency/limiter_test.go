package concurrency_test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/concurrency"
	"github.com/weir/weir/internal/atomics"
)

// A fixture is any of the three types, with a fixed limit.
type fixture struct {
	concurrency.Acquirer
	getInFlight, getLimit func() int
	reconfigure           func(concurrency.Config) error
}

func toFixedRange(cfg concurrency.Config) concurrency.AdaptiveConfig {
	return concurrency.AdaptiveConfig{MinLimit: cfg.Limit, MaxLimit: cfg.Limit, MaxWaiters: cfg.MaxWaiters}
}

var constructors = map[string]func(*testing.T, concurrency.Config) fixture{
	"fixed": func(t *testing.T, cfg concurrency.Config) fixture {
		l, err := concurrency.New(cfg)
		require.NoError(t, err)
		return fixture{l, l.InFlight, l.Limit, l.Reconfigure}
	},
	"keyed": func(t *testing.T, cfg concurrency.Config) fixture {
		k, err := concurrency.NewKeyed[string](cfg, 10)
		require.NoError(t, err)
		return fixture{k.BindKey("key"), func() int { return k.InFlight("key") }, k.Limit, k.Reconfigure}
	},
	"adaptive": func(t *testing.T, cfg concurrency.Config) fixture {
		a, err := concurrency.NewAdaptive(toFixedRange(cfg))
		require.NoError(t, err)
		return fixture{a, a.InFlight, a.Limit, func(cfg concurrency.Config) error { return a.Reconfigure(toFixedRange(cfg)) }}
	},
}

// forEachType runs test on each type, in a synctest bubble.
func forEachType(t *testing.T, cfg concurrency.Config, test func(*testing.T, fixture)) {
	for name, build := range constructors {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, build(t, cfg)) })
		})
	}
}

func acquireAll(l concurrency.Acquirer) (permits []concurrency.Permit) {
	for permit, ok := l.TryAcquire(); ok; permit, ok = l.TryAcquire() {
		permits = append(permits, permit)
	}
	return permits
}

type waiter struct {
	permit concurrency.Permit
	err    error
	isDone atomic.Bool
}

// startWaiter calls Acquire on a goroutine, and returns when that is blocked or done.
func startWaiter(ctx context.Context, l concurrency.Acquirer) *waiter {
	w := new(waiter)
	go func() {
		w.permit, w.err = l.Acquire(ctx)
		w.isDone.Store(true)
	}()
	synctest.Wait()
	return w
}

func TestPermitIsReleasedOnce(t *testing.T) {
	forEachType(t, concurrency.Config{Limit: 3}, func(t *testing.T, l fixture) {
		permits := acquireAll(l)
		require.Len(t, permits, 3)
		rejected, _ := l.TryAcquire()
		rejected.Release()
		assert.Equal(t, 3, l.getInFlight())
		permits[0].Release()
		permits[0].Release()
		permits[1].Drop()
		permits[1].Release()
		assert.Equal(t, 1, l.getInFlight())
		assert.Len(t, acquireAll(l), 2)
	})
}

func TestReleasingACopyOfTheLastPermitPanics(t *testing.T) {
	forEachType(t, concurrency.Config{Limit: 1}, func(t *testing.T, l fixture) {
		permit := acquireAll(l)[0]
		duplicate := permit
		permit.Release()
		assert.Panics(t, duplicate.Release)
		assert.Len(t, acquireAll(l), 1)
	})
}

func TestWaitersAreServedInOrder(t *testing.T) {
	forEachType(t, concurrency.Config{Limit: 1, MaxWaiters: 3}, func(t *testing.T, l fixture) {
		held := acquireAll(l)[0]
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		first, expiring, last := startWaiter(t.Context(), l), startWaiter(ctx, l), startWaiter(t.Context(), l)
		require.ErrorIs(t, startWaiter(t.Context(), l).err, weir.ErrFull)
		require.False(t, expiring.isDone.Load())
		synctest.Sleep(time.Second)
		require.ErrorIs(t, expiring.err, context.DeadlineExceeded)

		for _, next := range []*waiter{first, last} {
			require.False(t, next.isDone.Load())
			held.Release()
			assert.Empty(t, acquireAll(l), "TryAcquire does not overtake a waiter")
			synctest.Wait()
			require.True(t, next.isDone.Load())
			require.NoError(t, next.err)
			held = next.permit
		}
		held.Release()
		require.ErrorIs(t, startWaiter(ctx, l).err, context.DeadlineExceeded, "a free permit is not granted to an ended context")
		assert.Zero(t, l.getInFlight())
	})
}

func TestReconfigureServesWaitersAndRevokesNothing(t *testing.T) {
	forEachType(t, concurrency.Config{Limit: 1}, func(t *testing.T, l fixture) {
		held := acquireAll(l)[0]
		first, second := startWaiter(t.Context(), l), startWaiter(t.Context(), l)
		require.NoError(t, l.reconfigure(concurrency.Config{Limit: 3}))
		synctest.Wait()
		require.NoError(t, l.reconfigure(concurrency.Config{Limit: 2}))
		require.Error(t, l.reconfigure(concurrency.Config{Limit: -1}))
		assert.Equal(t, 2, l.getLimit())
		assert.Equal(t, 3, l.getInFlight())
		held.Release()
		assert.Empty(t, acquireAll(l))
		first.permit.Release()
		second.permit.Release()
		assert.Len(t, acquireAll(l), 2)
	})
}

func TestSustainedTrafficLosesNoPermit(t *testing.T) {
	const maxLimit = 4
	for name, build := range constructors {
		t.Run(name, func(t *testing.T) {
			l := build(t, concurrency.Config{Limit: maxLimit})
			var (
				workers              sync.WaitGroup
				held, cancelledCount atomic.Int64
			)
			for worker := range uint64(16) {
				workers.Go(func() {
					random := rand.New(rand.NewPCG(worker, 0))
					for range 1000 {
						ctx, cancel := context.WithCancel(t.Context())
						switch random.IntN(20) {
						case 0:
							assert.NoError(t, l.reconfigure(concurrency.Config{Limit: 1 + random.IntN(maxLimit)})) //nolint:testifylint // not the test's goroutine
						case 1, 2, 3, 4:
							go cancel()
						}
						permit, err := l.Acquire(ctx)
						cancel()
						if err != nil {
							cancelledCount.Add(1)
							continue
						}
						assert.LessOrEqual(t, held.Add(1), int64(maxLimit))
						runtime.Gosched()
						held.Add(-1)
						permit.Release()
					}
				})
			}
			workers.Wait()
			assert.Positive(t, cancelledCount.Load())
			assert.Len(t, acquireAll(l), l.getLimit())
		})
	}
}

func TestTryAcquireAndReleaseDoNotAllocate(t *testing.T) {
	for name, build := range constructors {
		if name == "keyed" && atomics.PairAllocates {
			continue
		}
		l := build(t, concurrency.Config{Limit: 1})
		assert.Zero(t, testing.AllocsPerRun(10, func() {
			for range 100 { // more than an adaptive window
				permit, _ := l.TryAcquire()
				permit.Release()
			}
		}), name)
	}
}

func TestKeyedEvictsOnlyKeysWithoutPermits(t *testing.T) {
	k, err := concurrency.NewKeyed[int](concurrency.Config{Limit: 1}, 10)
	require.NoError(t, err)
	var permits []concurrency.Permit
	for err == nil {
		var permit concurrency.Permit
		permit, err = k.Acquire(t.Context(), len(permits))
		permits = append(permits, permit)
	}
	require.ErrorIs(t, err, weir.ErrFull)
	require.Greater(t, len(permits), 10)

	permits[0].Release()
	for key := 1000; key < 3000; key++ {
		permit, ok := k.TryAcquire(key)
		require.True(t, ok, "the free slot is reused")
		permit.Release()
	}
	for key := 1; key < len(permits)-1; key++ {
		require.Equal(t, 1, k.InFlight(key))
		require.Empty(t, acquireAll(k.BindKey(key)))
	}
}

func TestConfigErrorsNameTheField(t *testing.T) {
	for field, cfg := range map[string]interface{ Validate() error }{
		"Limit":        concurrency.Config{},
		"MaxWaiters":   concurrency.Config{Limit: 1, MaxWaiters: -1},
		"MinLimit":     concurrency.AdaptiveConfig{MinLimit: -1},
		"MaxLimit":     concurrency.AdaptiveConfig{MinLimit: 5, MaxLimit: 4},
		"InitialLimit": concurrency.AdaptiveConfig{MaxLimit: 4, InitialLimit: 5},
	} {
		require.ErrorContains(t, cfg.Validate(), "concurrency: invalid "+field)
	}
	for _, cfg := range []concurrency.AdaptiveConfig{{}, {MaxLimit: 4}, {MinLimit: 50_000}, {InitialLimit: 50_000}} {
		require.NoError(t, cfg.Validate())
	}
	_, err := concurrency.NewKeyed[int](concurrency.Config{Limit: 1}, 0)
	assert.ErrorContains(t, err, "maxKeys")
}
