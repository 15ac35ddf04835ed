// Package modelcheck runs concurrent code under every interleaving of its atomic
// operations, or under a bounded or random sample of them. It needs the build
// tag "modelcheck", which makes package atomics yield to it.
//
// Steps are sequentially consistent, as Go's atomics are on every
// architecture. Plain memory accesses are not interleaved: those are the race
// detector's job. Searches share one global variable, so they cannot run in
// parallel.
package modelcheck
