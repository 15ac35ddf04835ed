package httplimit

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/weir/weir/concurrency"
	"github.com/weir/weir/internal/compose"
)

// ConcurrencyConfig describes the middleware that [LimitConcurrency] builds. It needs
// either Limiter or Select.
type ConcurrencyConfig struct {
	// Limiter grants the permit of every request.
	Limiter concurrency.Acquirer
	// Select returns a request's limiter, for example from [concurrency.Keyed.BindKey].
	// A nil result rejects the request; use Skip to exempt one.
	Select func(*http.Request) concurrency.Acquirer
	// MaxWait is how long a request may wait for a permit, queued as by [Smooth]. By
	// default it does not wait.
	MaxWait time.Duration
	// Skip is as [Config.Skip]. Exempt streams and long polls from an adaptive limit.
	Skip func(*http.Request) bool
	// Refuse, if set, writes the status and body for a request that gets no permit,
	// instead of the plain-text 503. Retry-After is already set.
	Refuse http.HandlerFunc
}

// Validate returns the error that [LimitConcurrency] would return for cfg.
func (cfg ConcurrencyConfig) Validate() error {
	switch {
	case compose.IsNil(cfg.Limiter) == (cfg.Select == nil):
		return errors.New("httplimit: exactly one of Limiter and Select must be set")
	case cfg.MaxWait < 0:
		return fmt.Errorf("httplimit: MaxWait %v: must not be negative", cfg.MaxWait)
	}
	return nil
}

// LimitConcurrency returns middleware that holds a permit until the handler returns or
// panics. A request that gets none has status 503, and "Retry-After: 1".
//
// A request whose context is past its deadline when the handler returns is reported by
// [concurrency.Permit.Drop]. So put [http.TimeoutHandler] outside this middleware.
func LimitConcurrency(cfg ConcurrencyConfig) (func(http.Handler) http.Handler, error) {
	err := cfg.Validate()
	if err != nil {
		return nil, err
	}
	if cfg.Select == nil {
		cfg.Select = func(*http.Request) concurrency.Acquirer { return cfg.Limiter }
	}
	if cfg.Refuse == nil {
		cfg.Refuse = func(w http.ResponseWriter, _ *http.Request) { writeUnavailable(w) }
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if isSkipped(cfg.Skip, r) {
				next.ServeHTTP(w, r)
				return
			}
			limiter := cfg.Select(r)
			if compose.IsNil(limiter) {
				cfg.refuse(w, r)
				return
			}
			permit, ok := limiter.TryAcquire()
			if ok {
				serveWithPermit(next, w, r, permit)
			} else {
				cfg.serveQueued(next, w, r, limiter)
			}
		})
	}, nil
}

// serveQueued serves a request that found no free permit.
func (cfg *ConcurrencyConfig) serveQueued(next http.Handler, w http.ResponseWriter, r *http.Request, limiter concurrency.Acquirer) {
	queued := queuedRequest{writer: w, request: r, maxWait: cfg.MaxWait}
	defer queued.restoreBody()
	if cfg.MaxWait > 0 {
		var permit concurrency.Permit
		err := queued.waitFor(func(ctx context.Context) (err error) {
			permit, err = limiter.Acquire(ctx)
			return err
		})
		if err == nil {
			serveWithPermit(next, w, r, permit)
			return
		}
		permit.Release() // the request may have ended just as it was granted
	}
	queued.respondBeforeBody()
	cfg.refuse(w, r)
}

func (cfg *ConcurrencyConfig) refuse(w http.ResponseWriter, r *http.Request) {
	w.Header().Set(headerRetryAfter, "1")
	cfg.Refuse(w, r)
}

func serveWithPermit(next http.Handler, w http.ResponseWriter, r *http.Request, permit concurrency.Permit) {
	defer permit.Release()
	next.ServeHTTP(w, r)
	if errors.Is(r.Context().Err(), context.DeadlineExceeded) {
		permit.Drop()
	}
}
