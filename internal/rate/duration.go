package rate

import (
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"
)

// timeUnits lists each unit of time, longest first, with the name that String
// writes and then its other spellings.
var timeUnits = []struct {
	duration time.Duration
	names    string
}{
	{365 * Day, "y yr yrs year years"},
	{Month, "mo mos mth mths month months"},
	{Week, "w wk wks week weeks"},
	{Day, "d day days"},
	{time.Hour, "h hr hrs hour hours"},
	{time.Minute, "m min mins minute minutes"},
	{time.Second, "s sec secs second seconds"},
	{time.Millisecond, "ms msec msecs milli millis millisecond milliseconds"},
	{time.Microsecond, "us µs μs usec usecs micro micros microsecond microseconds"},
	{time.Nanosecond, "ns nsec nsecs nano nanos nanosecond nanoseconds"},
}

var getTermPattern = compileLazily(`^(` + numberSyntax + `)? ?(\pL+) ?`)

// parseDuration returns the nanoseconds in a sum of terms such as "1h 30m". The
// number is optional only if there is one term.
func parseDuration(text string) (*big.Rat, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	sum := new(big.Rat)
	for remaining := text; remaining != ""; {
		term := getTermPattern().FindStringSubmatch(remaining)
		if term == nil || term[1] == "" && term[0] != text {
			return nil, fmt.Errorf(`invalid duration %q: expected a unit or a number and a unit, for example "s" or "250ms"`, text)
		}
		unit, ok := findTimeUnit(term[2])
		if !ok {
			return nil, fmt.Errorf("unknown unit %q: expected ns, us, ms, s, m, h, d, w, mo or y", term[2])
		}
		duration := newRational(unit)
		if term[1] != "" {
			duration = multiply(duration, parseNumber(term[1]))
		}
		sum = add(sum, duration)
		remaining = remaining[len(term[0]):]
	}
	if sum.Sign() == 0 {
		return nil, errors.New("the duration must be positive")
	}
	return sum, nil
}

func findTimeUnit(name string) (time.Duration, bool) {
	for _, unit := range timeUnits {
		if containsWord(unit.names, name) {
			return unit.duration, true
		}
	}
	return 0, false
}

func containsWord(list, word string) bool { return slices.Contains(strings.Fields(list), word) }

// formatDuration writes a multiple of the longest unit that divides duration.
func formatDuration(duration time.Duration) string {
	for _, unit := range timeUnits {
		name, _, _ := strings.Cut(unit.names, " ")
		if duration == unit.duration {
			return name
		}
		if duration != 0 && duration%unit.duration == 0 {
			return fmt.Sprintf("%d%s", duration/unit.duration, name)
		}
	}
	return "0s"
}
