package timerwheel_test

import (
	"encoding/json"
	jsonv2 "encoding/json/v2"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/weir/weir"
	"github.com/weir/weir/timerwheel"
)

type codec struct {
	marshal   func(any) ([]byte, error)
	unmarshal func([]byte, any) error
}

var (
	jsonV1Codec = codec{json.Marshal, json.Unmarshal}
	jsonV2Codec = codec{
		func(value any) ([]byte, error) { return jsonv2.Marshal(value) },
		func(data []byte, value any) error { return jsonv2.Unmarshal(data, value) },
	}
	jsonCodecs = []codec{jsonV1Codec, jsonV2Codec}
	yamlCodec  = codec{yaml.Marshal, yaml.Unmarshal}
)

func TestConfigDefaults(t *testing.T) {
	assert.Equal(t, timerwheel.Config{Tick: tick}, newFixture(t, timerwheel.Config{}).Config())
}

func TestConfigValidateMatchesNew(t *testing.T) {
	require.NoError(t, timerwheel.Config{}.Validate())
	const expected = "timerwheel: invalid Tick -1s: must be at least 0"
	invalid := timerwheel.Config{Tick: -time.Second}
	require.EqualError(t, invalid.Validate(), expected)
	_, err := timerwheel.New(invalid)
	require.EqualError(t, err, expected)
}

func TestConfigEncodesTickAsText(t *testing.T) {
	cfg := timerwheel.Config{Tick: time.Millisecond, Inline: true}
	for _, codec := range jsonCodecs {
		encoded, err := codec.marshal(cfg)
		require.NoError(t, err)
		assert.JSONEq(t, `{"tick":"1ms","inline":true}`, string(encoded))
	}
	encoded, err := yaml.Marshal(cfg)
	require.NoError(t, err)
	assert.Equal(t, "tick: 1ms\ninline: true\n", string(encoded))
}

func TestConfigRoundTrips(t *testing.T) {
	type settings struct {
		Name  string
		Wheel timerwheel.Config
		List  []*timerwheel.Config
	}
	for _, codec := range []codec{jsonV1Codec, jsonV2Codec, yamlCodec} {
		for _, tick := range []time.Duration{0, 1, 250 * time.Microsecond, time.Hour + 1, weir.Never} {
			expected := settings{"a", timerwheel.Config{Tick: tick, Inline: true}, []*timerwheel.Config{{}, {Tick: tick}}}
			encoded, err := codec.marshal(expected)
			require.NoError(t, err)
			var actual settings
			require.NoError(t, codec.unmarshal(encoded, &actual))
			assert.Equal(t, expected, actual)
		}
	}
}

func TestConfigDecodesTextAndNanoseconds(t *testing.T) {
	const initialTick = time.Second
	for input, expectedTick := range map[string]time.Duration{
		`{"tick":"250us","inline":true}`:  250 * time.Microsecond,
		`{"tick":"250µs","inline":true}`:  250 * time.Microsecond,
		`{"tick": 250000, "inline":true}`: 250 * time.Microsecond,
		`{"tick":9223372036854775807}`:    weir.Never,
		`{"tick":null,"inline":true}`:     initialTick,
		`{"inline":true,"unknown":1}`:     initialTick,
		`{"tick":"0"}`:                    0,
	} {
		for _, codec := range jsonCodecs {
			actual := timerwheel.Config{Tick: initialTick, Inline: true}
			require.NoError(t, codec.unmarshal([]byte(input), &actual), input)
			assert.Equal(t, timerwheel.Config{Tick: expectedTick, Inline: true}, actual, input)
		}
	}
	var actual timerwheel.Config
	require.NoError(t, yaml.Unmarshal([]byte("tick: 250us"), &actual))
	assert.Equal(t, 250*time.Microsecond, actual.Tick)
}

func TestConfigRejectsMalformedTick(t *testing.T) {
	for _, value := range []string{`"soon"`, `"250"`, `""`, `1.5`, `true`, `{}`, `9223372036854775808`} {
		for _, codec := range jsonCodecs {
			var cfg timerwheel.Config
			err := codec.unmarshal([]byte(`{"inline":true,"tick":`+value+`}`), &cfg)
			require.ErrorContains(t, err, "timerwheel: invalid Tick "+value+`: must be a duration such as "250us"`)
			assert.Zero(t, cfg)
		}
	}
}

func TestConfigDecodingRejectsUnknownMembersOnRequest(t *testing.T) {
	for _, input := range []string{`{"tick":"1ms","inlined":true}`, `{"tick":1,"inlined":true}`} {
		var cfg timerwheel.Config
		decoder := json.NewDecoder(strings.NewReader(input))
		decoder.DisallowUnknownFields()
		require.ErrorContains(t, decoder.Decode(&cfg), "inlined")
		require.ErrorContains(t, jsonv2.Unmarshal([]byte(input), &cfg, jsonv2.RejectUnknownMembers(true)), "inlined")
	}
}

func TestConfigEmbeddedDecodesNanosecondsAndYAML(t *testing.T) {
	type settings struct {
		timerwheel.Config `yaml:",inline"`
		Name              string `json:"name" yaml:"name"`
	}
	expected := settings{timerwheel.Config{Tick: time.Millisecond, Inline: true}, "a"}

	const object = `{"tick":1000000,"inline":true,"name":"a"}`
	var fromJSON map[string][]settings
	input := strings.NewReader(`{"key" : [ ` + object + ` , ` + object + `]}`)
	decoder := json.NewDecoder(iotest.OneByteReader(input))
	decoder.DisallowUnknownFields()
	require.NoError(t, decoder.Decode(&fromJSON))
	assert.Equal(t, []settings{expected, expected}, fromJSON["key"])

	encoded, err := yaml.Marshal(expected)
	require.NoError(t, err)
	var fromYAML settings
	require.NoError(t, yaml.Unmarshal(encoded, &fromYAML))
	assert.Equal(t, expected, fromYAML)
}
