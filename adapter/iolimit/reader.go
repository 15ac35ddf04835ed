package iolimit

import (
	"context"
	"errors"
	"io"

	"github.com/weir/weir"
)

// A Reader is an [io.Reader] with limited bandwidth. It is not safe for
// concurrent use.
type Reader struct {
	ctx    context.Context
	source *source
}

// NewReader returns a Reader that reads from r at l's rate until ctx ends.
func NewReader(ctx context.Context, r io.Reader, l weir.Limiter) (*Reader, error) {
	if r == nil {
		return nil, errors.New("iolimit: the reader is nil")
	}
	err := validateArguments(ctx, l)
	if err != nil {
		return nil, err
	}
	return &Reader{ctx, &source{meter: meter{l}, reader: r}}, nil
}

// Read reads one chunk, and returns it when the limiter has admitted it. If the
// wait fails, the error is that of [weir.Limiter.WaitN] and the chunk stays
// buffered. Later calls return it as the limit allows, even after the context
// has ended; [Reader.Buffered] gives it to a caller that takes over the stream.
func (r *Reader) Read(p []byte) (int, error) {
	s := r.source
	if len(s.pending) > 0 {
		size := s.tryAcquire(min(len(p), len(s.pending)))
		if size > 0 {
			return s.copyPending(p[:size])
		}
	} else if len(p) > 0 {
		err := r.waitForFirstByte()
		if err != nil {
			return 0, err
		}
	}
	return s.read(r.ctx, p)
}

// waitForFirstByte leaves the underlying reader untouched during a long wait,
// which is the likeliest to be cancelled.
func (r *Reader) waitForFirstByte() error {
	s := r.source
	if r.ctx.Done() == nil || s.prepaidBytes > 0 || s.limiter.Peek(1).RetryAfter <= maxChunkDelay {
		return nil
	}
	var err error
	s.prepaidBytes, err = s.acquireChunk(r.ctx, 1)
	return err
}

// Buffered returns the bytes that were read from the underlying reader and that
// Read has not returned, because a wait failed. The slice is valid until the
// next Read.
func (r *Reader) Buffered() []byte { return r.source.pending }
