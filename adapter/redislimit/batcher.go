package redislimit

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxBatchSize bounds how long one round trip can occupy the server.
	maxBatchSize = 256
	// maxInFlight keeps the server busy while the client reads one batch and writes another.
	maxInFlight = 3
	// maxLinger is the longest that a batch waits for earlier ones, so that neither a
	// distant server nor a hung connection builds a queue.
	maxLinger = time.Millisecond
	// timeoutResolution is the fraction of the Timeout within which batches share a
	// context, and so a timer. A batch may time out that much early.
	timeoutResolution = 32
)

// A batcher sends requests to one server. A request that finds no open batch opens
// one, with a goroutine that sends it and exits. So a single request is sent
// immediately, batches grow with the load, and an idle batcher runs nothing.
//
// A caller does not touch the socket, and so returns at its own deadline whatever the
// client's options. The exception is a sole caller of a client that honours
// deadlines, which sends its batch inline.
type batcher struct {
	router *router

	mu             sync.Mutex
	openBatch      *batch
	inFlight       []*batch // every unfinished batch, oldest first
	sequence       uint64
	lastBatchSize  int
	timeoutContext context.Context

	isDown         atomic.Bool  // written under the health's mu
	healthSequence uint64       // of the latest batch that set isDown; guarded by the health's mu
	nextProbeAt    atomic.Int64 // on the router's clock
}

// executeRequest returns r's result by the deadline of r.ctx or the Timeout.
func (b *batcher) executeRequest(r request) callResult {
	canSendInline := b.router.honoursDeadlines && !b.isDown.Load()
	batch, index, isInline := b.enqueueRequest(r, canSendInline)
	if !isInline {
		return batch.waitForResult(r.ctx, index)
	}
	b.sendInline(r.ctx, batch)
	return batch.getResult(index)
}

// startProbe sends a read of key in the background, unless one was sent recently.
func (b *batcher) startProbe(key string) {
	if b.tryClaimProbe() {
		b.enqueueRequest(request{ctx: context.Background(), key: key}, false)
	}
}

// enqueueRequest adds r to a batch, at index. If isInline is set, the caller must send it.
func (b *batcher) enqueueRequest(r request, canSendInline bool) (_ *batch, index int, isInline bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	open := b.openBatch
	if open != nil && len(open.calls) < maxBatchSize {
		open.calls = append(open.calls, call{request: r})
		return open, len(open.calls) - 1, false
	}

	b.sequence++
	open = &batch{key: r.key, sequence: b.sequence, ctx: b.getTimeoutContext(), done: make(chan struct{})}
	open.calls = open.inlineCalls[:0]
	if b.lastBatchSize > 1 {
		open.calls = slices.Grow(open.calls, b.lastBatchSize)
	}
	open.calls = append(open.calls, call{request: r})
	isContended := len(b.inFlight) > 0 || b.lastBatchSize > 1
	var predecessor *batch
	if len(b.inFlight) >= maxInFlight {
		predecessor = b.inFlight[len(b.inFlight)-maxInFlight]
	}
	b.inFlight = append(b.inFlight, open)
	if canSendInline && !isContended {
		return open, 0, true
	}
	b.openBatch = open
	go b.sendInBackground(open, predecessor, isContended)
	return open, 0, false
}

