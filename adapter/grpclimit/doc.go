// Package grpclimit puts rate limits on a gRPC server. [New] returns an
// [Interceptor] for its unary and streaming calls. [LimitConcurrency] limits the
// calls in flight instead.
//
// # Choosing the limit
//
// [Config.Decide] evaluates each call. [Global] makes one from a limiter that
// all calls share, [ByKey] from a keyed limiter, and [ByRemoteKey] from one
// across the network. [Method], [PeerIP] and [Metadata] are the usual keys.
// [Config.Cost] gives calls different costs, and [Config.Skip] exempts some.
//
// # Rejections
//
// A rejected call fails with [codes.ResourceExhausted]. The delay is sent twice:
// as an [errdetails.RetryInfo] for applications, and in the trailer
// grpc-retry-pushback-ms, which a client obeys by itself if its retry policy
// lists RESOURCE_EXHAUSTED. The trailer forbids the retry if the delay outlasts
// the call's deadline, or if no delay would help; then there is no RetryInfo.
//
// Clients do not retry a call once they have its headers, so chain the limit
// before any interceptor that sets them. When [Config.PerMessage] rejects a
// message, headers are sent so that the stream is not replayed.
//
// An error from Decide fails the call with [codes.Unavailable], and its text is
// not sent.
package grpclimit
