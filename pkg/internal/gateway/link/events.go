package link

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"reflect"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

// Every request leaves a record, and JSON would cost several times this format
// (see BenchmarkEvents). An event is its fields that are set, and then a zero tag.
// A field is a 16-bit tag, made from its name so that releases agree, and a
// length-prefixed value.

const (
	// maxText and maxItems are just past what the flow log keeps, so that it still does the cutting.
	maxText, maxItems = 8<<10 + 8, 256 + 1
	// gather is how long events collect into one batch.
	gather = 10 * time.Millisecond
	// maxQueued is how many bytes may wait. Past it, Add waits too.
	maxQueued = 2 << 20
)

var tags, fieldByTag = func() ([]uint16, map[uint16]int) {
	var tags []uint16
	byTag := map[uint16]int{}
	for f := range reflect.TypeFor[api.Event]().Fields() {
		tag := uint16(crc32.ChecksumIEEE([]byte(f.Name))) | 1
		tags, byTag[tag] = append(tags, tag), len(tags)
	}
	return tags, byTag
}()

// AppendEvent adds an event to a batch.
func AppendEvent(b []byte, ev *api.Event) []byte {
	fields := reflect.ValueOf(ev).Elem()
	for i, tag := range tags {
		f := fields.Field(i)
		if f.IsZero() {
			continue
		}
		b = binary.LittleEndian.AppendUint16(b, tag)
		switch {
		case f.Kind() == reflect.String:
			b = appendText(b, f.String())
		case f.Kind() == reflect.Bool:
			b = appendNumber(b, 1)
		case f.CanInt():
			b = appendNumber(b, uint64(f.Int()))
		case f.CanUint():
			b = appendNumber(b, f.Uint())
		case f.CanFloat():
			b = appendNumber(b, math.Float64bits(f.Float()))
		default:
			b = appendCompound(b, f.Addr().Interface())
		}
	}
	return append(b, 0, 0)
}

func appendText(b []byte, s string) []byte {
	s = s[:min(len(s), maxText)]
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

func appendNumber(b []byte, n uint64) []byte {
	return binary.LittleEndian.AppendUint64(append(b, 8), n)
}

func appendCompound(b []byte, field any) []byte {
	items := make([]byte, 0, 256)
	switch v := field.(type) {
	case *time.Time:
		return appendNumber(b, uint64(v.UnixNano()))
	case *[]string:
		for _, s := range (*v)[:min(len(*v), maxItems)] {
			items = appendText(items, s)
		}
	case *map[string]string:
		for key, value := range *v {
			items = appendText(appendText(items, key), value)
		}
	}
	return append(binary.AppendUvarint(b, uint64(len(items))), items...)
}

var errBatch = errors.New("a batch of events is malformed")

// EachEvent calls take with every event of a batch. It reuses the event.
func EachEvent(batch []byte, take func(*api.Event)) error {
	ev := new(api.Event)
	fields := reflect.ValueOf(ev).Elem()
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
		if i, known := fieldByTag[tag]; !ok || known && !setField(fields.Field(i), value) {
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

func setField(f reflect.Value, value string) (ok bool) {
	switch f.Kind() {
	case reflect.String:
		f.SetString(value)
		return true
	case reflect.Slice, reflect.Map:
		return setItems(f.Addr().Interface(), value)
	}
	if len(value) != 8 {
		return false
	}
	switch n := binary.LittleEndian.Uint64([]byte(value)); {
	case f.Kind() == reflect.Bool:
		f.SetBool(n != 0)
	case f.CanInt():
		f.SetInt(int64(n))
	case f.CanUint():
		f.SetUint(n)
	case f.CanFloat():
		x := math.Float64frombits(n)
		f.SetFloat(x)
		return !math.IsNaN(x) && !math.IsInf(x, 0) // JSON has neither
	default:
		*f.Addr().Interface().(*time.Time) = time.Unix(0, int64(n))
	}
	return true
}

func setItems(field any, value string) (ok bool) {
	var items []string
	for value != "" {
		var item string
		if item, value, ok = cutText(value); !ok || len(items) >= 2*maxItems {
			return false
		}
		items = append(items, item)
	}
	switch v := field.(type) {
	case *[]string:
		*v = items
	case *map[string]string:
		for *v = map[string]string{}; len(items) >= 2; items = items[2:] {
			(*v)[items[0]] = items[1]
		}
	}
	return true
}

// Queue gathers events into batches, and sends one at a time. It is safe for concurrent use.
type Queue struct {
	// Send must not keep the batch.
	Send func(batch []byte)

	sending sync.Mutex
	spare   []byte

	mu      sync.Mutex
	pending []byte
}

// Add queues an event, which it does not keep. It supplies a time that is missing.
func (q *Queue) Add(ev *api.Event) {
	q.mu.Lock()
	for len(q.pending) >= maxQueued {
		q.mu.Unlock()
		q.Flush()
		q.mu.Lock()
	}
	defer q.mu.Unlock()
	if len(q.pending) == 0 {
		time.AfterFunc(gather, q.Flush)
	}
	if ev.Time.IsZero() {
		q.pending = appendNumber(binary.LittleEndian.AppendUint16(q.pending, timeTag), uint64(time.Now().UnixNano()))
	}
	q.pending = AppendEvent(q.pending, ev)
}

var timeTag = func() uint16 {
	f, _ := reflect.TypeFor[api.Event]().FieldByName("Time")
	return tags[f.Index[0]]
}()

// Flush returns when all that was added before it has been sent.
func (q *Queue) Flush() {
	q.sending.Lock()
	defer q.sending.Unlock()
	q.mu.Lock()
	q.pending, q.spare = q.spare[:0], q.pending
	q.mu.Unlock()
	if len(q.spare) > 0 {
		q.Send(q.spare)
	}
	if cap(q.spare) > maxQueued/8 {
		q.spare = nil // a burst is not paid for while idle
	}
}
