package apiserver

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

// schemas holds the schema of each struct that has been met, by name.
type schemas map[string]object

// special holds the types whose JSON form is not that of their kind.
var special = map[reflect.Type]object{
	reflect.TypeFor[json.RawMessage](): {"type": "object"},
	reflect.TypeFor[[]byte]():          {"type": "string", "contentEncoding": "base64"},
	reflect.TypeFor[time.Time]():       {"type": "string", "format": "date-time"},
	reflect.TypeFor[api.Duration]():    {"type": "string", "pattern": `^[-+]?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$`, "examples": []string{"90s", "1h30m"}},
	reflect.TypeFor[api.FileType]():    {"type": "string", "enum": []api.FileType{api.FileRegular, api.FileFolder, api.FileSymlink, api.FileOther}},
	reflect.TypeFor[api.FileChange]():  {"type": "string", "enum": []api.FileChange{api.FileCreated, api.FileWritten, api.FileRemoved, api.FileRenamed, api.FileChmod}},
	reflect.TypeFor[api.RawStrings]():  {"type": "array", "items": object{"type": "string", "contentEncoding": "base64"}},
	reflect.TypeFor[api.Role]():        {"type": "string", "enum": []api.Role{api.RoleAdmin, api.RoleApprover, api.RoleViewer, api.RoleDeveloper}},
	reflect.TypeFor[api.State]():       {"type": "string", "enum": []api.State{api.StateRunning, api.StatePaused, api.StateAsleep, api.StateFailed}},
	reflect.TypeFor[api.SyscallMode](): {"type": "string", "enum": []api.SyscallMode{api.SyscallsOff, api.SyscallsNotable, api.SyscallsAll}},
}

func (s schemas) of(t reflect.Type) object {
	if schema, ok := special[t]; ok && schema["enum"] == nil {
		return schema
	} else if ok { // with a name, so that a generator makes one type of it
		s[t.Name()] = schema
		return object{"$ref": "#/components/schemas/" + t.Name()}
	}
	if t.Implements(reflect.TypeFor[encoding.TextMarshaler]()) {
		return object{"type": "string"}
	}
	switch t.Kind() {
	case reflect.Interface:
		return object{}
	case reflect.Pointer:
		return s.of(t.Elem())
	case reflect.String:
		return object{"type": "string"}
	case reflect.Bool:
		return object{"type": "boolean"}
	case reflect.Float64:
		return object{"type": "number"}
	case reflect.Int, reflect.Int64:
		return object{"type": "integer", "format": "int64"}
	case reflect.Uint16:
		return object{"type": "integer", "minimum": 0, "maximum": math.MaxUint16}
	case reflect.Uint32, reflect.Uint64:
		return object{"type": "integer", "format": "int64", "minimum": 0}
	case reflect.Slice:
		return object{"type": "array", "items": s.of(t.Elem())}
	case reflect.Map:
		return object{"type": "object", "additionalProperties": s.of(t.Elem())}
	case reflect.Struct:
		if t.Name() == "" {
			return s.ofStruct(t)
		}
		if s[t.Name()] == nil {
			s[t.Name()] = s.ofStruct(t)
		}
		return object{"$ref": "#/components/schemas/" + t.Name()}
	}
	panic("control: no schema for " + t.String())
}

func (s schemas) ofStruct(t reflect.Type) object {
	properties, required := object{}, []string{}
	for _, field := range reflect.VisibleFields(t) {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" || name == "-" { // an embedded struct's fields follow it
			continue
		}
		declarer := t
		if len(field.Index) > 1 {
			declarer = t.FieldByIndex(field.Index[:len(field.Index)-1]).Type
		}
		properties[name] = described(s.of(field.Type), comments()[declarer.Name()+"."+field.Name])
		if options == "" {
			required = append(required, name)
		}
	}
	return described(object{"type": "object", "properties": properties, "required": required}, comments()[t.Name()])
}

// described returns a copy with a description, unless that is empty.
func described(o object, text string) object {
	if o = maps.Clone(o); text != "" {
		o["description"] = text
	}
	return o
}

// jsonForm says in a few words how a type is written.
func jsonForm(t reflect.Type) string {
	switch schema := (schemas{}).of(t); {
	case t == reflect.TypeFor[api.Duration](), t == reflect.TypeFor[*api.Duration]():
		return `a duration such as "90s"`
	case t.Kind() == reflect.Struct && schema["type"] == nil:
		return "an object"
	case schema["type"] == "array", schema["type"] == "integer", schema["type"] == "object":
		return fmt.Sprint("an ", schema["type"])
	default:
		return fmt.Sprint("a ", cmp.Or(schema["type"], any("string")))
	}
}
