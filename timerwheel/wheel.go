package timerwheel

import (
	"cmp"
	"errors"
	"math/bits"
	"runtime"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/combiner"
	"github.com/weir/weir/internal/percpu"
)

var errNilFunc = errors.New("timerwheel: f must not be nil")

// A Wheel is a set of timers. Create one with [New]. It is safe for concurrent use.
type Wheel struct {
	config Config
	clock  clock.Source
	origin time.Duration // the value of clock at the wheel's time 0
	wakeup wakeupTimer
	shards []shard // the length is a power of two
	closed atomics.Bool
	done   chan struct{}

	_        percpu.CacheLinePad
	combiner combiner.Combiner
	// invertedFarDeadline is weir.Never minus the earliest deadline that was
	// published for a far queue since the driver last detached them, or 0.
	invertedFarDeadline atomics.Uint64

	_      percpu.CacheLinePad
	driver driver // guarded by the combiner lock
}

// New returns an empty wheel, or the error from [Config.Validate]. It starts no
// goroutine.
func New(cfg Config) (*Wheel, error) {
	err := cfg.Validate()
	if err != nil {
		return nil, err
	}
	shardCount := 1 << bits.Len(uint(runtime.GOMAXPROCS(0)-1))
	w := newWheel(cfg, shardCount, clock.New(nil))
	w.wakeup = newSystemTimer(w.getTime, w.runDriver)
	return w, nil
}

func newWheel(cfg Config, shardCount int, source clock.Source) *Wheel {
	cfg.Tick = cmp.Or(cfg.Tick, defaultTick)
	w := &Wheel{
		config: cfg,
		clock:  source,
		origin: source.NowMonotonic() - 1, // time starts at 1, as deadline 0 means not pending
		shards: make([]shard, shardCount),
		done:   make(chan struct{}),
	}
	for i := range w.shards {
		w.shards[i].wheel = w
	}
	return w
}

// Config returns the wheel's configuration, with defaults filled in.
func (w *Wheel) Config() Config { return w.config }

// AfterFunc runs f once d has elapsed, or as soon as possible if d is not positive.
// It fails if f is nil, and with [weir.ErrClosed] after Close.
func (w *Wheel) AfterFunc(d time.Duration, f func()) (*Timer, error) {
	if f == nil {
		return nil, errNilFunc
	}
	if w.closed.Load() {
		return nil, weir.ErrClosed
	}
	deadline := w.computeDeadline(d)
	shardIndex := percpu.ProcID() & uint(len(w.shards)-1)
	t := newTimer(&w.shards[shardIndex], f, deadline)
	t.shard.pendingCount.Add(1)
	t.enqueue(d)
	w.publishDeadline(d, deadline)
	return t, nil
}

// Len returns the number of pending timers. While timers are being started,
// stopped or fired, it may count some of those changes and not others.
func (w *Wheel) Len() int {
	if w.closed.Load() {
		return 0
	}
	var pendingCount int64
	for i := range w.shards {
		pendingCount += w.shards[i].pendingCount.Load()
	}
	return int(max(pendingCount, 0)) // a decrement can precede the increment that it undoes
}

// Close drops the pending timers and rejects new ones. It does not wait for
// functions that have already been fired, and may be called more than once.
func (w *Wheel) Close() {
	wasClosed := w.closed.Swap(true)
	if !wasClosed {
		close(w.done)
		w.runDriver()
	}
}

// Closed reports whether Close has been called.
func (w *Wheel) Closed() bool { return w.closed.Load() }

// Done returns a channel that Close closes, for goroutines that wait on a timer.
func (w *Wheel) Done() <-chan struct{} { return w.done }

// getTime returns the wheel's time, which is positive. It reads Go's monotonic
// clock: the CPU's counter may lag that, and a timer would then fire early.
func (w *Wheel) getTime() time.Duration { return w.clock.NowMonotonic() - w.origin }

func (w *Wheel) computeDeadline(delay time.Duration) time.Duration {
	return saturatingAdd(w.getTime(), max(delay, 0))
}

// saturatingAdd returns a+b, or weir.Never on overflow. Neither may be negative.
func saturatingAdd(a, b time.Duration) time.Duration { return a + min(b, weir.Never-a) }
