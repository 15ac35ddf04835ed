//go:build amd64 || arm64

package keytable

import (
	"os"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/atomics"
)

const (
	hugePageSize     = 2 << 20
	minHugeTableSize = 8 << 20
)

// preferHugePages advises the kernel to back a large table with huge pages. Probes
// are random, so with small pages nearly each one also misses the TLB. A failure
// affects only speed.
func preferHugePages(slots []atomics.Pair) {
	size := uintptr(len(slots)) * unsafe.Sizeof(slots[0])
	if size < minHugeTableSize || atomics.PairAllocates || isTHPDisabled(os.Getenv("GODEBUG")) {
		return
	}
	start, length := alignToHugePages(&slots[0], size)
	if unix.Madvise(unsafe.Slice((*byte)(start), length), unix.MADV_HUGEPAGE) != nil {
		return
	}
	// The advice would apply to whatever the Go heap puts there next, and only a new
	// mapping restores the default. Unlike a cleanup, a finalizer runs before the
	// memory can be reused.
	runtime.SetFinalizer(&slots[0], func(first *atomics.Pair) {
		start, length := alignToHugePages(first, size)
		// unix.MmapPtr converts its result to a pointer into the Go heap, which is fatal under -race.
		const noFile = ^uintptr(0)
		_, _, _ = unix.Syscall6(unix.SYS_MMAP, uintptr(start), length,
			unix.PROT_READ|unix.PROT_WRITE, unix.MAP_FIXED|unix.MAP_PRIVATE|unix.MAP_ANONYMOUS, noFile, 0)
		runtime.KeepAlive(first)
	})
}

// alignToHugePages returns the whole huge pages in the size bytes from first.
func alignToHugePages(first *atomics.Pair, size uintptr) (start unsafe.Pointer, length uintptr) {
	padding := -uintptr(unsafe.Pointer(first)) % hugePageSize
	return unsafe.Add(unsafe.Pointer(first), padding), (size - padding) / hugePageSize * hugePageSize
}

// isTHPDisabled reads the runtime's disablethp setting, of which the last one counts.
func isTHPDisabled(godebug string) (isDisabled bool) {
	for setting := range strings.SplitSeq(godebug, ",") {
		if value, ok := strings.CutPrefix(setting, "disablethp="); ok {
			isDisabled = value != "0"
		}
	}
	return isDisabled
}
