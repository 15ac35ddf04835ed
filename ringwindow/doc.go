// Package ringwindow counts requests in windows of time, for quotas such as
// "100 per minute".
//
// A [Fixed] window admits Count in each period of Per, and resets at each
// boundary. Its state is one word, and it can follow calendar days, weeks and
// months in a time zone; see [FixedConfig]. It can admit Count just before a
// boundary and Count again just after.
//
// A [Sliding] window divides Per into buckets, and admits Count in any that many
// consecutive buckets. The second Count is then delayed by Per less one bucket.
// It counts exactly, in 16 bytes per bucket. For a window with no bucket
// granularity, use package logring.
//
// Both admit a whole Count in one burst, and neither can refund. For a smooth
// rate with a separate burst, use package atomicbucket. [KeyedFixed] and
// [KeyedSliding] keep a window for each key.
//
// Usage is held in memory. A quota that must survive a restart belongs on Redis;
// see package redislimit.
//
// Package [weir] states the guarantees and the range that all limiters share.
package ringwindow
