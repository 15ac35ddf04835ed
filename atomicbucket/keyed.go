package atomicbucket

import (
	"context"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/compose"
	"github.com/weir/weir/internal/gcra"
	"github.com/weir/weir/internal/keytable"
	"github.com/weir/weir/internal/waitqueue"
)

// Keyed is a [Bucket] for each key. It is a [weir.Keyed], which says how keys are
// compared and what happens past maxKeys. Create one with [NewKeyed].
type Keyed[K comparable] struct {
	hash   keytable.Hasher[K]
	keys   gcra.Keyed
	queues *waitqueue.Set // shared by the tiers
	node   *compose.Node[K]
	clock  weir.Clock
}

// An instantiation here also exports the bodies that a user's instantiation inlines.
var _ weir.Keyed[string] = (*Keyed[string])(nil)

// NewKeyed returns a limiter for maxKeys live keys. It allocates 48 bytes for each
// immediately, and afterwards only for keys that are compared by address.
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
	k.keys.SetWaitQueues(k.queues)
	k.hash = keytable.NewHasher[K](k.keys.Table())
	k.node = compose.NewKeyedNode((*compose.KeyedGCRA)(&k.keys), k.queues, &k.hash)
	return k, nil
}

// NewTier returns a limiter for the same keys and usage under another limit, such as
// a customer's plan. Tiers share one table and its maxKeys, and each is reconfigured
// by itself. A key's usage drains at the rate of the tier that last admitted it, so
// a key that alternates between tiers never exceeds their largest Burst and highest
// Rate. Clock is ignored. Up to 262,144 tiers can be referenced or have usage.
func (k *Keyed[K]) NewTier(cfg Config) (*Keyed[K], error) {
	limit, err := cfg.toLimit()
	if err != nil {
		return nil, err
	}
	tier := &Keyed[K]{hash: k.hash, queues: k.queues, clock: k.clock}
	if err := tier.keys.InitTier(&k.keys, limit); err != nil {
		return nil, wrapError(err)
	}
	tier.node = compose.NewKeyedNode((*compose.KeyedGCRA)(&tier.keys), tier.queues, &tier.hash)
	return tier, nil
}

// Allow is AllowN(key, 1).
func (k *Keyed[K]) Allow(key K) bool {
	hash := k.hash.Sum(key)
	allowed := k.keys.Allow(hash, 1)
	k.hash.Retain(key, hash)
	return allowed
}

// AllowN acquires n of a key's tokens or none, and reports which.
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

// WaitN is [Bucket.WaitN] for a key.
func (k *Keyed[K]) WaitN(ctx context.Context, key K, n int) error {
	hash := k.hash.Sum(key)
	defer k.hash.Retain(key, hash)
	if k.queues.CanBypass(ctx, hash, n) && k.keys.Allow(hash, n) {
		return nil
	}
	return k.queues.WaitBucket(ctx, hash, n, (*compose.KeyedGCRA)(&k.keys))
}

// AllowUpTo is [Bucket.AllowUpTo] for a key.
func (k *Keyed[K]) AllowUpTo(key K, n int) int {
	hash := k.hash.Sum(key)
	acquired := k.keys.AllowUpTo(hash, n)
	k.hash.Retain(key, hash)
	return acquired
}

// Charge is [Bucket.Charge] for a key.
func (k *Keyed[K]) Charge(key K, n int) {
	hash := k.hash.Sum(key)
	k.keys.Charge(hash, n)
	k.hash.Retain(key, hash)
	k.queues.Wake(hash)
}

// Refund is [Bucket.Refund] for a key.
func (k *Keyed[K]) Refund(key K, n int) {
	hash := k.hash.Sum(key)
	k.keys.Refund(hash, n)
	k.hash.Retain(key, hash)
	k.queues.Wake(hash)
}

// Pause is [Bucket.Pause] for a key, in every tier. Until the pause ends, the key
// has a wait queue of about 1 KB, which maxKeys does not count.
func (k *Keyed[K]) Pause(key K, d time.Duration) {
	hash := k.hash.Sum(key)
	k.queues.Pause(hash, d, (*compose.KeyedGCRA)(&k.keys))
	k.hash.Retain(key, hash)
}

// Reset removes a key's usage, in whichever tier it is, and ends its Pause. The
// tokens go to its waiters first.
func (k *Keyed[K]) Reset(key K) {
	hash := k.hash.Sum(key)
	k.queues.EndPause(hash)
	k.keys.Reset(hash)
	k.hash.Retain(key, hash)
	k.queues.Wake(hash)
}

// Len counts the live keys of all tiers, by a scan of the whole table.
func (k *Keyed[K]) Len() int { return k.keys.Len() }

// Overflows counts the calls, of all tiers, that were charged for the usage of
// evicted keys. If it increases, maxKeys is too low.
func (k *Keyed[K]) Overflows() uint64 { return k.keys.Overflows() }

// Reconfigure is [Bucket.Reconfigure] for every key of this tier. Unless cfg is
// unchanged, it scans the table, without delaying any decision.
func (k *Keyed[K]) Reconfigure(cfg Config) error {
	defer k.queues.DispatchAll()
	return cfg.reconfigure(k.keys.Reconfigure)
}

// Config returns the values in force, with defaults filled in.
func (k *Keyed[K]) Config() Config { return buildConfig(k.keys.Limit(), k.clock) }
