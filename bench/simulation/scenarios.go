package simulation

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

// SettlingTime is how many service times a limiter has to follow a change.
const SettlingTime = 300

// ForEachBackend runs test, in a bubble, on backends of 4 to 1,000 workers with service
// times from 1 ms to 1 s. The phase has 3 times the backend's capacity as its load.
func ForEachBackend(t *testing.T, test func(*testing.T, Phase)) {
	for _, phase := range []Phase{
		{Workers: 4, ServiceTime: time.Millisecond},
		{Workers: 4, ServiceTime: time.Second},
		{Workers: 16, ServiceTime: 100 * time.Millisecond},
		{Workers: 100, ServiceTime: time.Second},
		{Workers: 1000, ServiceTime: time.Millisecond},
	} {
		if testing.Short() && phase.Workers > 16 {
			continue
		}
		phase.Load = 3
		for _, phase.IsHeavyTailed = range []bool{false, true} {
			t.Run(fmt.Sprintf("workers=%d/service=%v/heavy=%v", phase.Workers, phase.ServiceTime, phase.IsHeavyTailed), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { test(t, phase) })
			})
		}
	}
}

// Measure runs phase for SettlingTime, and returns the result of the period after it.
// That is long enough for about 10,000 requests, so that sampling noise is small.
func (b *Backend) Measure(phase Phase) Result {
	b.Run(phase, SettlingTime)
	return b.Run(phase, max(50, 10_000/phase.Workers))
}
