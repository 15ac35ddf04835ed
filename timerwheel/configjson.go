package timerwheel

import (
	"bytes"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"time"
)

// jsonConfig is Config as it appears in JSON.
type jsonConfig struct {
	Tick   jsonTick `json:"tick"`
	Inline bool     `json:"inline"`
}

// MarshalJSONTo encodes c with Tick as text, for encoding/json and encoding/json/v2.
// A struct that embeds Config inherits this method, and would be encoded as the
// Config alone: give the field a name.
func (c Config) MarshalJSONTo(encoder *jsontext.Encoder) error {
	return json.MarshalEncode(encoder, jsonConfig{Tick: jsonTick(c.Tick), Inline: c.Inline})
}

// UnmarshalJSONFrom decodes an object whose "tick" is a duration in text or an
// integer number of nanoseconds. The decoder's options apply, such as the one that
// rejects unknown members.
func (c *Config) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if canDecodeByDefault(decoder) {
		return errors.ErrUnsupported
	}
	decoded := jsonConfig{Tick: jsonTick(c.Tick), Inline: c.Inline}
	err := json.UnmarshalDecode(decoder, &decoded)
	if err != nil {
		return err
	}
	*c = Config{Tick: time.Duration(decoded.Tick), Inline: decoded.Inline}
	return nil
}

// canDecodeByDefault reports whether the caller is encoding/json, which buffers the
// whole value, and the next object's "tick" is not text. The default decoding is
// then preferable, as it also fills the other fields of a struct that embeds Config.
func canDecodeByDefault(decoder *jsontext.Decoder) bool {
	acceptsNanoseconds, _ := json.GetOption(decoder.Options(), jsonv1.FormatDurationAsNano)
	if !acceptsNanoseconds {
		return false
	}
	var probe struct {
		Tick time.Duration `json:"tick"`
	}
	unread := bytes.TrimLeft(decoder.UnreadBuffer(), ":, \t\r\n")
	return jsonv1.NewDecoder(bytes.NewReader(unread)).Decode(&probe) == nil
}

type jsonTick time.Duration

func (t jsonTick) MarshalText() ([]byte, error) { return []byte(time.Duration(t).String()), nil }

func (t *jsonTick) UnmarshalJSON(value []byte) error {
	tick, err := parseTick(value, time.Duration(*t))
	if err != nil {
		return fmt.Errorf(`timerwheel: invalid Tick %s: must be a duration such as "250us", or an integer number of nanoseconds`, value)
	}
	*t = jsonTick(tick)
	return nil
}

// parseTick decodes a JSON string or integer. For null it returns current.
func parseTick(value jsontext.Value, current time.Duration) (time.Duration, error) {
	if value.Kind() != jsontext.KindString {
		err := jsonv1.Unmarshal(value, &current)
		return current, err
	}
	var text string
	err := json.Unmarshal(value, &text)
	if err != nil {
		return 0, err
	}
	return time.ParseDuration(text)
}
