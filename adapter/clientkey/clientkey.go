// Package clientkey converts a client's network address into a limiter key.
// The HTTP and gRPC adapters use it. To give a client the same key in an adapter
// for another protocol:
//
//	key := clientkey.MaskAddr(clientkey.ParseAddr(conn.RemoteAddr().String()), clientkey.DefaultIPv6PrefixBits)
package clientkey

import (
	"net/netip"
	"strings"
)

// DefaultIPv6PrefixBits is the length of the prefix within which one IPv6 host
// can choose any address.
const DefaultIPv6PrefixBits = 64

// nat64Prefix holds an IPv4 address in its last 32 bits (RFC 6052).
var nat64Prefix = netip.MustParsePrefix("64:ff9b::/96")

// ParseAddr parses an IP address, with or without a port or brackets, and
// removes its zone and IPv4 mapping. Any other input gives the zero Addr.
func ParseAddr(s string) netip.Addr {
	addr, _ := netip.ParseAddr(extractHost(s))
	return addr.WithZone("").Unmap()
}

// extractHost strips a port and brackets. Unlike [netip.ParseAddrPort] it does
// not parse the port, or allocate an error when there is none.
func extractHost(s string) string {
	end := len(s)
	for end > 0 && '0' <= s[end-1] && s[end-1] <= '9' {
		end--
	}
	host, hasColon := strings.CutSuffix(s[:end], ":")
	// A bare IPv6 address may also end in a colon and digits.
	if hasColon && (strings.HasSuffix(host, "]") || !strings.Contains(host, ":")) {
		s = host
	}
	if strings.HasPrefix(s, "[") && strings.HasSuffix(s, "]") {
		return s[1 : len(s)-1]
	}
	return s
}

// MaskAddr returns one address for all those that a client can use. That is the
// IPv4 address, also when it is IPv4-mapped or embedded in 64:ff9b::/96, and
// otherwise the first ipv6PrefixBits bits of addr. An ipv6PrefixBits outside
// [0, 128] gives the zero Addr for an IPv6 client.
func MaskAddr(addr netip.Addr, ipv6PrefixBits int) netip.Addr {
	if !addr.Is6() {
		return addr
	}
	addr = addr.WithZone("")
	if addr.Is4In6() || nat64Prefix.Contains(addr) {
		octets := addr.As16()
		return netip.AddrFrom4([4]byte(octets[12:]))
	}
	return netip.PrefixFrom(addr, ipv6PrefixBits).Masked().Addr()
}

// FormatKey returns key in the text form that a remote limiter stores.
func FormatKey[K string | netip.Addr](key K) string {
	addr, isAddr := any(key).(netip.Addr)
	if isAddr {
		return addr.String()
	}
	return any(key).(string)
}
