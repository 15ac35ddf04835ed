package weir

import (
	"context"
	"math"
	"time"
)

// A Limiter decides whether a request may proceed. Every request has a cost, and is
// admitted whole or not at all. A cost of 0 is always admitted. A negative cost, or
// one above the limiter's quota, never is. A rejection acquires nothing.
//
// All methods are safe for concurrent use, and all but Wait and WaitN are
// lock-free.
type Limiter interface {
	// Allow is AllowN(1).
	Allow() bool
	// AllowN acquires n if it is available now, and reports whether it did.
	AllowN(n int) bool
	// Decide is AllowN with the details.
	Decide(n int) Decision
	// Peek returns the Allowed and RetryAfter that Decide would, but acquires
	// nothing: Remaining and ResetAfter describe the limiter's current state.
	Peek(n int) Decision
	// Wait is WaitN(ctx, 1).
	Wait(ctx context.Context) error
	// WaitN blocks until it has acquired n. Waiters are served in arrival order.
	// It fails immediately with ErrCost if n can never be admitted, and with
	// ErrDeadline if the delay is known to exceed ctx's deadline; only a token
	// bucket counts the waiters ahead. Otherwise it fails when ctx is done. A
	// wait that fails acquires nothing, and the waiters behind it move up.
	WaitN(ctx context.Context, n int) error
}

// Keyed is a [Limiter] with a separate quota for each key.
//
// Keys are equal as they are in a map. The keyed limiters of this module identify a
// key by a randomly seeded 64-bit hash, and retain it only if it is compared by
// address, as a pointer is. A key is live while it has usage. Its slot is then reused,
// with no sweeper to run or close.
//
// Each is built with a maxKeys, up to 2^28 (2^24 on 32-bit systems), that bounds
// its memory. With that many live keys or fewer, every key is exact, except with a
// probability under 1e-9 per new key. Past it, a new key whose group of slots is full
// evicts the one with the least usage there, and the group's later new keys start with that
// usage, until it has drained. So no key exceeds its limit, but one may be rejected
// early. The limiter's Overflows method counts the calls affected; if it increases, raise maxKeys.
type Keyed[K comparable] interface {
	Allow(key K) bool
	AllowN(key K, n int) bool
	Decide(key K, n int) Decision
	Peek(key K, n int) Decision
	Wait(ctx context.Context, key K) error
	WaitN(ctx context.Context, key K, n int) error
}

// A Decision is a limiter's result for one request.
type Decision struct {
	// Allowed reports whether the request was admitted.
	Allowed bool
	// Remaining is the largest cost that would be admitted right after this call.
	Remaining int
	// RetryAfter is 0 if the request was admitted. Otherwise it is how long the same
	// request must wait, absent other traffic, or Never.
	RetryAfter time.Duration
	// ResetAfter is how long until the full quota is available.
	ResetAfter time.Duration
}

// Never is the RetryAfter of a cost that can never be admitted.
const Never = time.Duration(math.MaxInt64)

// A Clock reads monotonic time from any origin, and must be safe for
// concurrent use. A timestamp that goes backwards never creates quota.
//
// A nil Clock in a Config selects the built-in clock, which is the fastest and
// follows a [testing/synctest] bubble by itself. A Clock drives decisions
// only: Wait always sleeps on Go's timers.
type Clock func() time.Duration
