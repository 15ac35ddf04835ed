package redislimit

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	// targetLeaseDuration is how long a lease should last at the measured demand.
	targetLeaseDuration = time.Second
	// maxLeaseGrowth caps a lease at this multiple of the measured demand, so that a
	// short burst leaves little unused. Renewing at half empty, leases can double.
	maxLeaseGrowth = 4
	// maxEmptyPause is the longest that a node sends no request for an empty bucket.
	maxEmptyPause = 10 * time.Millisecond
	// renewalBackoff is the delay after a renewal that grants nothing although the
	// bucket has tokens: other nodes hold the pool, or the server failed.
	renewalBackoff = 250 * time.Millisecond
	// renewalTimeout is how long a rejection waits for a renewal in flight.
	renewalTimeout = 100 * time.Millisecond
)

// leaseParams bounds every lease of one limiter.
type leaseParams struct {
	pool       int64         // the most tokens that all nodes may hold
	maxTokens  int64         // the most that one node may hold
	lifetime   time.Duration // long enough that expiries cost at most a tenth of the rate
	emptyPause time.Duration // short enough that the bucket cannot overflow during it
}

func newLeaseParams(l *limiter) leaseParams {
	burst, refill := int64(l.quota), l.algorithm.(*tokenBucket).refill
	return leaseParams{
		pool:       burst / 10,
		maxTokens:  burst / 20,
		lifetime:   max(refill.computeDuration(burst, 0), 2*targetLeaseDuration),
		emptyPause: min(refill.computeDuration(burst/20, 0), maxEmptyPause),
	}
}

// renewalState persists between the renewals of one lease.
type renewalState struct {
	holder        int64         // identifies the lease on the server; 0 until demand is first measured
	measuredAt    time.Duration // when demand was last measured
	grantedTokens int64         // held at measuredAt, or granted since
}

// startRenewalIfNeeded starts a renewal if demand requires one and none is in flight.
func (l *Leased) startRenewalIfNeeded(ls *lease, now time.Duration) {
	if l.params.maxTokens == 0 || ls.renewal.Load() != nil || int64(now) < ls.nextRenewalAt.Load() {
		return
	}
	snapshot := ls.snapshot.Load()
	if snapshot.remaining <= 0 && now < snapshot.pausedUntil {
		return
	}
	done := make(chan struct{})
	if !ls.renewal.CompareAndSwap(nil, &done) {
		return
	}
	finishRenewal := func() {
		ls.renewal.Store(nil)
		close(done)
	}
	held, requested := ls.measureDemand(now)
	requested = min(requested, l.params.maxTokens)
	if requested <= held {
		ls.renewThreshold.Store(held / 2)
		finishRenewal()
		return
	}
	go func() {
		defer finishRenewal()
		l.renewLease(ls, held, requested, now)
	}()
}

// measureDemand returns the tokens held, and the lease size for the demand since the
// previous measurement.
func (ls *lease) measureDemand(now time.Duration) (held, requested int64) {
	state, unused := &ls.renewalState, ls.tokens.Load()
	demand, elapsed := state.grantedTokens-unused+ls.directCost.Swap(0), now-state.measuredAt
	if int64(now) < ls.expiry.Load() {
		held = unused
	} else {
		ls.tokens.Store(0) // otherwise the next expiry would make them valid again
	}
	state.measuredAt, state.grantedTokens = now, held
	switch {
	case state.holder == 0:
		// One request does not indicate demand, and most keys get no second.
		state.holder = 1 + rand.Int64N(maxExact)
		return held, 0
	case elapsed > targetLeaseDuration:
		return held, 0
	}
	return held, int64(float64(demand) * min(maxLeaseGrowth, float64(targetLeaseDuration)/float64(max(elapsed, 1))))
}

// renewLease asks the server to raise the lease from held to requested tokens. It never
// uses the Fallback: if it fails, requests go to the server individually.
func (l *Leased) renewLease(ls *lease, held, requested int64, start time.Duration) {
	previous := ls.snapshot.Load()
	result := l.limiter.sendRequest(request{
		ctx:       context.Background(),
		key:       l.limiter.keys.encodeShortKey(ls.key),
		operation: []any{"lease", ls.renewalState.holder, held, requested, l.params.pool, l.params.lifetime.Microseconds()},
	}, false)
	now, granted := l.readClock(), int64(0)
	if result.err == nil {
		granted = result.reply.getWord(replyAcquired)
		result.remaining -= granted
		l.cacheSnapshot(ls, previous, result, now)
	}
	if granted == 0 {
		delay := maxEmptyPause
		if held == 0 && (result.err != nil || result.remaining > 0) {
			delay = renewalBackoff
		}
		ls.nextRenewalAt.Store(int64(now + delay))
		return
	}
	ls.renewalState.grantedTokens += granted
	ls.expiry.Store(int64(start + l.params.lifetime))
	ls.renewThreshold.Store((held + granted) / 2)
	ls.tokens.Add(granted)
}
