package rate

import (
	"fmt"
	"math/big"
	"strings"
)

// magnitudes lists each multiplier that can follow a number, alone or as the
// prefix of a byte unit, with its spellings.
var magnitudes = []struct {
	factor int64
	names  string
}{
	{12, "dozen"},
	{1e2, "hundred"},
	{1e3, "k kilo thousand thousands"},
	{1e6, "m mega mil mio mln mn million millions"},
	{1e9, "g giga bn billion billions"},
	{1e12, "t tera trillion trillions"},
	{1e15, "p peta"},
	{1 << 10, "ki kibi"},
	{1 << 20, "mi mebi"},
	{1 << 30, "gi gibi"},
	{1 << 40, "ti tebi"},
	{1 << 50, "pi pebi"},
}

const (
	// knownNouns can follow a magnitude without a space, as in "10kreq/s".
	knownNouns = "r q rq req reqs op ops msg msgs tok toks tx txn txns pkt pkts request requests token tokens packet packets " +
		"message messages query queries call calls event events operation operations transaction transactions row rows record records"

	// unsupportedMagnitudes would be off by a large factor if ignored as nouns.
	unsupportedMagnitudes = "meg megs gig gigs kbs mbs gbs kilos eib exabyte exabytes bil bln milliard quadrillion quintillion hundreds dozens lakh lakhs crore crores"
)

var getDataUnitPattern = compileLazily(`(?i)^(\pL*?)(b|bytes?|octets?|bits?)$`)

// parseMultiplier returns the factor that the words between the number and the
// duration stand for: 1 for "requests", 1000 for "k requests", 1024 for "KiB".
func parseMultiplier(text string) (*big.Rat, error) {
	product := newRational(1)
	words := strings.Fields(text)
	isAfterNoun := false
	for index, word := range words {
		if word == "B" && index < len(words)-1 {
			return nil, fmt.Errorf(`"B" before %q is ambiguous: write "billion", or "B" alone for bytes`, words[index+1])
		}
		factor, err := parseWord(word)
		if err != nil {
			return nil, err
		}
		if factor > 1 && isAfterNoun {
			return nil, fmt.Errorf("magnitude %q must directly follow the number", word)
		}
		isAfterNoun = factor == 1
		product = multiply(product, newRational(factor))
	}
	return product, nil
}

// parseWord returns the factor of a magnitude or a byte unit, and 1 for a noun.
func parseWord(word string) (int64, error) {
	switch word {
	case "m":
		return 0, fmt.Errorf(`%q is ambiguous between milli and million: write "M" for million`, word)
	case "t", "T", "p", "P":
		return 0, fmt.Errorf("%q is ambiguous between a noun and a magnitude: write the word in full", word)
	}
	factor, ok := findMagnitude(strings.ToLower(word))
	if ok {
		return factor, nil
	}
	dataUnit := getDataUnitPattern().FindStringSubmatch(word)
	if dataUnit != nil {
		prefix, unit := dataUnit[1], dataUnit[2]
		factor, ok = findMagnitude(strings.ToLower(prefix))
		switch {
		case !ok:
			// A noun such as "job" or "debit".
		case unit == "b" || strings.HasPrefix(strings.ToLower(unit), "bit"):
			return 0, newBitsError(word)
		default:
			return factor, nil
		}
	}
	return parseNoun(word)
}

// parseNoun accepts any word that cannot be read as a quantity.
func parseNoun(word string) (int64, error) {
	name := strings.ToLower(word)
	if containsWord(knownNouns, name) {
		return 1, nil
	}
	for _, prefix := range []string{"k", "K", "M", "G"} {
		noun, hasPrefix := strings.CutPrefix(word, prefix)
		if hasPrefix && containsWord(knownNouns, strings.ToLower(noun)) {
			return parseWord(prefix)
		}
	}
	_, isTimeUnit := findTimeUnit(name)
	if isTimeUnit || len(name) <= 2 || containsWord(unsupportedMagnitudes, name) {
		return 0, fmt.Errorf("unknown count unit %q: expected a noun, k, M, G or a byte unit such as MB or MiB", word)
	}
	return 1, nil
}

// findMagnitude returns the factor of a lowercase name, and 1 for "".
func findMagnitude(name string) (int64, bool) {
	for _, magnitude := range magnitudes {
		if containsWord(magnitude.names, name) {
			return magnitude.factor, true
		}
	}
	return 1, name == ""
}

func newBitsError(unit string) error {
	return fmt.Errorf(`%q is ambiguous: the limiter may count bits or bytes; write bytes with an uppercase B, as in "MB/s" (8 Mbit is 1 MB)`, unit)
}
