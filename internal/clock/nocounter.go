//go:build (!amd64 && !arm64) || purego

package clock

import "time"

func isCounterUsable() bool { return false }

func readTime(s *source) time.Duration { return s.read() }

// Without a counter every Source has a read function, and nothing calls these.

func readCounter() uint64                                   { return 0 }
func readCounterOrdered() uint64                            { return 0 }
func convertCount(*syncPoint, uint64) (time.Duration, bool) { return 0, false }
