//go:build modelcheck

package percpu

// SimulatedProcID is the result of ProcID under the model checker.
var SimulatedProcID uint

// Pin returns SimulatedProcID.
func Pin() uint { return SimulatedProcID }

// Unpin ends Pin.
func Unpin() {}
