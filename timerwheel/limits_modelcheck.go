//go:build modelcheck

package timerwheel

// The limits of limits.go, low enough for a few timers to exceed each of them.
const (
	workBudget       = 2
	dequeueBatchSize = 2
	slotCapacity     = 3
	scanLimit        = 2
)
