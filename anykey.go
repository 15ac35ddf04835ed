package weir

import (
	"context"

	"github.com/weir/weir/internal/compose"
)

// AnyKey returns l as a keyed limiter that ignores the key, so that all keys
// share its one quota. Given a nil l, it returns nil.
func AnyKey[K comparable](l Limiter) Keyed[K] {
	if compose.IsNil(l) {
		return nil
	}
	inner := findNode[noKey](l)
	if inner == nil {
		inner = newForeignNode[noKey](&anyKey[noKey]{limiter: l})
	}
	resolve := func(request *compose.Request, _ K, n int) {
		first := len(request.Members())
		inner.Resolve(request, noKey{}, n)
		added := request.Members()[first:]
		for i := range added {
			added[i].IsShared = true
		}
	}
	return &anyKey[K]{l, compose.Node[K]{Resolve: resolve, Plan: compose.BindPlan[K](inner.Plan, noKey{})}}
}

type anyKey[K comparable] struct {
	limiter Limiter
	node    compose.Node[K]
}

func (a *anyKey[K]) Allow(K) bool                                { return a.limiter.Allow() }
func (a *anyKey[K]) AllowN(_ K, n int) bool                      { return a.limiter.AllowN(n) }
func (a *anyKey[K]) Decide(_ K, n int) Decision                  { return a.limiter.Decide(n) }
func (a *anyKey[K]) Peek(_ K, n int) Decision                    { return a.limiter.Peek(n) }
func (a *anyKey[K]) Wait(ctx context.Context, _ K) error         { return a.limiter.Wait(ctx) }
func (a *anyKey[K]) WaitN(ctx context.Context, _ K, n int) error { return a.limiter.WaitN(ctx, n) }

func (a *anyKey[K]) getNode() any { return &a.node }

// BindKey returns one key of l as a [Limiter]. Given a nil l, it returns nil.
func BindKey[K comparable](l Keyed[K], key K) Limiter {
	if compose.IsNil(l) {
		return nil
	}
	return &boundKey[K]{l, key}
}

type boundKey[K comparable] struct {
	limiter Keyed[K]
	key     K
}

func (b *boundKey[K]) Allow() bool                    { return b.limiter.Allow(b.key) }
func (b *boundKey[K]) AllowN(n int) bool              { return b.limiter.AllowN(b.key, n) }
func (b *boundKey[K]) Decide(n int) Decision          { return b.limiter.Decide(b.key, n) }
func (b *boundKey[K]) Peek(n int) Decision            { return b.limiter.Peek(b.key, n) }
func (b *boundKey[K]) Wait(ctx context.Context) error { return b.limiter.Wait(ctx, b.key) }

func (b *boundKey[K]) WaitN(ctx context.Context, n int) error {
	return b.limiter.WaitN(ctx, b.key, n)
}

// getNode allocates the node, so that a BindKey that no combinator uses needs none.
func (b *boundKey[K]) getNode() any {
	inner := getNode(b.limiter)
	return &compose.Node[noKey]{
		Resolve: func(request *compose.Request, _ noKey, n int) { inner.Resolve(request, b.key, n) },
		Plan:    compose.BindPlan[noKey](inner.Plan, b.key),
	}
}
