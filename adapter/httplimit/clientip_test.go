package httplimit_test

import (
	"encoding/json"
	jsonv2 "encoding/json/v2"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/adapter/httplimit"
)

func newProxiedRequest(peer string, forwardedFor ...string) *http.Request {
	return &http.Request{RemoteAddr: peer, Header: http.Header{
		"X-Forwarded-For": forwardedFor,
		"X-Real-Ip":       {"203.0.113.99"},
		"Forwarded":       {"for=203.0.113.99"},
	}}
}

func TestClientIPFollowsTrustedProxies(t *testing.T) {
	key := httplimit.ClientIP(
		netip.MustParsePrefix("10.0.0.0/8"),
		netip.MustParsePrefix("fe80::1/128"),
		netip.MustParsePrefix("::ffff:172.16.0.0/112"),
		netip.Prefix{},
	)
	const proxy = "10.0.0.1:80"
	repeatProxy := func(n int) string { return strings.Repeat(", 10.0.0.2", n) }
	for name, c := range map[string]struct {
		r        *http.Request
		expected string
	}{
		"forged by an untrusted peer": {newProxiedRequest("192.0.2.1:1", "198.51.100.1"), "192.0.2.1"},
		"mapped peer":                 {newProxiedRequest("[::ffff:192.0.2.1]:2"), "192.0.2.1"},
		"peer with no port":           {newProxiedRequest("192.0.2.1"), "192.0.2.1"},
		"IPv6 peer":                   {newProxiedRequest("[2001:db8:0:1:2:3:4:5]:1"), "2001:db8:0:1::"},
		"no address":                  {newProxiedRequest("@", "198.51.100.1"), "invalid IP"},
		"proxy, no header":            {newProxiedRequest(proxy), "10.0.0.1"},
		"proxy":                       {newProxiedRequest(proxy, "192.0.2.1"), "192.0.2.1"},
		"mapped proxy":                {newProxiedRequest("[::ffff:10.0.0.1]:80", "192.0.2.1"), "192.0.2.1"},
		"mapped network":              {newProxiedRequest("172.16.0.1:80", "192.0.2.1"), "192.0.2.1"},
		"proxy with a zone":           {newProxiedRequest("[fe80::1%eth0]:80", "192.0.2.1"), "192.0.2.1"},
		"proxy's neighbour":           {newProxiedRequest("[fe80::2]:80", "192.0.2.1"), "fe80::"},
		"forged through a proxy":      {newProxiedRequest(proxy, "198.51.100.1, 10.0.0.9,192.0.2.1 ,\t10.0.0.2"), "192.0.2.1"},
		"several lines":               {newProxiedRequest(proxy, "198.51.100.1", "192.0.2.1, 10.0.0.3", "10.0.0.2"), "192.0.2.1"},
		"entry with a port":           {newProxiedRequest(proxy, "192.0.2.1:4711"), "192.0.2.1"},
		"mapped entries":              {newProxiedRequest(proxy, "::ffff:192.0.2.1, ::ffff:10.0.0.2"), "192.0.2.1"},
		"IPv6 entry":                  {newProxiedRequest(proxy, "[2001:db8:0:1::9]:4711"), "2001:db8:0:1::"},
		"only proxies":                {newProxiedRequest(proxy, "10.0.0.3, 10.0.0.2"), "10.0.0.3"},
		"bad entry":                   {newProxiedRequest(proxy, "198.51.100.1, unknown, 10.0.0.2"), "10.0.0.2"},
		"empty entry":                 {newProxiedRequest(proxy, "192.0.2.1, , 10.0.0.2,"), "192.0.2.1"},
		"only empty entries":          {newProxiedRequest(proxy, "192.0.2.1"+strings.Repeat(",", 1e5)), "10.0.0.1"},
		"NAT64 peer":                  {newProxiedRequest("[64:ff9b::198.51.100.1]:1"), "198.51.100.1"},
		"NAT64 form of a proxy":       {newProxiedRequest("[64:ff9b::10.0.0.1]:1", "192.0.2.1"), "10.0.0.1"},
		"empty line":                  {newProxiedRequest(proxy, "198.51.100.1", ""), "198.51.100.1"},
		"long entry":                  {newProxiedRequest(proxy, "x"+strings.Repeat(" ", 200)+"198.51.100.1"), "10.0.0.1"},
		"longest chain":               {newProxiedRequest(proxy, "192.0.2.1"+repeatProxy(31)), "192.0.2.1"},
		"chain too long":              {newProxiedRequest(proxy, "192.0.2.1"+repeatProxy(32)), "10.0.0.2"},
		"too many lines":              {newProxiedRequest(proxy, append([]string{"192.0.2.1"}, slices.Repeat([]string{"10.0.0.2"}, 1e4)...)...), "10.0.0.2"},
		"huge forged part":            {newProxiedRequest(proxy, strings.Repeat("198.51.100.1,", 1e5)+"192.0.2.1"), "192.0.2.1"},
	} {
		assert.Equal(t, c.expected, key(c.r).String(), name)
	}
}

