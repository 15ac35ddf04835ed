package grpclimit

import (
	"context"
	"net/netip"
	"reflect"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/clientkey"
)

// Global returns a [Config.Decide] that acquires every call's cost from l.
func Global(l weir.Limiter) func(context.Context, string) (weir.Decision, error) {
	if isNil(l) {
		return nil // for New to report
	}
	return func(ctx context.Context, _ string) (weir.Decision, error) { return l.Decide(GetCost(ctx)), nil }
}

// ByKey returns a [Config.Decide] that acquires each call's cost from the quota
// of its key.
func ByKey[K comparable](l weir.Keyed[K], key func(ctx context.Context, method string) K) func(context.Context, string) (weir.Decision, error) {
	if isNil(l) || key == nil {
		return nil
	}
	return func(ctx context.Context, method string) (weir.Decision, error) {
		return l.Decide(key(ctx, method), GetCost(ctx)), nil
	}
}

// ByRemoteKey is [ByKey] for a limiter across the network. Pass it the
// limiter's Decide method, which is called with the call's context:
//
//	grpclimit.ByRemoteKey(remote.Decide, grpclimit.PeerIP)
func ByRemoteKey[K string | netip.Addr](
	decide func(ctx context.Context, key string, n int) (weir.Decision, error),
	key func(ctx context.Context, method string) K,
) func(context.Context, string) (weir.Decision, error) {
	if decide == nil || key == nil {
		return nil
	}
	return func(ctx context.Context, method string) (weir.Decision, error) {
		return decide(ctx, clientkey.FormatKey(key(ctx, method)), GetCost(ctx))
	}
}

// isNil reports whether limiter is nil or holds a nil pointer.
func isNil(limiter any) bool {
	value := reflect.ValueOf(limiter)
	return limiter == nil || value.Kind() == reflect.Pointer && value.IsNil()
}
