// Package leaky is a leaky bucket: a bounded FIFO queue that starts tasks at a
// steady rate, however they arrive.
//
// # Model
//
// Each task adds its load to a bucket, which drains continuously at [Config.Rate].
// A task is accepted if the load not yet drained, plus its own, is at most
// [Config.Capacity]. It starts when the load ahead of it has drained, so idle time
// allows no burst.
//
// [Bucket.Submit] queues a function or fails immediately. [Bucket.SubmitWait] blocks
// until the load fits instead. With [Bucket.Wait] the caller itself is the task.
//
// # Guarantees
//
// Admissions and start times are exact to the nanosecond, and a task never starts
// early by Go's monotonic clock. An accepted task has exactly one outcome: it runs
// once, or [Ticket.Cancel] reports true, or it is dropped by an expired
// [Bucket.Shutdown] or by closing the wheel.
//
// A cancelled task consumes nothing, at any queue position, and the tasks behind it
// move up. [Bucket.Reconfigure] reschedules the queue immediately.
//
// A late wakeup does not lower the rate, but catch-up is limited to 50 ms. After a
// longer stall, such as a slow Serial task or a suspended process, the schedule
// shifts: any interval T starts at most one task's load plus Rate × (T + 50 ms).
//
// The queue is bounded even in a stall, because the load of a task that is more
// than a wheel's tick late counts as not drained. A load of 0, and any load at
// [weir.Unlimited], is accepted only while fewer than Capacity tasks are queued.
// Concurrent calls may each pass these two checks before the others are counted.
//
// Submit, Cancel and Len are lock-free, and a repeated rejection writes nothing.
//
// Tasks run as the wheel's functions do: by default one that blocks delays no
// other, and one that panics ends the program. On an inline wheel they run on the
// wheel's goroutine, where they must not wait for a bucket of that wheel.
// [Config.Serial] runs them one at a time instead.
//
// A bucket built inside a [testing/synctest] bubble follows the bubble's time,
// and by default has its own wheel. One built outside must stay outside.
//
// # Cost
//
// A queued task takes 32 bytes. A long queue allocates tasks in blocks of 512 bytes,
// which one queued task or Ticket retains. A bucket takes under 400 bytes, has no
// goroutine, and has one timer on its wheel while tasks are queued, so it need not
// be closed.
//
// # When to use something else
//
// To reject excess work rather than delay it, or to allow bursts, use package
// atomicbucket, which is faster and allocates nothing.
package leaky
