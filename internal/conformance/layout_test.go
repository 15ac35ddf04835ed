package conformance

import (
	"math/bits"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A gcra.Limiter depends on its allocation's alignment to keep its word off other data's cache lines.
func TestOneWordLimitersOccupyWholeCacheBlocks(t *testing.T) {
	if bits.UintSize < 64 {
		t.Skip("the layout is tuned for 64-bit targets")
	}
	forEachLimiter(t, []fixture{singleFixtures[token], singleFixtures[fixed], sharded}, func(t *testing.T, s fixture) {
		for range 20 {
			limiter := reflect.ValueOf(s.newLimiter(t, newLimit(1, time.Second)))
			require.Zero(t, limiter.Pointer()%128)
			assert.Contains(t, []uintptr{384, 512}, limiter.Elem().Type().Size())
			assert.Contains(t, limiter.Elem().Type().Field(0).Type.String(), "gcra.")
		}
	})
}
