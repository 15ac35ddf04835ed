package redislimit

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

// DefaultKeyPrefix is the KeyPrefix of a config that sets none. Its empty braces
// make a cluster hash the whole key, whatever braces the name or key contains.
const DefaultKeyPrefix = "weir:{}:"

// maxKeyLen is the length of the longest key that is stored without hashing.
const maxKeyLen = 128

var braceEscaper = strings.NewReplacer("%", "%25", "{", "%7B", "}", "%7D")

// A keyEncoder maps a limiter's keys to the server's.
type keyEncoder struct {
	prefix string
	// escapesBraces is set if KeyPrefix has no pair of braces. Braces in a name or
	// key would then be a hash tag, with which a user could select a shard.
	escapesBraces bool
}

func newKeyEncoder(keyPrefix, kind, name string) keyEncoder {
	_, afterBrace, _ := strings.Cut(keyPrefix, "{")
	e := keyEncoder{escapesBraces: !strings.Contains(afterBrace, "}")}
	// The name's length separates it from the key.
	e.prefix = fmt.Sprintf("%s%s:%d:%s:", keyPrefix, kind, len(name), e.escapeText(name))
	return e
}

// encodeKey returns the server's key, which never aliases key's memory.
func (e keyEncoder) encodeKey(key string) string { return e.encodeShortKey(shortenKey(key)) }

// encodeShortKey is encodeKey for a result of shortenKey.
func (e keyEncoder) encodeShortKey(key string) string { return e.prefix + e.escapeText(key) }

func (e keyEncoder) escapeText(text string) string {
	if e.escapesBraces {
		return braceEscaper.Replace(text)
	}
	return text
}

// shortenKey bounds the memory of a key. A shortened key is still longer than
// maxKeyLen, so it cannot equal one that was not shortened.
func shortenKey(key string) string {
	if len(key) <= maxKeyLen {
		return key
	}
	return fmt.Sprintf("%s%x", key[:maxKeyLen], sha256.Sum256([]byte(key)))
}
