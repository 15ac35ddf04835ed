package mutex

import (
	"sync"
	"time"

	"github.com/weir/weir"
)

// The baselines for weir.All of two limiters have one lock and one clock read around
// both, and make no indirect call.
type pairLock struct {
	mu    sync.Mutex
	clock Clock
}

// BucketPair is two token buckets.
type BucketPair struct {
	pairLock
	first, second tokens
}

// NewBucketPair returns a pair with its full quotas.
func NewBucketPair(first, second weir.Rate) *BucketPair {
	return &BucketPair{pairLock{clock: NewGoClock()}, newTokens(first), newTokens(second)}
}

// Allow acquires 1 from both or from neither.
func (p *BucketPair) Allow() bool {
	p.mu.Lock()
	now := p.clock.now()
	ok := p.first.tryAcquire(now, 1)
	if ok && !p.second.tryAcquire(now, 1) {
		p.first.available++
		ok = false
	}
	p.mu.Unlock()
	return ok
}

// FixedPair is two fixed windows.
type FixedPair struct {
	pairLock
	first, second window
}

// NewFixedPair returns a pair with its full quotas.
func NewFixedPair(first, second weir.Rate) *FixedPair {
	return &FixedPair{pairLock{clock: NewGoClock()}, newWindow(first), newWindow(second)}
}

// Allow acquires 1 from both or from neither.
func (p *FixedPair) Allow() bool {
	p.mu.Lock()
	now := p.clock.now()
	ok := p.first.tryAcquire(now, 1)
	if ok && !p.second.tryAcquire(now, 1) {
		p.first.remaining++
		ok = false
	}
	p.mu.Unlock()
	return ok
}

// LogPair is two sliding logs or, with a coarse granularity, sliding windows.
type LogPair struct {
	pairLock
	first, second entries
}

// NewLogPair returns a pair with its full quotas.
func NewLogPair(first, second weir.Rate, granularity time.Duration) *LogPair {
	return &LogPair{pairLock{clock: NewGoClock()}, newEntries(first, granularity), newEntries(second, granularity)}
}

// Allow acquires 1 from both or from neither.
func (p *LogPair) Allow() bool {
	p.mu.Lock()
	now := p.clock.now()
	if p.second.remaining == 0 {
		p.second.tryAcquire(now, 0) // removes the expired entries
	}
	ok := p.second.remaining > 0 && p.first.tryAcquire(now, 1) && p.second.tryAcquire(now, 1)
	p.mu.Unlock()
	return ok
}
