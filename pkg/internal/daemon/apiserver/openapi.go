package apiserver

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/weirproject/weir/pkg/api"
)

func init() {
	add(route{method: "GET", path: "/v1/openapi.json", name: "OpenAPI", scope: unowned, summary: "This description", roles: viewers},
		func(*call, none) (json.RawMessage, error) { return json.Marshal(describe()) })
}

type object = map[string]any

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
		"servers":    []object{{"url": "/"}},
		"security":   []object{{"token": []string{}}},
		"paths":      paths,
		"components": object{"schemas": types, "securitySchemes": object{"token": object{"type": "http", "scheme": "bearer"}}},
	}
}

func (r route) operation(types schemas) object {
	op := object{
		"operationId": r.name, "summary": r.summary, "tags": []string{r.tag()}, "x-roles": r.allRoles(),
		"responses": object{
			strconv.Itoa(r.status): r.success(types),
			"default":              object{"description": "A failure", "content": object{"application/problem+json": types.content("", reflect.TypeFor[api.Error]())}},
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
		media := cmp.Or(r.inMedia, "application/json")
		op["requestBody"] = object{"required": true, "content": object{media: types.content(media, r.in)}}
	}
	if r.in != nil && types[r.in.Name()] != nil {
		types[r.in.Name()]["additionalProperties"] = false
	}
	if parameters := r.parameters(); parameters != nil {
		op["parameters"] = parameters
	}
	return described(op, r.details)
}

// tag groups the operations, which generators make a module of.
func (r route) tag() string {
	switch parts := strings.Split(r.path, "/"); {
	case len(parts) < 3 || r.name == "OpenAPI":
		return "node"
	case len(parts) > 4 && parts[4] == "files":
		return "files"
	case len(parts) > 4 && slices.Contains([]string{"run", "exec", "commands"}, parts[4]):
		return "commands"
	default:
		return parts[2]
	}
}

// content describes a body of one media type. With no Go type, it is text or bytes.
func (s schemas) content(media string, t reflect.Type) object {
	switch {
	case t != nil:
		return object{"schema": s.of(t)}
	case media == "application/json":
		return object{"schema": object{}}
	case strings.HasPrefix(media, "text/"):
		return object{"schema": object{"type": "string"}}
	}
	return object{"schema": object{"type": "string", "format": "binary"}}
}

func (r route) success(types schemas) object {
	if r.frames != nil {
		return describeUpgrade(r, types)
	}
	reply, content := object{"description": http.StatusText(r.status)}, ordered{}
	if r.out != nil || r.outMedia != "" {
		media := cmp.Or(r.outMedia, "application/json")
		content = append(content, member{media, types.content(media, r.out)})
	}
	for _, media := range slices.Sorted(maps.Keys(r.otherOut)) {
		content = append(content, member{media, types.content(media, r.otherOut[media])})
	}
	if r.outMedia == linesMedia || r.otherOut[linesMedia] != nil {
		reply["description"] = "The schema of " + linesMedia + " is that of each line."
	}
	if len(content) > 0 {
		reply["content"] = content
	}
	return reply
}

// ordered is an object that keeps its order, since a generator takes a reply's first media type.
type ordered []member

type member struct {
	name  string
	value object
}

func (o ordered) MarshalJSON() ([]byte, error) {
	var members []string
	for _, m := range o {
		text, err := json.Marshal(object{m.name: m.value})
		if err != nil {
			return nil, err
		}
		members = append(members, string(text[1:len(text)-1]))
	}
	return []byte("{" + strings.Join(members, ",") + "}"), nil
}

var (
	textSchema  = object{"type": "string"}
	flagSchema  = object{"type": "boolean"}
	countSchema = object{"type": "integer", "format": "int64", "minimum": 0}
	textsSchema = object{"type": "array", "items": textSchema}
	// parameterSchemas holds those that are not just text. A name has one type on every route.
	parameterSchemas = map[string]object{
		"follow": flagSchema, "stat": flagSchema, "expiry": flagSchema, "recursive": flagSchema,
		"after": countSchema, "last": countSchema, "count": countSchema, "seconds": countSchema,
		"sandbox": textsSchema, "kind": textsSchema, "verdict": textsSchema, "reason": textsSchema, "rule": textsSchema, "host": textsSchema,
		"command": {"type": "integer", "minimum": 1},
		"depth":   {"type": "integer", "minimum": 1, "maximum": api.MaxListDepth},
		"mode":    {"type": "string", "pattern": "^0?[0-7]{1,4}$"},
		"format":  {"type": "string", "enum": []string{"json", "text"}},
		"since":   {"type": "string", "format": "date-time"},
		"Upgrade": {"type": "string", "enum": []string{api.ExecProtocol}},
	}
	requiredParameters = []string{"path", "to", "Upgrade"}
)

func (r route) parameters() (list []object) {
	add := func(in, name, description string) {
		schema := parameterSchemas[name]
		if schema == nil {
			schema = textSchema
		}
		required := in == "path" || slices.Contains(requiredParameters, name)
		list = append(list, described(object{"name": name, "in": in, "required": required, "schema": schema}, description))
	}
	for _, m := range wildcard.FindAllStringSubmatch(r.path, -1) {
		add("path", m[1], "")
	}
	for _, name := range slices.Sorted(maps.Keys(r.query)) {
		add("query", name, r.query[name])
	}
	for _, name := range slices.Sorted(maps.Keys(r.headers)) {
		add("header", name, r.headers[name])
	}
	if r.frames != nil {
		add("header", "Upgrade", "")
	}
	return list
}
