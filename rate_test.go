package weir_test

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
)

func newRate(count int, per time.Duration) weir.Rate { return weir.Rate{Count: count, Per: per} }

var validRates = map[string]weir.Rate{
	// Separators, spacing and letter case.
	"100/s":               weir.PerSecond(100),
	" 100 PER Second\r\n": weir.PerSecond(100),
	"100persec":           weir.PerSecond(100),
	"100\u00a0/\ts":       weir.PerSecond(100),
	"100/sec.":            weir.PerSecond(100),
	"100 a minute":        weir.PerMinute(100),
	"5,000 an hour":       weir.PerHour(5000),
	"1 every 5 seconds":   weir.Every(5 * time.Second),
	"Unlimited":           weir.Unlimited,

	// Numbers.
	"+010/s":             weir.PerSecond(10),
	"1e6/s":              weir.PerSecond(1e6),
	"1E6/s":              weir.PerSecond(1e6),
	"1_000/min":          weir.PerMinute(1000),
	"1,250,000 per week": weir.PerWeek(1_250_000),
	"10\u202f000/day":    weir.PerDay(10_000),
	"10'000/day":         weir.PerDay(10_000),
	"0/hrs":              weir.PerHour(0),
	"2.0/h":              weir.PerHour(2),

	// Durations.
	"5/M":                 weir.PerMinute(5),
	"10/250ms":            newRate(10, 250*time.Millisecond),
	"7/µs":                newRate(7, time.Microsecond),
	"7/μs":                newRate(7, time.Microsecond),
	"6/2 minutes":         newRate(6, 2*time.Minute),
	"5/1h30m":             newRate(5, 90*time.Minute),
	"5 per 1 hour 30 min": newRate(5, 90*time.Minute),
	"1000 per day":        weir.PerDay(1000),
	"1000/month":          weir.PerMonth(1000),
	"9/3mo":               newRate(9, 3*weir.Month),
	"1/year":              weir.Every(365 * weir.Day),

	// Nouns and acronyms.
	"50r/m":                          weir.PerMinute(50),
	"10 req/s":                       weir.PerSecond(10),
	"100 requests per minute":        weir.PerMinute(100),
	"10 operations per second":       weir.PerSecond(10),
	"10emails/day":                   weir.PerDay(10),
	"3 job/h":                        weir.PerHour(3),
	"3 debits/h":                     weir.PerHour(3),
	"3 SMS/h":                        weir.PerHour(3),
	"3 MSG/h":                        weir.PerHour(3),
	"900 API calls in 15 minutes":    newRate(900, 15*time.Minute),
	"60 queries per user per minute": weir.PerMinute(60),
	"100rps":                         weir.PerSecond(100),
	"60 rpm":                         weir.PerMinute(60),
	"500 QPS":                        weir.PerSecond(500),
	"10,000 RPD":                     weir.PerDay(10_000),
	"30K TPM":                        weir.PerMinute(30_000),
	"2krps":                          weir.PerSecond(2000),

	// Magnitudes and byte units.
	"10k/day":                   weir.PerDay(10_000),
	"1.5K req/s":                weir.PerSecond(1500),
	"10 ktokens/min":            weir.PerMinute(10_000),
	"10 Mtokens/min":            weir.PerMinute(10_000_000),
	"1 Gops/s":                  weir.PerSecond(1_000_000_000),
	"10kreq/s":                  weir.PerSecond(10_000),
	"2M tokens/min":             weir.PerMinute(2e6),
	"1 million calls per month": weir.PerMonth(1e6),
	"512 B/s":                   weir.PerSecond(512),
	"512 bytes per second":      weir.PerSecond(512),
	"64kB/s":                    weir.PerSecond(64_000),
	"64KB/s":                    weir.PerSecond(64_000),
	"10MB/s":                    weir.PerSecond(10e6),
	"10 MBps":                   weir.PerSecond(10e6),
	"10 megabytes/s":            weir.PerSecond(10e6),
	"10 MByte/s":                weir.PerSecond(10e6),
	"1.5 KiB/s":                 weir.PerSecond(1536),
	"1MiB/s":                    weir.PerSecond(1 << 20),
	"10Mi/s":                    weir.PerSecond(10 << 20),
	"1 GiB per day":             weir.PerDay(1 << 30),
	"0.002TB/month":             weir.PerMonth(2e9),

	// Fractions.
	"0.5/s":         weir.Every(2 * time.Second),
	"2.5/s":         newRate(5, 2*time.Second),
	"2.5/1.5s":      newRate(5, 3*time.Second),
	"1/0.5ns":       newRate(2, 1),
	"1.6/s":         weir.Every(625 * time.Millisecond),
	"102.4/s":       newRate(102, 996_093_750),
	".3/s":          weir.Every(3_333_333_334),
	"33.333/s":      newRate(33, 990_009_901),
	"100.02/s":      newRate(100, 999_800_040),
	"0.7/h":         weir.Every(5_142_857_143 * time.Microsecond),
	"1.1MiB/s":      newRate(1_148_928, 996_093_750),
	"2000000.3/s":   weir.PerSecond(2e6),
	"0.5/month":     weir.Every(2 * weir.Month),
	"0/0.5ns":       newRate(0, 1),
	"31.4159/100us": newRate(39, 124_141),
}

