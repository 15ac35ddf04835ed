// Package timerwheel runs functions after a delay, as [time.AfterFunc] does,
// for programs that keep very many timers or need short ones on time.
//
// # Model
//
// Starting, stopping or resetting a timer changes one word in it and pushes it on
// a queue. A driver moves the queued timers into a hierarchical timing wheel,
// fires those that are due, and sets a wakeup for the next deadline. There is no
// periodic tick: a wheel uses no CPU between deadlines, and about 10 ms after its
// last timer it holds no goroutine and no file descriptor, so it need not be closed.
//
// # Guarantees
//
// A timer never fires early by Go's monotonic clock, and the wheel delays it by
// at most a [Config.Tick], plus the time that the driver needs to reach it. That
// time does not grow with the number of timers that are due later. Each arming has
// exactly one outcome: the function runs once, or Stop or Reset reports true, or
// [Wheel.Close] drops it.
//
// AfterFunc, Stop and Reset are lock-free: they finish while any other goroutine is
// suspended, the driver included. A goroutine that is suspended inside one of them
// can delay the firing of that timer, and of no other.
//
// By default a function that blocks delays no other, and one that panics ends
// the program. Functions that are due together may run one after another on
// one goroutine, so each must undo any [runtime.LockOSThread] before returning.
// With [Config.Inline], a function that blocks delays its own wheel only.
//
// A wheel created inside a [testing/synctest] bubble follows the bubble's time.
// Like a [time.Timer], it must be used only on that side of the bubble.
//
// # Cost
//
// Each call takes constant time, and only AfterFunc allocates. A pending timer
// takes about 60 bytes, and the wheel releases a stopped one in about 10 ms. On
// Linux, all wheels that are in use share one timerfd and one goroutine, which wake
// them within microseconds. Elsewhere a wheel is as punctual as Go's timers.
//
// # When to use something else
//
// For a few timers that can be a millisecond late, use package time. A wheel has
// one driver, so it fires no more timers than one core can; beyond that, use
// several wheels. To run tasks at a steady rate, use package leaky.
package timerwheel
