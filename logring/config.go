package logring

import (
	"github.com/weir/weir"
	"github.com/weir/weir/internal/rate"
	"github.com/weir/weir/internal/slidinglog"
	"github.com/weir/weir/internal/validate"
)

// Config describes a sliding log.
type Config struct {
	// Rate allows Count in any interval of Per. It is required. Count may be up
	// to 2^24, and the rate up to 1e9 per second.
	Rate weir.Rate `json:"rate" yaml:"rate"`
	// Clock replaces the built-in clock.
	Clock weir.Clock `json:"-" yaml:"-"`
}

// Validate returns the error that [New] would return for c, without
// constructing a limiter.
func (c Config) Validate() error {
	_, err := c.toLimit()
	return err
}

func (c Config) toLimit() (slidinglog.Limit, error) {
	limit, err := slidinglog.NewLogLimit(rate.Rate(c.Rate))
	return limit, wrapError(err)
}

// reconfigure validates c and passes its limit to apply.
func (c Config) reconfigure(apply func(slidinglog.Limit) error) error {
	limit, err := c.toLimit()
	if err != nil {
		return err
	}
	return wrapError(apply(limit))
}

func wrapError(err error) error { return validate.PrefixError("logring", err) }
