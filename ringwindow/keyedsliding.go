package ringwindow

import (
	"context"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/keytable"
	"github.com/weir/weir/internal/slidinglog"
)

// KeyedSliding is a [Sliding] window for each key. It is a [weir.Keyed], which
// says how keys are kept and what happens past maxKeys. Create one with
// [NewKeyedSliding].
type KeyedSliding[K comparable] struct {
	hash  keytable.Hasher[K]
	keys  slidinglog.Keyed
	clock weir.Clock
}

// NewKeyedSliding returns a limiter with room for maxKeys live keys. It takes
// 65 bytes for each at once, and allocates a key's window, 96 bytes and 16 a
// bucket, when the key is inserted. A flood can fill 2.7 places for each of maxKeys.
func NewKeyedSliding[K comparable](cfg SlidingConfig, maxKeys int) (*KeyedSliding[K], error) {
	limit, err := cfg.toLimit()
	if err != nil {
		return nil, err
	}
	size, err := keytable.SizeFor(maxKeys)
	if err != nil {
		return nil, wrapError(err)
	}
	k := &KeyedSliding[K]{hash: keytable.NewHasher[K](), clock: cfg.Clock}
	k.keys.Init(limit, clock.New(cfg.Clock), size)
	return k, nil
}

// Allow is AllowN(key, 1).
func (k *KeyedSliding[K]) Allow(key K) bool { return k.keys.Allow(k.hash.Sum(key), 1) }

// AllowN spends n if the key's window has room for it, and reports whether it did.
func (k *KeyedSliding[K]) AllowN(key K, n int) bool { return k.keys.Allow(k.hash.Sum(key), n) }

// Decide is AllowN with the details.
func (k *KeyedSliding[K]) Decide(key K, n int) weir.Decision {
	return weir.Decision(k.keys.Decide(k.hash.Sum(key), n))
}

// Peek answers as Decide would, but spends nothing.
func (k *KeyedSliding[K]) Peek(key K, n int) weir.Decision {
	return weir.Decision(k.keys.Peek(k.hash.Sum(key), n))
}

// Wait is WaitN(ctx, key, 1).
func (k *KeyedSliding[K]) Wait(ctx context.Context, key K) error { return k.WaitN(ctx, key, 1) }

// WaitN is [Sliding.WaitN] for a key.
func (k *KeyedSliding[K]) WaitN(ctx context.Context, key K, n int) error {
	return k.keys.Wait(ctx, k.hash.Sum(key), n)
}

// Reset forgets what a key has spent, unless it is sharing its allowance with others.
func (k *KeyedSliding[K]) Reset(key K) { k.keys.Reset(k.hash.Sum(key)) }

// Len counts the live keys, by a scan of the whole table.
func (k *KeyedSliding[K]) Len() int { return k.keys.Len() }

// Overflows counts the calls that were judged by a shared allowance.
func (k *KeyedSliding[K]) Overflows() uint64 { return k.keys.Overflows() }

// Config returns the values in force, with defaults filled in.
func (k *KeyedSliding[K]) Config() SlidingConfig { return slidingConfig(k.keys.Limit(), k.clock) }
