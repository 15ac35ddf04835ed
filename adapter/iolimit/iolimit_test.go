package iolimit_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/iolimit"
	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/ringwindow"
)

func mustSucceed[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newBucket(perSecond, burst int) *atomicbucket.Bucket {
	return mustSucceed(atomicbucket.New(atomicbucket.Config{Rate: weir.PerSecond(perSecond), Burst: burst}))
}

func makeRandomBytes(n int) []byte {
	data := make([]byte, n)
	mustSucceed(rand.NewChaCha8([32]byte{}).Read(data))
	return data
}

// A streamFunc implements io.Reader and io.Writer.
type streamFunc func(p []byte) (int, error)

func (s streamFunc) Read(p []byte) (int, error)  { return s(p) }
func (s streamFunc) Write(p []byte) (int, error) { return s(p) }

func transferAll(p []byte) (int, error) { return len(p), nil }

// forEachDirection runs a test in a bubble for the Reader and for the Writer. The
// function that openStream returns transfers a whole buffer.
func forEachDirection(t *testing.T, test func(t *testing.T, openStream func(context.Context, streamFunc, weir.Limiter) streamFunc)) {
	for name, openStream := range map[string]func(context.Context, streamFunc, weir.Limiter) streamFunc{
		"Reader": func(ctx context.Context, s streamFunc, l weir.Limiter) streamFunc {
			r := mustSucceed(iolimit.NewReader(ctx, s, l))
			return func(p []byte) (int, error) { return io.ReadFull(r, p) }
		},
		"Writer": func(ctx context.Context, s streamFunc, l weir.Limiter) streamFunc {
			return mustSucceed(iolimit.NewWriter(ctx, s, l)).Write
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, openStream) })
		})
	}
}

func TestStreamRateIsExact(t *testing.T) {
	forEachDirection(t, func(t *testing.T, openStream func(context.Context, streamFunc, weir.Limiter) streamFunc) {
		for _, c := range []struct{ rate, burst, buffer int }{
			{1e6, 1e4, 1e3},
			{1e6, 1e4, 1e6},
			{1e6, 1e6, 1e6},
			{1e9, 1e7, 1e6},
			{1e9, 32 << 10, 1e6},
			{1e3, 1, 1e3},
		} {
			limiter, buffer := newBucket(c.rate, c.burst), make([]byte, c.buffer)
			require.True(t, limiter.AllowN(c.burst))
			transfer, start := openStream(t.Context(), transferAll, limiter), time.Now()
			for range c.rate / c.buffer {
				require.Equal(t, c.buffer, mustSucceed(transfer(buffer)))
			}
			assert.Equal(t, time.Second, time.Since(start), "%+v", c)
		}
	})
}

func TestStreamUsesWholeWindow(t *testing.T) {
	forEachDirection(t, func(t *testing.T, openStream func(context.Context, streamFunc, weir.Limiter) streamFunc) {
		window := mustSucceed(ringwindow.NewFixed(ringwindow.FixedConfig{Rate: weir.PerSecond(1000)}))
		transfer, start := openStream(t.Context(), transferAll, window), time.Now()
		for range 10 {
			mustSucceed(transfer(make([]byte, 600)))
		}
		assert.Equal(t, 5*time.Second, time.Since(start))
	})
}

func TestStreamChunkDelayIsBounded(t *testing.T) {
	forEachDirection(t, func(t *testing.T, openStream func(context.Context, streamFunc, weir.Limiter) streamFunc) {
		last, longest := time.Now(), time.Duration(0)
		mustSucceed(openStream(t.Context(), func(p []byte) (int, error) {
			last, longest = time.Now(), max(longest, time.Since(last))
			return len(p), nil
		}, newBucket(1000, 10_000))(make([]byte, 32<<10)))
		assert.Positive(t, longest)
		assert.LessOrEqual(t, longest, 51*time.Millisecond)
	})
}

func TestStreamsShareALimiterFairly(t *testing.T) {
	forEachDirection(t, func(t *testing.T, openStream func(context.Context, streamFunc, weir.Limiter) streamFunc) {
		shared, start := newBucket(10_000, 100), time.Now()
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				mustSucceed(openStream(t.Context(), transferAll, shared)(make([]byte, 10_025)))
				assert.Greater(t, time.Since(start), 3*time.Second)
			})
		}
		wg.Wait()
		assert.Equal(t, 4*time.Second, time.Since(start))
	})
}

func TestStreamCancellationReportsTransferredBytes(t *testing.T) {
	forEachDirection(t, func(t *testing.T, openStream func(context.Context, streamFunc, weir.Limiter) streamFunc) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(2500*time.Millisecond, cancel)
		transferred, start := 0, time.Now()
		transfer := openStream(ctx, func(p []byte) (int, error) { transferred += len(p); return len(p), nil }, newBucket(1, 1))
		n, err := transfer(make([]byte, 100))
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, 2500*time.Millisecond, time.Since(start))
		assert.Equal(t, transferred, n)

		_, err = transfer(make([]byte, 1))
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, n, transferred)
	})
}

