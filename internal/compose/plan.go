package compose

import (
	"cmp"
	"slices"

	"github.com/weir/weir/internal/gcra"
	"github.com/weir/weir/internal/keytable"
	"github.com/weir/weir/internal/slidinglog"
	"github.com/weir/weir/internal/waitqueue"
)

// MaxPlanMembers bounds what a call on a Plan keeps on the stack.
const MaxPlanMembers = 8

// NewBuffer returns an empty transaction with the capacity for any Plan. It inlines, so
// the memory is on the caller's stack.
func NewBuffer() Transaction { return make(Transaction, 0, MaxPlanMembers) }

// A Plan is the fast path for built-in members that are the same on every call. It
// needs no Request, since only their hashes and costs are computed.
//
// A nil Plan means that the members must be resolved. The functions that derive one
// Plan from another return nil for nil.
type Plan[K comparable] struct {
	steps []step[K] // in the order of acquisition

	// At most one of these is set, to all the members, if one core can decide for them.
	limiters       []*gcra.Limiter
	rings          []*slidinglog.Limiter
	shardedBuckets []*gcra.Sharded
}

// A step computes one member's Call. With neither hasher nor transform, the member has
// no keys and takes the request's cost.
type step[K comparable] struct {
	Member
	hasher    *keytable.Hasher[K]
	transform func(key K, n int) (hash uint64, cost int)
}

func (s *step[K]) ignoresKey() bool { return s.hasher == nil && s.transform == nil }

func (s *step[K]) bind(key K, n int) (hash uint64, cost int) {
	return inlineBind(func() (uint64, int) {
		switch {
		case s.hasher != nil:
			return s.hasher.Sum(key), n
		case s.transform != nil:
			return s.transform(key, n)
		}
		return 0, n
	})
}

func newPlan[K comparable](backend Backend, queues *waitqueue.Set, hasher *keytable.Hasher[K]) *Plan[K] {
	return &Plan[K]{steps: []step[K]{{Backend: backend, kind: getKind(backend), queues: queues, hasher: hasher}}}
}

// JoinPlans returns the plan that has the members of all of plans, unless there are none or too many.
func JoinPlans[K comparable](plans []*Plan[K]) *Plan[K] {
	joined := new(Plan[K])
	for _, p := range plans {
		if p == nil {
			return nil
		}
		firstIndex := len(joined.steps)
		for _, s := range p.steps {
			s.Index += firstIndex
			joined.steps = append(joined.steps, s)
		}
	}
	if len(joined.steps) == 0 || len(joined.steps) > MaxPlanMembers {
		return nil
	}
	slices.SortStableFunc(joined.steps, func(a, b step[K]) int { return cmp.Compare(a.kind, b.kind) })
	joined.limiters = collectCores[*GCRA](joined.steps, areDistinct[gcra.Limiter])
	joined.rings = collectCores[*Ring](joined.steps, slidinglog.CanGroup)
	joined.shardedBuckets = collectCores[*Sharded](joined.steps, areDistinct[gcra.Sharded])
	return joined
}

// collectCores returns the core of every step, or nil unless there are several, all
// ignore the key and are of type B, and canJoin accepts each with those before it.
func collectCores[B interface{ getCore() *C }, C any, K comparable](steps []step[K], canJoin func(earlier, next *C) bool) (cores []*C) {
	for _, s := range steps {
		backend, ok := s.Backend.(B)
		if !ok || !s.ignoresKey() || len(steps) < 2 {
			return nil
		}
		for _, earlier := range cores {
			if !canJoin(earlier, backend.getCore()) {
				return nil
			}
		}
		cores = append(cores, backend.getCore())
	}
	return cores
}

func areDistinct[C any](a, b *C) bool { return a != b }

// MapPlan returns p behind transform. That is nil if p has several members, since each
// would call the user's function again.
func MapPlan[K, M comparable](p *Plan[M], transform func(K, int) (M, int)) *Plan[K] {
	if p == nil || len(p.steps) > 1 {
		return nil
	}
	inner := &p.steps[0]
	return &Plan[K]{steps: []step[K]{{Member: inner.Member, transform: func(key K, n int) (uint64, int) {
		return inner.bind(transform(key, n))
	}}}}
}

// BindPlan returns p for boundKey, whatever the request's key is.
func BindPlan[K, M comparable](p *Plan[M], boundKey M) *Plan[K] {
	if p == nil {
		return nil
	}
	bound := &Plan[K]{steps: make([]step[K], len(p.steps))}
	for i := range p.steps {
		inner := &p.steps[i]
		bound.steps[i].Member = inner.Member
		if !inner.ignoresKey() {
			bound.steps[i].transform = func(_ K, n int) (uint64, int) { return inner.bind(boundKey, n) }
		}
	}
	return bound
}

// WithName returns p with a name for each member that has none.
func (p *Plan[K]) WithName(name string) *Plan[K] {
	if p == nil {
		return nil
	}
	named := *p
	named.steps = slices.Clone(p.steps)
	for i := range named.steps {
		named.steps[i].SetDefaultName(name)
	}
	return &named
}

// FitsIn reports whether p is not nil, and t has the capacity for its calls.
func (p *Plan[K]) FitsIn(t Transaction) bool { return p != nil && len(t)+len(p.steps) <= cap(t) }

// AppendCalls returns t with the calls for key and n, which must fit in it.
func (p *Plan[K]) AppendCalls(t Transaction, key K, n int) Transaction {
	added := t[len(t):][:len(p.steps)]
	for i := range added {
		s := &p.steps[i]
		added[i].Member = &s.Member
		added[i].hash, added[i].cost = s.bind(key, n)
	}
	return t[:len(t)+len(added)]
}

// Allow is Transaction.Allow.
func (p *Plan[K]) Allow(key K, n int) bool {
	var allowed, rolledBack bool
	switch {
	case p.limiters != nil:
		allowed, rolledBack = gcra.AllowGroup(p.limiters, n)
	case p.rings != nil:
		allowed, rolledBack = slidinglog.AllowGroup(p.rings, n)
	case p.shardedBuckets != nil:
		allowed, rolledBack = gcra.AllowShardedGroup(p.shardedBuckets, n)
	default:
		return p.AppendCalls(NewBuffer(), key, n).Allow()
	}
	if rolledBack {
		for i := range p.steps {
			p.steps[i].queues.Wake(0)
		}
	}
	return allowed
}
