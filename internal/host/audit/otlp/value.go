package otlp

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	commonpb "go.opentelemetry.io/proto/slim/otlp/common/v1"
)

// An event may have 64 MiB. One that no collector would take would stop an export for good.
const (
	maxValue  = 64 << 10
	maxRecord = 256 << 10
	// valueCost is roughly what a value takes beyond its text.
	valueCost = 16
)

type attributes []*commonpb.KeyValue

// add leaves out a nil value.
func (a *attributes) add(key string, value *commonpb.AnyValue) {
	if value != nil {
		*a = append(*a, &commonpb.KeyValue{Key: validText(key), Value: value})
	}
}

func (a *attributes) addText(key, text string) {
	if text != "" {
		a.add(key, textValue(text))
	}
}

// validText is needed because protobuf refuses a whole request for one string that isn't UTF-8.
func validText(text string) string {
	return strings.ToValidUTF8(text[:whole(text, maxValue)], "\ufffd")
}

// whole returns the length of text when it is cut to at most n bytes, between characters.
func whole(text string, n int) int {
	if len(text) <= n {
		return len(text)
	}
	for back := 1; back < utf8.UTFMax && n > 0 && !utf8.RuneStart(text[n]); back++ {
		n--
	}
	return n
}

func textValue(text string) *commonpb.AnyValue {
	return &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: validText(text)}}
}

// A budget is the room that is left in one record for texts and lists.
type budget struct {
	left int
	cut  bool
}

func (b *budget) take(text string) string {
	n := whole(text, min(maxValue, max(b.left, 0)))
	b.left, b.cut = b.left-n, b.cut || n < len(text)
	return text[:n]
}

// spent reports whether a list must end here.
func (b *budget) spent() bool {
	b.left -= valueCost
	b.cut = b.cut || b.left < 0
	return b.left < 0
}

// value converts what JSON decoded to. It gives nil for null.
func (b *budget) value(v any) *commonpb.AnyValue {
	switch v := v.(type) {
	case string:
		return textValue(b.take(v))
	case bool:
		return &commonpb.AnyValue{Value: &commonpb.AnyValue_BoolValue{BoolValue: v}}
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return &commonpb.AnyValue{Value: &commonpb.AnyValue_IntValue{IntValue: n}}
		}
		n, _ := v.Float64() // infinite if it is out of range
		return &commonpb.AnyValue{Value: &commonpb.AnyValue_DoubleValue{DoubleValue: n}}
	case []any:
		var items []*commonpb.AnyValue
		for _, item := range v {
			if b.spent() {
				break
			} else if value := b.value(item); value != nil {
				items = append(items, value)
			}
		}
		return &commonpb.AnyValue{Value: &commonpb.AnyValue_ArrayValue{ArrayValue: &commonpb.ArrayValue{Values: items}}}
	case map[string]any:
		var list attributes
		for _, key := range slices.Sorted(maps.Keys(v)) {
			if b.spent() {
				break
			}
			list.add(b.take(key), b.value(v[key]))
		}
		return &commonpb.AnyValue{Value: &commonpb.AnyValue_KvlistValue{KvlistValue: &commonpb.KeyValueList{Values: list}}}
	}
	return nil
}

// content gives kept bytes as text, if that is what they are.
func (b *budget) content(data []byte) *commonpb.AnyValue {
	text := b.take(string(data))
	if utf8.ValidString(text) {
		return textValue(text)
	}
	return &commonpb.AnyValue{Value: &commonpb.AnyValue_BytesValue{BytesValue: []byte(text)}}
}
