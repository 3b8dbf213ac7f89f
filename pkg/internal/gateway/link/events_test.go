package link

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

// fullEvent sets every field, so that one of a new type or with a tag that is taken fails here.
func fullEvent() *api.Event {
	ev := &api.Event{}
	for field, f := range reflect.ValueOf(ev).Elem().Fields() {
		switch n := field.Index[0] + 1; {
		case f.Kind() == reflect.String:
			f.SetString(field.Name + "\xff\x00")
		case f.Kind() == reflect.Bool:
			f.SetBool(true)
		case field.Name == "Charges":
			ev.Charges = []api.Charge{{Budget: "b", Amount: 0.004, Meter: "cost"}, {Budget: "c", Amount: 1 << 42}}
		case f.Kind() == reflect.Slice:
			f.Set(reflect.ValueOf([]string{field.Name, ""}))
		case f.Kind() == reflect.Map:
			f.Set(reflect.ValueOf(map[string]string{"a": "", "b": field.Name}))
		case f.Kind() == reflect.Struct:
			f.Set(reflect.ValueOf(time.Unix(1e9, 7)))
		default:
			f.Set(reflect.ValueOf(n).Convert(f.Type()))
		}
	}
	return ev
}

func TestEveryFieldOfAnEventCrosses(t *testing.T) {
	var got []api.Event
	batch := AppendTimed(AppendTimed(nil, fullEvent()), &api.Event{Count: -1})
	if err := EachEvent(batch, func(ev *api.Event) { got = append(got, *ev) }); err != nil {
		t.Error(err)
	}
	if len(got) != 2 || !reflect.DeepEqual(&got[0], fullEvent()) || got[1].Time.IsZero() || !reflect.DeepEqual(got[1], api.Event{Time: got[1].Time, Count: -1}) {
		t.Errorf("got %+v", got)
	}
}

func TestAFieldOfAnotherReleaseIsSkipped(t *testing.T) {
	var got string
	err := EachEvent(AppendEvent([]byte{2, 0, 1, 'x'}, &api.Event{Path: "/"}), func(ev *api.Event) { got = ev.Path })
	if err != nil || got != "/" {
		t.Errorf("got %q, %v", got, err)
	}
}

func FuzzEvents(f *testing.F) {
	f.Add(AppendEvent(nil, fullEvent()))
	f.Fuzz(func(t *testing.T, batch []byte) {
		_ = EachEvent(batch, func(ev *api.Event) {
			if _, err := json.Marshal(ev); err != nil {
				t.Error(err)
			}
		})
	})
}

func BenchmarkEvents(b *testing.B) {
	ev := &api.Event{
		Time: time.Now(), ID: "0123456789abcdef01234567", Sandbox: "sb-0123456789ab", Policy: "agent", Kind: api.KindHTTP, Verdict: api.VerdictAllow,
		Rule: "api", RuleAt: "rules.hcl:3", RulesHash: "0123456789ab", Protocol: "https", SrcIP: "198.19.0.2", SrcPort: 40000,
		DstHost: "api.example.com", DstPort: 443, Method: "GET", Path: "/v1/items", Status: 200, Credentials: []string{"api"}, BytesIn: 100, DurationMS: 1.5,
	}
	b.Run("link", func(b *testing.B) {
		var batch []byte
		for b.Loop() {
			batch = AppendEvent(batch[:0], ev)
			_ = EachEvent(batch, func(*api.Event) {})
		}
	})
	b.Run("json", func(b *testing.B) {
		for b.Loop() {
			text, _ := json.Marshal(ev)
			_ = json.Unmarshal(text, new(api.Event))
		}
	})
}
