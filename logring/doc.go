// Package logring is the sliding log: the one limiter under which no interval of
// Per, wherever it starts, holds more than the limit.
//
// A request of cost n at time t passes if the cost admitted in (t-Per, t], plus
// n, is at most Count. The log records each admission to the nanosecond, so
// there is no boundary to burst across. Pick it to stay within somebody else's
// hard quota, or for small limits such as login attempts.
//
// Its cost is memory: 16 bytes for each unit of Count, allocated immediately, with
// Count at most 2^24. For large counts or byte costs, a sliding window from
// package ringwindow comes close in a few hundred bytes. [Keyed] allocates entries
// only as a key uses them. A decision takes constant time, or at worst the logarithm
// of Count, unless it has to copy a ring.
//
// Package [weir] states the guarantees and the range that all limiters share.
package logring
