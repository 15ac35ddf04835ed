// Package slidinglog implements the sliding log, and with timestamps rounded down
// to buckets, the sliding window, as a ring buffer of prefix sums.
//
// # Layout
//
// An entry is a pair: the time at which its admissions expire, and the sum of all
// cost admitted up to and including them. Usage is the sum of the newest entry (the
// head) minus that of the newest expired one (the tail). Nothing is cleared or
// added up, and idle time costs nothing.
//
// # Protocol
//
// [ring.admit] is a ring's only admission routine. The general path, [ring.tryAcquire], gives
// it an exact bound, and the fast path of Allow a cached one. A log appends an entry by one
// 128-bit CAS on the slot after the head. A window's head is open: admissions in
// its bucket add to its sum by a 64-bit CAS, and the first in a later bucket closes
// it and then appends.
//
// To resize a ring, or to change or remove entries, a caller freezes it, copies its
// live entries, and replaces it by a pointer CAS. Any caller that finds a frozen
// ring does the same, so none waits for another.
//
// A key's only entry is stored in its table slot instead, by [Keyed.acquireInline].
//
// # Invariants
//
//  1. Sums strictly increase from the oldest entry to the head, and expiry times do
//     not decrease. So no word recurs in a slot, and there is no ABA problem.
//  2. Every write to a ring is a CAS on its guard: the head's sum if the head is open,
//     and otherwise the next slot's. Any other result ends with a check that nothing
//     has been appended. Either one detects a torn read of an entry.
//  3. A request is evaluated no earlier than the head's bucket. If the caller's own
//     timestamp is older, the head's was read during the call and serves instead.
//  4. The slot after the head has always expired, so there is always a tail.
//  5. The head and tail indices are hints, which are checked against the entries.
package slidinglog
