package ringwindow

import (
	"context"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/compose"
	"github.com/weir/weir/internal/gcra"
	"github.com/weir/weir/internal/keytable"
	"github.com/weir/weir/internal/waitqueue"
)

// KeyedFixed is a [Fixed] window for each key, all with the same boundaries.
// It is a [weir.Keyed], which says how keys are compared
// and what happens past maxKeys. Create one with [NewKeyedFixed].
type KeyedFixed[K comparable] struct {
	hash          keytable.Hasher[K]
	keys          gcra.Keyed
	queues        *waitqueue.Set // shared by the tiers
	node          *compose.Node[K]
	initialConfig FixedConfig
}

// An instantiation here also exports the bodies that a user's instantiation inlines.
var _ weir.Keyed[string] = (*KeyedFixed[string])(nil)

// NewKeyedFixed returns a limiter for maxKeys live keys. It allocates 43 bytes for each
// immediately, and afterwards only for keys that are compared by address.
func NewKeyedFixed[K comparable](cfg FixedConfig, maxKeys int) (*KeyedFixed[K], error) {
	limit, err := cfg.toLimit()
	if err != nil {
		return nil, err
	}
	size, err := keytable.SizeFor(maxKeys)
	if err != nil {
		return nil, wrapError(err)
	}
	k := &KeyedFixed[K]{queues: new(waitqueue.Set), initialConfig: cfg}
	k.keys.Init(limit, clock.New(cfg.Clock), size)
	k.hash = keytable.NewHasher[K](k.keys.Table())
	k.node = compose.NewKeyedNode((*compose.KeyedGCRA)(&k.keys), k.queues, &k.hash)
	return k, nil
}

// NewTier returns a limiter for the same keys and usage under another limit, such as
// a customer's plan. Tiers share one table and its maxKeys, and each is reconfigured
// by itself. A tier may differ only in what Reconfigure may change.
func (k *KeyedFixed[K]) NewTier(cfg FixedConfig) (*KeyedFixed[K], error) {
	cfg, err := k.initialConfig.deriveConfig(cfg)
	if err != nil {
		return nil, err
	}
	limit, err := cfg.toLimit()
	if err != nil {
		return nil, err
	}
	tier := &KeyedFixed[K]{hash: k.hash, queues: k.queues, initialConfig: cfg}
	if err := tier.keys.InitTier(&k.keys, limit); err != nil {
		return nil, wrapError(err)
	}
	tier.node = compose.NewKeyedNode((*compose.KeyedGCRA)(&tier.keys), tier.queues, &tier.hash)
	return tier, nil
}

// Allow is AllowN(key, 1).
func (k *KeyedFixed[K]) Allow(key K) bool {
	hash := k.hash.Sum(key)
	allowed := k.keys.Allow(hash, 1)
	k.hash.Retain(key, hash)
	return allowed
}

// AllowN acquires n of a key's quota or none, and reports which.
func (k *KeyedFixed[K]) AllowN(key K, n int) bool {
	hash := k.hash.Sum(key)
	allowed := k.keys.Allow(hash, n)
	k.hash.Retain(key, hash)
	return allowed
}

// AllowBatch sets allowed[i] to AllowN(keys[i], costs[i]) for each i in order, and
// returns the number allowed. A nil costs means 1 for each. It is faster than that
// loop, because it overlaps cache misses and shares clock reads. It panics if the
// slices' lengths differ.
func (k *KeyedFixed[K]) AllowBatch(keys []K, costs []int, allowed []bool) (allowedCount int) {
	return k.hash.AllowBatch(keys, costs, allowed, k.keys.AllowBatch)
}

// Decide is AllowN with the details.
func (k *KeyedFixed[K]) Decide(key K, n int) weir.Decision {
	hash := k.hash.Sum(key)
	d := k.keys.Decide(hash, n)
	k.hash.Retain(key, hash)
	return weir.Decision(d)
}

// Peek returns what Decide would, but acquires nothing.
func (k *KeyedFixed[K]) Peek(key K, n int) weir.Decision {
	return weir.Decision(k.keys.Peek(k.hash.Sum(key), n))
}

// Wait is WaitN(ctx, key, 1).
func (k *KeyedFixed[K]) Wait(ctx context.Context, key K) error { return k.WaitN(ctx, key, 1) }

// WaitN is [Fixed.WaitN] for a key.
func (k *KeyedFixed[K]) WaitN(ctx context.Context, key K, n int) error {
	hash := k.hash.Sum(key)
	defer k.hash.Retain(key, hash)
	if k.queues.CanBypass(ctx, hash, n) && k.keys.Allow(hash, n) {
		return nil
	}
	return k.queues.WaitWindow(ctx, hash, n, (*compose.KeyedGCRA)(&k.keys))
}

// Reset removes a key's usage, in whichever tier it is.
func (k *KeyedFixed[K]) Reset(key K) {
	hash := k.hash.Sum(key)
	k.keys.Reset(hash)
	k.hash.Retain(key, hash)
	k.queues.Wake(hash)
}

// Len counts the live keys of all tiers, by a scan of the whole table.
func (k *KeyedFixed[K]) Len() int { return k.keys.Len() }

// Overflows counts the calls, of all tiers, that were charged for the usage of
// evicted keys. If it increases, maxKeys is too low.
func (k *KeyedFixed[K]) Overflows() uint64 { return k.keys.Overflows() }

// Reconfigure is [Fixed.Reconfigure] for every key of this tier. Unless cfg is
// unchanged, it scans the table. Once there are tiers, [weir.Unlimited] removes the usage
// of this tier's keys, and a later Rate must have the original Per.
func (k *KeyedFixed[K]) Reconfigure(cfg FixedConfig) error {
	defer k.queues.DispatchAll()
	return k.initialConfig.reconfigure(cfg, k.keys.Reconfigure)
}

// Config returns the values in force, with defaults filled in.
func (k *KeyedFixed[K]) Config() FixedConfig { return k.initialConfig.buildConfig(k.keys.Limit()) }
