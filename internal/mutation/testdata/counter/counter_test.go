package counter

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCounterIncrementsByOne(t *testing.T) {
	var c counter
	c.incrementValue()
	require.Equal(t, int64(1), c.loadValue())
}
