package leaky_test

import (
	"encoding/json"
	jsonv2 "encoding/json/v2"
	"math"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/weir/weir"
	"github.com/weir/weir/leaky"
	"github.com/weir/weir/timerwheel"
)

func TestConfigRejectsInvalidFields(t *testing.T) {
	b := newBucket(t, newConfig(1, 1))
	for expected, cfg := range map[string]leaky.Config{
		"leaky: invalid Rate ":                                  {Capacity: 1},
		"leaky: invalid Rate.Count -1: must be at least 0":      newConfig(-1, 1),
		"leaky: invalid Rate.Per -1s: must be positive":         {Rate: weir.Every(-time.Second), Capacity: 1},
		"leaky: invalid Capacity 0: must be at least 1":         newConfig(1, 0),
		"leaky: invalid Capacity -3: must be at least 1":        newConfig(1, -3),
		"leaky: invalid Capacity 21: must be at most 20, which": {Rate: weir.Every(year), Capacity: 21},
		"leaky: invalid Wheel":                                  {Rate: weir.PerSecond(1), Capacity: 1, Wheel: new(timerwheel.Wheel)},
		"must be at least 1 per year":                           {Rate: weir.Every(year + 1), Capacity: 1},
		"must be at most 20e9 per second":                       {Rate: weir.Rate{Count: 21, Per: 1}, Capacity: 1},
	} {
		_, err := leaky.New(cfg)
		require.ErrorContains(t, err, expected)
		require.EqualError(t, cfg.Validate(), err.Error())
		require.ErrorContains(t, b.Reconfigure(cfg), expected)
	}
	for expected, cfg := range map[string]leaky.Config{
		"leaky: invalid Serial true: must be false":     {Serial: true},
		"leaky: invalid AfterDrain true: must be false": {AfterDrain: true},
		"leaky: invalid Wheel (a different wheel)":      {Wheel: newWheel(t, false)},
	} {
		cfg.Rate, cfg.Capacity = weir.PerSecond(2), 2
		require.ErrorContains(t, b.Reconfigure(cfg), expected)
	}
	assert.Equal(t, weir.PerSecond(1), b.Config().Rate)
}

func TestConfigRoundTrips(t *testing.T) {
	expected := leaky.Config{Rate: weir.PerSecond(5), Capacity: 7, Serial: true, AfterDrain: true}
	require.NoError(t, expected.Validate())
	b := newBucket(t, expected)
	require.NoError(t, b.Reconfigure(b.Config()))
	require.NoError(t, b.Reconfigure(newConfig(5, 7)))

	const savedJSON = `{"rate":"5/s","capacity":7,"serial":true,"afterDrain":true}`
	for name, codec := range map[string]struct {
		marshal   func(any) ([]byte, error)
		unmarshal func([]byte, any) error
		text      string
	}{
		"json": {json.Marshal, json.Unmarshal, savedJSON},
		"json v2": {
			func(value any) ([]byte, error) { return jsonv2.Marshal(value) },
			func(text []byte, value any) error { return jsonv2.Unmarshal(text, value) },
			savedJSON,
		},
		"yaml": {yaml.Marshal, yaml.Unmarshal, "rate: 5/s\ncapacity: 7\nserial: true\nafterDrain: true\n"},
	} {
		t.Run(name, func(t *testing.T) {
			text, err := codec.marshal(b.Config())
			require.NoError(t, err)
			assert.Equal(t, codec.text, string(text))
			var actual leaky.Config
			require.NoError(t, codec.unmarshal(text, &actual))
			assert.Equal(t, expected, actual)
		})
	}
}

func TestNewSharesDefaultWheel(t *testing.T) {
	getWheel := func(t *testing.T) *timerwheel.Wheel { return newBucket(t, newConfig(1, 1)).Config().Wheel }
	shared := getWheel(t)
	assert.Same(t, shared, getWheel(t))
	synctest.Test(t, func(t *testing.T) { assert.NotSame(t, shared, getWheel(t)) })
	shared.Close()
	assert.False(t, getWheel(t).Closed())
}

func TestBucketIsExactAtRangeLimits(t *testing.T) {
	if strconv.IntSize < 64 {
		t.Skip("the range limits need a 64-bit int")
	}
	for _, limits := range []struct {
		count          int64
		per            time.Duration
		capacity       int64
		drain, running time.Duration
	}{
		{1, year, 20, 20 * year, 100 * year},
		{1e6, time.Second, 1e6, time.Second, 100 * year},
		{1e9, time.Second, int64(20 * year), 20 * year, 10 * year},
		{2e10, time.Second, 2e10, time.Second, 10*year - time.Minute},
		{2e10, time.Second, 20 * int64(year), year, 8 * year},
	} {
		synctest.Test(t, func(t *testing.T) {
			cfg := leaky.Config{Rate: weir.Rate{Count: int(limits.count), Per: limits.per}, Capacity: int(limits.capacity)}
			b := newBucket(t, cfg)
			for _, idle := range []time.Duration{0, limits.running - limits.drain} {
				time.Sleep(max(idle, 0))
				now := b.getElapsed()
				b.requireRejected(math.MaxInt, weir.ErrCost)
				b.requireRejected(cfg.Capacity+1, weir.ErrCost)
				b.requireAccepted(cfg.Capacity)
				b.requireRejected(1, weir.ErrFull)
				b.requireAccepted(0)
				synctest.Sleep(limits.drain)
				assert.Equal(t, []time.Duration{now, now + limits.drain}, b.takeStartTimes())
			}
			cfg.Capacity++
			if limits.drain >= year {
				require.ErrorContains(t, b.Reconfigure(cfg), "Capacity")
			}
		})
	}
}

func TestSubmitRejectsAfterLifetime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBucket(t, leaky.Config{Rate: weir.Rate{Count: 20, Per: 1}, Capacity: 200})
		synctest.Sleep(50 * year)
		b.requireAccepted(100)
		synctest.Sleep(year)
		b.requireRejected(1, weir.ErrFull)
	})
}