var invalidRates = map[string]string{
	"":                        "expected <count>/<duration>",
	"100":                     "expected <count>/<duration>",
	"100/":                    "expected <count>/<duration>",
	"1,000":                   "expected <count>/<duration>",
	"100 requests":            "expected <count>/<duration>",
	"/s":                      "expected <count>/<duration>",
	"NaN/s":                   "expected <count>/<duration>",
	"1e999999999/s":           "expected <count>/<duration>",
	"10 20/s":                 "expected <count>/<duration>",
	"-1/s":                    "at least 0",
	"0,500/s":                 "comma is ambiguous",
	"1,5/s":                   "comma is ambiguous",
	"1.000,5/s":               "comma is ambiguous",
	"10Mb/s":                  `"Mb" is ambiguous: the limiter may count bits or bytes`,
	"10mb/s":                  "bits or bytes",
	"10 b/s":                  "bits or bytes",
	"1Kib/s":                  "bits or bytes",
	"10 Mbit/s":               "bits or bytes",
	"10 megabits per second":  "bits or bytes",
	"100Mbps":                 `"Mbps" is ambiguous`,
	"100 MBPS":                "bits or bytes",
	"100 Mbitps":              "expected <count>/<duration>",
	"1m/day":                  "milli and million",
	"1m rps":                  "milli and million",
	"1B requests/month":       `"B" before "requests" is ambiguous`,
	"5 t/s":                   "noun and a magnitude",
	"5 requests k/s":          `magnitude "k" must directly follow the number`,
	"2 gigs/day":              `unknown count unit "gigs"`,
	"2 Mo/s":                  `unknown count unit "Mo"`,
	"1EB/y":                   `unknown count unit "EB"`,
	"5 minutes per hour":      `unknown count unit "minutes"`,
	"5 per second per user":   `unknown count unit "second"`,
	"1/5":                     "invalid duration",
	"1/-5s":                   "invalid duration",
	"1/s/s":                   "invalid duration",
	"1/h m":                   "invalid duration",
	"1/fortnight":             `unknown unit "fortnight"`,
	"1/0s":                    "must be positive",
	"1/300y":                  "out of range",
	"1e19/s":                  "out of range",
	"10000 PiB/s":             "out of range",
	"1e-30/s":                 "out of range",
	"1.3/ns":                  "needs a longer duration",
	strings.Repeat("1", 1000): "exceeds the limit of 128",
}

func TestParseRateAcceptsValidText(t *testing.T) {
	for text, expected := range validRates {
		actual, err := weir.ParseRate(text)
		assert.NoError(t, err) //nolint:testifylint // report every row
		assert.Equal(t, expected, actual, text)
	}
}

func TestParseRateNamesCauseOfError(t *testing.T) {
	for text, expected := range invalidRates {
		_, err := weir.ParseRate(text)
		assert.ErrorContains(t, err, expected, text)
	}
}

