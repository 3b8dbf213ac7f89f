package apiserver

import (
	"cmp"
	"encoding"
	"encoding/json"
	"maps"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

func init() {
	add(route{method: "GET", path: "/v1/openapi.json", name: "OpenAPI", scope: unowned, summary: "This description", roles: viewers},
		func(*call, none) (json.RawMessage, error) { return json.Marshal(describe()) })
}

type object = map[string]any

var pathParameter = regexp.MustCompile(`{(\w+)}`)

// describe makes the OpenAPI description from the routes and their Go types,
// so that it cannot drift from them.
func describe() object {
	types, paths := schemas{}, map[string]object{}
	for _, r := range routes {
		if paths[r.path] == nil {
			paths[r.path] = object{}
		}
		paths[r.path][strings.ToLower(r.method)] = r.operation(types)
	}
	return object{
		"openapi": "3.1.0",
		"info": object{
			"title": "Weir control API", "version": "1",
			"license":     object{"name": "Apache-2.0", "identifier": "Apache-2.0"},
			"description": "On the Unix socket, root needs no token. Over TLS, x-roles lists the roles that may use an operation.",
		},
		"security":   []object{{"token": []string{}}},
		"paths":      paths,
		"components": object{"schemas": types, "securitySchemes": object{"token": object{"type": "http", "scheme": "bearer"}}},
	}
}

func (r route) operation(types schemas) object {
	content := func(media string, t reflect.Type) object {
		if t == nil {
			return object{media: object{}}
		}
		return object{media: object{"schema": types.of(t)}}
	}
	success := object{"description": http.StatusText(r.status)}
	if r.out != nil || r.outMedia != "" {
		success["content"] = content(cmp.Or(r.outMedia, "application/json"), r.out)
	}
	op := object{
		"operationId": r.name, "summary": r.summary, "x-roles": r.allRoles(),
		"responses": object{
			strconv.Itoa(r.status): success,
			"default":              object{"description": "A failure", "content": content("application/problem+json", reflect.TypeFor[api.Error]())},
		},
	}
	if r.scope != nil {
		op["x-developer-scope"] = r.scope.name
	}
	if r.open {
		op["security"] = []object{}
		delete(op, "x-roles")
	}
	if r.in != nil || r.inMedia != "" {
		op["requestBody"] = object{"content": content(cmp.Or(r.inMedia, "application/json"), r.in)}
	}
	var parameters []object
	text := object{"type": "string"}
	for _, m := range pathParameter.FindAllStringSubmatch(r.path, -1) {
		parameters = append(parameters, object{"name": m[1], "in": "path", "required": true, "schema": text})
	}
	for _, name := range slices.Sorted(maps.Keys(r.query)) {
		parameters = append(parameters, object{"name": name, "in": "query", "description": r.query[name], "schema": text})
	}
	if parameters != nil {
		op["parameters"] = parameters
	}
	return op
}

// schemas holds the schema of each struct that has been met, by name.
type schemas map[string]object

// special holds the types whose JSON form is not that of their kind.
var special = map[reflect.Type]object{
	reflect.TypeFor[json.RawMessage](): {"type": "object"},
	reflect.TypeFor[[]byte]():          {"type": "string", "contentEncoding": "base64"},
	reflect.TypeFor[time.Time]():       {"type": "string", "format": "date-time"},
	reflect.TypeFor[api.Duration]():    {"type": "string", "examples": []string{"90s", "1h30m"}},
	reflect.TypeFor[api.RawStrings]():  {"type": "array", "items": object{"type": "string", "contentEncoding": "base64"}},
	reflect.TypeFor[api.Role]():        {"type": "string", "enum": []api.Role{api.RoleAdmin, api.RoleApprover, api.RoleViewer, api.RoleDeveloper}},
	reflect.TypeFor[api.State]():       {"type": "string", "enum": []api.State{api.StateRunning, api.StatePaused, api.StateAsleep, api.StateFailed}},
	reflect.TypeFor[api.SyscallMode](): {"type": "string", "enum": []api.SyscallMode{api.SyscallsOff, api.SyscallsNotable, api.SyscallsAll}},
}

func (s schemas) of(t reflect.Type) object {
	if schema, ok := special[t]; ok {
		return schema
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
	case reflect.Int, reflect.Int64, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		return object{"type": "integer"}
	case reflect.Slice:
		return object{"type": "array", "items": s.of(t.Elem())}
	case reflect.Map:
		return object{"type": "object", "additionalProperties": s.of(t.Elem())}
	case reflect.Struct:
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
		properties[name] = s.of(field.Type)
		if options == "" {
			required = append(required, name)
		}
	}
	return object{"type": "object", "properties": properties, "required": required}
}
