package leaky

import (
	"errors"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/gcra"
	"github.com/weir/weir/internal/rate"
	"github.com/weir/weir/internal/validate"
	"github.com/weir/weir/timerwheel"
)

// Config describes a bucket.
type Config struct {
	// Rate is how fast load drains. It is required.
	Rate weir.Rate `json:"rate" yaml:"rate"`

	// Capacity is the most load that the bucket holds. It is required, and must
	// drain within 20 years, or 1 year above 1e9 per second. It also limits the
	// number of queued tasks behind which a load of 0 is accepted.
	Capacity int `json:"capacity" yaml:"capacity"`

	// Serial runs tasks one at a time, each after those whose Submit had returned
	// before its own began. A slow task delays the rest, but never the wheel.
	Serial bool `json:"serial" yaml:"serial"`

	// AfterDrain starts a task when its own load has drained too, as a packet
	// arrives only once all of it has been sent.
	AfterDrain bool `json:"afterDrain" yaml:"afterDrain"`

	// Wheel starts the tasks. The default is one that all buckets share.
	Wheel *timerwheel.Wheel `json:"-" yaml:"-"`
}

// Validate returns the error that [New] would return for c, or nil.
func (c Config) Validate() error {
	_, err := gcra.NewBucketLimit(rate.Rate(c.Rate), max(c.Capacity, 1), "Capacity")
	switch {
	case err != nil:
	case c.Capacity < 1:
		err = validate.NewFieldError("Capacity", c.Capacity, "at least 1")
	case c.Wheel != nil && c.Wheel.Config().Tick == 0:
		err = validate.NewFieldError("Wheel", "(the zero Wheel)", "nil or from timerwheel.New")
	}
	return wrapError(err)
}

// validateImmutableFields rejects a change to a field that Reconfigure cannot change.
func (c Config) validateImmutableFields(old Config) error {
	switch {
	case c.Serial && !old.Serial:
		return validate.NewImmutableFieldError("Serial", true, false)
	case c.AfterDrain && !old.AfterDrain:
		return validate.NewImmutableFieldError("AfterDrain", true, false)
	case c.Wheel != nil && c.Wheel != old.Wheel:
		return validate.NewImmutableFieldError("Wheel", "(a different wheel)", "nil or the bucket's wheel")
	}
	return nil
}

var errNilTask = wrapError(errors.New("task must not be nil"))

func wrapError(err error) error { return validate.PrefixError("leaky", err) }
