package httplimit

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPauseTableKeepsLongestPauseAndForgetsKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table, start := newPauseTable[string](), time.Now()
		admit := func(context.Context, string) error { return nil }
		for _, delay := range []time.Duration{time.Second, time.Minute, 2 * time.Second} {
			table.pauseKey("extended", delay)
		}
		table.pauseKey("idle", time.Second)
		require.NoError(t, table.waitUnpaused(t.Context(), "never paused", admit))
		require.NoError(t, table.waitUnpaused(t.Context(), "extended", admit))
		assert.Equal(t, time.Minute, time.Since(start))
		assert.Empty(t, table.queues)
	})
}
