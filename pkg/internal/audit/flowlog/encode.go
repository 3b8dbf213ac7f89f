package flowlog

import (
	"encoding/json"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/weirproject/weir/pkg/api"
)

const (
	// MaxText is the most bytes of one string that a record keeps.
	MaxText = 8 << 10
	// MaxItems is the most elements of one list or map that a record keeps.
	MaxItems = 256
	// maxField is the size past which a list or map takes no more elements.
	maxField = 64 << 10
	// maxLine is more than any record can come to.
	maxLine = 4 << 20

	timeLayout = "2006-01-02T15:04:05.000000Z"
)

// field is how one member of api.Event is written.
type field struct {
	index    int
	key      string // with its quotes and colon
	optional bool
}

// fields is derived from the struct's tags, so that a new member of the event
// cannot be forgotten here. The chain's members are added by seal.
var fields = func() (all []field) {
	t := reflect.TypeFor[api.Event]()
	for i := range t.NumField() {
		name, options, _ := strings.Cut(t.Field(i).Tag.Get("json"), ",")
		if !slices.Contains([]string{"", "-", "seq", "prev", "hash"}, name) {
			all = append(all, field{i, `"` + name + `":`, strings.Contains(options, "omit")})
		}
	}
	return all
}()

// appendOpen appends the event as a JSON object without its seq and its
// closing brace. The result holds no control character.
func appendOpen(b []byte, ev *api.Event) []byte {
	event := reflect.ValueOf(ev).Elem()
	separator := byte('{')
	for _, f := range fields {
		v := event.Field(f.index)
		if f.optional && v.IsZero() {
			continue
		}
		b = appendValue(append(append(b, separator), f.key...), v)
		separator = ','
	}
	return b
}

func appendValue(b []byte, v reflect.Value) []byte {
	switch {
	case v.Kind() == reflect.String:
		return AppendString(b, v.String())
	case v.Kind() == reflect.Bool:
		return strconv.AppendBool(b, v.Bool())
	case v.CanInt():
		return strconv.AppendInt(b, v.Int(), 10)
	case v.CanUint():
		return strconv.AppendUint(b, v.Uint(), 10)
	case v.CanFloat():
		if f := v.Float(); !math.IsNaN(f) && !math.IsInf(f, 0) {
			return strconv.AppendFloat(b, f, 'f', -1, 64)
		}
		return append(b, '0')
	}
	switch p := v.Addr().Interface().(type) {
	case *time.Time:
		return append(p.UTC().AppendFormat(append(b, '"'), timeLayout), '"')
	case *[]string:
		return appendList(b, *p, '[', ']', AppendString)
	case *[]api.Charge:
		b = append(b, '[')
		for i, c := range (*p)[:min(len(*p), MaxItems)] {
			if i > 0 {
				b = append(b, ',')
			}
			b = strconv.AppendFloat(append(AppendString(append(b, `{"budget":`...), c.Budget), `,"amount":`...), c.Amount, 'f', -1, 64)
			if c.Meter != "" {
				b = AppendString(append(b, `,"meter":`...), c.Meter)
			}
			b = append(b, '}')
		}
		return append(b, ']')
	case *map[string]string:
		keys := make([]string, 0, 16)
		for k := range *p {
			keys = append(keys, k)
		}
		slices.Sort(keys)
		return appendList(b, keys, '{', '}', func(b []byte, k string) []byte {
			return AppendString(append(AppendString(b, k), ':'), (*p)[k])
		})
	default:
		text, err := json.Marshal(p)
		if err != nil {
			return append(b, "null"...)
		}
		return append(b, text...)
	}
}

func appendList(b []byte, items []string, opening, closing byte, add func([]byte, string) []byte) []byte {
	start := len(b)
	b = append(b, opening)
	for i, item := range items {
		if i == MaxItems || len(b)-start > maxField {
			break
		}
		if i > 0 {
			b = append(b, ',')
		}
		b = add(b, item)
	}
	return append(b, closing)
}

// AppendString appends a JSON string, cut at MaxText. It escapes more than JSON
// demands: whatever a terminal would act on or not show.
func AppendString(b []byte, s string) []byte {
	if len(s) > MaxText {
		cut := MaxText
		for cut > MaxText-utf8.UTFMax && !utf8.RuneStart(s[cut]) {
			cut--
		}
		s = s[:cut] + "…"
	}
	b = append(b, '"')
	plain := 0
	for i := 0; i < len(s); {
		if c := s[i]; c >= ' ' && c < 0x7f && c != '"' && c != '\\' {
			i++
			continue
		}
		b = append(b, s[plain:i]...)
		r, n := utf8.DecodeRuneInString(s[i:])
		switch {
		case r == '"' || r == '\\':
			b = append(b, '\\', byte(r))
		case unicode.IsPrint(r):
			b = utf8.AppendRune(b, r)
		case r > 0xffff:
			high, low := utf16.EncodeRune(r)
			b = appendEscape(appendEscape(b, high), low)
		default:
			b = appendEscape(b, r)
		}
		i += n
		plain = i
	}
	return append(append(b, s[plain:]...), '"')
}

func appendEscape(b []byte, r rune) []byte {
	const digits = "0123456789abcdef"
	return append(b, '\\', 'u', digits[r>>12&15], digits[r>>8&15], digits[r>>4&15], digits[r&15])
}

// AppendJSON appends the event as one JSON object, escaped as in the native
// log but outside any chain.
func AppendJSON(b []byte, ev *api.Event) []byte {
	b = append(appendOpen(b, ev), seqKey...)
	return append(strconv.AppendUint(b, ev.Seq, 10), '}')
}
