package timerwheel

import (
	"time"

	"github.com/weir/weir/internal/validate"
)

const defaultTick = 100 * time.Microsecond

// Config describes a wheel. The zero value is valid. In JSON and YAML, Tick is a
// duration in text, such as "250us".
type Config struct {
	// Tick is how long the wheel may delay a timer in order to fire it together with
	// others: after firing, it waits this long. A timer with none just before it
	// fires at its deadline. The default is 100µs.
	Tick time.Duration `json:"tick" yaml:"tick"`

	// Inline runs functions on the wheel's own goroutine, one at a time, and in
	// deadline order among timers that were pending together. That is the cheapest
	// mode, but a function that blocks delays every timer of this wheel. Functions
	// may call any method of the wheel and its timers.
	Inline bool `json:"inline" yaml:"inline"`
}

// Validate returns the error that [New] would return for c, or nil.
func (c Config) Validate() error {
	if c.Tick < 0 {
		return validate.PrefixError("timerwheel", validate.NewFieldError("Tick", c.Tick, "at least 0"))
	}
	return nil
}
