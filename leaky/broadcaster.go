package leaky

import "github.com/weir/weir/internal/atomics"

// A broadcaster is a lock-free condition variable. A waiter subscribes before it
// checks its condition, so that it misses no broadcast.
type broadcaster struct {
	channel atomics.Pointer[chan struct{}]
}

// subscribe returns a channel that the next broadcast closes.
func (c *broadcaster) subscribe() <-chan struct{} {
	for {
		channel := c.channel.Load()
		if channel != nil {
			return *channel
		}
		c.channel.CompareAndSwap(nil, new(make(chan struct{})))
	}
}

func (c *broadcaster) broadcast() {
	channel := c.channel.Swap(nil)
	if channel != nil {
		close(*channel)
	}
}
