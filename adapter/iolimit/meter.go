package iolimit

import (
	"context"
	"errors"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/compose"
)

// maxChunkDelay is how much longer than a single byte a chunk may wait. It
// trades smoothness against wake-ups and small writes.
const maxChunkDelay = 50 * time.Millisecond

// A meter acquires a token for each byte of a stream, one chunk at a time.
type meter struct {
	limiter weir.Limiter
}

func validateArguments(ctx context.Context, l weir.Limiter) error {
	switch {
	case ctx == nil:
		return errors.New("iolimit: the context is nil")
	case compose.IsNil(l):
		return errors.New("iolimit: the limiter is nil")
	}
	return nil
}

// computeChunkSize returns how many of n bytes to transfer next. Peeking each
// time finds any limiter's burst, follows a change to it, and uses the
// remainder of a window.
func (m meter) computeChunkSize(n int) (int, error) {
	delay := m.limiter.Peek(n).RetryAfter
	if delay <= maxChunkDelay {
		return n, nil
	}
	minDelay := m.limiter.Peek(1).RetryAfter
	if minDelay == weir.Never {
		return 0, weir.ErrCost
	}
	for n > 1 && delay-minDelay > maxChunkDelay {
		n -= n / 2
		delay = m.limiter.Peek(n).RetryAfter
	}
	return n, nil
}

// acquireChunk waits for the next chunk of at most n bytes, and returns its size.
func (m meter) acquireChunk(ctx context.Context, n int) (int, error) {
	for ctx.Err() == nil {
		size, err := m.computeChunkSize(n)
		if err != nil {
			return 0, err
		}
		err = m.limiter.WaitN(ctx, size)
		switch {
		case err == nil:
			return size, nil
		case size > 1 && errors.Is(err, weir.ErrCost):
			n = size / 2 // the burst was lowered after the peek
		default:
			return 0, err
		}
	}
	return 0, ctx.Err()
}

// tryAcquire acquires up to n bytes without waiting, and returns how many.
func (m meter) tryAcquire(n int) int {
	n = min(n, m.limiter.Peek(0).Remaining)
	if n <= 0 || !m.limiter.AllowN(n) {
		return 0
	}
	return n
}
