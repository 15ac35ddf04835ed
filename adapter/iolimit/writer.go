package iolimit

import (
	"context"
	"errors"
	"io"

	"github.com/weir/weir"
)

// A Writer is an [io.Writer] with limited bandwidth. It is safe for concurrent
// use if the underlying writer is, but the chunks of concurrent writes may interleave.
type Writer struct {
	ctx    context.Context
	writer io.Writer
	meter  meter
}

// NewWriter returns a Writer that writes to w at l's rate until ctx ends.
func NewWriter(ctx context.Context, w io.Writer, l weir.Limiter) (*Writer, error) {
	if w == nil {
		return nil, errors.New("iolimit: the writer is nil")
	}
	err := validateArguments(ctx, l)
	if err != nil {
		return nil, err
	}
	return &Writer{ctx, w, meter{l}}, nil
}

// Write writes all of p, waiting before each chunk. If a wait fails, it returns
// the count written so far with the error of [weir.Limiter.WaitN].
func (w *Writer) Write(p []byte) (int, error) {
	return w.meter.writeChunks(w.ctx, w.writer, p)
}

func (m meter) writeChunks(ctx context.Context, w io.Writer, p []byte) (int, error) {
	written := 0
	for written < len(p) {
		size, err := m.acquireChunk(ctx, len(p)-written)
		if err != nil {
			return written, err
		}
		n, err := w.Write(p[written : written+size])
		written += n
		if err != nil {
			return written, err
		}
		if n < size {
			return written, io.ErrShortWrite
		}
	}
	return written, nil
}
