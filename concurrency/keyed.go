package concurrency

import (
	"context"

	"github.com/weir/weir/internal/keytable"
)

// Keyed is a [Limiter] for each key. Keys are equal exactly when they are equal in a
// map. A key needs a slot only while it holds a permit, and is not evicted in that
// time. Create one with [NewKeyed].
type Keyed[K comparable] struct {
	hash    keytable.Hasher[K]
	permits keyedSemaphore
}

// NewKeyed returns a limiter for maxKeys keys that hold permits at the same time. It
// allocates 43 bytes for each immediately. Past maxKeys, a key that holds no permit may
// find no slot, even for a waiter that is already queued.
func NewKeyed[K comparable](cfg Config, maxKeys int) (*Keyed[K], error) {
	k := new(Keyed[K])
	if err := k.Reconfigure(cfg); err != nil {
		return nil, err
	}
	size, err := keytable.SizeFor(maxKeys)
	if err != nil {
		return nil, wrapError(err)
	}
	k.permits.table = keytable.New(size)
	k.hash = keytable.NewHasher[K](&k.permits.table)
	return k, nil
}

// TryAcquire is [Limiter.TryAcquire] for a key. It also fails if the key finds no slot.
func (k *Keyed[K]) TryAcquire(key K) (Permit, bool) {
	hash := k.hash.Sum(key)
	if !k.permits.queues.IsEmpty(hash) {
		return Permit{}, false
	}
	isAcquired, _ := k.permits.tryIncrement(hash)
	if !isAcquired {
		return Permit{}, false
	}
	k.hash.Retain(key, hash)
	return Permit{&k.permits, hash}, true
}

// Acquire is [Limiter.Acquire] for a key. It also fails with [weir.ErrFull] if the
// key finds no slot.
func (k *Keyed[K]) Acquire(ctx context.Context, key K) (Permit, error) {
	if ctx.Err() == nil {
		permit, ok := k.TryAcquire(key)
		if ok {
			return permit, nil
		}
	}
	hash := k.hash.Sum(key)
	if err := k.permits.queues.Wait(ctx, hash, 1, &k.permits); err != nil {
		return Permit{}, err
	}
	k.hash.Retain(key, hash)
	return Permit{&k.permits, hash}, nil
}

// InFlight returns the number of permits that a key holds.
func (k *Keyed[K]) InFlight(key K) int {
	return int(countPermits(k.permits.table.Find(k.hash.Sum(key))))
}

// Limit returns each key's limit.
func (k *Keyed[K]) Limit() int { return int(k.permits.limit.Load()) }

// Reconfigure is [Limiter.Reconfigure] for every key.
func (k *Keyed[K]) Reconfigure(cfg Config) error {
	if err := cfg.Validate(); err != nil {
		return err
	}
	k.permits.maxWaiters.Store(int64(cfg.MaxWaiters))
	k.permits.limit.Store(uint32(cfg.Limit))
	k.permits.queues.DispatchAll()
	return nil
}

// BindKey returns the limiter of one key.
func (k *Keyed[K]) BindKey(key K) Acquirer { return boundKey[K]{k, key} }

type boundKey[K comparable] struct {
	limiter *Keyed[K]
	key     K
}

func (b boundKey[K]) TryAcquire() (Permit, bool) { return b.limiter.TryAcquire(b.key) }

func (b boundKey[K]) Acquire(ctx context.Context) (Permit, error) {
	return b.limiter.Acquire(ctx, b.key)
}
