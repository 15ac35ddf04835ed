//go:build amd64 || arm64

package keytable

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/internal/atomics"
)

// hasHugePageAdvice reports whether the mapping that contains address has MADV_HUGEPAGE.
func hasHugePageAdvice(t *testing.T, address uintptr) bool {
	smaps, err := os.ReadFile("/proc/self/smaps")
	require.NoError(t, err)
	isMatch := false
	for line := range strings.Lines(string(smaps)) {
		var start, end uintptr
		if count, _ := fmt.Sscanf(line, "%x-%x ", &start, &end); count == 2 {
			isMatch = start <= address && address < end
		}
		if isMatch && strings.HasPrefix(line, "VmFlags:") {
			return strings.Contains(line, " hg")
		}
	}
	return false
}

func newLargeTable() (table Table, middleAddress uintptr) {
	table = New(Size{2 * minHugeTableSize / 16 >> groupBits, groupBits})
	return table, uintptr(unsafe.Pointer(&table.slots[len(table.slots)/2]))
}

func TestHugePageAdviceEndsWithTheTable(t *testing.T) {
	t.Setenv("GODEBUG", "")
	table, address := newLargeTable()
	if atomics.PairAllocates || !hasHugePageAdvice(t, address) {
		_, err := os.Stat("/sys/kernel/mm/transparent_hugepage")
		require.True(t, err != nil || atomics.PairAllocates || runtime.GOARCH != "amd64", "the table has no advice")
		t.Skip("this build, kernel or emulator has no transparent huge pages")
	}
	runtime.GC()
	assert.True(t, hasHugePageAdvice(t, address))
	runtime.KeepAlive(table)
	// Finalizers run outside any synctest bubble.
	assert.Eventually(t, func() bool {
		runtime.GC()
		return !hasHugePageAdvice(t, address)
	}, time.Minute, time.Millisecond)
}

func TestHugePagesRespectDisableTHP(t *testing.T) {
	t.Setenv("GODEBUG", "disablethp=0,gctrace=0,disablethp=1")
	table, address := newLargeTable()
	assert.False(t, hasHugePageAdvice(t, address))
	runtime.KeepAlive(table)
}
