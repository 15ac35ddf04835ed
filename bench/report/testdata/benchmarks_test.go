// Package testdata has the benchmarks that the runner's test runs.
package testdata

import "testing"

func doNothing(*testing.B) {}

func BenchmarkFailing(b *testing.B)  { b.Fatal("deliberate failure") }
func BenchmarkMisnamed(b *testing.B) { doNothing(b) }
func BenchmarkAdmit(b *testing.B)    { b.Run("algo=token/impl=weir", doNothing) }
func BenchmarkUnknown(b *testing.B)  { b.Run("algo=new/impl=weir", doNothing) }
