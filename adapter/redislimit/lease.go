package redislimit

import (
	"sync/atomic"
	"time"
)

// A lease is one node's tokens for one key, and its cache of that key's state.
// Times are on the router's clock.
//
// Any caller acquires tokens, by CAS. Only the owner of renewal adds them, and it
// stores snapshot and expiry first, so a caller that sees tokens sees those too.
// No token is created here: a lost or duplicated lease only leaves some unused.
type lease struct {
	key string // shortened

	tokens         atomic.Int64
	expiry         atomic.Int64 // never later than the expiry of the server's record
	renewThreshold atomic.Int64 // renew with this many tokens left
	directCost     atomic.Int64 // admitted by the server since demand was last measured
	snapshot       atomic.Pointer[serverSnapshot]

	renewal       atomic.Pointer[chan struct{}] // set during a renewal, and closed after it
	nextRenewalAt atomic.Int64                  // the earliest time for another
	renewalState  renewalState                  // accessed only by the owner of renewal
}

// A serverSnapshot is one result from the server.
type serverSnapshot struct {
	callResult
	receivedAt  time.Duration
	fullAt      time.Duration // when the bucket would be full again
	pausedUntil time.Duration // no request is sent before this
}

// isNewerThan reports whether the server produced s after other. Within one
// microsecond, it assumes that remaining only decreases.
func (s *serverSnapshot) isNewerThan(other *serverSnapshot) bool {
	at, otherAt := s.reply.getWord(replyTime), other.reply.getWord(replyTime)
	return at > otherAt || at == otherAt && s.remaining < other.remaining
}

// countTokens returns the tokens that can be acquired at now.
func (ls *lease) countTokens(now time.Duration) int64 {
	if int64(now) >= ls.expiry.Load() {
		return 0
	}
	return ls.tokens.Load()
}

// tryAcquireTokens acquires n tokens if they are held, and returns how many remain.
func (ls *lease) tryAcquireTokens(n int64, now time.Duration) (remaining int64, ok bool) {
	// The CAS fails only if another caller's or the renewal's update succeeded.
	for held := ls.countTokens(now); held > 0 && held >= n; held = ls.countTokens(now) {
		if ls.tokens.CompareAndSwap(held, held-n) {
			return held - n, true
		}
	}
	return 0, false
}

// getRetentionPriority orders leases for eviction, lowest first: by expiry if they have
// tokens, and otherwise by the time of their snapshot.
func (ls *lease) getRetentionPriority() time.Duration {
	if ls.tokens.Load() > 0 {
		return time.Duration(ls.expiry.Load())
	}
	snapshot := ls.snapshot.Load()
	if snapshot == nil {
		return 0
	}
	return snapshot.receivedAt
}
