package compose

import (
	"reflect"

	"github.com/weir/weir/internal/keytable"
	"github.com/weir/weir/internal/waitqueue"
)

// A Node is a limiter as a combinator uses it. K is struct{} if it has no keys.
type Node[K comparable] struct {
	// Resolve appends the members that a key and a cost map to.
	Resolve func(request *Request, key K, n int)
	// Plan is nil unless those are the same on every call.
	Plan *Plan[K]
}

// NewNode returns the node of a built-in limiter that has no keys.
func NewNode(backend Backend, queues *waitqueue.Set) *Node[struct{}] {
	return &Node[struct{}]{
		Resolve: func(request *Request, _ struct{}, n int) { request.Add(backend, queues, 0, n) },
		Plan:    newPlan[struct{}](backend, queues, nil),
	}
}

// NewKeyedNode returns the node of a built-in keyed limiter.
func NewKeyedNode[K comparable](backend Backend, queues *waitqueue.Set, hasher *keytable.Hasher[K]) *Node[K] {
	node := &Node[K]{Resolve: func(request *Request, key K, n int) {
		hash := hasher.Sum(key)
		request.Add(backend, queues, hash, n)
		if hasher.NeedsRetain() {
			*Borrow[pendingRetain[K]](request) = pendingRetain[K]{hasher, key, hash}
		}
	}}
	if !hasher.NeedsRetain() {
		node.Plan = newPlan(backend, queues, hasher)
	}
	return node
}

// A pendingRetain retains a key when its request is released.
type pendingRetain[K comparable] struct {
	hasher *keytable.Hasher[K]
	key    K
	hash   uint64
}

func (p *pendingRetain[K]) Release() {
	p.hasher.Retain(p.key, p.hash)
	*p = pendingRetain[K]{}
}

// lookups has one function for each limiter package that the program links.
var lookups []func(limiter any) (node any)

// Register adds a limiter package, from its init function. The root package
// cannot import those, and an exported method would be promoted to a user's type
// that embeds a limiter. Given one of the package's own limiters, lookup returns
// its *Node. Otherwise it returns nil.
func Register(lookup func(limiter any) (node any)) { lookups = append(lookups, lookup) }

// FindNode returns the *Node of a built-in limiter, or nil for any other type.
func FindNode(limiter any) (node any) {
	for i := 0; i < len(lookups) && node == nil; i++ {
		node = lookups[i](limiter)
	}
	return node
}

// IsNil reports whether limiter is nil or holds a nil pointer.
func IsNil(limiter any) bool {
	value := reflect.ValueOf(limiter)
	return !value.IsValid() || value.Kind() == reflect.Pointer && value.IsNil()
}
