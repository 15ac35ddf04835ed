// Package fixedpoint multiplies by ratios of 64-bit integers exactly.
package fixedpoint

import (
	"math"
	"math/bits"
)

// GoldenRatio is 2^64 divided by that ratio: a multiplier that spreads consecutive integers.
const GoldenRatio = 0x9e3779b97f4a7c15

// A Ratio multiplies by num/den without dividing. Its fraction has 128 bits and
// is rounded up, so for any 64-bit x the error is under 2^-64. That is less than
// 1/den, the least distance from x*num/den up to a whole number: Floor is exact.
type Ratio struct {
	whole, hi, lo uint64
	num, den      uint64
	maxInverse    uint64 // the largest number whose product with den fits
}

// NewRatio returns num/den; den must be positive.
func NewRatio(num, den uint64) Ratio {
	if num == den {
		return Ratio{whole: 1, num: 1, den: 1, maxInverse: math.MaxUint64}
	}
	if num > 0 && den%num == 0 {
		num, den = 1, den/num
	}
	r := Ratio{whole: num / den, num: num, den: den, maxInverse: math.MaxUint64 / den}
	var remainder uint64
	r.hi, remainder = bits.Div64(num%den, 0, den)
	r.lo, remainder = bits.Div64(remainder, 0, den)
	r.lo += min(remainder, 1) // at most 2^64 - 2^64/den, so it cannot carry
	return r
}

// NewTokenScale chooses a unit for count tokens in per nanoseconds, such that a token is
// a whole number of units and a unit takes at most a nanosecond. count must be positive.
func NewTokenScale(count, per uint64) (unitsPerToken uint64, unitsPerNanosecond Ratio) {
	unitsPerToken = MulDivCeil(per, 1, count)
	return unitsPerToken, NewRatio(count*unitsPerToken, per)
}

// Floor returns x*num/den rounded down, which must fit in a word.
func (r *Ratio) Floor(x uint64) uint64 {
	if r.hi == 0 { // a fraction is at least 1/den, which is above 2^-64
		return x * r.whole
	}
	top, mid := bits.Mul64(x, r.hi)
	low, _ := bits.Mul64(x, r.lo)
	_, carry := bits.Add64(mid, low, 0)
	return x*r.whole + top + carry
}

// InverseCeil returns the least x whose Floor is at least y, or MaxUint64 if there is none.
func (r *Ratio) InverseCeil(y uint64) uint64 {
	if r.num == 1 && y <= r.maxInverse {
		return y * r.den
	}
	return MulDivCeil(y, r.den, r.num)
}

// MulDivCeil returns x*num/den rounded up, or MaxUint64 if that is too large or den is 0.
func MulDivCeil(x, num, den uint64) uint64 {
	hi, lo := bits.Mul64(x, num)
	lo, carry := bits.Add64(lo, den-1, 0)
	if hi += carry; hi >= den {
		return math.MaxUint64
	}
	quotient, _ := bits.Div64(hi, lo, den)
	return quotient
}

// MulAtMost returns x*y, or limit if that is less.
func MulAtMost(x, y, limit uint64) uint64 {
	hi, lo := bits.Mul64(x, y)
	if hi != 0 {
		return limit
	}
	return min(lo, limit)
}

// IsProductGreater reports whether a*b > c*d.
func IsProductGreater(a, b, c, d uint64) bool {
	leftHi, leftLo := bits.Mul64(a, b)
	rightHi, rightLo := bits.Mul64(c, d)
	return leftHi > rightHi || leftHi == rightHi && leftLo > rightLo
}
