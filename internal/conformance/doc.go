// Package conformance has only tests: those that every limiter must pass, through
// its public API and against the models of package refmodel. Tests of one
// package's own behaviour are beside that package.
package conformance
