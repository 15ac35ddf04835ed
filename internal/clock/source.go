// Package clock provides the limiters' timestamps.
//
// Reading the clock is most of the cost of a decision, and most of the cost of
// Go's clock is a fence. Where the kernel itself uses the CPU's counter, this
// package reads it directly, and synchronizes it with Go's clock; see [syncPoint].
package clock

import (
	"time"
	_ "unsafe" // for go:linkname

	"github.com/weir/weir/internal/percpu"
)

// MaxSkew bounds how much earlier than its position in the program the CPU may
// read its counter: the duration of a slow cache miss.
const MaxSkew = time.Microsecond

// A Source is a clock with an arbitrary origin. Copies refer to the same clock.
type Source struct{ *source }

type source struct {
	counter     syncPoint            // first, where the assembly expects it
	read        func() time.Duration // nil for the CPU's counter
	hardware    hardware
	readOrdered func() time.Duration // nil if every read is ordered
	isCustom    bool
	isInBubble  bool
	wallOffset  time.Duration // converts a custom clock's timestamps to Unix time
}

// The counter sources, which all limiters share.
var counters struct {
	_               percpu.CacheLinePad
	monotonic, wall source
	_               percpu.CacheLinePad
}

func init() {
	counters.monotonic.initCounter(hardware{readCounter: readCounterOrdered, readClock: Nanotime})
	counters.wall.initCounter(hardware{readCounter: readCounterOrdered, readClock: readUnixTime, mayStep: true})
}

func (s *source) initCounter(hw hardware) {
	s.hardware = hw
	s.counter.start.Store(untrusted)
	s.readOrdered = func() time.Duration { return s.counter.read(hw) }
}

// Nanotime is Go's monotonic clock. Unlike time.Since it ignores synctest
// bubbles. The runtime permits linkname access to it; see go.dev/issue/67401.
//
//go:linkname Nanotime runtime.nanotime
func Nanotime() int64

func readUnixTime() int64 { return time.Now().UnixNano() }

// New returns a source that reads custom. Given nil, it returns the fastest
// built-in monotonic clock, or that of the caller's synctest bubble.
func New(custom func() time.Duration) Source {
	start := time.Now()
	switch {
	case custom != nil:
		return Source{&source{read: custom, isCustom: true, wallOffset: time.Duration(start.UnixNano()) - custom()}}
	case isBubbleTime(start) || !isCounterUsable():
		return Source{&source{read: func() time.Duration { return time.Since(start) }, isInBubble: isBubbleTime(start)}}
	}
	return Source{&counters.monotonic}
}

// NewUnorderedForTest returns a source whose Now, like the counter's, may be early.
func NewUnorderedForTest(read, readOrdered func() time.Duration) Source {
	return Source{&source{read: read, readOrdered: readOrdered}}
}

// InSynctestBubble reports whether the caller is in a synctest bubble.
func InSynctestBubble() bool { return isBubbleTime(time.Now()) }

// isBubbleTime identifies a bubble's time by its lack of a monotonic component.
func isBubbleTime(now time.Time) bool { return now == now.Round(0) } //nolint:staticcheck // Equal would ignore that component

// ToWallClock returns a source of Unix time. For a built-in clock it follows the
// system's wall clock, through steps and suspends. For a custom clock it is the
// wall time at New plus the custom clock's progress since.
func (s *source) ToWallClock() Source {
	switch {
	case s.isCustom:
		return Source{&source{read: func() time.Duration { return s.read() + s.wallOffset }}}
	case s.read != nil:
		return Source{&source{read: func() time.Duration { return time.Duration(readUnixTime()) }}}
	}
	return Source{&counters.wall}
}

// Now reads the clock without a fence, so the timestamp can be up to [MaxSkew]
// older than the values that earlier loads returned.
func (s *source) Now() time.Duration { return readTime(s) }

// ReadCounter returns the raw count, or 0 if s does not use the CPU's counter. Its
// cost is the lower bound on a decision's.
func (s *source) ReadCounter() (count uint64) {
	if s.read == nil {
		count = readCounter()
	}
	return count
}

// NowMonotonic is Now without the counter: Go's own clock, from the same origin.
func (s *source) NowMonotonic() time.Duration {
	if s.read != nil {
		return s.read()
	}
	return time.Duration(s.hardware.readClock())
}

// NowOrdered returns a timestamp that is no older than any earlier load. It is
// slower than Now, so callers use it only if MaxSkew could change their result.
func (s *source) NowOrdered() time.Duration {
	if s.readOrdered != nil {
		return s.readOrdered()
	}
	return s.read()
}

// IsInBubble reports whether this is the clock of a synctest bubble.
func (s *source) IsInBubble() bool { return s.isInBubble }

// IsCustom reports whether this is a user's clock, which may go backwards.
func (s *source) IsCustom() bool { return s.isCustom }

// IsUnordered reports whether Now can differ from NowOrdered.
func (s *source) IsUnordered() bool { return s.readOrdered != nil }
