package httplimit

import (
	"context"
	"sync"
)

// notifyOnBlock returns ctx with a hook that runs when Done is first called. A
// limiter's Wait needs that channel only when the caller is in its queue and is
// about to block, so the hook does not run for an immediate result.
func notifyOnBlock(ctx context.Context, onBlock func()) context.Context {
	return &blockNotifier{Context: ctx, onBlock: onBlock}
}

type blockNotifier struct {
	context.Context
	once    sync.Once
	onBlock func()
}

func (b *blockNotifier) Done() <-chan struct{} {
	b.once.Do(b.onBlock)
	return b.Context.Done()
}