func TestClientIPAllocatesNothingForAHugeHeader(t *testing.T) {
	key := httplimit.ClientIP(netip.MustParsePrefix("10.0.0.0/8"))
	r := newProxiedRequest("10.0.0.1:80", strings.Repeat("10.0.0.2,", 1e5)+"10.0.0.2")
	assert.Zero(t, testing.AllocsPerRun(10, func() { key(r) }))
}

func TestClientIPIgnoresPortAndUntrustedHeader(t *testing.T) {
	server := startServer(t, wrapWithLimit(t, newPerClientConfig(t, 1), helloHandler))
	assert.Equal(t, http.StatusOK, sendGet(t, server, "192.0.2.1").status)
	assert.Equal(t, http.StatusTooManyRequests, sendGet(t, server, "192.0.2.2").status)
	assert.Equal(t, http.StatusTooManyRequests, sendGet(t, server).status)
}

func TestClientIPMergesEquivalentAddresses(t *testing.T) {
	loopback := []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}
	server := startServer(t, wrapWithLimit(t, newPerClientConfig(t, 1, loopback...), helloHandler))
	for first, again := range map[string]string{
		"192.0.2.1":       "::ffff:192.0.2.1",
		"192.0.2.2":       "198.51.100.1, 192.0.2.2",
		"2001:db8:0:1::1": "2001:db8:0:1:ffff::2",
		"2001:db8:0:2::1": "2001:db8:0:2::1%zone",
	} {
		assert.Equal(t, http.StatusOK, sendGet(t, server, first).status, first)
		assert.Equal(t, http.StatusTooManyRequests, sendGet(t, server, again).status, again)
	}
}

func TestNewClientIPReadsOnlyConfiguredHeader(t *testing.T) {
	const proxy = "10.0.0.1"
	for headerName, cases := range map[string]map[string]string{
		"forwarded": {
			`for=192.0.2.1`: "192.0.2.1",
			`For="192.0.2.1:4711"; proto=https;by=10.0.0.1`:  "192.0.2.1",
			`for="[2001:db8:0:1::9]:4711"`:                   "2001:db8:0:1::",
			`for="192.0.2.1:_port"`:                          "192.0.2.1",
			`for=198.51.100.1, for=192.0.2.1, ,for=10.0.0.2`: "192.0.2.1",
			"for=192.0.2.1\nfor=10.0.0.2":                    "192.0.2.1",
			`for="198.51.100.1, for=192.0.2.1`:               "192.0.2.1",
			`for=192.0.2.1;host="a,for=198.51.100.1;b"`:      "192.0.2.1",
			`for=192.0.2.1;host="a\",for=198.51.100.1;b=\""`: "192.0.2.1",
			`for=192.0.2.1;host="a\\"`:                       "192.0.2.1",
			`for=192.0.2.1;host=` + strings.Repeat("a", 255): "192.0.2.1",
			`for=192.0.2.1;host=a;for=198.51.100.1`:          proxy,
			`for=198.51.100.1, proto=https`:                  proxy,
			`for=198.51.100.1, for=unknown`:                  proxy,
			`for=198.51.100.1, for=_hidden`:                  proxy,
			`for=192.0.2.1` + strings.Repeat(";", 1e5):       proxy,
			`192.0.2.1`: proxy,
		},
		"X-Real-IP": {
			"192.0.2.1":              "192.0.2.1",
			"2001:db8:0:1::9":        "2001:db8:0:1::",
			"198.51.100.1\n10.0.0.2": "10.0.0.2",
			"198.51.100.1, 10.0.0.2": "10.0.0.2",
			"198.51.100.1\n":         proxy,
			"unknown":                proxy,
		},
	} {
		key, err := httplimit.NewClientIP(httplimit.ClientIPConfig{
			TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
			Header:         headerName,
		})
		require.NoError(t, err)
		for value, expected := range cases {
			r := newProxiedRequest(proxy+":80", "203.0.113.99")
			r.Header[http.CanonicalHeaderKey(headerName)] = strings.Split(value, "\n")
			assert.Equal(t, expected, key(r).String(), "%s: %.80s", headerName, value)
			r.RemoteAddr = "192.0.2.200:1"
			assert.Equal(t, "192.0.2.200", key(r).String(), "untrusted peer")
		}
	}
}

