// Package rate implements weir.Rate and its text format for the internal
// packages, which cannot import the root package.
package rate

import (
	"math"
	"time"
)

// Day, Week and Month are weir.Day, weir.Week and weir.Month.
const (
	Day   = 24 * time.Hour
	Week  = 7 * Day
	Month = 2_629_746 * time.Second
)

// A Rate has the fields of weir.Rate, and converts to it at no cost.
type Rate struct {
	Count int
	Per   time.Duration
}

// Unlimited is weir.Unlimited.
var Unlimited = Rate{Count: math.MaxInt, Per: 1}
