// Package httplimit puts rate limits on an HTTP server or client.
//
//   - [New] is middleware that rejects requests over a limit.
//   - [Smooth] is middleware that queues them instead.
//   - [LimitConcurrency] is middleware that limits the requests in flight.
//   - [NewTransport] and [NewKeyedTransport] pace a client's own requests.
//
// The middleware passes the handler the server's own [http.ResponseWriter] and
// [http.Request], so flushing, hijacking and [http.ResponseController] work as
// they do without it.
//
// # Choosing the limit
//
// [Config.Limiter] is a limiter whose key is the request. [weir.MapKey] makes
// one from any keyed limiter and a key function, usually [ClientIP] or
// [NewClientIP]. Put several limits in one [weir.AllKeyed], so that a request
// that one rejects consumes none of the others; stacked middleware would charge
// the outer limits.
//
// [Config.Decide] is the alternative, for a decision that can fail.
// [ByRemoteKey] makes one from a limiter across the network, and [Global] and
// [ByKey] from a local one.
//
// # Responses
//
// A rejected request gets status 429 and Retry-After, in seconds rounded up. If
// no wait would help, Retry-After is omitted. An error from Decide gets status
// 503, and its text is not sent.
//
// Admitted and rejected requests carry the headers of
// draft-ietf-httpapi-ratelimit-headers-10, with an item for each limit:
//
//	RateLimit-Policy: "second";q=5;w=1, "day";q=1000;w=86400
//	RateLimit: "second";r=0;t=1, "day";r=995
//
// The policy is q requests in w seconds, r more would pass now, and there is
// more quota in t seconds. For a token bucket, q is its Burst and w the time to
// refill it; both are scaled up if that makes w a whole number. r never exceeds
// q. A [weir.Decision] that admits tells only when the whole quota is available
// again, so a limit that admitted has t only if that is within a second.
//
// A name's bytes outside printable ASCII are percent-encoded, and a repeated
// name gets a suffix, as in "default-2". Stacked middleware each add their
// items to these lists, so give each its own [Config.Name].
package httplimit
