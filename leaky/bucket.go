package leaky

import (
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/combiner"
	"github.com/weir/weir/internal/waitqueue"
	"github.com/weir/weir/timerwheel"
)

// A Bucket paces tasks. Build one with [New]. It is safe for concurrent use.
type Bucket struct {
	wasBusy atomics.Bool // a hint for readClock

	// These fields are immutable.
	serial, afterDrain bool
	inline             bool // the wheel's Config.Inline
	tick               time.Duration
	wheel              *timerwheel.Wheel
	scheduler          scheduler
	clock              clock.Source

	meter          atomics.Pointer[meter]
	changed        broadcaster    // wakes Shutdown, and callers of Wait that may have to fail
	blockedSubmits waitqueue.Set  // the blocked calls of SubmitWait, under key 0
	largestLoad    atomics.Uint64 // of the tasks ever queued; used only with afterDrain

	combiner combiner.Combiner
	queue    queue             // guarded by the combiner lock, as is timer
	timer    *timerwheel.Timer // nil until a task has to wait

	taskBlock  atomics.Pointer[taskBlock]
	intake     atomics.Pointer[task] // a stack of the tasks that no pass has seen
	lifecycle  atomics.Uint64        // a lifecycleState
	queuedLoad atomics.Uint64        // of the pending tasks
	firstMeter meter                 // saves an allocation, and shares cache lines with the above
}

// New returns an empty bucket, or an error that names the invalid field.
func New(cfg Config) (*Bucket, error) {
	err := cfg.Validate()
	if err != nil {
		return nil, err
	}
	source := clock.New(nil)
	if cfg.Wheel == nil {
		cfg.Wheel, err = getDefaultWheel(source)
		if err != nil {
			return nil, wrapError(err)
		}
	}
	return newBucket(cfg, source, wheelScheduler{}), nil
}

func newBucket(cfg Config, source clock.Source, scheduler scheduler) *Bucket {
	wheelConfig := cfg.Wheel.Config()
	b := &Bucket{
		serial: cfg.Serial, afterDrain: cfg.AfterDrain, inline: wheelConfig.Inline, tick: wheelConfig.Tick,
		wheel: cfg.Wheel, scheduler: scheduler, clock: source,
	}
	b.firstMeter.init(limit{cfg.Rate, cfg.Capacity}, b.tick, source.Now())
	b.meter.Store(&b.firstMeter)
	return b
}

// Config returns the current values, with defaults filled in. The default wheel
// is shared, so closing it drops the tasks of other buckets too.
func (b *Bucket) Config() Config {
	m := b.meter.Load()
	return Config{Rate: m.rate, Capacity: m.capacity, Serial: b.serial, AfterDrain: b.afterDrain, Wheel: b.wheel}
}

// Reconfigure changes Rate and Capacity without blocking any Submit. The load in
// the bucket stays and drains at the new rate, so queued tasks are rescheduled
// immediately; a rate of 0 pauses them. A blocked call whose load can no longer
// fit, as no positive load does at that rate, fails with [weir.ErrCost]. The other fields must be zero or unchanged. On
// an error nothing changes.
func (b *Bucket) Reconfigure(cfg Config) error {
	err := cfg.Validate()
	if err != nil {
		return err
	}
	err = cfg.validateImmutableFields(b.Config())
	if err != nil {
		return wrapError(err)
	}
	next := &limit{cfg.Rate, cfg.Capacity}
	// A failed CAS means that another Reconfigure came first. Help it, then retry.
	for published := false; !published; {
		m := b.meter.Load()
		published = m.nextLimit.CompareAndSwap(nil, next)
		b.replaceMeter(m)
		if published && b.meter.Load().maxLoad < m.maxLoad {
			b.changed.broadcast()
		}
	}
	b.requestPass(immediately)
	b.blockedSubmits.DispatchAll()
	return nil
}

// Len returns the number of accepted tasks that have not started, callers of
// Wait included.
func (b *Bucket) Len() int {
	state := b.loadState()
	if state.isSealed() || b.wheel.Closed() {
		return 0
	}
	return state.queuedCount()
}

// Submit queues task to start when the load ahead of it has drained. A load of 0
// adds nothing to drain but keeps its queue position, and is accepted only while
// fewer than Capacity tasks are queued.
//
// It fails with [weir.ErrFull] if load does not fit now or a call of SubmitWait is
// blocked, with [weir.ErrCost] if load can never fit, and with [weir.ErrClosed]
// once the bucket or its wheel is closed. A failed call consumes nothing.
func (b *Bucket) Submit(load int, task func()) (Ticket, error) {
	if task == nil {
		return Ticket{}, errNilTask
	}
	r := request{load: load, timeout: weir.Never}
	err := b.admit(&r)
	if err != nil {
		return Ticket{}, err
	}
	return b.enqueue(&r, task, pendingBit)
}

// enqueue accepts an admitted request as a task with the given state flags.
func (b *Bucket) enqueue(r *request, run func(), flags taskState) (Ticket, error) {
	state := b.moveTask(noTask, queuedTask)
	if state.isSealed() {
		return Ticket{}, weir.ErrClosed
	}
	t := b.allocateTask(state.queuedCount())
	t.run, t.arrival = run, r.arrival
	t.state.Store(uint64(newTaskState(r.chargedLoad, flags)))
	if b.afterDrain {
		atomics.StoreMax(&b.largestLoad, r.chargedLoad)
	}
	b.queuedLoad.Add(r.chargedLoad)
	combiner.Push(&b.intake, t, &t.next)
	b.requestPass(afterQueuedTasks)
	return Ticket{b, t, r.delay}, nil
}
