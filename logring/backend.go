package logring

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

func (l *Log) getNode(limiter any) any {
	if limiter != l {
		return nil
	}
	return compose.NewNode((*compose.Ring)(&l.ring), &l.queues)
}

func (k *Keyed[K]) getNode(limiter any) any {
	if limiter != k {
		return nil
	}
	return k.node
}
