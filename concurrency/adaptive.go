package concurrency

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/clock"
)

// An Adaptive is a [Limiter] that finds its limit from the time for which permits
// are held. Create one with [NewAdaptive].
//
// It uses the latency gradient algorithm. After each window of at least 60 calls, and at
// most once a millisecond, it moves the limit toward a latency of about 1.5 times the unloaded
// baseline: the backend is then fully used, and its queue is short. Latency is a
// geometric mean, which a few slow calls do not dominate. While the limit is reached,
// about one window in 16 is a probe with a lower limit. Probes measure the baseline, so
// it does not drift upward under overload. A window ends early once a tenth of its size
// in calls have ended with [Permit.Drop]. The limit then falls to four fifths of the permits
// in use, but by at most half.
//
// It is the wrong tool if latency does not depend on load: for streams, long polls
// and uploads, for a changing mix of fast and slow operations (give each its own
// limiter), or for a quota that someone else enforces. It learns slowly from few calls.
type Adaptive struct {
	clock       clock.Source
	windowStart atomic.Int64 // a copy of the controller's, to skip earlier calls without mu
	permits     semaphore
	// Release only tries to lock mu, and omits its sample if it cannot.
	mu         sync.Mutex
	controller controller
}

// NewAdaptive returns a limiter with InitialLimit permits.
func NewAdaptive(cfg AdaptiveConfig) (*Adaptive, error) {
	a := &Adaptive{clock: clock.New(nil), controller: newController(cfg.withDefaults().InitialLimit)}
	if err := a.Reconfigure(cfg); err != nil {
		return nil, err
	}
	return a, nil
}

// TryAcquire is [Limiter.TryAcquire].
func (a *Adaptive) TryAcquire() (Permit, bool) {
	if a.permits.tryAcquire() {
		return Permit{a, uint64(a.clock.Now())}, true
	}
	return Permit{}, false
}

// Acquire is [Limiter.Acquire]. The time spent waiting is not part of the latency.
func (a *Adaptive) Acquire(ctx context.Context) (Permit, error) {
	if err := a.permits.acquire(ctx); err != nil {
		return Permit{}, err
	}
	return Permit{a, uint64(a.clock.Now())}, nil
}

func (a *Adaptive) releasePermit(grantTime uint64, isDropped bool) {
	s := sample{start: time.Duration(grantTime), inFlight: a.permits.decrement(), isDropped: isDropped}
	if int64(s.start) >= a.windowStart.Load() && a.mu.TryLock() {
		s.end = a.clock.Now()
		if a.controller.addSample(s) {
			a.permits.setLimit(a.controller.getLimit())
			a.windowStart.Store(int64(a.controller.window.start))
		}
		a.mu.Unlock()
	}
	a.permits.dispatch()
}

// InFlight returns the number of permits held.
func (a *Adaptive) InFlight() int { return a.permits.getInFlight() }

// Limit returns the limit in force.
func (a *Adaptive) Limit() int { return a.permits.getLimit() }

// Reconfigure applies cfg's range and MaxWaiters, as [Limiter.Reconfigure] does. It
// keeps the current limit if that is in the range, regardless of InitialLimit.
func (a *Adaptive) Reconfigure(cfg AdaptiveConfig) error {
	if err := cfg.Validate(); err != nil {
		return err
	}
	cfg = cfg.withDefaults()
	a.mu.Lock()
	a.controller.setRange(cfg.MinLimit, cfg.MaxLimit)
	a.permits.maxWaiters.Store(int64(cfg.MaxWaiters))
	a.permits.setLimit(a.controller.getLimit())
	a.mu.Unlock()
	a.permits.dispatch()
	return nil
}
