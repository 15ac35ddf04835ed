package gcra

import (
	"time"

	"github.com/weir/weir/internal/decision"
)

// A call costs about 1.5 ns, and a whole decision 12. The compiler's inlining budget
// for a function literal with one call site is ten times the usual one, and a function
// that only passes a literal to one of these is small. So both are inlined, and constant
// arguments remove the branches that they do not take. Only speed depends on it.
//
// There is one for each level of nesting, and none is generic: either would prevent it.

func inlineDecision(f func() decision.Decision) decision.Decision { return f() }
func inlineReport(f func() decision.Decision) decision.Decision   { return f() }
func inlineState(f func() State) State                            { return f() }
func inlineDuration(f func() time.Duration) time.Duration         { return f() }
func inlineBool(f func() bool) bool                               { return f() }
func inlineAllow(f func() bool) bool                              { return f() }
func inlineDetails(f func() decision.Decision) decision.Decision  { return f() }