func TestStreamNearDeadlineTransfersNothing(t *testing.T) {
	forEachDirection(t, func(t *testing.T, openStream func(context.Context, streamFunc, weir.Limiter) streamFunc) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		transfer := openStream(ctx, transferAll, newBucket(1, 1))
		_, _ = transfer(make([]byte, 2))
		n, err := transfer(make([]byte, 1))
		assert.Zero(t, n)
		assert.ErrorIs(t, err, weir.ErrDeadline)
	})
}

// shrinkingBucket lowers its burst to 10 between a Peek and the WaitN that follows.
type shrinkingBucket struct{ *atomicbucket.Bucket }

func (s shrinkingBucket) WaitN(ctx context.Context, n int) error {
	return errors.Join(s.Reconfigure(atomicbucket.Config{Rate: weir.PerSecond(1000), Burst: 10}), s.Bucket.WaitN(ctx, n))
}

func TestStreamFollowsLoweredBurst(t *testing.T) {
	forEachDirection(t, func(t *testing.T, openStream func(context.Context, streamFunc, weir.Limiter) streamFunc) {
		start := time.Now()
		assert.Equal(t, 1010, mustSucceed(openStream(t.Context(), transferAll, shrinkingBucket{newBucket(1000, 1000)})(make([]byte, 1010))))
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestStreamZeroAndUnlimitedRates(t *testing.T) {
	forEachDirection(t, func(t *testing.T, openStream func(context.Context, streamFunc, weir.Limiter) streamFunc) {
		var calls []int
		recordCall := func(p []byte) (int, error) { calls = append(calls, len(p)); return len(p), nil }
		_, err := openStream(t.Context(), recordCall, newBucket(0, 0))(make([]byte, 10))
		require.ErrorIs(t, err, weir.ErrCost)
		mustSucceed(openStream(t.Context(), recordCall, mustSucceed(atomicbucket.New(atomicbucket.Config{Rate: weir.Unlimited})))(make([]byte, 1e6)))
		assert.Equal(t, []int{1e6}, calls)
	})
}

func TestStreamReturnsUnderlyingError(t *testing.T) {
	forEachDirection(t, func(t *testing.T, openStream func(context.Context, streamFunc, weir.Limiter) streamFunc) {
		n, err := openStream(t.Context(), func([]byte) (int, error) { return 3, io.ErrClosedPipe }, newBucket(10, 10))(make([]byte, 100))
		assert.Equal(t, 3, n)
		assert.ErrorIs(t, err, io.ErrClosedPipe)
	})
}

func TestStreamPreservesBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		data := makeRandomBytes(5000)
		require.NoError(t, iotest.TestReader(mustSucceed(iolimit.NewReader(t.Context(), bytes.NewReader(data), newBucket(100, 2))), data))
		var out bytes.Buffer
		mustSucceed(mustSucceed(iolimit.NewWriter(t.Context(), &out, newBucket(100, 7))).Write(data))
		assert.Equal(t, data, out.Bytes())
	})
}

func TestReaderAcquiresOnlyBytesRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := newBucket(100, 100)
		r := mustSucceed(iolimit.NewReader(t.Context(), iotest.DataErrReader(iotest.OneByteReader(bytes.NewReader(makeRandomBytes(3)))), limiter))
		assert.Len(t, mustSucceed(io.ReadAll(r)), 3)
		assert.Equal(t, 97, limiter.Peek(0).Remaining)
	})
}

func TestWriterReportsShortWrite(t *testing.T) {
	w := mustSucceed(iolimit.NewWriter(t.Context(), streamFunc(func([]byte) (int, error) { return 0, nil }), newBucket(10, 10)))
	_, err := w.Write(make([]byte, 5))
	assert.ErrorIs(t, err, io.ErrShortWrite)
}

func TestConstructorsRejectNilArguments(t *testing.T) {
	var noContext context.Context
	_, err := iolimit.NewReader(t.Context(), nil, newBucket(1, 1))
	require.ErrorContains(t, err, "reader is nil")
	_, err = iolimit.NewReader(t.Context(), streamFunc(transferAll), nil)
	require.ErrorContains(t, err, "limiter is nil")
	_, err = iolimit.NewReader(t.Context(), streamFunc(transferAll), (*atomicbucket.Bucket)(nil))
	require.ErrorContains(t, err, "limiter is nil")
	_, err = iolimit.NewWriter(t.Context(), nil, newBucket(1, 1))
	require.ErrorContains(t, err, "writer is nil")
	_, err = iolimit.NewWriter(noContext, io.Discard, newBucket(1, 1))
	require.ErrorContains(t, err, "context is nil")
}
