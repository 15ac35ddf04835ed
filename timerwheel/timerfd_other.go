//go:build !linux

package timerwheel

import "time"

// A kernelTimer does nothing on this system, so only the runtime timer is used.
type kernelTimer struct{}

func (*kernelTimer) set(time.Duration, func()) {}
func (*kernelTimer) release()                  {}
