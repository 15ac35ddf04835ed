package httplimit

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/compose"
)

// A Waiter blocks until the caller may proceed. Every [weir.Limiter] is one,
// and so is a leaky bucket.
type Waiter interface {
	Wait(ctx context.Context) error
}

// A Transport is an [http.RoundTripper] that waits for a limiter before each
// request, including each redirect that a client follows. Create one with
// [NewTransport] or [NewKeyedTransport]. It is safe for concurrent use.
type Transport struct {
	// MaxRetryAfter, if above 0, makes the Transport obey the Retry-After of a
	// 429 or 503 response, as seconds or a date, for at most this long. Queued
	// and new requests with the same key are held until then, and continue in
	// order at the limiter's rate. The response itself is returned, not retried.
	// Set it before the first request.
	MaxRetryAfter time.Duration

	sender interface {
		sendRequest(r *http.Request, maxRetryAfter time.Duration) (*http.Response, error)
	}
	base http.RoundTripper
}

var errNilTransportLimiter = errors.New("httplimit: the transport's limiter is nil")

// NewTransport returns a Transport that sends through base at l's rate. All its
// requests have one key. A nil base means [http.DefaultTransport].
func NewTransport(l Waiter, base http.RoundTripper) (*Transport, error) {
	if compose.IsNil(l) {
		return nil, errNilTransportLimiter
	}
	wait := func(ctx context.Context, _ struct{}) error { return l.Wait(ctx) }
	return newTransport(wait, func(*http.Request) struct{} { return struct{}{} }, base), nil
}

// NewKeyedTransport is [NewTransport] with a limit for each key, such as the
// host. A request that waits delays none with another key.
func NewKeyedTransport[K comparable](l weir.Keyed[K], key func(*http.Request) K, base http.RoundTripper) (*Transport, error) {
	if compose.IsNil(l) {
		return nil, errNilTransportLimiter
	}
	if key == nil {
		return nil, errors.New("httplimit: the transport's key function is nil")
	}
	return newTransport(l.Wait, key, base), nil
}

func newTransport[K comparable](wait func(context.Context, K) error, getKey func(*http.Request) K, base http.RoundTripper) *Transport {
	if base == nil {
		base = http.DefaultTransport
	}
	return &Transport{sender: &keyedSender[K]{wait, getKey, base, newPauseTable[K]()}, base: base}
}

// RoundTrip waits for as long as r's context allows, and then sends r. If the
// wait fails, nothing is sent and the error is the limiter's. It is
// [weir.ErrDeadline] if the limit or a Retry-After outlasts the deadline.
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	return t.sender.sendRequest(r, t.MaxRetryAfter)
}

// CloseIdleConnections lets [http.Client.CloseIdleConnections] reach the base.
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.base}).CloseIdleConnections()
}

// A keyedSender is the part of a Transport that depends on the key type.
type keyedSender[K comparable] struct {
	wait   func(context.Context, K) error
	getKey func(*http.Request) K
	base   http.RoundTripper
	pauses *pauseTable[K]
}

func (s *keyedSender[K]) sendRequest(r *http.Request, maxRetryAfter time.Duration) (*http.Response, error) {
	key := s.getKey(r)
	var err error
	if maxRetryAfter > 0 {
		err = s.pauses.waitUnpaused(r.Context(), key, s.wait)
	} else {
		err = s.wait(r.Context(), key)
	}
	if err != nil {
		if r.Body != nil {
			r.Body.Close() // a RoundTripper must, even when it fails
		}
		return nil, err
	}

	resp, err := s.base.RoundTrip(r)
	if err != nil || maxRetryAfter <= 0 {
		return resp, err
	}
	delay := parseRetryAfter(resp, maxRetryAfter)
	if delay > 0 {
		s.pauses.pauseKey(key, delay)
	}
	return resp, nil
}
