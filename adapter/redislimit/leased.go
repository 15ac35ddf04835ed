package redislimit

import (
	"cmp"
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir"
)

// maxSnapshotAge bounds how long a rejection is cached, because a refund, a reset or a
// withdrawn claim can end it early.
const maxSnapshotAge = 2 * time.Second

// A Leased is a [Bucket] that keeps the network off the hot path. For a key in
// steady use it acquires about one second of demand from the server in advance, and
// serves requests from that lease without a lock. That allocates nothing, unless the
// key is above 128 bytes and must be hashed. A request that the lease cannot cover
// goes to the server as a Bucket's would, and a rejection is cached until its retry
// time, for at most 2 s. It is safe for concurrent use.
//
// Tokens are debited before they are used and are never returned, so all nodes
// together never admit more than the server granted. The server keeps all of a key's
// leases within a tenth of Burst, for any number of nodes. Compared with a Bucket:
//
//   - An interval T admits at most Burst + Burst/10 + Rate*T.
//   - A node may reject while others hold up to a tenth of Burst. An unused lease
//     expires after the bucket's refill time, or 2 s if that is longer.
//   - A node that finds the bucket empty sends no request for 10 ms, or until a
//     twentieth of Burst has refilled if that is sooner.
//   - Remaining and ResetAfter are estimates, from this node's latest reply.
//
// A Burst below 20 is too small to lease from; only rejections are then local.
// To charge, refund or reset a key, use a Bucket with the same config.
type Leased struct {
	limiter *limiter
	config  BucketConfig
	params  leaseParams
	leases  leaseTable
}

// NewLeased returns a leasing token bucket on client's server. It does not
// connect, and fails only for an invalid config.
func NewLeased(client redis.UniversalClient, cfg BucketConfig) (*Leased, error) {
	err := cfg.validateMaxKeys()
	if err != nil {
		return nil, wrapConfigError(err)
	}
	limiter, err := newBucketLimiter(client, cfg)
	if err != nil {
		return nil, err
	}
	cfg.MaxKeys = cmp.Or(cfg.MaxKeys, defaultMaxKeys)
	l := &Leased{limiter, cfg.applyDefaults(), newLeaseParams(limiter), newLeaseTable(cfg.MaxKeys)}
	limiter.waiters.cache = l
	return l, nil
}

// Decide acquires n of key's tokens if this node or the server has them. It fails
// as [Bucket.Decide] does, but an outage fails no cost that the lease covers.
func (l *Leased) Decide(ctx context.Context, key string, n int) (weir.Decision, error) {
	if ctx.Err() != nil || !isFiniteRate(l.config.Rate) || !l.limiter.isValidCost(n) {
		return l.limiter.decideCost(ctx, key, n, modeAcquire)
	}
	ls := l.leases.getLease(shortenKey(key))
	d := l.decideFromLease(ls, n)
	if d.Allowed {
		return d, nil
	}
	return l.decideSlow(ctx, ls, key, n)
}

// WaitN blocks until it has acquired n of key's tokens, from the lease or the server.
// Its order and its errors are those of [Bucket.WaitN].
func (l *Leased) WaitN(ctx context.Context, key string, n int) error {
	return l.limiter.waitForCost(ctx, key, n)
}

// Config returns the config in force, with defaults applied.
func (l *Leased) Config() BucketConfig { return l.config }

func (l *Leased) readClock() time.Duration { return l.limiter.router.readClock() }

func (l *Leased) tryAcquireCached(key string, n int) bool {
	return l.decideFromLease(l.leases.getLease(shortenKey(key)), n).Allowed
}

func (l *Leased) recordWait(key string, result callResult, acquired int64) {
	ls := l.leases.getLease(shortenKey(key))
	l.recordResult(ls, ls.snapshot.Load(), result, acquired)
}