// checkFit checks the guarantee for a rate given as count per unit.
func checkFit(t *testing.T, count *big.Rat, unit time.Duration, actual weir.Rate) {
	t.Helper()
	description := fmt.Sprintf("%v per %v gave %v", count, unit, actual)
	maxCount := new(big.Rat).Add(count, count)
	isCountAllowed := func(n *big.Int) bool {
		return n.Cmp(big.NewInt(1)) == 0 || n.Sign() > 0 && new(big.Rat).SetInt(n).Cmp(maxCount) <= 0
	}
	require.True(t, isCountAllowed(big.NewInt(int64(actual.Count))), description)

	expectedRatio := new(big.Rat).Quo(count, big.NewRat(int64(unit), 1))
	actualRatio := big.NewRat(int64(actual.Count), int64(actual.Per))
	quotient := new(big.Rat).Quo(actualRatio, expectedRatio)
	if isCountAllowed(expectedRatio.Num()) {
		require.Equal(t, "1", quotient.RatString(), description)
	}
	require.LessOrEqual(t, quotient.Cmp(big.NewRat(1, 1)), 0, description)
	require.Positive(t, quotient.Cmp(big.NewRat(999_999, 1_000_000)), description)

	// Package redislimit accepts a rate whose reduced ratio per microsecond has terms up to 1e15.
	perMicrosecond := new(big.Rat).Mul(actualRatio, big.NewRat(1000, 1))
	require.LessOrEqual(t, max(perMicrosecond.Num().Int64(), perMicrosecond.Denom().Int64()), int64(1e15), description)
}

// generateDecimal returns a number from 1e-6 to 1e9 with up to 6 decimal places.
func generateDecimal(random *rand.Rand) (text string, value *big.Rat) {
	digits := 1 + random.Int64N(int64(math.Pow10(1+random.IntN(9))))
	value = big.NewRat(digits, int64(math.Pow10(random.IntN(7))))
	return value.FloatString(6), value
}

func TestParseRateBoundsFractionalCount(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		text, count := generateDecimal(random)
		for _, unit := range []time.Duration{time.Millisecond, time.Second, time.Hour, weir.Day, weir.Month, 365 * weir.Day} {
			if new(big.Rat).Mul(count, big.NewRat(int64(365*weir.Day), int64(unit))).Cmp(big.NewRat(1, 1)) < 0 {
				continue // below 1 per year
			}
			actual, err := weir.ParseRate(fmt.Sprintf("%s/%dns", text, unit))
			require.NoError(t, err)
			checkFit(t, count, unit, actual)
		}
	}
}

func TestFromFloatAgreesWithParseRate(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 2000 {
		text := fmt.Sprintf("%d.%04d", random.IntN(10_000), random.IntN(10_000))
		expected, err := weir.ParseRate(text + "/s")
		require.NoError(t, err)
		perSecond, err := strconv.ParseFloat(text, 64)
		require.NoError(t, err)
		require.Equal(t, expected, weir.FromFloat(perSecond), text)
	}
}

func TestFromFloatBoundsCount(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 2000 {
		perSecond := math.Pow(10, -7+16*random.Float64())
		// A float64 stands for any number within a few rounding errors of it.
		upperBound := new(big.Rat).SetFloat64(perSecond * (1 + 1e-15))
		checkFit(t, upperBound, time.Second, weir.FromFloat(perSecond))
	}
}

func TestFromFloatRecoversInterval(t *testing.T) {
	for interval := time.Millisecond; interval < 2*time.Second; interval += time.Millisecond {
		actual := weir.FromFloat(1 / interval.Seconds()) // as x/time/rate's Every computes it
		require.Equal(t, interval*time.Duration(actual.Count), actual.Per, interval)
	}
}

func TestFromFloatConvertsKnownValues(t *testing.T) {
	for perSecond, expected := range map[float64]weir.Rate{
		0:                           weir.PerSecond(0),
		100:                         weir.PerSecond(100),
		2.5:                         newRate(5, 2*time.Second),
		100.02:                      newRate(100, 999_800_040),
		1.0 / 3:                     weir.Every(3 * time.Second),
		100.0 / 60:                  weir.Every(600 * time.Millisecond),
		1.0 / 3600:                  weir.PerHour(1),
		1000.0 / 86400:              weir.Every(86400 * time.Millisecond),
		1.0 / (365 * 86400):         weir.Every(365 * weir.Day),
		math.Pi:                     newRate(3, 954_929_659),
		math.Inf(1):                 weir.Unlimited,
		math.MaxFloat64:             weir.Unlimited,
		-1:                          {},
		math.Inf(-1):                {},
		math.NaN():                  {},
		1e30:                        {},
		1e-30:                       {},
		math.SmallestNonzeroFloat64: {},
	} {
		assert.Equal(t, expected, weir.FromFloat(perSecond), perSecond)
	}
}

