package link

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"reflect"
	"strconv"
	"time"
	"unsafe"

	"github.com/weirproject/weir/pkg/api"
)

// Every request leaves a record, and JSON would cost several times this format
// (see BenchmarkEvents). An event is its fields that are set, and then a zero tag.
// A field is a 16-bit tag, made from its name so that releases agree, and a
// length-prefixed value.

const (
	// maxText and maxItems are just past what the flow log keeps, so that it still does the cutting.
	maxText, maxItems = 8<<10 + 8, 256 + 1
	// Gather is how long events collect into one batch.
	Gather = 25 * time.Millisecond
)

// field says where one of an event's fields is. Reaching it through reflect.Value
// would cost a request several percent.
type field struct {
	tag    uint16
	kind   reflect.Kind
	offset uintptr
}

var kinds = map[reflect.Type]reflect.Kind{
	reflect.TypeFor[time.Time](): reflect.Struct, reflect.TypeFor[[]string](): reflect.Slice, reflect.TypeFor[map[string]string](): reflect.Map,
	reflect.TypeFor[[]api.Charge](): chargesKind,
}

// chargesKind stands for a list of charges, each of which is three items.
const chargesKind = reflect.Array

func tagOf(name string) uint16 { return uint16(crc32.ChecksumIEEE([]byte(name))) | 1 }

var timeTag = tagOf("Time")

// fields is in the order of the event's, and fieldByTag has an index into it plus one.
var fields, fieldByTag = func() (list []field, byTag *[1 << 16]uint8) {
	byTag = new([1 << 16]uint8)
	for f := range reflect.TypeFor[api.Event]().Fields() {
		kind := f.Type.Kind()
		if kind == reflect.Struct || kind == reflect.Slice || kind == reflect.Map {
			kind = kinds[f.Type] // any other type is left out, which a test finds
		}
		list = append(list, field{tagOf(f.Name), kind, f.Offset})
		byTag[tagOf(f.Name)] = uint8(len(list))
	}
	return list, byTag
}()

// at returns a field of an event. T must be the type that its kind stands for.
func at[T any](ev *api.Event, f field) *T { return (*T)(unsafe.Add(unsafe.Pointer(ev), f.offset)) }

// AppendEvent adds an event to a batch.
func AppendEvent(b []byte, ev *api.Event) []byte {
	for _, f := range fields {
		var number uint64
		var items []byte
		switch f.kind {
		case reflect.String:
			if s := *at[string](ev, f); s != "" {
				b = appendText(binary.LittleEndian.AppendUint16(b, f.tag), s)
			}
		case reflect.Bool:
			if *at[bool](ev, f) {
				number = 1
			}
		case reflect.Uint16:
			number = uint64(*at[uint16](ev, f))
		case reflect.Int:
			number = uint64(*at[int](ev, f))
		case reflect.Int64, reflect.Uint64, reflect.Float64:
			number = *at[uint64](ev, f)
		case reflect.Struct:
			if t := at[time.Time](ev, f); !t.IsZero() {
				number = uint64(t.UnixNano())
			}
		case reflect.Slice:
			list := *at[[]string](ev, f)
			for _, s := range list[:min(len(list), maxItems)] {
				items = appendText(items, s)
			}
		case chargesKind:
			list := *at[[]api.Charge](ev, f)
			for _, c := range list[:min(len(list), 2*maxItems/3)] {
				items = appendText(appendText(appendText(items, c.Budget), c.Meter), strconv.FormatFloat(c.Amount, 'g', -1, 64))
			}
		case reflect.Map:
			for key, value := range *at[map[string]string](ev, f) {
				items = appendText(appendText(items, key), value)
			}
		}
		if number != 0 {
			b = appendNumber(b, f.tag, number)
		} else if items != nil {
			b = append(binary.AppendUvarint(binary.LittleEndian.AppendUint16(b, f.tag), uint64(len(items))), items...)
		}
	}
	return append(b, 0, 0)
}

func appendText(b []byte, s string) []byte {
	s = s[:min(len(s), maxText)]
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

func appendNumber(b []byte, tag uint16, n uint64) []byte {
	return binary.LittleEndian.AppendUint64(append(binary.LittleEndian.AppendUint16(b, tag), 8), n)
}

var errBatch = errors.New("a batch of events is malformed")

// EachEvent calls take with every event of a batch. It reuses the event, whose
// texts are parts of one copy of the batch: clone those that are kept.
func EachEvent(batch []byte, take func(*api.Event)) error {
	ev := new(api.Event)
	for rest := string(batch); rest != ""; {
		if len(rest) < 2 {
			return errBatch
		}
		tag := uint16(rest[0]) | uint16(rest[1])<<8
		if rest = rest[2:]; tag == 0 {
			take(ev)
			*ev = api.Event{}
			continue
		}
		value, after, ok := cutText(rest)
		if i := fieldByTag[tag]; !ok || i > 0 && !setField(ev, fields[i-1], value) {
			return errBatch
		}
		rest = after
	}
	return nil
}

func cutText(s string) (text, rest string, ok bool) {
	size, n := binary.Uvarint([]byte(s[:min(len(s), binary.MaxVarintLen32)]))
	if n <= 0 || size > uint64(len(s)-n) {
		return "", "", false
	}
	return s[n : n+int(size)], s[n+int(size):], true
}

func setField(ev *api.Event, f field, value string) (ok bool) {
	switch f.kind {
	case reflect.String:
		*at[string](ev, f) = value
		return true
	case reflect.Slice:
		*at[[]string](ev, f), ok = cutItems(value)
		return ok
	case chargesKind:
		items, ok := cutItems(value)
		for list := at[[]api.Charge](ev, f); len(items) >= 3; items = items[3:] {
			amount, err := strconv.ParseFloat(items[2], 64)
			if err != nil || math.IsNaN(amount) || math.IsInf(amount, 0) {
				return false
			}
			*list = append(*list, api.Charge{Budget: items[0], Meter: items[1], Amount: amount})
		}
		return ok
	case reflect.Map:
		items, ok := cutItems(value)
		pairs := make(map[string]string, len(items)/2)
		for ; len(items) >= 2; items = items[2:] {
			pairs[items[0]] = items[1]
		}
		*at[map[string]string](ev, f) = pairs
		return ok
	}
	if len(value) != 8 {
		return false
	}
	switch n := binary.LittleEndian.Uint64([]byte(value)); f.kind {
	case reflect.Bool:
		*at[bool](ev, f) = n != 0
	case reflect.Uint16:
		*at[uint16](ev, f) = uint16(n)
	case reflect.Int:
		*at[int](ev, f) = int(n)
	case reflect.Int64, reflect.Uint64:
		*at[uint64](ev, f) = n
	case reflect.Float64:
		x := math.Float64frombits(n)
		*at[float64](ev, f) = x
		return !math.IsNaN(x) && !math.IsInf(x, 0) // JSON has neither
	case reflect.Struct:
		*at[time.Time](ev, f) = time.Unix(0, int64(n))
	}
	return true
}

func cutItems(value string) (items []string, ok bool) {
	for value != "" {
		var item string
		if item, value, ok = cutText(value); !ok || len(items) >= 2*maxItems {
			return nil, false
		}
		items = append(items, item)
	}
	return items, true
}

// AppendTimed is AppendEvent, but supplies a time that is missing.
func AppendTimed(b []byte, ev *api.Event) []byte {
	if ev.Time.IsZero() {
		b = appendNumber(b, timeTag, uint64(time.Now().UnixNano()))
	}
	return AppendEvent(b, ev)
}
