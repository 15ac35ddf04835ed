package redislimit

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// probeInterval is the minimum time between background probes of a server.
	probeInterval = 250 * time.Millisecond
	// maxPendingReports is the report in progress, its opposite, and a pair that
	// represents every later outage.
	maxPendingReports = 4
)

// health records which batchers are down. An outage lasts while any is.
type health struct {
	isInOutage atomic.Bool // written under mu

	mu             sync.Mutex
	failedKeys     map[*batcher]string // for each batcher that is down, a key of its failed batch
	onOutage       func(error)
	pendingReports []error // starts and ends alternate; the first is in progress
}

// An outcome is what a batch showed about its server.
type outcome struct {
	wasSent    bool
	failure    error // wraps ErrUnavailable
	isWritable bool  // a write probe succeeded
}

// recordHealth marks b up or down. A server that is full or read-only still serves
// reads, so only a successful write probe ends an outage.
func (r *router) recordHealth(b *batcher, batch *batch, result outcome) {
	h := &r.health
	h.mu.Lock()
	defer h.mu.Unlock()
	if !result.wasSent || batch.sequence < b.healthSequence {
		return // no information, or a later batch has already been recorded
	}
	b.healthSequence = batch.sequence
	switch {
	case result.failure != nil:
		b.isDown.Store(true)
		h.failedKeys[b] = batch.key
		if r.cluster != nil {
			r.cluster.invalidateRanges()
		}
	case result.isWritable:
		// After a failover, a failed batcher's keys may belong to b, and it sends nothing more.
		for failed, key := range h.failedKeys {
			if failed == b || r.findBatcher(key) == b {
				failed.isDown.Store(false)
				delete(h.failedKeys, failed)
			}
		}
	}
	isInOutage := len(h.failedKeys) > 0
	if isInOutage != h.isInOutage.Load() {
		h.isInOutage.Store(isInOutage)
		h.enqueueReport(result.failure)
	}
}

// enqueueReport schedules a call of onOutage, so that it delays no decision.
func (h *health) enqueueReport(err error) {
	switch {
	case h.onOutage == nil:
	case len(h.pendingReports) == maxPendingReports:
		h.pendingReports = h.pendingReports[:maxPendingReports-1] // err cancels the last
	default:
		h.pendingReports = append(h.pendingReports, err)
		if len(h.pendingReports) == 1 {
			go h.deliverReports()
		}
	}
}

// deliverReports calls onOutage until no report is pending.
func (h *health) deliverReports() {
	h.mu.Lock()
	for len(h.pendingReports) > 0 {
		err := h.pendingReports[0]
		h.mu.Unlock()
		h.onOutage(err)
		h.mu.Lock()
		h.pendingReports = h.pendingReports[1:]
	}
	h.mu.Unlock()
}

// needsWriteProbe reports whether b's next batch must test that its server accepts
// writes. During an outage a healthy batcher does so periodically, because it may
// have taken over the keys of the one that is down.
func (b *batcher) needsWriteProbe() bool {
	return b.isDown.Load() || b.router.health.isInOutage.Load() && b.tryClaimProbe()
}

func (b *batcher) tryClaimProbe() bool { return tryClaimInterval(&b.nextProbeAt, b.router.readClock()) }

// tryClaimInterval reports true at most once per probeInterval for each nextAt.
func tryClaimInterval(nextAt *atomic.Int64, now time.Duration) bool {
	due := nextAt.Load()
	return int64(now) >= due && nextAt.CompareAndSwap(due, int64(now+probeInterval))
}
