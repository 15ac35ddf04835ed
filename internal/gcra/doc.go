// Package gcra implements the generic cell rate algorithm, whose whole state is
// one word. The token bucket and the fixed window use it.
//
// The word is the theoretical arrival time (TAT): the virtual time at which all
// admitted cost will have drained. A request conforms if
//
//	max(tat, virtualTime) + cost - virtualTime <= burstOffset
//
// A bucket's virtual time is proportional to the clock. A window's is
// proportional to the end of the current window, so all usage drains at each
// boundary. Time alone never changes the word, so a rejection writes nothing.
//
// [Params] is the immutable configuration, [State] has one pure transition per
// operation, and [Limiter] and [Keyed] apply transitions by CAS. Each of the two
// has one general path, update, and one fast path, acquire.
//
// # Invariants
//
//  1. A caller loads the word before it reads the clock, so the timestamp is not
//     older than the TAT that it evaluates, however long the caller is suspended.
//     The CPU's counter can break this by up to clock.MaxSkew; see State.mayBeSkewed.
//  2. A caller loads the generation before the word, and checks after the clock
//     read that it is still current; see [generation].
//  3. A CAS fails only because another caller's succeeded.
package gcra
