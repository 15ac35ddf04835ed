package fixedpoint

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRatioIsExactAtEveryStep(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	number := func() uint64 { return max(1, random.Uint64()>>random.IntN(64)) }
	for checked := 0; checked < 50_000; {
		num, den, y := number(), number(), number()
		ratio := NewRatio(num, den)
		// Floor is most likely to be wrong on either side of a step.
		step := ratio.InverseCeil(y)
		for _, x := range []uint64{step - 1, step} {
			expected := new(big.Int).SetUint64(x)
			expected.Mul(expected, new(big.Int).SetUint64(num)).Div(expected, new(big.Int).SetUint64(den))
			if step < math.MaxUint64 && expected.IsUint64() {
				require.Equal(t, expected.Uint64(), ratio.Floor(x))
				require.Equal(t, x == step, expected.Uint64() >= y)
				checked++
			}
		}
	}
}

func TestMulDivCeilSaturates(t *testing.T) {
	assert.Equal(t, uint64(math.MaxUint64), MulDivCeil(1<<63, 2, 1))
	assert.Equal(t, uint64(math.MaxUint64), MulDivCeil(1, 1, 0))
	assert.Equal(t, uint64(1<<63), MulDivCeil(math.MaxUint64, 1, 2))
}

func TestMulAtMostSaturates(t *testing.T) {
	assert.Equal(t, uint64(6), MulAtMost(2, 3, 7))
	assert.Equal(t, uint64(5), MulAtMost(2, 3, 5))
	assert.Equal(t, uint64(5), MulAtMost(1<<63, 2, 5))
}
