package clientkey_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/weir/weir/adapter/clientkey"
)

func parseKey(s string) netip.Addr {
	return clientkey.MaskAddr(clientkey.ParseAddr(s), clientkey.DefaultIPv6PrefixBits)
}

func TestEquivalentAddressesGiveOneKey(t *testing.T) {
	for expected, inputs := range map[string][]string{
		"192.0.2.1": {
			"192.0.2.1", "192.0.2.1:80", "::ffff:192.0.2.1", "[::ffff:192.0.2.1]:80", "[::FFFF:c000:201]",
			"[::ffff:192.0.2.1%eth0]:80", "64:ff9b::192.0.2.1", "[64:ff9b::c000:201%eth0]:80",
		},
		"198.51.100.1":   {"64:ff9b::198.51.100.1"},
		"2001:db8:0:1::": {"2001:db8:0:1::1", "[2001:DB8:0:1:ffff:ffff:ffff:ffff]:443", "[2001:db8:0:1::2]"},
		"fe80::":         {"fe80::1%eth0", "[fe80::2%eth1]:80"},
	} {
		for _, input := range inputs {
			assert.Equal(t, expected, clientkey.FormatKey(parseKey(input)), input)
		}
	}
}

func TestInvalidAddressGivesZeroKey(t *testing.T) {
	for _, input := range []string{"", "@", "[", "]", "[]", ":", "unknown", "example.com:80", "192.0.2.1:http", "192.0.2.01", "[::1"} {
		assert.Equal(t, netip.Addr{}, parseKey(input), input)
	}
}

func TestMaskAddrAppliesPrefixLengthToIPv6Only(t *testing.T) {
	for input, expected := range map[string]string{
		"2001:db8:1:2::3":         "2001:db8:1::",
		"192.0.2.1":               "192.0.2.1",
		"::ffff:192.0.2.1":        "192.0.2.1",
		"64:ff9b::192.0.2.1%eth0": "192.0.2.1",
	} {
		assert.Equal(t, expected, clientkey.MaskAddr(netip.MustParseAddr(input), 48).String(), input)
	}
}
