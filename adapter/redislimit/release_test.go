package redislimit_test

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/redislimit"
)

// A releaseRecord is one record of testdata/aecf08a/state.json.
type releaseRecord struct {
	Kind           string
	Config         json.RawMessage
	ConfigYAML     string
	Key, StoredKey string
	Before, After  string
	Calls          []struct {
		At       time.Duration
		Cost     int
		Decision weir.Decision
	}
}

func readReleaseFile(t *testing.T, name string) []byte {
	content, err := os.ReadFile("testdata/aecf08a/" + name)
	require.NoError(t, err)
	return content
}

// loadSavedConfig decodes the record's config with every codec, which must agree.
func loadSavedConfig[C any](t *testing.T, record releaseRecord) (cfg C) {
	require.NoError(t, json.Unmarshal(record.Config, &cfg))
	for name, text := range map[string][]byte{"json v2": record.Config, "yaml": []byte(record.ConfigYAML)} {
		var other C
		require.NoError(t, configCodecs[name].unmarshal(text, &other), name)
		require.Equal(t, cfg, other, name)
	}
	return cfg
}

func TestReleasedStateAndConfigsReadBackUnchanged(t *testing.T) {
	var records []releaseRecord
	require.NoError(t, json.Unmarshal(readReleaseFile(t, "state.json"), &records))
	require.Len(t, records, 8)
	runOnBothServers(t, func(t *testing.T, client *redis.Client) {
		f := newFixture(t, client)
		for _, record := range records {
			var l limiter
			var err error
			if record.Kind == "window" {
				cfg := loadSavedConfig[redislimit.WindowConfig](t, record)
				require.Equal(t, 20*time.Second, cfg.Timeout)
				l, err = redislimit.NewWindow(client, cfg)
			} else {
				l, err = redislimit.NewBucket(client, loadSavedConfig[redislimit.BucketConfig](t, record))
			}
			require.NoError(t, err)
			l.UseClock(f.readClock)
			value, err := hex.DecodeString(record.Before)
			require.NoError(t, err)
			require.NoError(t, client.Set(t.Context(), record.StoredKey, value, 0).Err())
			for _, call := range record.Calls {
				f.setClock(call.At)
				require.Equal(t, call.Decision, decideKey(t, l, record.Key, call.Cost), "%s: %+v", record.Config, call)
			}
			assert.Equal(t, record.After, hex.EncodeToString([]byte(client.Get(t.Context(), record.StoredKey).Val())), "%s", record.Config)
		}
	})
}

// newReleasedNode returns a function that requests a cost as release aecf08a does, under the
// name "n" and key "k", at 100 per hour.
func newReleasedNode(f *fixture, kindName string) (tryAcquire func(n int) bool) {
	parameters := map[string]string{"bucket": "1, 36000000, 100, 0", "window": "1, 360000000, 100, 10"}[kindName]
	source := fmt.Sprintf("local num, den, limit, buckets = %s\n%s%s", parameters, readReleaseFile(f.t, "common.lua"), readReleaseFile(f.t, kindName+".lua"))
	script := redis.NewScript(strings.Replace(source, "redis.call('TIME')", "redis.call('HMGET', '"+redislimit.ClockKey+"', 's', 'us')", 1))
	return func(n int) bool {
		reply, err := script.Run(f.t.Context(), f.client, []string{"weir:{}:" + kindName + ":1:n:k"}, n).Text()
		require.NoError(f.t, err)
		return int(binary.BigEndian.Uint64([]byte(reply)))+n <= 100
	}
}

func TestReleasedAndCurrentNodesShareLimit(t *testing.T) {
	for _, kindName := range []string{"bucket", "window"} {
		t.Run(kindName, func(t *testing.T) {
			f := newFixture(t, startAnyServer(t))
			tryAcquireReleased := newReleasedNode(f, kindName)
			l := f.buildLimiter(kinds[kindName], redislimit.BucketConfig{Name: "n", Rate: weir.PerHour(100)})
			for expected := 90; expected >= 0; expected -= 10 {
				require.True(t, tryAcquireReleased(3))
				require.Equal(t, expected, decideCost(t, l, 7).Remaining)
			}
			assert.False(t, tryAcquireReleased(1))

			require.NoError(t, l.(resetter).Reset(t.Context(), "k"))
			require.True(t, tryAcquireReleased(60))

			// The released script accepts a state with a claim, and counts its usage.
			result, _ := startWaiter(t, l, 50)
			waitForClaim(t, l)
			assert.False(t, tryAcquireReleased(41))
			assert.True(t, tryAcquireReleased(40))
			f.setClock(time.Hour)
			require.NoError(t, receiveValue(t, result))
			assert.False(t, tryAcquireReleased(51))
			assert.True(t, tryAcquireReleased(50))

			bucket, isBucket := l.(*redislimit.Bucket)
			if isBucket {
				require.NoError(t, bucket.Charge(t.Context(), "k", 100))
				f.setClock(2 * time.Hour)
				assert.False(t, tryAcquireReleased(1), "the debt counts")
			}
		})
	}
}
