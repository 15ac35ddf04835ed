// Package weir has the common types of a family of lock-free rate limiters: [Rate],
// [Decision], the [Limiter] and [Keyed] interfaces, and the combinators. The limiters
// themselves are in the packages below it:
//
//   - atomicbucket: the token bucket. Start here.
//   - ringwindow: fixed and sliding windows, for quotas such as "100 a minute".
//   - logring: the sliding log, when no interval may ever exceed the count.
//   - leaky: a queue that runs tasks at a steady rate instead of rejecting them.
//   - timerwheel: the timing wheel under that queue, usable by itself.
//   - concurrency: fixed and adaptive limits on the calls in flight.
//
// # Combinators
//
// [All] and [AllKeyed] apply several limits as one all-or-nothing decision. [AnyKey],
// [BindKey], [MapKey], [MapCost], [MapCostKeyed] and [Select] adapt a limiter's key or
// cost, or choose one for each key. [WithName], [Inspect] and [DecideEach] report each
// limit behind a combinator.
//
// # Guarantees
//
// Decisions are exact: they match the algorithm computed in fractions, to
// within 1 ns where a token's instant falls between nanoseconds. They are
// linearizable, so a failed CAS is neither a rejection nor an over-admission. They
// are lock-free: a goroutine that is suspended at any step delays no other. On amd64
// and arm64 they allocate nothing, except when a ring is created or copied, or a key
// that is compared by address is inserted. An idle limiter has no goroutine.
//
// Blocking calls are served in arrival order, and follow changes to the limiter
// immediately. One that fails or is cancelled consumes nothing.
//
// # Range
//
// Rates run from 1 per year to 2e10 per second, or 1e9 for the sliding window
// and log. The full quota must refill within 20 years, or 1 year above
// 1e9 per second. Constructors reject anything else. A limiter stays
// correct for 10 years, and for 100 at rates up to 1e6 per second; after its
// lifetime a limiter stops refilling rather than wrap.
//
// # Testing
//
// A limiter built inside a [testing/synctest] bubble follows the bubble's
// time. Elsewhere, set a Config's [Clock].
package weir
