//go:build (!amd64 && !arm64) || purego

package prefetch

// Lines does nothing in this build.
func Lines(_, _ uintptr) {}
