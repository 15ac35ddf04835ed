// Package iolimit limits the bandwidth of a byte stream: a [Reader], a
// [Writer], a connection ([NewConn]) or all those of a listener
// ([NewListener]). Each byte costs 1, so weir.PerSecond(1_000_000) is 1 MB/s.
// Streams that are given the same limiter share its rate.
//
// A buffer may be any size, however small the burst. One that cannot pass
// immediately is split into chunks of at most about 50 ms of the rate, so a
// slow stream makes steady progress. Do not wrap a stream whose reads and
// writes are messages, such as UDP.
//
// The token bucket suits streams best. Its Burst passes immediately at the
// start, and absorbs late wake-ups: give it 10 ms of the rate or more, or the
// stream will run below the rate.
//
// The context of a Reader or Writer ends a wait for the limiter. It cannot
// interrupt the underlying stream; use that stream's deadline or Close.
package iolimit
