// Package atomicbucket is the token bucket: the limiter to pick unless you need
// what another one promises.
//
// A bucket starts with Burst tokens and refills continuously at Rate, up to
// Burst. A request of cost n passes if the bucket holds n tokens. In any interval T
// it therefore admits at most Burst + Rate*T. With the default Burst that can
// be twice Rate.Count in the first period after idling; if no period may exceed
// Count, use package logring.
//
// # Which type
//
//   - [Bucket] is exact. Its state is one word, and a decision is one clock
//     read and at most one CAS.
//   - [Keyed] is a Bucket for each client, at 48 bytes a key.
//   - [Sharded] gives up a little exactness so that many cores can share one
//     limit without contending for a cache line.
//
// # Which method
//
//   - Drop or reject what is over the limit: Allow, AllowN, or Decide to learn
//     when to retry.
//   - Slow down instead: Wait and WaitN, or [Bucket.Reserve] to do your own sleeping.
//   - Acquire for a batch with one clock read: [Bucket.AllowUpTo].
//   - Learn the cost only afterwards: acquire an estimate, then Charge or Refund
//     the difference.
//   - Obey an upstream Retry-After: [Bucket.Pause].
//
// Package [weir] states the guarantees and the range that all limiters share.
package atomicbucket
