// Package frameworks has nothing to import. Its examples put httplimit in front
// of gin and connect-go, where the obvious wiring is wrong. It is a module of
// its own so that weir depends on neither.
package frameworks
