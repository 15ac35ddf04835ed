package peers_test

import (
	"io"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/iolimit"
	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/bench/workload"
)

// zeroReader is an endless source that does fill its caller's buffer.
type zeroReader struct{}

func (zeroReader) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func BenchmarkIORead(b *testing.B) {
	measureIOAccuracy(b, func(b *testing.B, l weir.Limiter) (io.Writer, io.Reader) {
		r, err := iolimit.NewReader(b.Context(), zeroReader{}, l)
		require.NoError(b, err)
		return struct{ io.Writer }{io.Discard}, r // hides ReadFrom, which has a smaller buffer
	})
}

func BenchmarkIOWrite(b *testing.B) {
	measureIOAccuracy(b, func(b *testing.B, l weir.Limiter) (io.Writer, io.Reader) {
		w, err := iolimit.NewWriter(b.Context(), io.Discard, l)
		require.NoError(b, err)
		return w, zeroReader{}
	})
}

// measureIOAccuracy copies a second's worth of bytes per iteration on the real clock,
// and reports how far the rate was from the limit. The bucket holds 50 ms of
// the rate, and starts empty.
func measureIOAccuracy(b *testing.B, openStreams func(*testing.B, weir.Limiter) (io.Writer, io.Reader)) {
	for _, c := range []struct {
		name string
		rate int
	}{{"1MBps", 1e6}, {"1GBps", 1e9}} {
		workload.Run(b, "algo=io/rate="+c.name+"/impl=weir", func(b *testing.B) {
			bucket, err := atomicbucket.New(atomicbucket.Config{Rate: weir.PerSecond(c.rate), Burst: c.rate / 20})
			require.NoError(b, err)
			dst, src := openStreams(b, bucket)
			b.SetBytes(int64(c.rate))
			require.True(b, bucket.AllowN(c.rate/20))
			for b.Loop() {
				_, err := io.CopyN(dst, src, int64(c.rate))
				require.NoError(b, err)
			}
			b.ReportMetric(100*math.Abs(float64(b.N)/b.Elapsed().Seconds()-1), "%error")
		})
	}
}
