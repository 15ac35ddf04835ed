//go:build !modelcheck

package timerwheel

// These limits bound the work between two checks for due timers. One unit of work
// is one timer moved or examined, at worst a few cache misses.
const (
	// workBudget is the work after which a phase of a pass ends.
	workBudget = 1024
	// dequeueBatchSize is how many timers are taken from a queue at a time.
	dequeueBatchSize = 16
	// slotCapacity is the timer count above which a slot is cascaded before it is
	// due. It bounds the work of a cascade.
	slotCapacity = 4096
	// scanLimit is the timer count up to which a due slot is searched linearly
	// instead of cascaded. It must not exceed chunkCapacity.
	scanLimit = 8
)
