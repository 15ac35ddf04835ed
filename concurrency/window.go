package concurrency

import (
	"math"
	"time"
)

const (
	// A window has minSampleCount calls, plus samplesPerPermit for each permit in use. The
	// second keeps it long enough to include most of its slow calls.
	minSampleCount   = 50
	samplesPerPermit = 10
	// A window ends early when its drops reach 1/dropDivisor of its size.
	dropDivisor = 10
	// Windows start at least this far apart, so that most very short calls are not timed.
	minWindowInterval = time.Millisecond
	// latencyOffset is added to each latency, so that scheduling noise in very short
	// calls is not taken for queueing.
	latencyOffset = 50 * time.Microsecond
)

// A sample is one finished call.
type sample struct {
	start, end time.Duration
	inFlight   int // at its end, itself included
	isDropped  bool
}

// A window summarizes the calls that have started and finished under one limit.
type window struct {
	start                              time.Duration
	successCount, dropCount, peakUsage int64
	logSum, logSquareSum               float64 // of the latencies of the successes
}

// add records s, and reports whether the window is complete.
func (w *window) add(s sample) bool {
	if s.start < w.start {
		return false
	}
	w.peakUsage = max(w.peakUsage, int64(s.inFlight))
	if s.isDropped {
		w.dropCount++
		return w.hasExcessDrops()
	}
	logLatency := math.Log(float64(max(s.end-s.start, 0) + latencyOffset))
	w.successCount++
	w.logSum += logLatency
	w.logSquareSum += logLatency * logLatency
	return w.successCount+w.dropCount >= w.computeSize()
}

func (w *window) computeSize() int64 { return minSampleCount + samplesPerPermit*w.peakUsage }

func (w *window) hasExcessDrops() bool { return w.dropCount*dropDivisor >= w.computeSize() }

// computeLogLatency returns the mean logarithm of the latencies, and its standard error.
func (w *window) computeLogLatency() (mean, standardError float64) {
	count := float64(w.successCount)
	mean = w.logSum / count
	return mean, math.Sqrt(max(w.logSquareSum/count-mean*mean, 0) / count)
}