// decideFromLease admits n if the lease covers it, and otherwise returns the zero Decision.
func (l *Leased) decideFromLease(ls *lease, n int) weir.Decision {
	now := l.readClock()
	remaining, ok := ls.tryAcquireTokens(int64(n), now)
	if !ok {
		return weir.Decision{}
	}
	if remaining <= ls.renewThreshold.Load() {
		l.startRenewalIfNeeded(ls, now)
	}
	d := l.estimateDecision(ls.snapshot.Load(), remaining, now)
	d.Allowed = true
	return d
}

// decideSlow decides a request that the lease does not cover.
func (l *Leased) decideSlow(ctx context.Context, ls *lease, key string, n int) (weir.Decision, error) {
	// Loaded first: a renewal that finishes after this has tokens to try below.
	renewal, snapshot, start := ls.renewal.Load(), ls.snapshot.Load(), l.readClock()
	d, isRejected := l.rejectFromCache(ls, snapshot, n, start)
	if !isRejected {
		var result callResult
		d, result = l.limiter.decideRemote(ctx, key, n, modeAcquire)
		switch {
		case result.reply == "":
			return d, result.err
		case d.Allowed:
			l.recordResult(ls, snapshot, result, int64(n))
			return d, nil
		}
		l.recordResult(ls, snapshot, result, 0)
		renewal = ls.renewal.Load()
	}
	// A renewal in flight may carry the tokens that the server lacks. If it is late,
	// the request is rejected.
	if renewal != nil {
		select {
		case <-*renewal:
		case <-ctx.Done():
		case <-time.After(min(renewalTimeout, start+l.config.Timeout-l.readClock())):
		}
	}
	admitted := l.decideFromLease(ls, n)
	if admitted.Allowed {
		return admitted, nil
	}
	return d, nil
}

// rejectFromCache rejects n if snapshot shows that the server would.
func (l *Leased) rejectFromCache(ls *lease, snapshot *serverSnapshot, n int, now time.Duration) (weir.Decision, bool) {
	if snapshot == nil || n == 0 || now-snapshot.receivedAt >= maxSnapshotAge {
		return weir.Decision{}, false
	}
	retryAt := max(snapshot.pausedUntil, snapshot.receivedAt+l.limiter.computeDelay(snapshot.callResult, int64(n)))
	if retryAt <= now || retryAt == snapshot.receivedAt {
		return weir.Decision{}, false
	}
	d := l.estimateDecision(snapshot, ls.countTokens(now), now)
	d.Remaining, d.RetryAfter = min(d.Remaining, n-1), retryAt-now
	d.ResetAfter = max(d.ResetAfter, d.RetryAfter)
	return d, true
}

// estimateDecision computes Remaining and ResetAfter from snapshot and the tokens held.
func (l *Leased) estimateDecision(snapshot *serverSnapshot, held int64, now time.Duration) weir.Decision {
	return weir.Decision{
		Remaining:  int(min(held+max(0, snapshot.remaining), int64(l.config.Burst))),
		ResetAfter: max(0, snapshot.fullAt-now),
	}
}

// recordResult caches result, and counts directCost, which the server admitted, as demand.
func (l *Leased) recordResult(ls *lease, previous *serverSnapshot, result callResult, directCost int64) {
	now := l.readClock()
	l.cacheSnapshot(ls, previous, result, now)
	if directCost > 0 {
		ls.directCost.Add(directCost)
		l.startRenewalIfNeeded(ls, now)
	}
}

// cacheSnapshot stores result, whose remaining is the value after its request, unless a
// newer one is stored. The snapshot previous, loaded before the request, is older even
// if the server's clock has since stepped back.
func (l *Leased) cacheSnapshot(ls *lease, previous *serverSnapshot, result callResult, now time.Duration) {
	next := &serverSnapshot{callResult: result, receivedAt: now, fullAt: now + l.limiter.computeDelay(result, int64(l.config.Burst))}
	if result.remaining <= 0 {
		next.pausedUntil = now + l.params.emptyPause
	}
	// The CAS fails only if another result was stored.
	for stored := ls.snapshot.Load(); stored == previous || next.isNewerThan(stored); stored = ls.snapshot.Load() {
		if ls.snapshot.CompareAndSwap(stored, next) {
			return
		}
	}
}
