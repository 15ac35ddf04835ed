package logring

import (
	"context"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/compose"
	"github.com/weir/weir/internal/keytable"
	"github.com/weir/weir/internal/slidinglog"
	"github.com/weir/weir/internal/waitqueue"
)

// Keyed is a [Log] for each key. It is a [weir.Keyed], which says how keys are
// compared and what happens past maxKeys. Create one with [NewKeyed].
type Keyed[K comparable] struct {
	hash   keytable.Hasher[K]
	keys   slidinglog.Keyed
	queues *waitqueue.Set // shared by the tiers
	node   *compose.Node[K]
	clock  weir.Clock
}

// An instantiation here also exports the bodies that a user's instantiation inlines.
var _ weir.Keyed[string] = (*Keyed[string])(nil)

// NewKeyed returns a limiter for maxKeys live keys. It allocates 63 bytes for
// each immediately, which hold one entry. A key with more, or with a cost above 127, gets
// a ring: 160 bytes for three entries, which grow and shrink with use, at 16 bytes each.
// Past maxKeys, up to 2.6 times as many keys can have one.
func NewKeyed[K comparable](cfg Config, maxKeys int) (*Keyed[K], error) {
	limit, err := cfg.toLimit()
	if err != nil {
		return nil, err
	}
	size, err := keytable.SizeFor(maxKeys)
	if err != nil {
		return nil, wrapError(err)
	}
	k := &Keyed[K]{queues: new(waitqueue.Set), clock: cfg.Clock}
	k.keys.Init(limit, clock.New(cfg.Clock), size)
	k.hash = keytable.NewHasher[K](k.keys.Table())
	k.node = compose.NewKeyedNode((*compose.KeyedRing)(&k.keys), k.queues, &k.hash)
	return k, nil
}

// NewTier returns a limiter for the same keys and usage under another limit, such as
// a customer's plan. Tiers share one table and its maxKeys, and each is reconfigured
// by itself. A tier may differ only in what Reconfigure may change.
func (k *Keyed[K]) NewTier(cfg Config) (*Keyed[K], error) {
	limit, err := cfg.toLimit()
	if err != nil {
		return nil, err
	}
	tier := &Keyed[K]{hash: k.hash, queues: k.queues, clock: k.clock}
	if err := tier.keys.InitTier(&k.keys, limit); err != nil {
		return nil, wrapError(err)
	}
	tier.node = compose.NewKeyedNode((*compose.KeyedRing)(&tier.keys), tier.queues, &tier.hash)
	return tier, nil
}

// Allow is AllowN(key, 1).
func (k *Keyed[K]) Allow(key K) bool {
	hash := k.hash.Sum(key)
	allowed := k.keys.Allow(hash, 1)
	k.hash.Retain(key, hash)
	return allowed
}

// AllowN acquires n of a key's quota or none, and reports which.
func (k *Keyed[K]) AllowN(key K, n int) bool {
	hash := k.hash.Sum(key)
	allowed := k.keys.Allow(hash, n)
	k.hash.Retain(key, hash)
	return allowed
}

// AllowBatch sets allowed[i] to AllowN(keys[i], costs[i]) for each i in order, and
// returns the number allowed. A nil costs means 1 for each. It is faster than that
// loop, because it overlaps cache misses and shares clock reads. It panics if the
// slices' lengths differ.
func (k *Keyed[K]) AllowBatch(keys []K, costs []int, allowed []bool) (allowedCount int) {
	return k.hash.AllowBatch(keys, costs, allowed, k.keys.AllowBatch)
}

// Decide is AllowN with the details.
func (k *Keyed[K]) Decide(key K, n int) weir.Decision {
	hash := k.hash.Sum(key)
	d := k.keys.Decide(hash, n)
	k.hash.Retain(key, hash)
	return weir.Decision(d)
}

// Peek returns what Decide would, but acquires nothing.
func (k *Keyed[K]) Peek(key K, n int) weir.Decision {
	return weir.Decision(k.keys.Peek(k.hash.Sum(key), n))
}

// Wait is WaitN(ctx, key, 1).
func (k *Keyed[K]) Wait(ctx context.Context, key K) error { return k.WaitN(ctx, key, 1) }

// WaitN is [Log.WaitN] for a key.
func (k *Keyed[K]) WaitN(ctx context.Context, key K, n int) error {
	hash := k.hash.Sum(key)
	defer k.hash.Retain(key, hash)
	if k.queues.CanBypass(ctx, hash, n) && k.keys.Allow(hash, n) {
		return nil
	}
	return k.queues.WaitWindow(ctx, hash, n, (*compose.KeyedRing)(&k.keys))
}

// Reset removes a key's usage, in whichever tier it is.
func (k *Keyed[K]) Reset(key K) {
	hash := k.hash.Sum(key)
	k.keys.Reset(hash)
	k.hash.Retain(key, hash)
	k.queues.Wake(hash)
}

// Len counts the live keys of all tiers, by a scan of the whole table.
func (k *Keyed[K]) Len() int { return k.keys.Len() }

// Overflows counts the calls, of all tiers, that were charged for the usage of
// evicted keys. If it increases, maxKeys is too low.
func (k *Keyed[K]) Overflows() uint64 { return k.keys.Overflows() }

// Reconfigure is [Log.Reconfigure] for every key of this tier. It takes constant time,
// except that [weir.Unlimited] clears the table. Once there are tiers, Unlimited
// removes no usage, and a later Rate must have the original Per.
func (k *Keyed[K]) Reconfigure(cfg Config) error {
	defer k.queues.DispatchAll()
	return cfg.reconfigure(k.keys.Reconfigure)
}

// Config returns the values in force, with defaults filled in.
func (k *Keyed[K]) Config() Config {
	return Config{Rate: weir.Rate(k.keys.Limit().Rate), Clock: k.clock}
}
