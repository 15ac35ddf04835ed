//go:build ((!amd64 && !arm64) || purego) && !modelcheck

package percpu

import "unsafe"

// Pin and Unpin are ProcID in two halves. Without the runtime, it distinguishes
// goroutines by their stack addresses.
func Pin() uint {
	var onStack byte
	return uint(uint64(uintptr(unsafe.Pointer(&onStack))>>11) * 0x9e3779b97f4a7c15 >> 48)
}

// Unpin ends Pin.
func Unpin() {}
