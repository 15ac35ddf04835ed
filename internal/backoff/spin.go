//go:build (amd64 || arm64) && !purego

package backoff

// relaxCPU executes the CPU's spin-wait instruction.
func relaxCPU()
