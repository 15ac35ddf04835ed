// Package combiner lets many producers feed a structure that has one consumer at
// a time, without blocking and without a resident goroutine. The timing wheel
// and the leaky bucket's queue are built on it.
//
// A producer enqueues its work with [Push]. Unless [Combiner.IsWakeupScheduled]
// reports that a pass will begin in time, it then calls [Combiner.RequestPass].
// The goroutine that holds the combiner lock runs passes: each publishes the next
// wakeup time and drains the queue. No producer waits for it, or for another
// producer.
//
// No wakeup is lost, because each side writes before it reads. A producer pushes
// and then loads the wakeup time; a pass stores the wakeup time and then loads
// the queue. Whichever comes second observes the other's write.
package combiner
