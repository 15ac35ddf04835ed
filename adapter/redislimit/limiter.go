package redislimit

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir"
)

// An algorithm is the client's half of a script.
type algorithm interface {
	// getLimitArg returns the script's first argument.
	getLimitArg() any
	// updateLimitArg returns the first argument that is valid at the Unix microsecond serverTime.
	updateLimitArg(serverTime int64) any
	// computeDelay returns the time until the remaining quota grows from remaining to
	// required, with no other traffic. Costs acquired since r are deducted from remaining.
	computeDelay(r reply, remaining, required int64) time.Duration
}

// params is a validated config of either algorithm.
type params struct {
	keys      keyEncoder
	rate      weir.Rate
	quota     int
	algorithm algorithm
	script    script
	timeout   time.Duration
	fallback  weir.Keyed[string]
	onOutage  func(error)
}

// A limiter sends every operation to the server.
type limiter struct {
	params
	router  *router
	waiters waitQueues
}

func newLimiter(client redis.UniversalClient, p params) (*limiter, error) {
	switch {
	case client == nil || isNilPointer(client):
		return nil, wrapConfigError(newFieldError("client", "nil", "a go-redis client"))
	case p.rate.Count == 0:
		p.quota = 0
	case p.rate == weir.Unlimited:
		p.quota = math.MaxInt
	}
	return &limiter{params: p, router: newRouter(client, p)}, nil
}

// A mode selects whether an admitted cost is acquired.
type mode bool

const (
	modeAcquire mode = true
	modePeek    mode = false
)

func (l *limiter) decideCost(ctx context.Context, key string, n int, m mode) (weir.Decision, error) {
	d, result := l.decideRemote(ctx, key, n, m)
	return d, result.err
}

// decideRemote also returns the key's state after the decision. That has no reply
// if the server did not decide.
func (l *limiter) decideRemote(ctx context.Context, key string, n int, m mode) (weir.Decision, callResult) {
	if ctx.Err() != nil {
		return weir.Decision{}, callResult{err: ctx.Err()}
	}
	if !isFiniteRate(l.rate) {
		return l.evaluateCost(callResult{remaining: int64(l.quota)}, n), callResult{}
	}
	r := request{ctx: ctx, key: l.keys.encodeKey(key)}
	if m == modeAcquire && l.isValidCost(n) {
		r.cost = n
	}
	canDecideLocally := l.fallback != nil || l.isStateIndependent(n)
	result := l.sendRequest(r, canDecideLocally)
	switch {
	case result.err == nil:
	case canDecideLocally && errors.Is(result.err, ErrUnavailable):
		d, err := l.decideLocally(key, n, m)
		return d, callResult{err: err}
	default:
		return weir.Decision{}, result
	}
	d := l.evaluateCost(result, n)
	if d.Allowed {
		result.remaining -= int64(r.cost)
		d.Remaining -= r.cost
	}
	d.ResetAfter = l.computeDelay(result, int64(l.quota))
	return d, result
}

// sendRequest returns r's result. With failFast, it does not wait for a server that is down.
func (l *limiter) sendRequest(r request, failFast bool) callResult {
	b := l.router.findBatcher(r.key)
	if failFast && b.isDown.Load() {
		b.startProbe(r.key)
		return callResult{err: errOutage}
	}
	return b.executeRequest(r)
}

// updateUsage applies operation to key, and reschedules this node's waiters for it.
// With failFast, it does not wait for a server that is down.
func (l *limiter) updateUsage(ctx context.Context, key string, failFast bool, operation ...any) error {
	if ctx.Err() != nil || !isFiniteRate(l.rate) {
		return ctx.Err()
	}
	r := request{ctx: ctx, key: l.keys.encodeKey(key), operation: operation}
	err := l.sendRequest(r, failFast).err
	l.waiters.rescheduleKey(r.key)
	return err
}

// resetKey applies operation, which clears key's usage, and resets key in the Fallback.
func (l *limiter) resetKey(ctx context.Context, key string, operation ...any) error {
	fallback, canReset := l.fallback.(interface{ Reset(key string) })
	if canReset && ctx.Err() == nil {
		fallback.Reset(key)
	}
	return l.updateUsage(ctx, key, false, operation...)
}

func (l *limiter) computeDelay(result callResult, required int64) time.Duration {
	if required <= result.remaining {
		return 0
	}
	return l.algorithm.computeDelay(result.reply, result.remaining, required)
}

// isValidCost reports whether n can ever be admitted.
func (l *limiter) isValidCost(n int) bool { return n >= 0 && n <= l.quota }

// isStateIndependent reports whether n is admitted, or rejected, whatever the usage.
func (l *limiter) isStateIndependent(n int) bool { return n == 0 || !l.isValidCost(n) }

// evaluateCost returns the decision for n, without ResetAfter, and acquires nothing.
func (l *limiter) evaluateCost(result callResult, n int) weir.Decision {
	d := weir.Decision{Remaining: int(max(0, result.remaining))}
	switch {
	case !l.isValidCost(n):
		d.RetryAfter = weir.Never
	case n > d.Remaining:
		d.RetryAfter = l.computeDelay(result, int64(n))
	default:
		d.Allowed = true
	}
	return d
}

// decideLocally decides during an outage. The shared limit still determines which
// costs are valid, whatever the capacity of the Fallback.
func (l *limiter) decideLocally(key string, n int, m mode) (weir.Decision, error) {
	var d weir.Decision
	switch {
	case l.isStateIndependent(n):
		if l.fallback != nil {
			d = l.fallback.Peek(key, 0)
		}
		shared := l.evaluateCost(callResult{}, n)
		d.Allowed, d.RetryAfter = shared.Allowed, shared.RetryAfter
		return d, nil
	case m == modePeek:
		d = l.fallback.Peek(key, n)
	default:
		d = l.fallback.Decide(key, n)
	}
	if d.RetryAfter == weir.Never {
		return weir.Decision{}, errFallbackCost
	}
	return d, nil
}
