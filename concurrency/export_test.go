package concurrency

import (
	"math"
	"time"
)

// GetBaseline returns the estimate of the unloaded latency.
func (a *Adaptive) GetBaseline() time.Duration {
	return time.Duration(math.Exp(a.controller.logBaseline))
}
