package slidinglog

import "github.com/weir/weir/internal/decision"

// These make the compiler inline f and its caller; see package gcra's inline.go.

func inlineBool(f func() bool) bool                                                    { return f() }
func inlineAllow(f func() bool) bool                                                   { return f() }
func inlineIndex(f func() int) int                                                     { return f() }
func inlineExpiry(f func() int64) int64                                                { return f() }
func inlineDecision(f func() decision.Decision) decision.Decision                      { return f() }
func inlineAttempt(f func() (decision.Decision, int64)) (decision.Decision, int64)     { return f() }
func inlineAcquire(f func() (decision.Decision, Receipt)) (decision.Decision, Receipt) { return f() }
func inlineHint(f func() int64) int64                                                  { return f() }
