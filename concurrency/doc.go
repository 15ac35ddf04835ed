// Package concurrency limits the number of calls in flight. A rate limit protects a
// backend only if its capacity is known and its requests cost the same; a concurrency
// limit admits fewer requests by itself when they become slower.
//
//   - [Limiter] has a fixed limit.
//   - [Keyed] has a fixed limit for each key.
//   - [Adaptive] finds the limit from latency.
//
// Each grants a [Permit], which the caller must release.
//
// # Guarantees
//
// The permits held never exceed the limit in force when the latest was granted.
// Lowering the limit revokes none. Waiters are served in arrival order, TryAcquire
// does not overtake them, and one that fails holds no permit. TryAcquire is
// lock-free, and so is Release when there is no waiter. On amd64 and arm64 neither
// allocates, except to insert a key that is compared by address. No limiter has a
// goroutine.
package concurrency
