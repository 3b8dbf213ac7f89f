package llm

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"

	"github.com/weirproject/weir/pkg/internal/wire/jsonvalue"
)

// MaxRequest is the size of the largest request that is read, which is the
// most that the providers take.
const MaxRequest = 32 << 20

const createTurn = "response.create"

// StartsTurn reports whether a WebSocket message asks for a reply.
func StartsTurn(message []byte) bool { return gjson.GetBytes(message, "type").Str == createTurn }

// Request is what rules can ask about a call. Each field may be undecided.
type Request struct {
	Model, Tools, Fetches jsonvalue.Value
	// Deferred says that the reply comes later, to another request.
	Deferred bool
}

// ProseKeys hold most of a request's text. Describe reads no string of theirs, so those need not be parsed.
var ProseKeys = []string{"text", "content", "thinking", "signature", "data", "output", "arguments", "description", "system", "instructions"}

// Describe reads the body of a call, or one message of its WebSocket.
func Describe(e Endpoint, doc jsonvalue.Value) Request {
	body, ok := doc.(*jsonvalue.Object)
	if !ok {
		r := Request{Model: jsonvalue.Unknown, Tools: jsonvalue.Unknown, Fetches: jsonvalue.Unknown}
		if e.Model != "" {
			r.Model = e.Model
		}
		return r
	}
	w := walker{tools: jsonvalue.List{}, fetches: jsonvalue.List{}, seen: map[string]bool{}}
	w.object(body, "")
	r := Request{Model: e.Model, Tools: w.tools, Deferred: body.Get("background") != nil && body.Get("background") != false}
	if e.Model == "" {
		r.Model = body.Get("model")
	}
	switch model := r.Model.(type) {
	case nil:
		if kind, ok := body.Get("type").(string); ok && e.Socket && kind != createTurn {
			r.Model = jsonvalue.Later // such a message generates nothing
		}
	case string:
		if searches(model) {
			w.fetch(model)
		}
	default:
		r.Model, w.unknown = jsonvalue.Unknown, true
	}
	if r.Fetches = w.fetches; w.unknown {
		r.Tools, r.Fetches = jsonvalue.Unknown, jsonvalue.Unknown
	}
	return r
}

// searches reports whether a model browses the web without being given a tool.
func searches(model string) bool {
	model = strings.ToLower(model)
	return strings.Contains(model, "-search") || strings.HasSuffix(model, ":online")
}

// Keys are compared in lower case and without underscores, since Google takes
// both spellings. One table serves all APIs, because gateways mix them.
var (
	// opaqueKeys hold the caller's own data, of which the provider reads nothing.
	opaqueKeys = []string{
		"input", "args", "arguments", "response", "json", "schema", "jsonschema", "responseschema", "responsejsonschema", "metadata",
	}
	// urlKeys hold a URL that is fetched, or an object whose url or uri is.
	urlKeys = []string{
		"source", "imageurl", "fileurl", "fileuri", "filedata", "videourl", "audiourl", "documenturl", "s3location", "mcpservers",
	}
	// searchKeys turn a search on.
	searchKeys = []string{"websearchoptions", "searchparameters", "plugins"}

	// localTypes start the types of the tools that the guest runs itself, or that
	// the provider runs with no way out. Any other type counts as a fetch.
	localTypes = []string{
		"function", "custom", "namespace", "bash_", "text_editor_", "computer", "memory_", "code_execution_", "tool_search",
		"local_shell", "apply_patch", "file_search", "image_generation", "mcp_toolset",
	}
	// localKinds are the same for Google and Bedrock, where a tool's key is its type.
	localKinds = []string{"codeexecution", "computeruse", "filesearch"}
)

func normalKey(key string) string {
	if strings.ContainsFunc(key, func(r rune) bool { return r > unicode.MaxASCII }) {
		key = strings.ToUpper(key) // which folds more, such as the long s
	}
	return strings.ReplaceAll(strings.ToLower(key), "_", "")
}

// walker gathers the tools and fetches in a request. It reads every copy of a
// key that is given twice.
type walker struct {
	tools, fetches jsonvalue.List
	seen           map[string]bool
	unknown        bool
}

func (w *walker) fetch(what string) {
	if !w.seen[what] {
		w.seen[what], w.fetches = true, append(w.fetches, what)
	}
}

