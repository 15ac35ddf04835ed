package gcra

import (
	"time"

	"github.com/weir/weir/internal/clock"
)

// A SharedTime is one timestamp for several admissions. It is older than the words
// that they load, which can only make a request conform less; so a rejection reads
// the clock again. The zero value reads the clock of the first limiter that uses it.
type SharedTime struct {
	clock clock.Source
	now   time.Duration
	isSet bool

	// If checked is not nil, the latest request that was checked conforms to it, and would replace word by nextWord.
	checked        *Limiter
	word, nextWord uint64
}

// readOnce reads p's clock, unless t has a timestamp.
func (t *SharedTime) readOnce(p *Params) {
	inlineDuration(func() time.Duration {
		if !t.isSet {
			t.clock, t.now, t.isSet = p.clock, p.clock.Now(), true
		}
		return t.now
	})
}

// readTime returns t's timestamp or, if t is nil, a new one of p's clock.
func (t *SharedTime) readTime(p *Params) time.Duration {
	return inlineDuration(func() time.Duration {
		if t != nil {
			return t.now
		}
		return p.clock.Now()
	})
}
