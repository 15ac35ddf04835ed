package rate

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"sync"
)

// maxTextLength bounds the work that Parse does on untrusted input.
const maxTextLength = 128

// A number may group thousands with commas, spaces or apostrophes, or any digits
// with underscores. "0,500" does not match, because it is not 500.
const numberSyntax = `(?:(?:[1-9]\d{0,2}(?:[, '’]\d{3})+|\d+(?:_\d+)*)(?:\.\d*)?|\.\d+)(?:e[+-]?\d{1,2})?`

var (
	// The words match greedily, so "10 operations per s" splits at the last "per".
	getRatePattern         = compileLazily(`(?i)^\+?(` + numberSyntax + `)([\pL ]*)(?:/|per| (?:an?|each|every|in) )(.+?)\.?$`)
	getAcronymPattern      = compileLazily(`(?i)^(\+?` + numberSyntax + `(?:[\pL ]* )?)((?:[kmgt]i?)?)([rqtb])(p[smhd])$`)
	getDecimalCommaPattern = compileLazily(`^\+?(?:0,\d|[\d.]+,(?:\d{1,2}|\d{4,})(?:\D|$))`)
)

// compileLazily defers compilation to the first use, so that importing the
// package does no work.
func compileLazily(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

// Parse implements weir.ParseRate.
func Parse(text string) (Rate, error) {
	if len(text) > maxTextLength {
		return Rate{}, fmt.Errorf("weir: rate text of %d bytes exceeds the limit of %d", len(text), maxTextLength)
	}
	parsed, err := parseNormalized(strings.Join(strings.Fields(text), " "))
	if err != nil {
		return Rate{}, fmt.Errorf("weir: rate %q: %w", text, err)
	}
	return parsed, nil
}

// parseNormalized parses text whose only white space is single inner spaces.
func parseNormalized(text string) (Rate, error) {
	if strings.EqualFold(text, "unlimited") {
		return Unlimited, nil
	}
	text, err := expandAcronym(text)
	if err != nil {
		return Rate{}, err
	}
	parts := getRatePattern().FindStringSubmatch(text)
	if parts == nil {
		return Rate{}, newSyntaxError(text)
	}
	multiplier, err := parseMultiplier(parts[2])
	if err != nil {
		return Rate{}, err
	}
	duration, err := parseDuration(parts[3])
	if err != nil {
		return Rate{}, err
	}
	return fitRate(multiply(parseNumber(parts[1]), multiplier), duration)
}

// expandAcronym rewrites "10k rpm" as "10k /m" and "5MBps" as "5MB/s", and
// returns other text unchanged.
func expandAcronym(text string) (string, error) {
	parts := getAcronymPattern().FindStringSubmatch(text)
	if parts == nil {
		return text, nil
	}
	count, magnitude, noun, suffix := parts[1], parts[2], parts[3], parts[4]
	if !strings.EqualFold(noun, "b") {
		return count + magnitude + "/" + suffix[1:], nil
	}
	if noun == "b" || suffix[0] == 'P' {
		return "", newBitsError(magnitude + noun + suffix)
	}
	return count + magnitude + noun + "/" + suffix[1:], nil
}

func newSyntaxError(text string) error {
	if getDecimalCommaPattern().MatchString(text) {
		return errors.New(`the comma is ambiguous between a decimal and a thousands separator: write "1.5" or "1,500"`)
	}
	return errors.New(`expected <count>/<duration> with a count of at least 0, for example "100/s" or "6 per 2 minutes"`)
}

// parseNumber requires text that matches numberSyntax, so it cannot fail.
func parseNumber(text string) *big.Rat {
	digits := strings.NewReplacer(",", "", " ", "", "'", "", "’", "", "_", "").Replace(text)
	number, _ := new(big.Rat).SetString(digits)
	return number
}

// String returns the rate in a form that [Parse] reads, such as "100/s" or
// "10/250ms".
func (r Rate) String() string {
	if r == Unlimited {
		return "unlimited"
	}
	return fmt.Sprintf("%d/%s", r.Count, formatDuration(r.Per))
}
