package iolimit

import (
	"context"
	"io"
	"slices"
)

// A source is the read side of a Reader or connection. It reads first and
// acquires afterwards, so an idle stream holds no tokens and a short read costs
// only its length. Bytes for which the wait fails stay buffered.
type source struct {
	meter
	reader io.Reader

	prepaidBytes int    // acquired before they were read
	pending      []byte // read but not acquired
	pendingErr   error  // what reader returned with the pending bytes
}

// read returns only bytes that it has acquired. It reports a failed wait only
// with a count of 0, because callers such as io.ReadFull discard an error that
// accompanies enough bytes.
func (s *source) read(ctx context.Context, p []byte) (int, error) {
	if len(p) == 0 || ctx.Err() != nil {
		return 0, ctx.Err()
	}
	if len(s.pending) > 0 {
		size, err := s.acquireChunk(ctx, min(len(p), len(s.pending)))
		if err != nil {
			return 0, err
		}
		return s.copyPending(p[:size])
	}

	size, err := s.computeChunkSize(len(p))
	if err != nil {
		return 0, err
	}
	n, readErr := s.reader.Read(p[:size])
	acquired := min(n, s.prepaidBytes)
	s.prepaidBytes -= acquired
	for acquired < n {
		size, err = s.acquireChunk(ctx, n-acquired)
		if err != nil {
			s.pending = slices.Clone(p[acquired:n])
			s.pendingErr = readErr
			break
		}
		acquired += size
	}
	switch {
	case acquired == n:
		return n, readErr
	case acquired > 0:
		return acquired, nil
	}
	return 0, err
}

// copyPending moves len(p) pending bytes to p. The underlying reader's error
// accompanies the last of them.
func (s *source) copyPending(p []byte) (int, error) {
	n := copy(p, s.pending)
	s.pending = s.pending[n:]
	if len(s.pending) > 0 {
		return n, nil
	}
	s.pending = nil
	return n, s.pendingErr
}
