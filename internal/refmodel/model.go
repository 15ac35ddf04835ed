// Package refmodel has a reference implementation of each algorithm, in exact
// rational arithmetic and without optimization. It is the test oracle, and
// shares no arithmetic with the code under test.
package refmodel

import (
	"math/big"
	"time"

	"github.com/weir/weir"
)

// A Model is a limiter's state as an immutable value. Times are measured
// from the limiter's construction.
type Model interface {
	// Peek returns the decision for cost n at time now.
	Peek(now time.Duration, n int) weir.Decision
	// Acquire returns the model after acquiring n at time now, even if n exceeds the quota.
	Acquire(now time.Duration, n int) Model
	// Refund returns the model after refunding up to n at time now.
	Refund(now time.Duration, n int) Model
	// Reconfigure returns the model under a new limit. Windows ignore burst.
	Reconfigure(now time.Duration, rate weir.Rate, burst int) Model
}

// Decide evaluates cost n at time now, and returns the next model and the decision.
func Decide(m Model, now time.Duration, n int) (Model, weir.Decision) {
	d := m.Peek(now, n)
	if !d.Allowed || n == 0 {
		return m, d
	}
	m = m.Acquire(now, n)
	return m, m.Peek(now, 0)
}

func newRational[T ~int | ~int64](num T, den int64) *big.Rat { return big.NewRat(int64(num), den) }

func add(a, b *big.Rat) *big.Rat { return new(big.Rat).Add(a, b) }
func sub(a, b *big.Rat) *big.Rat { return new(big.Rat).Sub(a, b) }
func mul(a, b *big.Rat) *big.Rat { return new(big.Rat).Mul(a, b) }

func clampToZero(x *big.Rat) *big.Rat {
	if x.Sign() < 0 {
		return new(big.Rat)
	}
	return x
}

func floor(x *big.Rat) int64 { return new(big.Int).Div(x.Num(), x.Denom()).Int64() }
func ceil(x *big.Rat) int64  { return -floor(new(big.Rat).Neg(x)) }
