package httplimit

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/weir/weir"
)

// New returns middleware that serves the requests that cfg's limit admits and
// rejects the rest. All the handlers that it wraps share the limit.
func New(cfg Config) (func(http.Handler) http.Handler, error) {
	err := cfg.Validate()
	if err != nil {
		return nil, err
	}
	m := &middleware{
		Config:        cfg,
		defaultPolicy: weir.Policy{Name: cmp.Or(cfg.Name, "default"), Rate: cfg.Rate, Quota: cfg.Rate.Count},
		scratchPool:   sync.Pool{New: func() any { return new(scratch) }},
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if isSkipped(m.Skip, r) || m.admitRequest(w, r) {
				next.ServeHTTP(w, r)
			}
		})
	}, nil
}

func isSkipped(skip func(*http.Request) bool, r *http.Request) bool {
	return skip != nil && skip(r)
}

type middleware struct {
	Config
	defaultPolicy weir.Policy
	scratchPool   sync.Pool // of *scratch
}

// A scratch is reused across requests, so its policies are formatted again only
// when a request's limits differ from the previous one's.
type scratch struct {
	results  []weir.PolicyDecision // one for each limit
	policies policyList
	arena    headerArena
}

// admitRequest reports whether r should be served, and answers it if not.
func (m *middleware) admitRequest(w http.ResponseWriter, r *http.Request) bool {
	s := m.scratchPool.Get().(*scratch)
	defer m.scratchPool.Put(s)
	d, err := m.decideRequest(r, s)
	if err == nil && !d.Allowed && len(s.results) > 0 && (m.Observe != nil || m.Refuse != nil) {
		r = withRejectingPolicy(r, s.results[findStrictest(s.results)].Policy)
	}
	if m.Observe != nil {
		m.Observe(r, d, err)
	}
	switch {
	case m.DryRun, err != nil && m.FailOpen && !isCausedByRequest(r.Context(), err):
		return true
	case err != nil:
		writeUnavailable(w)
		return false
	}

	resp := newResponse(w, &s.arena)
	m.setLimitHeaders(&resp, s)
	if !d.Allowed {
		resp.writeRejection(r, d, m.Refuse)
	}
	return d.Allowed
}

// decideRequest also stores each limit's own result in s.results.
func (m *middleware) decideRequest(r *http.Request, s *scratch) (d weir.Decision, err error) {
	if m.Decide == nil {
		d, s.results = weir.DecideEach(s.results[:0], m.Limiter, r, 1)
		return d, nil
	}
	d, err = m.Decide(r)
	s.results = append(s.results[:0], weir.PolicyDecision{Policy: m.defaultPolicy, Decision: d})
	return d, err
}

func (m *middleware) setLimitHeaders(resp *response, s *scratch) {
	if len(s.results) == 0 {
		return
	}
	s.policies.update(s.results, &m.defaultPolicy, &s.arena)
	resp.addRateLimitHeaders(&s.policies, s.results)
	if !m.XRateLimit {
		return
	}
	i := findStrictest(s.results)
	if s.policies.items[i].hasRate {
		resp.setXHeaders(s.policies.items[i].quota, s.results[i].Decision)
	}
}

// isCausedByRequest reports whether ctx, rather than an outage, may explain err.
// A socket can time out on the deadline before ctx's own timer has fired.
func isCausedByRequest(ctx context.Context, err error) bool {
	deadline, hasDeadline := ctx.Deadline()
	return ctx.Err() != nil || hasDeadline && (time.Until(deadline) <= 0 || errors.Is(err, weir.ErrDeadline))
}

type rejectingPolicyKey struct{}

func withRejectingPolicy(r *http.Request, policy weir.Policy) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), rejectingPolicyKey{}, policy))
}

// GetRejectingPolicy returns the limit that rejected r, which must be the
// request passed to [Config.Refuse] or [Config.Observe]. Of several it returns
// the one with the longest RetryAfter. It reports false if r was not rejected.
func GetRejectingPolicy(r *http.Request) (weir.Policy, bool) {
	policy, isRejected := r.Context().Value(rejectingPolicyKey{}).(weir.Policy)
	return policy, isRejected
}
