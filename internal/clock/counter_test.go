//go:build (amd64 || arm64) && !purego

package clock

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// This forces the real counter on, whatever the clocksource is. Go's clock
// is scaled down so that even an emulator can bracket a count in time.
func TestHardwareCounterTracksGoClock(t *testing.T) {
	const slowdown = 8
	for name, read := range map[string]func() uint64{"plain": readCounter, "ordered": readCounterOrdered} {
		t.Run(name, func(t *testing.T) {
			var a syncPoint
			a.start.Store(untrusted)
			goReads := 0
			hw := hardware{readCounter: read, readClock: func() int64 {
				goReads++
				return Nanotime() / slowdown
			}}
			for counted, deadline := 0, hw.readClock()+int64(2*time.Second); counted < 10_000; {
				before := hw.readClock()
				asked := goReads
				now := int64(a.read(hw))
				if goReads == asked {
					counted++
				}
				if after := hw.readClock(); now < before-int64(time.Millisecond) || now > after+int64(time.Millisecond) || after > deadline {
					require.Failf(t, "the counter is inaccurate", "read %d between %d and %d, after %d counts", now, before, after, counted)
				}
			}
		})
	}
}

func TestCounterRequiresMatchingClocksource(t *testing.T) {
	assert.True(t, isCounterClocksource("amd64", "tsc\n"))
	assert.True(t, isCounterClocksource("arm64", "arch_sys_counter\n"))
	for _, name := range []string{"", "tsc-early\n", "kvm-clock\n", "hyperv_clocksource_tsc_page\n", "arch_sys_counter\n"} {
		assert.False(t, isCounterClocksource("amd64", name))
	}
	assert.False(t, isCounterClocksource("arm64", "tsc\n"))
}

func TestNowConvertsCounterAndResynchronizes(t *testing.T) {
	const slowdown = 8
	var s source
	clockReads := 0
	s.initCounter(hardware{readCounter: readCounterOrdered, readClock: func() int64 {
		clockReads++
		return Nanotime() / slowdown
	}})
	deadline := Nanotime() + int64(time.Minute)
	for convertedCount := 0; convertedCount < 10_000; {
		before, readsBefore := Nanotime()/slowdown, clockReads
		now := int64(s.Now())
		if clockReads == readsBefore {
			convertedCount++
		}
		after := Nanotime()
		if now < before-int64(time.Millisecond) || now > after/slowdown+int64(time.Millisecond) || after > deadline {
			require.Failf(t, "Now is inaccurate", "read %d after %d, with %d conversions", now, before, convertedCount)
		}
	}
}
