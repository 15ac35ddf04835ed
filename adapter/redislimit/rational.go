package redislimit

import (
	"math/big"
	"math/bits"
	"time"

	"github.com/weir/weir"
)

// maxExact bounds the numbers passed to a script, so that the sum of a few is
// still exact in a double.
const maxExact int64 = 1e15

const year = 365 * 24 * time.Hour

// maxDelay replaces a delay that a Duration cannot hold, which only a drastically
// lowered rate can cause. Adding a clock's lag to it does not overflow.
const maxDelay = 100 * year

// A rationalRate is num/den steps per microsecond. A step is a bucket's token, or a
// window's bucket.
type rationalRate struct{ num, den int64 }

// newRationalRate returns the rate of steps per rate.Per. If a term of the reduced
// ratio exceeds maxExact, the result is lower by less than one part in 1e14.
func newRationalRate(steps int, rate weir.Rate) rationalRate {
	if !isFiniteRate(rate) {
		return rationalRate{1, 1}
	}
	ratio := big.NewRat(int64(steps), int64(rate.Per))
	ratio.Mul(ratio, big.NewRat(int64(time.Microsecond), 1))
	num, den, limit := ratio.Num(), ratio.Denom(), big.NewInt(maxExact)
	switch {
	case num.Cmp(limit) <= 0 && den.Cmp(limit) <= 0:
		return rationalRate{num.Int64(), den.Int64()}
	case num.Cmp(den) > 0:
		scaledDen := mulDivFloor(maxExact, den, num)
		return rationalRate{mulDivFloor(scaledDen, num, den), scaledDen}
	}
	scaledNum := mulDivFloor(maxExact, num, den)
	return rationalRate{scaledNum, -mulDivFloor(-scaledNum, den, num)}
}

// mulDivFloor returns a*b/d rounded toward negative infinity, for d above 0.
func mulDivFloor(a int64, b, d *big.Int) int64 {
	product := new(big.Int).Mul(big.NewInt(a), b)
	return product.Div(product, d).Int64()
}

// isFiniteRate reports whether decisions at rate depend on usage.
func isFiniteRate(rate weir.Rate) bool { return rate.Count > 0 && rate != weir.Unlimited }

// computeDuration returns how long steps take, rounded up to a microsecond, when
// fraction/den of the first has already elapsed.
func (r rationalRate) computeDuration(steps, fraction int64) time.Duration {
	if steps <= 0 {
		return 0
	}
	hi, lo := bits.Mul64(uint64(steps-1), uint64(r.den))
	lo, carry := bits.Add64(lo, uint64(r.den-fraction+r.num-1), 0)
	hi += carry
	if hi >= uint64(r.num) {
		return maxDelay
	}
	microseconds, _ := bits.Div64(hi, lo, uint64(r.num))
	return convertMicroseconds(int64(min(microseconds, uint64(maxDelay.Microseconds()))))
}

// computePhase returns the elapsed fraction of a step, over den, at the Unix microsecond at.
func (r rationalRate) computePhase(at int64) int64 {
	hi, lo := bits.Mul64(uint64(at), uint64(r.num))
	return int64(bits.Rem64(hi, lo, uint64(r.den)))
}

func convertMicroseconds(n int64) time.Duration { return time.Duration(n) * time.Microsecond }
