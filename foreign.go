package weir

import (
	"hash/maphash"

	"github.com/weir/weir/internal/compose"
	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/rate"
	"github.com/weir/weir/internal/waitqueue"
)

var foreignSeed = maphash.MakeSeed()

func newForeignNode[K comparable](l Keyed[K]) *compose.Node[K] {
	queues := new(waitqueue.Set)
	return &compose.Node[K]{Resolve: func(request *compose.Request, key K, n int) {
		addForeignMember(request, queues, l, key, n)
	}}
}

// addForeignMember adds a limiter from outside this module. Its own queue is out of
// reach, so the waits of one combinator are ordered in queues.
func addForeignMember[K comparable](request *compose.Request, queues *waitqueue.Set, l Keyed[K], key K, n int) {
	backend := compose.Borrow[foreignBackend[K]](request)
	*backend = foreignBackend[K]{l, key}
	request.Add(backend, queues, maphash.Comparable(foreignSeed, key), n)
}

// A foreignBackend is one key of a limiter, for the duration of one request.
type foreignBackend[K comparable] struct {
	limiter Keyed[K]
	key     K
}

func (f *foreignBackend[K]) Release()                   { *f = foreignBackend[K]{} }
func (f *foreignBackend[K]) GetLimit() (rate.Rate, int) { return rate.Rate{}, 0 }
func (f *foreignBackend[K]) Allow(_ uint64, n int) bool { return f.limiter.AllowN(f.key, n) }

func (f *foreignBackend[K]) Decide(_ uint64, n int) decision.Decision {
	return decision.Decision(f.limiter.Decide(f.key, n))
}

func (f *foreignBackend[K]) Peek(_ uint64, n int) decision.Decision {
	return decision.Decision(f.limiter.Peek(f.key, n))
}
