//go:build (amd64 || arm64) && !purego && !modelcheck

package percpu

import _ "unsafe" // for go:linkname

// The runtime permits linkname access to these; see go.dev/issue/67401.

//go:linkname procPin runtime.procPin
func procPin() int

//go:linkname procUnpin runtime.procUnpin
func procUnpin()

// Pin and Unpin are ProcID in two halves that inline. Unpin must follow immediately.
func Pin() uint { return uint(procPin()) }

// Unpin ends Pin.
func Unpin() { procUnpin() }
