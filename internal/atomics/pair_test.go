package atomics

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestPairComparesBothWords(t *testing.T) {
	var pair Pair
	assert.True(t, pair.CompareAndSwap(0, 0, 1<<63, 2))
	assert.False(t, pair.CompareAndSwap(0, 2, 7, 7))
	assert.False(t, pair.CompareAndSwap(1<<63, 0, 7, 7))
	assert.False(t, pair.CompareAndSwapSecond(1<<63, 7))
	assert.True(t, pair.CompareAndSwapSecond(2, 3))
	first, second := pair.Load()
	assert.Equal(t, [2]uint64{1 << 63, 3}, [2]uint64{first, second})
}

// A misaligned Pair would fault.
func TestPairIsAlignedInSlicesOfAnyLength(t *testing.T) {
	for length := 1; length < 3000; length++ {
		pairs := make([]Pair, length)
		assert.True(t, pairs[length/2].CompareAndSwap(0, 0, 1, 1))
	}
}

func TestPairLosesNoUpdateAcrossCASWidths(t *testing.T) {
	const increments = 20_000
	var (
		pair    Pair
		writers sync.WaitGroup
	)
	for writer := range 4 {
		writers.Go(func() {
			for done := 0; done < increments; {
				first, second := pair.Load()
				if writer%2 == 0 && pair.CompareAndSwap(first, second, first+1, second+1) ||
					writer%2 == 1 && pair.CompareAndSwapSecond(second, second+1) {
					done++
				}
			}
		})
	}
	writers.Wait()
	first, second := pair.Load()
	assert.Equal(t, [2]uint64{2 * increments, 4 * increments}, [2]uint64{first, second})
}
