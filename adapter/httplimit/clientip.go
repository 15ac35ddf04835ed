package httplimit

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/weir/weir/adapter/clientkey"
)

// ClientIPConfig describes the key function that [NewClientIP] builds. The zero
// value trusts only the connection.
type ClientIPConfig struct {
	// TrustedProxies are the networks of the proxies in front of the server.
	// Include any address of its own that a load balancer appends to Header.
	TrustedProxies []netip.Prefix `json:"trustedProxies,omitempty" yaml:"trustedProxies,omitempty"`
	// TrustUnixSocket also trusts a peer on a Unix socket, and an entry "unix:"
	// in Header, which nginx writes for such a peer.
	TrustUnixSocket bool `json:"trustUnixSocket,omitempty" yaml:"trustUnixSocket,omitempty"`
	// Header is the one header that the proxies write, in any letter case:
	// "X-Forwarded-For", which is the default; "Forwarded" (RFC 7239); or any
	// other that holds a single address, such as "X-Real-IP". No other header is
	// read, because a proxy passes the others through from the client.
	Header string `json:"header,omitempty" yaml:"header,omitempty"`
	// IPv6PrefixBits is the length of the prefix that identifies an IPv6 client,
	// from 1 to 128. The default is 64.
	IPv6PrefixBits int `json:"ipv6PrefixBits,omitempty" yaml:"ipv6PrefixBits,omitempty"`
}

// Validate returns the error that [NewClientIP] would return for cfg.
func (cfg ClientIPConfig) Validate() error {
	invalidIndex := slices.IndexFunc(cfg.TrustedProxies, func(p netip.Prefix) bool { return !p.IsValid() })
	switch {
	case invalidIndex >= 0:
		return fmt.Errorf("httplimit: TrustedProxies[%d] is not a valid prefix", invalidIndex)
	case strings.ContainsFunc(cfg.Header, isOutsideToken):
		return fmt.Errorf("httplimit: Header %q must be the name of one header", cfg.Header)
	case cfg.IPv6PrefixBits < 0 || cfg.IPv6PrefixBits > 128:
		return fmt.Errorf("httplimit: IPv6PrefixBits %d must be from 1 to 128, or 0 for the default", cfg.IPv6PrefixBits)
	}
	return nil
}

// isOutsideToken reports whether c cannot be in a header name (RFC 9110, 5.6.2).
func isOutsideToken(c rune) bool {
	return isUnprintable(c) || strings.ContainsRune(` "(),/:;<=>?@[\]{}`, c)
}

// NewClientIP returns a key function that gives a request's client address. The
// port and zone are removed, an address that is IPv4-mapped or in 64:ff9b::/96
// counts as its IPv4 address, and an IPv6 address is masked to its prefix.
//
// When the connection comes from a trusted proxy, the client is the rightmost
// address in the header that is not trusted. Empty entries are skipped. If the
// list ends first, has an entry that is not an address, or exceeds 32 entries,
// the client is the last proxy reached. The work is bounded for any header.
//
// Clients with no IP address, as on a Unix socket, share the zero Addr.
func NewClientIP(cfg ClientIPConfig) (func(*http.Request) netip.Addr, error) {
	err := cfg.Validate()
	if err != nil {
		return nil, err
	}
	return newClientResolver(cfg).getKey, nil
}

// ClientIP is [NewClientIP] with only TrustedProxies set. With no arguments it
// trusts only the connection, which gives all the clients of a proxy one key.
func ClientIP(trustedProxies ...netip.Prefix) func(*http.Request) netip.Addr {
	return newClientResolver(ClientIPConfig{TrustedProxies: trustedProxies}).getKey
}

type clientResolver struct {
	trustedProxies  []netip.Prefix
	trustUnixSocket bool
	header          forwardingHeader
	ipv6PrefixBits  int
}

func newClientResolver(cfg ClientIPConfig) *clientResolver {
	c := &clientResolver{
		trustUnixSocket: cfg.TrustUnixSocket,
		header:          newForwardingHeader(cfg.Header),
		ipv6PrefixBits:  cmp.Or(cfg.IPv6PrefixBits, clientkey.DefaultIPv6PrefixBits),
	}
	for _, prefix := range cfg.TrustedProxies {
		c.trustedProxies = append(c.trustedProxies, unmapPrefix(prefix))
	}
	return c
}

func (c *clientResolver) getKey(r *http.Request) netip.Addr {
	addr := clientkey.ParseAddr(r.RemoteAddr)
	if c.isTrusted(addr) || c.trustUnixSocket && !addr.IsValid() && isFromUnixSocket(r) {
		addr = c.findClient(r.Header, addr)
	}
	return clientkey.MaskAddr(addr, c.ipv6PrefixBits)
}

// findClient follows the header from the trusted peer towards the client.
func (c *clientResolver) findClient(header http.Header, peer netip.Addr) netip.Addr {
	client := peer
	for node := range c.header.iterateNodes(header) {
		if node == "unix:" && c.trustUnixSocket {
			continue
		}
		addr := clientkey.ParseAddr(node)
		if !addr.IsValid() {
			break
		}
		client = addr
		if !c.isTrusted(addr) {
			break
		}
	}
	return client
}

func (c *clientResolver) isTrusted(addr netip.Addr) bool {
	return slices.ContainsFunc(c.trustedProxies, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// isFromUnixSocket relies on the listener's address, since the peer's is "@" on
// Linux, empty elsewhere, or a path.
func isFromUnixSocket(r *http.Request) bool {
	_, isUnixListener := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return isUnixListener || r.RemoteAddr == "@"
}

// unmapPrefix rewrites a network of IPv4-mapped addresses as IPv4, the form in
// which its addresses are compared.
func unmapPrefix(p netip.Prefix) netip.Prefix {
	const mappingBits = 96
	if p.Addr().Is4In6() && p.Bits() >= mappingBits {
		return netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-mappingBits)
	}
	return p
}
