package redislimit_test

import (
	"encoding/binary"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/redislimit"
)

// These tests pin version 1 of the stored format. Nodes of different releases
// share it, so a change that fails them needs a new version.

const (
	originSeconds = int64(origin / time.Second)
	originMicros  = int64(origin / time.Microsecond)
)

func encodeWords(numbers ...int64) string {
	encoded, _ := binary.Append(nil, binary.BigEndian, numbers)
	return string(encoded)
}

// readStoredWords returns the encodeWords at key, after checking that the key expires as they say.
func (f *fixture) readStoredWords(key string) []int64 {
	encoded, err := f.client.Get(f.t.Context(), key).Bytes()
	require.NoError(f.t, err)
	numbers := make([]int64, len(encoded)/8)
	_, err = binary.Decode(encoded, binary.BigEndian, numbers)
	require.NoError(f.t, err)
	ttl := f.client.PTTL(f.t.Context(), key).Val()
	assert.WithinDuration(f.t, time.Unix(numbers[1], 0), time.Now().Add(ttl), testTimeout)
	return numbers
}

func (f *fixture) findOnlyKey(kind string) string {
	keys := f.client.Keys(f.t.Context(), "weir:{}:"+kind+":*").Val()
	require.Len(f.t, keys, 1)
	return keys[0]
}

func TestFormatOfKeys(t *testing.T) {
	client := startAnyServer(t)
	cfg := redislimit.BucketConfig{Name: "api", Rate: weir.PerHour(1)}
	decideKey(t, kinds["bucket"].buildLimiter(t, client, cfg), "alice", 1)
	decideKey(t, kinds["window"].buildLimiter(t, client, cfg), strings.Repeat("a", 1e6), 1)
	assert.ElementsMatch(t, []string{
		"weir:{}:bucket:3:api:alice",
		"weir:{}:window:3:api:" + strings.Repeat("a", 128) + "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0",
	}, client.Keys(t.Context(), "*").Val())
}

func TestFormatOfBucket(t *testing.T) {
	runOnBothServers(t, func(t *testing.T, client *redis.Client) {
		f := newFixture(t, client)
		b := f.newBucket(weir.PerMinute(3), 100)
		decideCost(t, b, 5)
		f.setClock(time.Second)
		decideCost(t, b, 2)
		key := f.findOnlyKey("bucket")
		assert.Equal(t, []int64{1, originSeconds + 141, originMicros + 1e6, 7, 1e6, 20e6}, f.readStoredWords(key))

		l := f.newLeased(weir.PerMinute(3), 100)
		decideCost(t, l, 1)
		decideCost(t, l, 1)
		require.Equal(t, 4, l.WaitForRenewal("k"))
		decideCost(t, b, 1)
		actual := f.readStoredWords(key)
		require.Len(t, actual, 9)
		holder := actual[6]
		assert.Equal(t, []int64{1, originSeconds + 2002, originMicros + 1e6, 14, 1e6, 20e6, holder, 4, originMicros + 2001e6}, actual)
	})
}

func TestFormatOfWindow(t *testing.T) {
	runOnBothServers(t, func(t *testing.T, client *redis.Client) {
		f := newFixture(t, client)
		w := f.newWindow(weir.PerMinute(100), 6)
		for i, second := range []time.Duration{0, 11, 61, 62} {
			f.setClock(second * time.Second)
			decideCost(t, w, i+1)
		}
		assert.Equal(t, []int64{1, originSeconds + 121, originMicros + 11e6, 2, originMicros + 62e6, 7}, f.readStoredWords(f.findOnlyKey("window")))
	})
}

func TestUnknownFormatFailsAndIsUnchanged(t *testing.T) {
	runOnBothServers(t, func(t *testing.T, client *redis.Client) {
		for name, key := range map[string]string{"bucket": "weir:{}:bucket:1:n:k", "window": "weir:{}:window:1:n:k"} {
			l := kinds[name].buildLimiter(t, client, redislimit.BucketConfig{
				Name: "n", Rate: weir.PerHour(9), Fallback: newLocalLimiter(t, 9),
				OnOutage: func(err error) { t.Errorf("reported as an outage: %v", err) },
			})
			for _, value := range []string{"", "hello", encodeWords(1), encodeWords(1, 2, 3, 4, 5), encodeWords(2, 0, 0, 0, 0, 1)} {
				require.NoError(t, client.Set(t.Context(), key, value, 0).Err())
				_, err := l.Decide(t.Context(), "k", 1)
				require.ErrorIs(t, err, redislimit.ErrFormat, "%q", value)
				assert.Equal(t, value, client.Get(t.Context(), key).Val())
			}
			require.NoError(t, client.Del(t.Context(), key).Err())
			require.NoError(t, client.RPush(t.Context(), key, "a list").Err())
			_, err := l.Decide(t.Context(), "k", 1)
			require.ErrorIs(t, err, redislimit.ErrFormat)
			assert.True(t, decideKey(t, l, "another", 1).Allowed)
		}
	})
}

func TestRejectionWritesNothing(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		f := newFixture(t, startRealServer(t).Client)
		changes := func() string {
			return regexp.MustCompile(`rdb_changes_since_last_save:\d+`).FindString(f.client.Info(t.Context(), "persistence").Val())
		}
		cfg, empty := redislimit.BucketConfig{Rate: weir.PerHour(3)}, changes()
		require.True(t, decideCost(t, f.buildLimiter(k, cfg), 3).Allowed)
		require.NotEqual(t, empty, changes())
		f.setClock(time.Minute)
		before := changes()
		assert.Zero(t, countAdmissions(t, f.buildLimiter(k, cfg), 4, 4))
		assert.True(t, decideKey(t, f.buildLimiter(k, cfg), "new", 0).Allowed)
		assert.Equal(t, before, changes())
	})
}

func TestKeysExpire(t *testing.T) {
	client := startRealServer(t)
	for name, k := range kinds {
		l := k.buildLimiter(t, client, redislimit.BucketConfig{Name: name, Rate: weir.Rate{Count: 5, Per: 50 * time.Millisecond}})
		require.True(t, decideCost(t, l, 5).Allowed)
	}
	waitUntil(t, "all three keys expire", func() bool {
		return strings.Contains(client.Info(t.Context(), "stats").Val(), "expired_keys:3\r")
	})
}
