package iolimit_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/iolimit"
	"github.com/weir/weir/atomicbucket"
)

// newBody returns data, the last of it together with io.EOF, as an HTTP body of
// known length does.
func newBody(data []byte) (io.Reader, *bytes.Reader) {
	unread := bytes.NewReader(data)
	return streamFunc(func(p []byte) (int, error) {
		n, _ := unread.Read(p)
		if unread.Len() == 0 {
			return n, io.EOF
		}
		return n, nil
	}), unread
}

func TestReaderOverloadStaysWithinLimitAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rate, burst, bodyCount = 1_000_000, 100_000, 5000
		shared, data, start := newBucket(rate, burst), makeRandomBytes(16_000), time.Now()
		var deliveredBytes atomic.Int64
		var wg sync.WaitGroup
		for range bodyCount {
			wg.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				body, unread := newBody(data)
				reader := mustSucceed(iolimit.NewReader(ctx, body, shared))
				var delivered bytes.Buffer
				n, err := io.Copy(struct{ io.Writer }{&delivered}, reader)
				deliveredBytes.Add(n)
				isTimeout := errors.Is(err, context.DeadlineExceeded)
				assert.True(t, isTimeout || err == nil && int(n) == len(data), "%d bytes, error %v", n, err)
				assert.Equal(t, data, slices.Concat(delivered.Bytes(), reader.Buffered(), data[len(data)-unread.Len():]))
			})
			time.Sleep(2 * time.Millisecond)
		}
		wg.Wait()
		assert.LessOrEqual(t, float64(deliveredBytes.Load()), burst+rate*time.Since(start).Seconds())
		assert.Greater(t, deliveredBytes.Load(), int64(10*rate))
	})
}

var errWaitFailed = errors.New("injected WaitN failure")

// flakyLimiter fails half of its waits, and all of its AllowN calls.
type flakyLimiter struct {
	weir.Limiter
	random       *rand.Rand
	acquiredCost int
}

func (f *flakyLimiter) AllowN(int) bool { return false }

func (f *flakyLimiter) WaitN(ctx context.Context, n int) error {
	if f.random.IntN(2) == 0 {
		return errWaitFailed
	}
	f.acquiredCost += n
	return f.Limiter.WaitN(ctx, n)
}

func TestReaderResumesAfterFailedWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for seed := range uint64(20) {
			random := rand.New(rand.NewPCG(seed, 0))
			limiter := &flakyLimiter{Limiter: newBucket(1000, 1+random.IntN(200)), random: random}
			data := makeRandomBytes(2000)
			reader := mustSucceed(iolimit.NewReader(t.Context(), iotest.DataErrReader(bytes.NewReader(data)), limiter))
			var delivered []byte
			for {
				buffer := make([]byte, 1+random.IntN(100))
				n, err := reader.Read(buffer)
				delivered = append(delivered, buffer[:n]...)
				require.Len(t, delivered, limiter.acquiredCost, "seed %d", seed)
				if errors.Is(err, io.EOF) {
					break
				}
				if err != nil {
					require.ErrorIs(t, err, errWaitFailed)
					require.Zero(t, n)
				}
			}
			require.Equal(t, data, delivered, "seed %d", seed)
		}
	})
}

func TestReaderReturnsBufferedBytesWithinLimitAfterCancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := newBucket(1000, 40)
		require.True(t, limiter.AllowN(40))
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		data, buffer := makeRandomBytes(40), make([]byte, 40)
		body, _ := newBody(data)
		reader := mustSucceed(iolimit.NewReader(ctx, body, limiter))

		n, err := reader.Read(buffer)
		require.ErrorIs(t, err, context.Canceled)
		assert.Zero(t, n)
		assert.Equal(t, data, reader.Buffered())

		time.Sleep(9 * time.Millisecond)
		assert.Equal(t, 10, mustSucceed(reader.Read(buffer)))
		_, err = reader.Read(buffer[10:])
		require.ErrorIs(t, err, context.Canceled)

		time.Sleep(time.Second)
		_, err = reader.Read(buffer[10:])
		require.ErrorIs(t, err, io.EOF)
		assert.Equal(t, data, buffer)
		assert.Empty(t, reader.Buffered())
	})
}

func TestReaderKeepsBytesWhenRateDropsToZero(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := newBucket(100, 100)
		reader := mustSucceed(iolimit.NewReader(t.Context(), streamFunc(func(p []byte) (int, error) {
			require.NoError(t, limiter.Reconfigure(atomicbucket.Config{Rate: weir.PerSecond(0)}))
			return copy(p, "data"), io.EOF
		}), limiter))
		delivered, err := io.ReadAll(reader)
		require.ErrorIs(t, err, weir.ErrCost)
		assert.Empty(t, delivered)

		require.NoError(t, limiter.Reconfigure(atomicbucket.Config{Rate: weir.PerSecond(100)}))
		assert.Equal(t, "data", string(mustSucceed(io.ReadAll(reader))))
	})
}
