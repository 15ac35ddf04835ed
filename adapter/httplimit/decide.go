package httplimit

import (
	"context"
	"net/http"
	"net/netip"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/clientkey"
	"github.com/weir/weir/internal/compose"
)

// Global returns a [Config.Decide] that charges every request 1 from l.
func Global(l weir.Limiter) func(*http.Request) (weir.Decision, error) {
	if compose.IsNil(l) {
		return nil // for New to report
	}
	return func(*http.Request) (weir.Decision, error) { return l.Decide(1), nil }
}

// ByKey returns a [Config.Decide] that charges each request 1 from the
// quota of its key. A key that clients choose freely, such as a header
// that nothing has verified, lets them choose a new quota too.
func ByKey[K comparable](l weir.Keyed[K], key func(*http.Request) K) func(*http.Request) (weir.Decision, error) {
	if compose.IsNil(l) || key == nil {
		return nil
	}
	return func(r *http.Request) (weir.Decision, error) { return l.Decide(key(r), 1), nil }
}

// ByRemoteKey is [ByKey] for a limiter across the network. Pass it the
// limiter's Decide method, which is called with the request's context:
//
//	httplimit.ByRemoteKey(remote.Decide, httplimit.ClientIP())
//
// An HTTP/1 server cancels that context when the client half-closes, although
// the client still reads the response. So on HTTP/1 a cancellation reaches
// decide 250 ms late, and such a client gets the same decision as any other.
func ByRemoteKey[K string | netip.Addr](
	decide func(ctx context.Context, key string, n int) (weir.Decision, error),
	key func(*http.Request) K,
) func(*http.Request) (weir.Decision, error) {
	if decide == nil || key == nil {
		return nil
	}
	return func(r *http.Request) (weir.Decision, error) {
		ctx := r.Context()
		if r.ProtoMajor == 1 && ctx.Value(http.ServerContextKey) != nil {
			var cancel context.CancelFunc
			ctx, cancel = withDelayedCancel(ctx, halfCloseGracePeriod)
			defer cancel()
		}
		return decide(ctx, clientkey.FormatKey(key(r)), 1)
	}
}

// halfCloseGracePeriod exceeds a round trip to a healthy remote limiter.
const halfCloseGracePeriod = 250 * time.Millisecond

// withDelayedCancel returns a context with parent's values and deadline, which
// is cancelled delay after parent is.
func withDelayedCancel(parent context.Context, delay time.Duration) (context.Context, context.CancelFunc) {
	ctx := context.WithoutCancel(parent)
	var cancel context.CancelFunc
	deadline, hasDeadline := parent.Deadline()
	if hasDeadline {
		ctx, cancel = context.WithDeadline(ctx, deadline)
	} else {
		ctx, cancel = context.WithCancel(ctx)
	}
	stop := context.AfterFunc(parent, func() { time.AfterFunc(delay, cancel) })
	return ctx, func() {
		stop()
		cancel()
	}
}
