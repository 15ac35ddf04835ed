package rate

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"time"
)

const (
	// A fitted rate is lower than the given one by less than 1/toleranceInverse.
	toleranceInverse = 1_000_000

	// maxFitAttempts bounds the search for a Count. Two attempts are enough for a
	// duration of 1 ms or more.
	maxFitAttempts = 1000

	// A fitted Per above this is a whole number of microseconds, which keeps its
	// ratio to Count within the integers that a Redis script represents exactly.
	maxNanosecondPrecisionPer = 1000 * time.Second
)

var (
	errOutOfRange = fmt.Errorf("out of range: Count must be at most %d and Per at most 292 years", math.MaxInt)
	errImprecise  = errors.New("a fractional count needs a longer duration to be accurate to 1 ppm: give the count per ms or per s")
)

// FromFloat implements weir.FromFloat.
func FromFloat(perSecond float64) Rate {
	if perSecond >= math.MaxFloat64 {
		return Unlimited
	}
	if perSecond < 0 || math.IsNaN(perSecond) {
		return Rate{}
	}
	fitted, err := fitRate(recoverFraction(perSecond), newRational(time.Second))
	if err != nil {
		return Rate{}
	}
	return fitted
}

// recoverFraction returns the fraction that value was probably computed from,
// such as 1/3: the first convergent of its continued fraction that is within a
// few rounding errors of it.
func recoverFraction(value float64) *big.Rat {
	exact := new(big.Rat).SetFloat64(value)
	tolerance := divide(exact, newRational(int64(1)<<51))
	previousNumerator, numerator := newRational(0), newRational(1)
	previousDenominator, denominator := newRational(1), newRational(0)
	for remainder := exact; ; {
		term := roundDown(remainder)
		previousNumerator, numerator = numerator, add(multiply(term, numerator), previousNumerator)
		previousDenominator, denominator = denominator, add(multiply(term, denominator), previousDenominator)
		convergent := divide(numerator, denominator)
		difference := subtract(convergent, exact)
		if difference.Abs(difference).Cmp(tolerance) <= 0 {
			return convergent
		}
		remainder = divide(newRational(1), subtract(remainder, term))
	}
}

// fitRate converts count per duration nanoseconds to whole numbers. Count is the
// default burst, so it stays at most max(1, 2*count). The result is exact if
// that bound allows, and otherwise lower by less than the tolerance.
func fitRate(count, duration *big.Rat) (Rate, error) {
	if count.Sign() == 0 {
		return toRate(count, roundUp(duration))
	}
	interval := divide(duration, count)
	minCount := roundDown(count)
	maxCount := roundDown(add(count, count))
	if minCount.Sign() == 0 {
		minCount, maxCount = newRational(1), newRational(1)
	}

	// Per is whole exactly when Count is a multiple of step. A Per that is a
	// multiple of duration is preferred: 2.5/s is 5 per 2 s, not 2 per 800 ms.
	step := new(big.Rat).SetInt(interval.Denom())
	exactCounts := []*big.Rat{
		new(big.Rat).SetInt(count.Num()),
		multiply(step, roundDown(divide(minCount, step))),
		step,
	}
	for _, candidate := range exactCounts {
		per := multiply(candidate, interval)
		if candidate.Sign() > 0 && candidate.Cmp(maxCount) <= 0 && per.IsInt() {
			return toRate(candidate, per)
		}
	}

	// Dropping the fraction of a large count is accurate enough, and keeps Per.
	if duration.IsInt() && isWithinTolerance(multiply(minCount, interval), duration) {
		return toRate(minCount, duration)
	}
	for attempt := range maxFitAttempts {
		candidate := add(minCount, newRational(attempt))
		if candidate.Cmp(maxCount) > 0 {
			break
		}
		exactPer := multiply(candidate, interval)
		per := roundPerUp(exactPer)
		if isWithinTolerance(exactPer, per) {
			return toRate(candidate, per)
		}
	}
	return Rate{}, errImprecise
}

// isWithinTolerance reports whether per is at least exactPer, and exceeds it by
// less than the tolerance.
func isWithinTolerance(exactPer, per *big.Rat) bool {
	excess := subtract(per, exactPer)
	return excess.Sign() >= 0 && multiply(excess, newRational(toleranceInverse)).Cmp(exactPer) < 0
}

func roundPerUp(per *big.Rat) *big.Rat {
	if per.Cmp(newRational(maxNanosecondPrecisionPer)) <= 0 {
		return roundUp(per)
	}
	microsecond := newRational(time.Microsecond)
	return multiply(roundUp(divide(per, microsecond)), microsecond)
}

// toRate converts a whole count and a whole number of nanoseconds.
func toRate(count, per *big.Rat) (Rate, error) {
	if count.Cmp(newRational(math.MaxInt)) > 0 || !per.Num().IsInt64() {
		return Rate{}, errOutOfRange
	}
	return Rate{int(count.Num().Int64()), time.Duration(per.Num().Int64())}, nil
}

// These functions return a new value, unlike the methods of big.Rat.

func newRational[T ~int | ~int64](n T) *big.Rat { return big.NewRat(int64(n), 1) }
func add(a, b *big.Rat) *big.Rat                { return new(big.Rat).Add(a, b) }
func subtract(a, b *big.Rat) *big.Rat           { return new(big.Rat).Sub(a, b) }
func multiply(a, b *big.Rat) *big.Rat           { return new(big.Rat).Mul(a, b) }
func divide(a, b *big.Rat) *big.Rat             { return new(big.Rat).Quo(a, b) }

func roundDown(a *big.Rat) *big.Rat {
	return new(big.Rat).SetInt(new(big.Int).Div(a.Num(), a.Denom()))
}

func roundUp(a *big.Rat) *big.Rat {
	if a.IsInt() {
		return a
	}
	return add(roundDown(a), newRational(1))
}
