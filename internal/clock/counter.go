//go:build (amd64 || arm64) && !purego

package clock

import (
	"os"
	"runtime"
	"sync"
	"time"
)

// readTime is Source.Now. It is in assembly because it is most of a decision, and Go
// can inline neither the read nor the conversion together with its slow path.
func readTime(s *source) time.Duration

// readTimeSlow continues readTime if s has no counter or needs a resync.
func readTimeSlow(s *source) time.Duration { //nolint:unused // called from assembly
	if s.read != nil {
		return s.read()
	}
	return s.counter.resync(s.hardware)
}

// convertCount returns max(scaleCount(count, scale) + offset, floor), and whether
// the first of those is within the resyncInterval from start.
func convertCount(p *syncPoint, count uint64) (now time.Duration, ok bool)

// readCounter reads the CPU's counter, perhaps before earlier instructions finish.
func readCounter() uint64

// readCounterOrdered reads the CPU's counter after earlier instructions finish.
func readCounterOrdered() uint64

// isCounterUsable reports whether this is Linux, with the counter as its
// clocksource. The kernel has then checked that it is stable and synchronized across cores.
var isCounterUsable = sync.OnceValue(func() bool {
	name, _ := os.ReadFile("/sys/devices/system/clocksource/clocksource0/current_clocksource")
	return isCounterClocksource(runtime.GOARCH, string(name))
})

func isCounterClocksource(arch, clocksource string) bool {
	return arch == "amd64" && clocksource == "tsc\n" || arch == "arm64" && clocksource == "arch_sys_counter\n"
}
