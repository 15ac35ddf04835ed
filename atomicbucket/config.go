package atomicbucket

import (
	"github.com/weir/weir"
	"github.com/weir/weir/internal/gcra"
	"github.com/weir/weir/internal/rate"
	"github.com/weir/weir/internal/validate"
)

// Config describes a token bucket.
type Config struct {
	// Rate is the refill rate. It is required.
	Rate weir.Rate `json:"rate" yaml:"rate"`
	// Burst is the capacity in tokens, and so the largest cost that can be
	// admitted. The default is Rate.Count. It must refill within 20 years, or
	// 1 year at more than 1e9 per second.
	Burst int `json:"burst,omitempty" yaml:"burst,omitempty"`
	// Clock replaces the built-in clock.
	Clock weir.Clock `json:"-" yaml:"-"`
}

// Validate returns the error that [New] would return for c, without
// constructing a limiter.
func (c Config) Validate() error {
	_, err := c.toLimit()
	return err
}

func (c Config) toLimit() (gcra.Limit, error) {
	limit, err := gcra.NewBucketLimit(rate.Rate(c.Rate), c.Burst, "Burst")
	return limit, wrapError(err)
}

func buildConfig(limit gcra.Limit, clock weir.Clock) Config {
	return Config{Rate: weir.Rate(limit.Rate), Burst: limit.Burst, Clock: clock}
}

// reconfigure validates c and passes its limit to apply.
func (c Config) reconfigure(apply func(gcra.Limit) error) error {
	limit, err := c.toLimit()
	if err != nil {
		return err
	}
	return wrapError(apply(limit))
}

func wrapError(err error) error { return validate.PrefixError("atomicbucket", err) }