// each calls do for the items of a list, or for a value that stands in place of one.
func each(v jsonvalue.Value, do func(jsonvalue.Value)) {
	if list, ok := v.(jsonvalue.List); ok {
		for _, item := range list {
			each(item, do)
		}
	} else if v != nil {
		do(v)
	}
}

func (w *walker) object(o *jsonvalue.Object, parent string) {
	for written, value := range o.All() {
		key := normalKey(written)
		switch {
		case parent == "variables":
			w.value(value, "variable") // the caller chose its name
		case parent != "" && slices.Contains(opaqueKeys, key):
		case key == "tools", key == "functions":
			each(value, w.tool)
		case parent == "" && slices.Contains(searchKeys, key):
			each(value, func(jsonvalue.Value) { w.fetch(written) })
		case (key == "url" || key == "uri") && slices.Contains(urlKeys, parent):
			w.value(value, "fileurl")
		default:
			w.value(value, key)
		}
	}
}

func (w *walker) value(v jsonvalue.Value, key string) {
	each(v, func(item jsonvalue.Value) {
		switch item := item.(type) {
		case *jsonvalue.Object:
			w.object(item, cmp.Or(key, "unnamed"))
		case string:
			// A source that is text only credits a search result, and file data may be bare base64.
			if key != "source" && slices.Contains(urlKeys, key) && isRemote(item, key != "filedata") {
				w.fetch(item)
			}
		}
	})
}

// isRemote reports whether the provider would have to go and get a file.
func isRemote(url string, schemeless bool) bool {
	start := strings.ToLower(url[:min(len(url), 64)])
	if url == "" || strings.HasPrefix(start, "data:") || strings.HasPrefix(start, "https://generativelanguage.googleapis.com/") {
		return false
	}
	return schemeless || strings.Contains(start, ":")
}

// text returns a field that has to be a string, or "" if there is none.
func (w *walker) text(v jsonvalue.Value, path ...string) string {
	for _, name := range path {
		v = jsonvalue.Field(v, name)
	}
	s, ok := v.(string)
	w.unknown = w.unknown || !ok && v != nil
	return s
}

func (w *walker) tool(v jsonvalue.Value) {
	o, ok := v.(*jsonvalue.Object)
	if !ok {
		w.unknown = true
		return
	}
	kind, name := w.text(o, "type"), w.text(o, "name")
	if kind == "" && name == "" {
		w.keyedTool(o)
		return
	}
	if kind == "function" || kind == "custom" {
		name += w.text(o, kind, "name")
	}
	if name == "" {
		name = kind
	}
	if kind == "namespace" {
		each(o.Get("tools"), w.tool)
	} else {
		w.tools = append(w.tools, name)
	}
	switch {
	case kind == "" || slices.ContainsFunc(localTypes, func(start string) bool { return strings.HasPrefix(kind, start) }):
	case kind == "web_search" && o.Get("external_web_access") == false: // only OpenAI's own index
	case kind == "shell" && w.offline(o.Get("environment")), kind == "code_interpreter" && w.offline(o.Get("container")):
	case w.text(o, "server_url") != "":
		w.fetch(w.text(o, "server_url"))
	default:
		w.fetch(name)
	}
}

// offline reports whether a tool runs in the guest, or in a new container that has no network.
func (w *walker) offline(place jsonvalue.Value) bool {
	if _, named := place.(string); named {
		return false
	}
	return slices.Contains([]string{"", "local", "auto", "container_auto"}, w.text(place, "type")) &&
		(jsonvalue.Field(place, "network_policy") == nil || w.text(place, "network_policy", "type") == "disabled")
}

func (w *walker) keyedTool(o *jsonvalue.Object) {
	for written, value := range o.All() {
		switch key := normalKey(written); {
		case value == nil, key == "cachepoint":
		case key == "functiondeclarations", key == "toolspec":
			each(value, func(spec jsonvalue.Value) { w.tools = append(w.tools, w.text(spec, "name")) })
		case key == "systemtool":
			w.tools = append(w.tools, w.text(value, "name"))
			w.fetch(w.text(value, "name"))
		default:
			if w.tools = append(w.tools, written); !slices.Contains(localKinds, key) {
				w.fetch(written)
			}
		}
	}
}
