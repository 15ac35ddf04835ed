package mutex

import (
	"sync"
	"time"

	"github.com/weir/weir"
)

// Keyed is the baseline for the keyed limiters: a map under a mutex. To bound its
// memory it keeps two generations of keys, and drops the older one each period.
type Keyed[K comparable] struct {
	mu             sync.Mutex
	clock          Clock
	create         func() algorithm
	current, older map[K]algorithm
	per, rotation  time.Duration
}

func newKeyed[K comparable](rate weir.Rate, create func() algorithm) *Keyed[K] {
	return &Keyed[K]{clock: NewGoClock(), create: create, per: rate.Per, rotation: rate.Per, current: map[K]algorithm{}, older: map[K]algorithm{}}
}

// NewKeyedBucket returns a Bucket for each key.
func NewKeyedBucket[K comparable](rate weir.Rate) *Keyed[K] {
	return newKeyed[K](rate, func() algorithm { return new(newTokens(rate)) })
}

// NewKeyedFixed returns a Fixed for each key.
func NewKeyedFixed[K comparable](rate weir.Rate) *Keyed[K] {
	return newKeyed[K](rate, func() algorithm { return new(newWindow(rate)) })
}

// NewKeyedLog returns a Log for each key.
func NewKeyedLog[K comparable](rate weir.Rate, granularity time.Duration) *Keyed[K] {
	return newKeyed[K](rate, func() algorithm { return new(newEntries(rate, granularity)) })
}

// Allow acquires 1 from a key's quota, if it is available.
func (k *Keyed[K]) Allow(key K) bool {
	k.mu.Lock()
	now := k.clock.now()
	ok := k.findState(key, now).tryAcquire(now, 1)
	k.mu.Unlock()
	return ok
}

func (k *Keyed[K]) findState(key K, now time.Duration) algorithm {
	if now >= k.rotation {
		clear(k.older)
		k.current, k.older, k.rotation = k.older, k.current, now+k.per
	}
	state := k.current[key]
	if state == nil {
		state = k.older[key]
		if state == nil {
			state = k.create()
		}
		k.current[key] = state
	}
	return state
}

// KeyedUnderGlobal is a token bucket for each key and a global one, under one lock.
type KeyedUnderGlobal struct {
	keys   *Keyed[string]
	global tokens
}

// NewKeyedUnderGlobal returns a limiter with its full quotas.
func NewKeyedUnderGlobal(perKey, global weir.Rate) *KeyedUnderGlobal {
	return &KeyedUnderGlobal{NewKeyedBucket[string](perKey), newTokens(global)}
}

// Allow acquires 1 from both the key's quota and the global one, or from neither.
func (l *KeyedUnderGlobal) Allow(key string) bool {
	l.keys.mu.Lock()
	now := l.keys.clock.now()
	ok := l.global.tryAcquire(now, 1)
	if ok && !l.keys.findState(key, now).tryAcquire(now, 1) {
		l.global.available++
		ok = false
	}
	l.keys.mu.Unlock()
	return ok
}

// Decide is Allow for a cost of n, with the least Remaining and the longest delays of the two.
func (l *KeyedUnderGlobal) Decide(key string, n int) weir.Decision {
	l.keys.mu.Lock()
	now := l.keys.clock.now()
	own := decide(l.keys.findState(key, now), now, n, l.global.tryAcquire(now, 0) && l.global.available >= float64(n))
	global := decide(&l.global, now, n, own.Allowed)
	l.keys.mu.Unlock()
	return weir.Decision{
		Allowed: own.Allowed && global.Allowed, Remaining: min(own.Remaining, global.Remaining),
		RetryAfter: max(own.RetryAfter, global.RetryAfter), ResetAfter: max(own.ResetAfter, global.ResetAfter),
	}
}
