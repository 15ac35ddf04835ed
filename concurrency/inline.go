package concurrency

// These make the compiler inline f and its caller; see package gcra's inline.go.

func inlineBool(f func() bool) bool    { return f() }
func inlineError(f func() error) error { return f() }
func inlineCall(f func())              { f() }
func inlineRelease(f func())           { f() }
func inlineDispatch(f func())          { f() }
