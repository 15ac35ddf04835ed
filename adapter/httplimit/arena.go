package httplimit

import "strings"

// A block serves some tens of responses. A header that a handler retains keeps
// its block from being collected, so blocks are small.
const (
	arenaValueCount = 32
	arenaTextSize   = 1024
)

// A headerArena allocates header values in blocks, since two allocations per
// response would cost more than the decision. Nothing in it is handed out twice.
// The zero value is ready to use, by one goroutine at a time.
type headerArena struct {
	values []string        // unused
	text   strings.Builder // append-only, so its substrings never change
}

// newValues returns a slice that holds value. It has no spare capacity, so a
// later Header.Add cannot overwrite another header.
func (a *headerArena) newValues(value string) []string {
	if len(a.values) == 0 {
		a.values = make([]string, arenaValueCount)
	}
	values := a.values[:1:1]
	values[0] = value
	a.values = a.values[1:]
	return values
}

func (a *headerArena) newString(text []byte) string {
	if a.text.Cap()-a.text.Len() < len(text) {
		a.text.Reset()
		a.text.Grow(max(len(text), arenaTextSize))
	}
	start := a.text.Len()
	a.text.Write(text)
	return a.text.String()[start:]
}
