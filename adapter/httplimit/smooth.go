package httplimit

import (
	"errors"
	"net/http"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/leaky"
)

// SmoothConfig describes the middleware that [Smooth] builds.
type SmoothConfig struct {
	// Bucket is the queue, in which each request has a load of 1. Required.
	Bucket *leaky.Bucket
	// Skip is as [Config.Skip].
	Skip func(*http.Request) bool
	// Refuse, if set, writes the status and body for a request that finds the
	// queue full, instead of the plain-text 429. Retry-After is already set.
	Refuse func(http.ResponseWriter, *http.Request, weir.Decision)
	// Observe is as [Config.Observe], and is called when the wait is over. The
	// Decision has only Allowed and RetryAfter, and [GetRejectingPolicy] reports false.
	Observe func(*http.Request, weir.Decision, error)
}

// Validate returns the error that [Smooth] would return for cfg.
func (cfg SmoothConfig) Validate() error {
	if cfg.Bucket == nil {
		return errors.New("httplimit: Bucket is nil")
	}
	return nil
}

// Smooth returns middleware that queues each request in a leaky bucket, so that
// a burst reaches the handler at the bucket's rate.
//
// A full queue gets status 429, with the time for one request to drain as its
// Retry-After, and the body is not read. A closed bucket, or a request whose
// context ends or would end while it is queued, gets 503.
//
// Time in the queue does not count against the server's WriteTimeout, nor
// against its ReadTimeout for a body that is waiting to be read: they start
// again when the wait ends. If outer middleware hides the deadlines from
// [http.ResponseController], WriteTimeout limits the wait instead.
//
// A client that disconnects while queued does not reach the handler, and later
// requests move up. Over HTTP/1 the server detects that only after the body, so
// a queued request's body of up to 256 KiB is read into memory. One that is
// longer, of unknown length or awaiting "100 Continue" is left to the handler,
// which may then be called for a client that has disconnected.
//
// Over HTTP/2, queued uploads occupy their connection's flow-control window. If
// clients send several large ones on a connection, set the server's
// MaxReceiveBufferPerStream well below its MaxReceiveBufferPerConnection.
func Smooth(cfg SmoothConfig) (func(http.Handler) http.Handler, error) {
	err := cfg.Validate()
	if err != nil {
		return nil, err
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if isSkipped(cfg.Skip, r) {
				next.ServeHTTP(w, r)
				return
			}
			queued := queuedRequest{writer: w, request: r}
			defer queued.restoreBody()
			d, err := cfg.toDecision(queued.waitFor(cfg.Bucket.Wait))
			if cfg.Observe != nil {
				cfg.Observe(r, d, err)
			}
			switch {
			case err != nil:
				writeUnavailable(w)
			case d.Allowed:
				next.ServeHTTP(w, r)
			default:
				queued.respondBeforeBody()
				resp := newResponse(w, new(headerArena))
				resp.writeRejection(r, d, cfg.Refuse)
			}
		})
	}, nil
}

// toDecision separates a rejection from the other ways that a wait can fail.
func (cfg SmoothConfig) toDecision(waitErr error) (weir.Decision, error) {
	if errors.Is(waitErr, weir.ErrFull) || errors.Is(waitErr, weir.ErrCost) {
		return weir.Decision{RetryAfter: computeDrainInterval(cfg.Bucket.Config().Rate)}, nil
	}
	return weir.Decision{Allowed: waitErr == nil}, waitErr
}

// computeDrainInterval returns the time in which a load of 1 drains, rounded up.
func computeDrainInterval(rate weir.Rate) time.Duration {
	if rate.Count == 0 {
		return weir.Never
	}
	return (rate.Per-1)/time.Duration(rate.Count) + 1
}
