package redislimit

import (
	"cmp"
	"fmt"
	"reflect"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/ringwindow"
)

// DefaultTimeout is the Timeout of a config that sets none.
const DefaultTimeout = 500 * time.Millisecond

const (
	defaultMaxKeys = 1 << 16
	maxMaxKeys     = 1 << 24
	defaultBuckets = 10
	maxBuckets     = 1000
)

// BucketConfig configures a [Bucket] or a [Leased]. Name and Rate are required.
type BucketConfig struct {
	// Name identifies the limit. Every Bucket and Leased with the same Name and
	// KeyPrefix on one server shares each key's tokens. It may hold any bytes.
	Name string
	// Rate is each key's refill rate.
	Rate weir.Rate
	// Burst is each key's capacity in tokens, at most 1e15. The default is
	// Rate.Count.
	Burst int
	// MaxKeys is the number of keys for which a [Leased] caches leases and
	// rejections, at most 2^24. Past it, an idle key is evicted. The default is
	// 65,536. A Bucket caches nothing, and ignores it.
	MaxKeys int

	// Timeout is the longest that a call waits for the server, if its context
	// allows that long. The default is [DefaultTimeout].
	Timeout time.Duration
	// Fallback, if set, decides while the server cannot. It is local to this node,
	// so give it the node's share of the limit. A cost that fits the shared limit
	// but not the Fallback then fails with [ErrUnavailable].
	Fallback weir.Keyed[string] `json:"-" yaml:"-"`
	// OnOutage, if set, is called with the error when an outage begins and with
	// nil when it ends. Calls are sequential and in order, and delay no decision.
	// Outages that begin and end during a call are reported as one.
	OnOutage func(error) `json:"-" yaml:"-"`

	// KeyPrefix starts every key on the server, for example to match an ACL. The
	// default is [DefaultKeyPrefix]. A hash tag in it puts all keys on one shard.
	KeyPrefix string
}

// Validate returns the error that [NewLeased] would return for c. [NewBucket]
// returns the same, except that it ignores MaxKeys.
func (c BucketConfig) Validate() error {
	return wrapConfigError(cmp.Or(c.validateMaxKeys(), c.validateLimit()))
}

func (c BucketConfig) validateMaxKeys() error {
	if c.MaxKeys < 0 || c.MaxKeys > maxMaxKeys {
		return newFieldError("MaxKeys", c.MaxKeys, fmt.Sprint("from 1 to ", maxMaxKeys))
	}
	return nil
}

func (c BucketConfig) validateLimit() error {
	return cmp.Or(
		stripPackagePrefix(atomicbucket.Config{Rate: c.Rate, Burst: c.Burst}.Validate()),
		validateQuota("Burst", c.applyDefaults().Burst, c.Rate),
		validateCommonFields(c.Name, c.Timeout, c.Fallback),
	)
}

func (c BucketConfig) applyDefaults() BucketConfig {
	c.Burst = cmp.Or(c.Burst, c.Rate.Count)
	c.Timeout = cmp.Or(c.Timeout, DefaultTimeout)
	c.KeyPrefix = cmp.Or(c.KeyPrefix, DefaultKeyPrefix)
	return c
}

// WindowConfig configures a [Window]. Name and Rate are required.
type WindowConfig struct {
	// Name identifies the limit. Every Window with the same Name and KeyPrefix on
	// one server shares each key's usage. It may hold any bytes.
	Name string
	// Rate is the most cost, at most 1e15, that a key may acquire in a window of Per.
	Rate weir.Rate
	// Buckets is the number of steps in which the window slides, from 1, a fixed
	// window, to 1,000. The server's work grows with the buckets in use. The
	// default is 10, or 1 with a TimeZone.
	Buckets int

	// Timeout, Fallback, OnOutage and KeyPrefix are as in [BucketConfig].
	Timeout   time.Duration
	Fallback  weir.Keyed[string] `json:"-" yaml:"-"`
	OnOutage  func(error)        `json:"-" yaml:"-"`
	KeyPrefix string

	// TimeZone, an IANA name, makes a fixed window follow that zone's civil
	// calendar: it starts at local midnight, on Monday or on the 1st. Rate.Per must
	// be a whole number of [weir.Day] or [weir.Month]. A fixed window of months
	// follows the calendar without a TimeZone too, in UTC.
	TimeZone string
}

// Validate returns the error that [NewWindow] would return for c.
func (c WindowConfig) Validate() error {
	c = c.applyDefaults()
	switch {
	case c.Buckets < 1 || c.Buckets > maxBuckets:
		return wrapConfigError(newFieldError("Buckets", c.Buckets, fmt.Sprint("from 1 to ", maxBuckets)))
	case c.TimeZone != "" && c.Buckets != 1:
		return wrapConfigError(newFieldError("Buckets", c.Buckets, "1 or unset with a TimeZone"))
	case c.TimeZone == "Local":
		return wrapConfigError(newFieldError("TimeZone", c.TimeZone, "an IANA name, which is the same zone on every node"))
	}
	return wrapConfigError(cmp.Or(
		stripPackagePrefix(c.toFixedConfig().Validate()),
		validateQuota("Rate.Count", c.Rate.Count, c.Rate),
		validateCommonFields(c.Name, c.Timeout, c.Fallback),
	))
}

func (c WindowConfig) toFixedConfig() ringwindow.FixedConfig {
	return ringwindow.FixedConfig{Rate: c.Rate, TimeZone: c.TimeZone}
}

func (c WindowConfig) applyDefaults() WindowConfig {
	if c.TimeZone != "" {
		c.Buckets = cmp.Or(c.Buckets, 1)
	}
	c.Buckets = cmp.Or(c.Buckets, defaultBuckets)
	c.Timeout = cmp.Or(c.Timeout, DefaultTimeout)
	c.KeyPrefix = cmp.Or(c.KeyPrefix, DefaultKeyPrefix)
	return c
}

func validateCommonFields(name string, timeout time.Duration, fallback weir.Keyed[string]) error {
	switch {
	case isNilPointer(fallback):
		return newFieldError("Fallback", fmt.Sprintf("(%T)(nil)", fallback), "a limiter or unset")
	case name == "":
		return newFieldError("Name", `""`, "set: limiters with the same Name share their quota")
	case timeout < 0:
		return newFieldError("Timeout", timeout, "at least 0")
	}
	return nil
}

// validateQuota rejects a quota that a script could not count exactly.
func validateQuota(field string, quota int, rate weir.Rate) error {
	if isFiniteRate(rate) && int64(quota) > maxExact {
		return newFieldError(field, quota, fmt.Sprint("at most ", maxExact))
	}
	return nil
}

// isNilPointer reports whether an interface holds a nil pointer, which == nil misses.
func isNilPointer(v any) bool {
	value := reflect.ValueOf(v)
	return value.Kind() == reflect.Pointer && value.IsNil()
}