func TestNewClientIPOptions(t *testing.T) {
	trustUnix := httplimit.ClientIPConfig{TrustUnixSocket: true}
	for name, c := range map[string]struct {
		cfg      httplimit.ClientIPConfig
		r        *http.Request
		expected string
	}{
		"default, TCP":        {httplimit.ClientIPConfig{}, newProxiedRequest("127.0.0.1:1", "192.0.2.1"), "127.0.0.1"},
		"default, Unix":       {httplimit.ClientIPConfig{}, newProxiedRequest("@", "192.0.2.1"), "invalid IP"},
		"Unix peer":           {trustUnix, newProxiedRequest("@", "198.51.100.1, 192.0.2.1"), "192.0.2.1"},
		"Unix hop":            {trustUnix, newProxiedRequest("@", "192.0.2.1, unix:"), "192.0.2.1"},
		"TCP is not Unix":     {trustUnix, newProxiedRequest("127.0.0.1:1", "192.0.2.1"), "127.0.0.1"},
		"unknown is not Unix": {trustUnix, newProxiedRequest("unknown", "192.0.2.1"), "invalid IP"},
		"/48":                 {httplimit.ClientIPConfig{IPv6PrefixBits: 48}, newProxiedRequest("[2001:db8:1:2::3]:1"), "2001:db8:1::"},
		"/128":                {httplimit.ClientIPConfig{IPv6PrefixBits: 128}, newProxiedRequest("[2001:db8:1:2::3]:1"), "2001:db8:1:2::3"},
	} {
		key, err := httplimit.NewClientIP(c.cfg)
		require.NoError(t, err)
		assert.Equal(t, c.expected, key(c.r).String(), name)
	}
}

func TestNewClientIPRejectsInvalidConfig(t *testing.T) {
	for expected, cfg := range map[string]httplimit.ClientIPConfig{
		"TrustedProxies[0]":  {TrustedProxies: []netip.Prefix{{}}},
		`Header "A, B"`:      {Header: "A, B"},
		"IPv6PrefixBits -1":  {IPv6PrefixBits: -1},
		"IPv6PrefixBits 129": {IPv6PrefixBits: 129},
	} {
		_, err := httplimit.NewClientIP(cfg)
		assert.ErrorContains(t, err, expected)
	}
}

func TestClientIPConfigRoundTrips(t *testing.T) {
	for _, expected := range []httplimit.ClientIPConfig{
		{},
		{TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}, TrustUnixSocket: true, Header: "Forwarded", IPv6PrefixBits: 56},
	} {
		var fromJSON, fromJSONv2, fromYAML httplimit.ClientIPConfig
		require.NoError(t, json.Unmarshal(mustSucceed(json.Marshal(expected)), &fromJSON))
		require.NoError(t, jsonv2.Unmarshal(mustSucceed(jsonv2.Marshal(expected)), &fromJSONv2))
		require.NoError(t, yaml.Unmarshal(mustSucceed(yaml.Marshal(expected)), &fromYAML))
		assert.Equal(t, expected, fromJSON)
		assert.Equal(t, expected, fromJSONv2)
		assert.Equal(t, expected, fromYAML)
	}
}

// Whatever a client sends, the entry that the proxy appends decides the key.
func FuzzClientIPIgnoresClientSuppliedEntries(f *testing.F) {
	for _, seed := range []string{"", `"`, `for="\`, "10.0.0.2,", `for=198.51.100.1;host="`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, clientValue string) {
		for name, entry := range map[string]string{"X-Forwarded-For": "192.0.2.1", "Forwarded": `for="192.0.2.1:1";host="a,b"`} {
			key := mustSucceed(httplimit.NewClientIP(httplimit.ClientIPConfig{TrustUnixSocket: true, Header: name}))
			r := &http.Request{RemoteAddr: "@", Header: http.Header{name: {clientValue + ", " + entry}}}
			assert.Equal(t, "192.0.2.1", key(r).String())
		}
	})
}

// The time must not grow with the size of the header.
func BenchmarkClientIP(b *testing.B) {
	key := httplimit.ClientIP(netip.MustParsePrefix("10.0.0.0/8"))
	for _, c := range []struct{ name, header string }{
		{"hops=1", "192.0.2.1"},
		{"hops=100", strings.Repeat(",10.0.0.2", 100)},
		{"hops=100000", strings.Repeat(",10.0.0.2", 100_000)},
		{"junk=1MB", strings.Repeat("x", 1<<20)},
	} {
		r := newProxiedRequest("10.0.0.1:80", c.header)
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				key(r)
			}
		})
	}
}
