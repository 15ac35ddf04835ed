package conformance

import (
	"encoding/json"
	jsonv2 "encoding/json/v2"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/logring"
	"github.com/weir/weir/ringwindow"
)

type configCodec struct {
	marshal   func(any) ([]byte, error)
	unmarshal func([]byte, any) error
}

var configCodecs = map[string]configCodec{
	"json": {json.Marshal, json.Unmarshal},
	"json/v2": {
		func(value any) ([]byte, error) { return jsonv2.Marshal(value) },
		func(text []byte, value any) error { return jsonv2.Unmarshal(text, value) },
	},
	"yaml": {yaml.Marshal, yaml.Unmarshal},
}

func decodeConfig[C any](t *testing.T, codec configCodec, text string) (config C) {
	t.Helper()
	require.NoError(t, codec.unmarshal([]byte(text), &config), text)
	return config
}

func reloadConfig[C any](t *testing.T, codec configCodec, config C) C {
	t.Helper()
	text, err := codec.marshal(config)
	require.NoError(t, err)
	return decodeConfig[C](t, codec, string(text))
}

func checkConfigRoundTrip[C any](t *testing.T, configs ...C) {
	t.Helper()
	for name, codec := range configCodecs {
		for _, expected := range configs {
			assert.Equal(t, expected, reloadConfig(t, codec, expected), name)
		}
	}
}

func TestConfigRoundTripsThroughEveryCodec(t *testing.T) {
	fractional := weir.FromFloat(33.333)
	align := time.Date(2030, 1, 31, 3, 4, 5, 6, time.UTC)
	checkConfigRoundTrip(t, atomicbucket.Config{}, atomicbucket.Config{Rate: fractional, Burst: 3}, atomicbucket.Config{Rate: weir.Unlimited})
	checkConfigRoundTrip(t, ringwindow.FixedConfig{}, ringwindow.FixedConfig{Rate: weir.PerMonth(7), Align: align, TimeZone: "Asia/Tokyo"})
	checkConfigRoundTrip(t, ringwindow.SlidingConfig{}, ringwindow.SlidingConfig{Rate: weir.PerWeek(7), Buckets: 3})
	checkConfigRoundTrip(t, logring.Config{}, logring.Config{Rate: weir.PerHour(0)})
}

// RFC 3339 text has no zone name, so Config reports Align's location as TimeZone.
func TestSavedConfigKeepsLocationOfAlign(t *testing.T) {
	zone, err := time.LoadLocation("America/Los_Angeles")
	require.NoError(t, err)
	limiter, err := ringwindow.NewFixed(ringwindow.FixedConfig{Rate: weir.PerDay(5), Align: time.Date(2026, 7, 1, 0, 0, 0, 0, zone)})
	require.NoError(t, err)
	for name, codec := range configCodecs {
		loaded := reloadConfig(t, codec, limiter.Config())
		assert.Equal(t, "2026-12-01T08:00:00Z", findWindowStart(t, loaded, "2026-12-01T12:00:00Z"), name)
		assert.NoError(t, limiter.Reconfigure(loaded), name)
	}
}

func findWindowStart(t *testing.T, config ringwindow.FixedConfig, instantText string) string {
	t.Helper()
	instant, err := time.Parse(time.RFC3339, instantText)
	require.NoError(t, err)
	calendar, err := config.LoadCalendar()
	require.NoError(t, err)
	require.NotNil(t, calendar)
	start, _ := calendar.FindWindow(instant)
	return start.UTC().Format(time.RFC3339)
}

// decodeWithEveryCodec decodes one config from its JSON and its YAML.
func decodeWithEveryCodec[C any](t *testing.T, jsonText, yamlText string) []C {
	t.Helper()
	return []C{
		decodeConfig[C](t, configCodecs["json"], jsonText),
		decodeConfig[C](t, configCodecs["json/v2"], jsonText),
		decodeConfig[C](t, configCodecs["yaml"], yamlText),
	}
}

func checkConfigLoads[C interface{ Validate() error }](t *testing.T, expected C, jsonText, yamlText string) {
	t.Helper()
	for _, actual := range decodeWithEveryCodec[C](t, jsonText, yamlText) {
		assert.Equal(t, expected, actual)
		assert.NoError(t, actual.Validate())
	}
}

