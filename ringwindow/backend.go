package ringwindow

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

func (f *Fixed) getNode(limiter any) any {
	if limiter != f {
		return nil
	}
	return compose.NewNode((*compose.GCRA)(&f.limiter), &f.queues)
}

func (s *Sliding) getNode(limiter any) any {
	if limiter != s {
		return nil
	}
	return compose.NewNode((*compose.Ring)(&s.ring), &s.queues)
}

func (k *KeyedFixed[K]) getNode(limiter any) any {
	if limiter != k {
		return nil
	}
	return k.node
}

func (k *KeyedSliding[K]) getNode(limiter any) any {
	if limiter != k {
		return nil
	}
	return k.node
}
