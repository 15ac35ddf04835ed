package conformance

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAllowBatchMatchesCallsInOrder(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		l, random := newLimit(6, time.Second), rand.New(rand.NewPCG(5, 0))
		batched, batchedNow := s.newKeyedWithManualClock(t, l, 100)
		looped, loopedNow := s.newKeyedWithManualClock(t, l, 100)
		for round := range 400 {
			*batchedNow += time.Duration(random.IntN(700)) * time.Millisecond
			*loopedNow = *batchedNow
			length := []int{0, 1, 2, 63, 64, 65, 128, 300}[random.IntN(8)]
			keys, expected, actual := make([]string, length), make([]bool, length), make([]bool, length)
			var costs []int
			expectedCount := 0
			for i := range keys {
				keys[i], actual[i] = strconv.Itoa(round+random.IntN(30)), i%2 == 0
				cost := 1
				if round%2 == 0 {
					cost = random.IntN(9) - 1
					costs = append(costs, cost)
				}
				expected[i] = looped.AllowN(keys[i], cost)
				if expected[i] {
					expectedCount++
				}
			}
			require.Equal(t, expectedCount, batched.AllowBatch(keys, costs, actual))
			require.Equal(t, expected, actual)
		}
	})
}

func TestAllowBatchPanicsWithTheSliceLengths(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		limiter, _ := s.newKeyedWithManualClock(t, newLimit(1, time.Second), 10)
		const prefix = "weir: AllowBatch needs slices of equal length, but "
		assert.PanicsWithValue(t, prefix+"len(keys) is 3, len(costs) is 2 and len(allowed) is 3",
			func() { limiter.AllowBatch(make([]string, 3), []int{1, 1}, make([]bool, 3)) })
		assert.PanicsWithValue(t, prefix+"len(keys) is 3, len(costs) is 0 and len(allowed) is 4",
			func() { limiter.AllowBatch(make([]string, 3), nil, make([]bool, 4)) })
		assert.Zero(t, limiter.Len())
	})
}