// The texts are the output of commit aecf08a.
func TestConfigSavedByFirstReleaseLoads(t *testing.T) {
	checkConfigLoads(t, atomicbucket.Config{Rate: weir.Rate{Count: 5001, Per: 50 * time.Second}, Burst: 7},
		`{"rate":"5001/50s","burst":7}`, "rate: 5001/50s\nburst: 7\n")
	checkConfigLoads(t, atomicbucket.Config{Rate: weir.Unlimited},
		`{"rate":"unlimited"}`, "rate: unlimited\n")
	checkConfigLoads(t, logring.Config{Rate: weir.Rate{Count: 3, Per: 954_929_659}},
		`{"rate":"3/954929659ns"}`, "rate: 3/954929659ns\n")
	checkConfigLoads(t, ringwindow.SlidingConfig{Rate: weir.Rate{Count: 9, Per: 30 * weir.Day}, Buckets: 30},
		`{"rate":"9/30d","buckets":30}`, "rate: 9/30d\nbuckets: 30\n")
	checkConfigLoads(t, ringwindow.FixedConfig{Rate: weir.PerMinute(5)},
		`{"rate":"5/m"}`, "rate: 5/m\n")

	for align, expectedStart := range map[string]string{
		"2026-07-01T00:00:00-07:00": "2026-08-01T07:00:00Z",
		"1969-12-31T16:00:00-08:00": "2026-08-01T00:00:00Z", // time.Unix(0, 0) in Los Angeles
	} {
		for _, config := range decodeWithEveryCodec[ringwindow.FixedConfig](t, `{"rate":"500/d","align":"`+align+`"}`, "rate: 500/d\nalign: "+align+"\n") {
			require.NoError(t, config.Validate())
			assert.Equal(t, weir.PerDay(500), config.Rate)
			assert.Equal(t, expectedStart, findWindowStart(t, config, "2026-08-01T12:00:00Z"))
		}
	}
}

// checkValidate checks that Validate and the constructor agree. The first config
// is valid, and the others are not.
func checkValidate[C interface{ Validate() error }, L any](t *testing.T, newLimiter func(C) (L, error), valid C, invalid ...C) {
	t.Helper()
	require.NoError(t, valid.Validate())
	_, err := newLimiter(valid)
	require.NoError(t, err)
	for _, config := range invalid {
		_, err = newLimiter(config)
		require.Error(t, err, "%+v", config)
		assert.EqualError(t, config.Validate(), err.Error())
	}
}

func TestValidateMatchesConstructor(t *testing.T) {
	valid, negative := weir.PerDay(5), weir.PerDay(-1)
	checkValidate(t, atomicbucket.New, atomicbucket.Config{Rate: valid},
		atomicbucket.Config{}, atomicbucket.Config{Rate: negative}, atomicbucket.Config{Rate: valid, Burst: -1})
	checkValidate(t, ringwindow.NewFixed, ringwindow.FixedConfig{Rate: valid, TimeZone: "Europe/Berlin"},
		ringwindow.FixedConfig{}, ringwindow.FixedConfig{Rate: negative, TimeZone: "UTC"}, ringwindow.FixedConfig{Rate: valid, TimeZone: "Berlin"})
	checkValidate(t, ringwindow.NewSliding, ringwindow.SlidingConfig{Rate: valid},
		ringwindow.SlidingConfig{}, ringwindow.SlidingConfig{Rate: negative}, ringwindow.SlidingConfig{Rate: valid, Buckets: -1})
	checkValidate(t, logring.New, logring.Config{Rate: valid},
		logring.Config{}, logring.Config{Rate: negative}, logring.Config{Rate: weir.PerDay(1<<24 + 1)})
}

func TestValidateAllocatesNoRing(t *testing.T) {
	assert.Less(t, measureAllocatedBytes(func() {
		assert.NoError(t, logring.Config{Rate: weir.PerDay(1 << 24)}.Validate())
		assert.NoError(t, ringwindow.SlidingConfig{Rate: weir.PerDay(1e9), Buckets: 1 << 24}.Validate())
	}), uint64(1<<20))
}
