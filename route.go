package weir

import (
	"context"

	"github.com/weir/weir/internal/compose"
	"github.com/weir/weir/internal/waitqueue"
)

// MapKey returns a limiter that passes mapKey(key) to l: a user's organization,
// or a request's address. Given a nil l, it returns nil.
func MapKey[K, M comparable](l Keyed[M], mapKey func(K) M) Keyed[K] {
	return mapRequest(l, func(key K, n int) (M, int) { return mapKey(key), n })
}

// MapCost returns a limiter that charges l mapCost(n) for a cost of n, so that
// the members of an [All] can count in different units. A negative n is rejected
// without calling mapCost. Remaining stays in l's units. Given a nil l, it returns nil.
func MapCost(l Limiter, mapCost func(n int) int) Limiter {
	mapped := MapCostKeyed(AnyKey[noKey](l), func(_ noKey, n int) int { return mapCost(n) })
	return BindKey(mapped, noKey{})
}

// MapCostKeyed is [MapCost] for a keyed limiter, where the cost may depend on the key.
func MapCostKeyed[K comparable](l Keyed[K], mapCost func(key K, n int) int) Keyed[K] {
	return mapRequest(l, func(key K, n int) (K, int) {
		if n < 0 {
			return key, n
		}
		return key, mapCost(key, n)
	})
}

func mapRequest[K, M comparable](l Keyed[M], transform func(K, int) (M, int)) Keyed[K] {
	if compose.IsNil(l) {
		return nil
	}
	inner := getNode(l)
	resolve := func(request *compose.Request, key K, n int) {
		mappedKey, cost := transform(key, n)
		inner.Resolve(request, mappedKey, cost)
	}
	return &router[K, M]{
		route: func(key K, n int) (Keyed[M], M, int) {
			mappedKey, cost := transform(key, n)
			return l, mappedKey, cost
		},
		node: compose.Node[K]{Resolve: resolve, Plan: compose.MapPlan(inner.Plan, transform)},
	}
}

// Select returns a limiter that passes each call to selectLimiter(key), such as
// the tier of a customer's plan. A nil result rejects the call, with a RetryAfter
// of [Never]; to exempt a key, return an empty [AllKeyed].
func Select[K comparable](selectLimiter func(K) Keyed[K]) Keyed[K] {
	s := &selector[K]{userFunc: selectLimiter}
	return &router[K, K]{
		route:    func(key K, n int) (Keyed[K], K, int) { return s.selectLimiter(key), key, n },
		node:     compose.Node[K]{Resolve: s.resolve},
		selector: s,
	}
}

type selector[K comparable] struct {
	userFunc      func(K) Keyed[K]
	foreignQueues waitqueue.Set
}

// findSelector returns the selector of l if that is a Select, with or without a name.
func findSelector[K comparable](l Keyed[K]) *selector[K] {
	if r, ok := l.(*router[K, K]); ok {
		return r.selector
	}
	return nil
}

func (s *selector[K]) selectLimiter(key K) Keyed[K] {
	selected := s.userFunc(key)
	if compose.IsNil(selected) {
		return rejectAll[K]{}
	}
	return selected
}

func (s *selector[K]) resolve(request *compose.Request, key K, n int) {
	selected := s.selectLimiter(key)
	if node := findNode[K](selected); node != nil {
		node.Resolve(request, key, n)
	} else {
		addForeignMember(request, &s.foreignQueues, selected, key, n)
	}
}

// WithName returns l with a name for the [Policy] of each limit behind it that
// has none yet. Given a nil l, it returns nil.
func WithName[K comparable](name string, l Keyed[K]) Keyed[K] {
	if compose.IsNil(l) {
		return nil
	}
	inner := getNode(l)
	resolve := func(request *compose.Request, key K, n int) {
		first := len(request.Members())
		inner.Resolve(request, key, n)
		added := request.Members()[first:]
		for i := range added {
			added[i].SetDefaultName(name)
		}
	}
	return &router[K, K]{
		route:    func(key K, n int) (Keyed[K], K, int) { return l, key, n },
		node:     compose.Node[K]{Resolve: resolve, Plan: inner.Plan.WithName(name)},
		selector: findSelector(l),
	}
}

// A router passes each call to one other limiter.
type router[K, M comparable] struct {
	route    func(key K, n int) (Keyed[M], M, int)
	node     compose.Node[K]
	selector *selector[K] // nil unless it is a Select
}

func (r *router[K, M]) getNode() any { return &r.node }

func (r *router[K, M]) Allow(key K) bool { return r.AllowN(key, 1) }

func (r *router[K, M]) AllowN(key K, n int) bool {
	target, targetKey, cost := r.route(key, n)
	return target.AllowN(targetKey, cost)
}

func (r *router[K, M]) Decide(key K, n int) Decision {
	target, targetKey, cost := r.route(key, n)
	return target.Decide(targetKey, cost)
}

func (r *router[K, M]) Peek(key K, n int) Decision {
	target, targetKey, cost := r.route(key, n)
	return target.Peek(targetKey, cost)
}

func (r *router[K, M]) Wait(ctx context.Context, key K) error { return r.WaitN(ctx, key, 1) }

func (r *router[K, M]) WaitN(ctx context.Context, key K, n int) error {
	target, targetKey, cost := r.route(key, n)
	return target.WaitN(ctx, targetKey, cost)
}
