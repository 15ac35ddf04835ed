package concurrency

import (
	"cmp"
	"fmt"
	"math"

	"github.com/weir/weir/internal/validate"
)

const (
	maxLimit            = math.MaxInt32
	defaultMaxLimit     = 10_000
	defaultInitialLimit = 20
)

// Config describes a [Limiter], or each key of a [Keyed].
type Config struct {
	// Limit is the number of permits, from 1 to 2^31-1. It is required.
	Limit int `json:"limit" yaml:"limit"`
	// MaxWaiters is the number of blocked Acquire calls, past which Acquire fails
	// with [weir.ErrFull]. The default is no bound.
	MaxWaiters int `json:"maxWaiters,omitempty" yaml:"maxWaiters,omitempty"`
}

// Validate returns the error that [New] would return for c.
func (c Config) Validate() error {
	return cmp.Or(checkRange("Limit", c.Limit, 1, maxLimit), checkRange("MaxWaiters", c.MaxWaiters, 0, math.MaxInt))
}

// AdaptiveConfig describes an [Adaptive]. The zero value is valid.
type AdaptiveConfig struct {
	// MinLimit is the lowest limit. The default is 1. If it is above the backend's
	// capacity, the latency at MinLimit counts as unloaded.
	MinLimit int `json:"minLimit,omitempty" yaml:"minLimit,omitempty"`
	// MaxLimit is the highest limit. The default is 10,000, or MinLimit or
	// InitialLimit if higher.
	MaxLimit int `json:"maxLimit,omitempty" yaml:"maxLimit,omitempty"`
	// InitialLimit is the first limit. The default is the nearest to 20 in that range.
	InitialLimit int `json:"initialLimit,omitempty" yaml:"initialLimit,omitempty"`
	// MaxWaiters is as [Config.MaxWaiters].
	MaxWaiters int `json:"maxWaiters,omitempty" yaml:"maxWaiters,omitempty"`
}

// Validate returns the error that [NewAdaptive] would return for c.
func (c AdaptiveConfig) Validate() error {
	c = c.withDefaults()
	return cmp.Or(
		checkRange("MinLimit", c.MinLimit, 1, maxLimit),
		checkRange("MaxLimit", c.MaxLimit, c.MinLimit, maxLimit),
		checkRange("InitialLimit", c.InitialLimit, c.MinLimit, c.MaxLimit),
		checkRange("MaxWaiters", c.MaxWaiters, 0, math.MaxInt))
}

func (c AdaptiveConfig) withDefaults() AdaptiveConfig {
	c.MinLimit = cmp.Or(c.MinLimit, 1)
	c.MaxLimit = cmp.Or(c.MaxLimit, min(max(defaultMaxLimit, c.MinLimit, c.InitialLimit), maxLimit))
	c.InitialLimit = cmp.Or(c.InitialLimit, min(max(defaultInitialLimit, c.MinLimit), c.MaxLimit))
	return c
}

func checkRange(field string, value, minimum, maximum int) error {
	if minimum <= value && value <= maximum {
		return nil
	}
	return wrapError(validate.NewFieldError(field, value, fmt.Sprintf("from %d to %d", minimum, maximum)))
}

func wrapError(err error) error { return validate.PrefixError("concurrency", err) }
