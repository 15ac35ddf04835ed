//go:build !modelcheck

package slidinglog

import (
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/backoff"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/rate"
)

// An admission path that ignored the flag could starve the caller that set it.
func TestEveryAdmissionYieldsToStarvedCaller(t *testing.T) {
	limitRate := rate.Rate{Count: 100, Per: 24 * time.Hour}
	log, err := NewLogLimit(limitRate)
	require.NoError(t, err)
	window, err := NewWindowLimit(limitRate, 0)
	require.NoError(t, err)

	for _, limit := range []Limit{log, window} {
		var s Limiter
		s.Init(limit, clock.New(nil))
		for range 2 { // so that the fast path applies
			require.True(t, s.Allow(1))
		}
		flag := &s.ring.Load().starvation

		for name, admit := range map[string]func() bool{
			"Allow":  func() bool { return s.Allow(1) },
			"AllowN": func() bool { return s.Allow(2) },
			"Decide": func() bool { return s.Decide(3).Allowed },
		} {
			for retry := new(backoff.Backoff); !flag.IsSet(); {
				retry.PauseOrFlagStarvation(flag)
			}
			s.Peek(1)
			assert.True(t, flag.IsSet(), "Peek writes no entry, and so need not yield")
			assert.True(t, admit(), name)
			assert.False(t, flag.IsSet(), name)
		}
		assert.Equal(t, 92, s.Peek(1).Remaining)
	}
}

func TestPaddedRingStartsItsOwnBlock(t *testing.T) {
	for count := 1; count <= 2*smallRingSize; count++ {
		limit, err := NewLogLimit(rate.Rate{Count: count, Per: time.Second})
		require.NoError(t, err)
		var l Limiter
		l.Init(limit, clock.New(nil))
		r := l.ring.Load()
		assert.GreaterOrEqual(t, len(r.entries), count+1)
		if unsafe.Sizeof(entry{}) == 16 { // otherwise an entry is a pointer to a pair
			assert.Zero(t, uintptr(unsafe.Pointer(r))%128, "Count %d", count)
		}
	}
}
