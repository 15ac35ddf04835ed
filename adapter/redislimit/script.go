package redislimit

import (
	_ "embed"
	"encoding/binary"

	"github.com/redis/go-redis/v9"
)

var (
	//go:embed lua/common.lua
	commonLua string
	//go:embed lua/claims.lua
	claimsLua string
	//go:embed lua/bucket.lua
	bucketLua string
	//go:embed lua/window.lua
	windowLua string
	//go:embed lua/main.lua
	mainLua string
	//go:embed lua/writable.lua
	writableLua string

	bucketScript = newScript(commonLua + claimsLua + bucketLua + mainLua)
	windowScript = newScript(commonLua + claimsLua + windowLua + mainLua)
)

// A script is an algorithm's Lua. Every limit uses the same one.
type script struct {
	source string
	hash   any // boxed once, because every command carries it
}

func newScript(source string) script { return script{source, redis.NewScript(source).Hash()} }

// encodeWords returns the words in the scripts' binary format.
func encodeWords(words ...int64) string {
	var encoded []byte
	for _, word := range words {
		encoded = appendWord(encoded, word)
	}
	return string(encoded)
}

func appendWord(encoded []byte, word int64) []byte {
	return binary.BigEndian.AppendUint64(encoded, uint64(word))
}

// A reply is the sequence of words that a script returns for one key.
type reply string

// The indexes of the words that both algorithms return.
const (
	replyUsage    = iota // the part of the quota that is used or claimed: before the operation, or after a wait
	replyAcquired        // the cost that the script acquired
	replyTime            // the key's time, which never decreases
	replyLag             // how far the server's clock is behind replyTime
	replyExtra           // the algorithm's own
	minReplyWords
)

func (r reply) countWords() int { return len(r) / 8 }

// cutFirstKey splits a script's whole reply after the words for its first key.
func (r reply) cutFirstKey() (first, rest reply, ok bool) {
	if r.countWords() == 0 || uint64(r.getWord(0)) >= uint64(r.countWords()) {
		return "", "", false
	}
	end := 8 * (1 + r.getWord(0))
	return r[8:end], r[end:], true
}

func (r reply) getWord(index int) int64 {
	return int64(binary.BigEndian.Uint64([]byte(r[8*index : 8*index+8])))
}
