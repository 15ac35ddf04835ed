package atomicbucket

import "github.com/weir/weir/internal/compose"

// This file makes the limiters members of weir.All and the other combinators.

func init() {
	compose.Register(func(limiter any) (node any) {
		// getNode returns nil if limiter only embeds its receiver.
		if l, ok := limiter.(interface{ getNode(limiter any) any }); ok {
			node = l.getNode(limiter)
		}
		return node
	})
}

func (b *Bucket) getNode(limiter any) any {
	if limiter != b {
		return nil
	}
	return compose.NewNode((*compose.GCRA)(&b.limiter), &b.queues)
}

func (s *Sharded) getNode(limiter any) any {
	if limiter != s {
		return nil
	}
	return compose.NewNode((*compose.Sharded)(&s.bucket), &s.queues)
}

func (k *Keyed[K]) getNode(limiter any) any {
	if limiter != k {
		return nil
	}
	return k.node
}
