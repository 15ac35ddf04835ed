package compose

// These make the compiler inline f and its caller; see package gcra's inline.go.

func inlineBind(f func() (uint64, int)) (uint64, int) { return f() }
func inlineCost(f func() int) int                     { return f() }
