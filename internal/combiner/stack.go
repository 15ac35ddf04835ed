package combiner

import (
	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/backoff"
)

// Push adds node, whose link field is link, to the intrusive Treiber stack at
// head. The consumer only ever takes the whole stack, with Swap(nil), so ABA on
// head is harmless.
func Push[T any](head *atomics.Pointer[T], node *T, link **T) {
	// A failed CAS means that another producer pushed, or the consumer drained.
	var retry backoff.Backoff
	for {
		*link = head.Load()
		if head.CompareAndSwap(*link, node) {
			return
		}
		retry.Pause()
	}
}
