//go:build (!amd64 && !arm64) || purego

package backoff

func relaxCPU() {}
