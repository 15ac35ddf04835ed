package weir

import (
	"context"

	"github.com/weir/weir/internal/compose"
)

// noKey is the key type of a Limiter that is used as a Keyed.
type noKey = struct{}

// A combinator is a limiter of this package, which is built on others. It is not generic,
// because an assertion to a generic interface searches a hash table on every call.
type combinator interface {
	getNode() any // a *compose.Node
}

// findNode returns the node of a limiter of this module, or nil.
func findNode[K comparable](l any) *compose.Node[K] {
	if combined, ok := l.(combinator); ok {
		return combined.getNode().(*compose.Node[K])
	}
	node, _ := compose.FindNode(l).(*compose.Node[K])
	return node
}

// getNode is findNode, extended to limiters from outside this module.
func getNode[K comparable](l Keyed[K]) *compose.Node[K] {
	if node := findNode[K](l); node != nil {
		return node
	}
	return newForeignNode(l)
}

// resolveCalls returns the calls for key and n, in the order of the combinators' arguments.
// The caller must release the request.
func resolveCalls[K comparable](node *compose.Node[K], key K, n int) (compose.Transaction, *compose.Request) {
	request := compose.NewRequest()
	node.Resolve(request, key, n)
	return request.BuildTransaction(nil), request
}

// rejectAll rejects every cost with Never.
type rejectAll[K comparable] struct{}

func (rejectAll[K]) Allow(K) bool                        { return false }
func (rejectAll[K]) AllowN(K, int) bool                  { return false }
func (rejectAll[K]) Decide(K, int) Decision              { return Decision{RetryAfter: Never} }
func (rejectAll[K]) Peek(K, int) Decision                { return Decision{RetryAfter: Never} }
func (rejectAll[K]) Wait(context.Context, K) error       { return ErrCost }
func (rejectAll[K]) WaitN(context.Context, K, int) error { return ErrCost }