func checkRoundTrip(t *testing.T, expected weir.Rate) {
	t.Helper()
	text, err := expected.MarshalText()
	require.NoError(t, err)
	var actual weir.Rate
	require.NoError(t, actual.UnmarshalText(text))
	require.Equal(t, expected, actual)
}

func FuzzParseRate(f *testing.F) {
	for text := range validRates {
		f.Add(text)
	}
	for text := range invalidRates {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := weir.ParseRate(text)
		if err != nil {
			require.Zero(t, parsed)
			return
		}
		require.Positive(t, parsed.Per)
		checkRoundTrip(t, parsed)
	})
}

// Random bytes rarely form a valid rate, so this target composes the text from
// the grammar, and checks the value too.
func FuzzParseRateGrammar(f *testing.F) {
	multipliers := []struct {
		text   string
		factor int64
	}{{"", 1}, {"r", 1}, {" requests", 1}, {"k", 1e3}, {"K req", 1e3}, {" million calls", 1e6}, {"MB", 1e6}, {" KiB", 1 << 10}, {"MiB", 1 << 20}}
	durations := []struct {
		text string
		per  time.Duration
	}{{"/s", time.Second}, {" per minute", time.Minute}, {" an hour", time.Hour}, {" / 250ms", 250 * time.Millisecond}, {"/day", weir.Day}, {" per 2 months", 2 * weir.Month}}
	for index := range uint8(len(multipliers) * len(durations)) {
		f.Add(uint16(33_333), index)
	}
	f.Fuzz(func(t *testing.T, hundredths uint16, index uint8) {
		multiplier := multipliers[int(index)%len(multipliers)]
		duration := durations[int(index)/len(multipliers)%len(durations)]
		number := big.NewRat(50+int64(hundredths), 100)
		actual, err := weir.ParseRate(number.FloatString(2) + multiplier.text + duration.text)
		require.NoError(t, err)
		checkFit(t, number.Mul(number, big.NewRat(multiplier.factor, 1)), duration.per, actual)
		checkRoundTrip(t, actual)
	})
}

func TestRateStringUsesLongestUnit(t *testing.T) {
	for expected, r := range map[string]weir.Rate{
		"100/s":     weir.PerSecond(100),
		"1/250ms":   weir.Every(time.Second / 4),
		"3/90m":     newRate(3, 90*time.Minute),
		"5/d":       weir.PerDay(5),
		"5/w":       weir.PerWeek(5),
		"5/mo":      weir.PerMonth(5),
		"5/12mo":    newRate(5, 12*weir.Month),
		"unlimited": weir.Unlimited,
		"0/0s":      {},
		"-1/-2s":    newRate(-1, -2*time.Second),
	} {
		assert.Equal(t, expected, r.String())
	}
}

func TestRateTextRoundTrips(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	for _, unit := range []time.Duration{1, time.Microsecond, time.Second, time.Minute, weir.Day, weir.Month} {
		for range 200 {
			per := unit * time.Duration(1+random.Int64N(math.MaxInt64/int64(unit))>>random.IntN(63))
			checkRoundTrip(t, newRate(random.Int()>>random.IntN(strconv.IntSize), per))
		}
	}
	checkRoundTrip(t, weir.Rate{})
	checkRoundTrip(t, newRate(math.MaxInt, math.MaxInt64))
}

func TestRateTextRejectsInvalidValues(t *testing.T) {
	_, err := weir.Every(0).MarshalText()
	require.ErrorContains(t, err, "Per must be positive")
	unchanged := weir.PerHour(1)
	require.Error(t, unchanged.UnmarshalText([]byte("fast")))
	assert.Equal(t, weir.PerHour(1), unchanged)
}
