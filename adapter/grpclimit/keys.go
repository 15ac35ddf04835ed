package grpclimit

import (
	"context"
	"net/netip"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/weir/weir/adapter/clientkey"
)

// Method is a key function that gives each method its own quota.
func Method(_ context.Context, method string) string { return method }

// PeerIP is a key function that gives the address a call's connection comes
// from. The port and zone are removed, an address that is IPv4-mapped or in
// 64:ff9b::/96 counts as its IPv4 address, and an IPv6 one is masked to its /64.
// Connections with no IP address, as on a Unix socket, share the zero Addr.
func PeerIP(ctx context.Context, _ string) netip.Addr {
	p, ok := peer.FromContext(ctx)
	if !ok || p.Addr == nil {
		return netip.Addr{}
	}
	return clientkey.MaskAddr(clientkey.ParseAddr(p.Addr.String()), clientkey.DefaultIPv6PrefixBits)
}

// Metadata returns a key function that gives the first value of a call's
// metadata under name, in any letter case. Calls without one share the empty
// key. Clients choose their metadata, so verify it in an earlier interceptor.
func Metadata(name string) func(ctx context.Context, method string) string {
	return func(ctx context.Context, _ string) string {
		values := metadata.ValueFromIncomingContext(ctx, name)
		if len(values) > 0 {
			return values[0]
		}
		return ""
	}
}
