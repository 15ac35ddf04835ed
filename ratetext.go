package weir

import (
	"fmt"

	"github.com/weir/weir/internal/rate"
)

// ParseRate parses a count, "/" or "per", and a duration, with any spacing.
// Examples are "100/s", "10/250ms", "5/1h30m", "1,000 requests per day",
// "10k/month", "50r/m", "100rps", "1MiB/s" and "unlimited".
//
// A magnitude (k, M, G), a byte unit (kB is 1000, KiB is 1024) and a noun may
// follow the count. Units of time run from nanoseconds to weeks, months and
// years of 365 days, abbreviated, in full or plural; "m" is a minute and "mo" a
// [Month]. Letter case matters only in a magnitude or a byte unit. An ambiguous
// spelling such as "10Mb/s" or "1,5/s" is an error, as is text over 128 bytes.
//
// Count is the default burst, so a fractional count becomes a whole Count of at
// least 1 and at most twice the number given, and Per is scaled to match: "0.5/s"
// is 1 per 2 s, and "33.333/s" is 33 per 990.01 ms. The rate is exact if such a
// Count allows, and otherwise lower by less than one part in a million. A
// duration under 1 ms can be too short for that accuracy, which is an error.
func ParseRate(s string) (Rate, error) {
	parsed, err := rate.Parse(s)
	return Rate(parsed), err
}

// String returns the rate in a form that [ParseRate] reads, such as "100/s" or
// "10/250ms".
func (r Rate) String() string { return rate.Rate(r).String() }

// MarshalText writes the rate as [Rate.String] does, and the zero Rate as
// empty text. It rejects a rate that could not be read back.
func (r Rate) MarshalText() ([]byte, error) {
	if r == (Rate{}) {
		return nil, nil
	}
	if r.Count < 0 || r.Per <= 0 {
		return nil, fmt.Errorf("weir: invalid Rate %v: Count must be at least 0 and Per must be positive", r)
	}
	return []byte(r.String()), nil
}

// UnmarshalText reads the rate as [ParseRate] does, and empty text as the zero
// Rate. On an error it leaves r unchanged.
func (r *Rate) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*r = Rate{}
		return nil
	}
	parsed, err := ParseRate(string(text))
	if err == nil {
		*r = parsed
	}
	return err
}
