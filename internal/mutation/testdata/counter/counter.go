// Package counter is the code that the tests of package mutation mutate.
package counter

import "github.com/weir/weir/internal/atomics"

type counter struct{ value atomics.Int64 }

func (c *counter) incrementValue() { c.value.Add(1) }

func (c *counter) loadValue() int64 { return c.value.Load() }
