// Package percpu separates the state of different CPUs: it provides cache line
// padding and an index for the current processor.
package percpu

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

// CacheLinePad goes on both sides of a contended word. It is at least 128 bytes
// because x86 prefetches cache lines in pairs.
type CacheLinePad [max(128, unsafe.Sizeof(cpu.CacheLinePad{}))]byte

// ProcID returns a small number that concurrent callers are unlikely to share.
// It is a hint: the caller may migrate at any time.
func ProcID() uint {
	id := Pin()
	Unpin()
	return id
}