// getTimeoutContext returns a context that ends after the Timeout. The caller holds mu.
func (b *batcher) getTimeoutContext() context.Context {
	timeout := b.router.timeout
	if b.timeoutContext != nil {
		deadline, _ := b.timeoutContext.Deadline()
		if time.Until(deadline) > timeout-timeout/timeoutResolution {
			return b.timeoutContext
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	context.AfterFunc(ctx, func() {
		cancel()
		b.expireBatches(ctx)
	})
	b.timeoutContext = ctx
	return ctx
}

// expireBatches fails the unfinished batches of ctx, because the client may ignore ctx.
func (b *batcher) expireBatches(ctx context.Context) {
	b.mu.Lock()
	inFlight := slices.Clone(b.inFlight)
	b.mu.Unlock()
	for _, batch := range inFlight {
		if batch.ctx != ctx {
			continue
		}
		batch.finishOnce.Do(func() {
			batch.timeoutErr = wrapUnavailable(fmt.Errorf("no reply within Timeout %v: %w", b.router.timeout, ctx.Err()))
			b.router.recordHealth(b, batch, outcome{wasSent: true, failure: batch.timeoutErr})
			b.releaseBatch(batch)
		})
	}
}

// sendInBackground lets batch collect requests until predecessor, if there is one, has
// finished, and then sends it.
func (b *batcher) sendInBackground(batch, predecessor *batch, isContended bool) {
	growStack()
	if predecessor != nil {
		select {
		case <-predecessor.done:
		case <-time.After(min(maxLinger, b.router.timeout/8)):
		}
	}
	if isContended {
		runtime.Gosched() // so that the callers of a batch that just finished can join
	}
	b.sealBatch(batch)
	b.finishBatch(batch, b.sendBatch(batch.ctx, batch))
}

// growStack grows a new goroutine's stack to 16 KiB while that has two frames to copy.
// Otherwise it is copied repeatedly deep inside go-redis, which takes a sixth of the
// client's CPU time for a single caller.
//
//go:noinline
func growStack() {
	var frame [10 << 10]byte
	runtime.KeepAlive(&frame)
}

// sendInline sends the batch of a single request, whose context is callerContext.
func (b *batcher) sendInline(callerContext context.Context, batch *batch) {
	callerDeadline, hasDeadline := callerContext.Deadline()
	batchDeadline, _ := batch.ctx.Deadline()
	if !hasDeadline || callerDeadline.After(batchDeadline) {
		b.finishBatch(batch, b.sendBatch(batch.ctx, batch))
		return
	}
	result := b.sendBatch(callerContext, batch)
	switch {
	case errors.Is(result.failure, context.Canceled):
		batch.calls[0].result.err = context.Canceled
		result = outcome{}
	case errors.Is(result.failure, context.DeadlineExceeded):
		// A caller's deadline is not an outage. A probe gets the whole Timeout.
		b.startProbe(batch.key)
		result = outcome{}
	}
	b.finishBatch(batch, result)
}

// sealBatch stops requests from joining batch.
func (b *batcher) sealBatch(batch *batch) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.openBatch == batch {
		b.openBatch = nil
	}
	b.lastBatchSize = len(batch.calls)
}

// sendBatch computes the results of a sealed batch.
func (b *batcher) sendBatch(ctx context.Context, batch *batch) outcome {
	executor := &b.router.executor
	operations := batch.buildOperations(executor.algorithm.getLimitArg())
	result := outcome{wasSent: len(operations) > 0}
	executor.executeOperations(ctx, &executor.script, operations, batch.inlineCommands[:])
	result.failure = batch.computeResults(b.router.quota)
	if !result.wasSent || result.failure != nil || !b.needsWriteProbe() {
		return result
	}
	err := executor.probeWrites(ctx, batch.key)
	result.isWritable = err == nil
	if err != nil {
		result.failure = wrapUnavailable(err)
	}
	return result
}

// finishBatch publishes the results of batch, unless it has timed out.
func (b *batcher) finishBatch(batch *batch, result outcome) {
	batch.finishOnce.Do(func() {
		b.router.recordHealth(b, batch, result)
		b.releaseBatch(batch)
	})
}

func (b *batcher) releaseBatch(finished *batch) {
	b.mu.Lock()
	index := slices.Index(b.inFlight, finished)
	b.inFlight = slices.Delete(b.inFlight, index, index+1)
	if b.openBatch == finished {
		b.openBatch = nil
	}
	b.mu.Unlock()
	close(finished.done)
}
