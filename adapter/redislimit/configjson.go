package redislimit

import (
	"bytes"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"time"
)

// The configs without their methods.
type (
	bucketFields BucketConfig
	windowFields WindowConfig
)

// The JSON forms of the configs. The outer Timeout shadows the embedded one.
type (
	bucketJSON struct {
		*bucketFields
		Timeout textTimeout
	}
	windowJSON struct {
		*windowFields
		Timeout textTimeout
	}
)

// MarshalJSONTo encodes c with Timeout as text, for encoding/json and encoding/json/v2.
// A struct that embeds the config inherits this method, and would be encoded as the
// config alone: give the field a name.
func (c BucketConfig) MarshalJSONTo(encoder *jsontext.Encoder) error {
	return json.MarshalEncode(encoder, bucketJSON{(*bucketFields)(&c), textTimeout{&c.Timeout}})
}

// UnmarshalJSONFrom accepts a Timeout as text, such as "250ms", or in nanoseconds.
func (c *BucketConfig) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if hasDefaultEncoding(decoder) {
		return errors.ErrUnsupported
	}
	return json.UnmarshalDecode(decoder, &bucketJSON{(*bucketFields)(c), textTimeout{&c.Timeout}})
}

// MarshalJSONTo is as [BucketConfig.MarshalJSONTo].
func (c WindowConfig) MarshalJSONTo(encoder *jsontext.Encoder) error {
	return json.MarshalEncode(encoder, windowJSON{(*windowFields)(&c), textTimeout{&c.Timeout}})
}

// UnmarshalJSONFrom is as [BucketConfig.UnmarshalJSONFrom].
func (c *WindowConfig) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if hasDefaultEncoding(decoder) {
		return errors.ErrUnsupported
	}
	return json.UnmarshalDecode(decoder, &windowJSON{(*windowFields)(c), textTimeout{&c.Timeout}})
}

// hasDefaultEncoding reports whether encoding/json, which buffers the whole value, is
// about to decode an object whose Timeout is not text. Its default decoding then works,
// and also fills the other fields of a struct that embeds the config.
func hasDefaultEncoding(decoder *jsontext.Decoder) bool {
	usesNanoseconds, _ := json.GetOption(decoder.Options(), jsonv1.FormatDurationAsNano)
	if !usesNanoseconds {
		return false
	}
	nextValue := bytes.TrimLeft(decoder.UnreadBuffer(), ",: \t\r\n")
	return jsonv1.NewDecoder(bytes.NewReader(nextValue)).Decode(new(struct{ Timeout time.Duration })) == nil
}

// A textTimeout encodes and decodes the duration that it points to.
type textTimeout struct{ timeout *time.Duration }

func (t textTimeout) MarshalText() ([]byte, error) { return []byte(t.timeout.String()), nil }

func (t *textTimeout) UnmarshalJSON(value []byte) error {
	if jsonv1.Unmarshal(value, t.timeout) == nil {
		return nil
	}
	var text string
	_ = jsonv1.Unmarshal(value, &text) // any other type leaves text empty, which does not parse
	timeout, err := time.ParseDuration(text)
	if err != nil {
		return wrapConfigError(fmt.Errorf(`invalid Timeout %s: must be a duration such as "250ms", or integer nanoseconds`, value))
	}
	*t.timeout = timeout
	return nil
}
