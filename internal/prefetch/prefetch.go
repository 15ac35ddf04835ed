//go:build (amd64 || arm64) && !purego

package prefetch

// Lines starts to load lineCount cache lines, from address upwards. The
// address need not be valid.
func Lines(address, lineCount uintptr)
