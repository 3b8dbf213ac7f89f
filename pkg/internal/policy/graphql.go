package policy

import (
	"bytes"
	"io"
	"mime"
	"mime/multipart"
	"regexp"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/policy/expr"
	"github.com/weirproject/weir/pkg/internal/wire/graphql"
	"github.com/weirproject/weir/pkg/internal/wire/jsonvalue"
	"github.com/weirproject/weir/pkg/internal/wire/media"
)

// A GraphQL server may be at any path, and many ignore the content type. So
// every part of a request that could carry an operation is read as an
// envelope: an object with query, operationName and variables. The facts are
// known only if exactly one part says anything about the operation.

var (
	graphqlPath = regexp.MustCompile(`(?i)/(graphql|gql)([.;][^/]*)?/*$`)
	// storedKeys name a document that the server already has.
	storedKeys = []string{"documentId", "doc_id", "queryId", "operationId", "sha256Hash"}
	// rivalKeys are common in other APIs, but beside a query some servers act on them.
	rivalKeys    = []string{"id", "hash", "operation_name", "operations", "_json"}
	envelopeKeys = slices.Concat([]string{"query", "operationName", "variables", "extensions"}, storedKeys, rivalKeys)
)

func (v *view) graphqlFact(name string) expr.Value {
	return jsonvalue.Field(v.once("graphql", (*facts).graphql), name)
}

func (f *facts) graphql() expr.Value {
	r := f.query.HTTP
	parts := append(f.bodyEnvelopes(), parameters(r.Query, ""))
	if !f.sentToGraphQL() && !slices.ContainsFunc(parts, carriesGraphQL) {
		return nil
	}
	parts = slices.DeleteFunc(parts, func(part expr.Value) bool { return !hasAny(part, envelopeKeys) })
	if len(parts) != 1 || r.Header["Upgrade"] != nil {
		return expr.Unknown
	}
	return describeGraphQL(parts[0])
}

// sentToGraphQL reports whether the request's head says that it is GraphQL. A
// bare GET carries nothing, and may be for the npm package of that name.
func (f *facts) sentToGraphQL() bool {
	r := f.query.HTTP
	return f.headerHas("Content-Type", "graphql") || f.headerHas("Sec-Websocket-Protocol", "graphql") ||
		graphqlPath.MatchString(unescaped(r.Path)) && (r.Body.Len() != 0 || r.Query != "" || r.Header["Upgrade"] != nil)
}

func (f *facts) headerHas(name, word string) bool {
	return strings.Contains(strings.ToLower(strings.Join(f.query.HTTP.Header[name], ",")), word)
}

// bodyEnvelopes returns each reading that a server might give the body.
func (f *facts) bodyEnvelopes() (parts []expr.Value) {
	r, typ, unknown := f.query.HTTP, f.mediaType(), []expr.Value{expr.Unknown}
	if r.Body.Len() == 0 {
		return nil
	}
	if typ == "" && r.Header["Content-Type"] != nil {
		return unknown
	}
	isJSON, isMultipart := media.MayBeJSON(typ), strings.HasPrefix(typ, "multipart/")
	if !isJSON && !isMultipart && typ != formType && typ != "application/graphql" && !f.encoded() {
		// A push or a gRPC stream is told by its first byte, without waiting for the rest.
		if head, _, err := r.Body.Peek(1); err == nil && !startsAsJSON(head) {
			return nil
		}
	}
	body, ok := f.decodedBody()
	switch {
	case !ok, isMultipart && hasGraphQLPart(body, r.Header.Get("Content-Type")):
		return unknown
	case len(body) == 0:
		return nil
	case typ == "application/graphql":
		envelope := &expr.Object{}
		envelope.Add("query", string(body))
		return []expr.Value{envelope}
	case typ == formType:
		form, ok := f.formBody()
		if !ok {
			return unknown
		}
		parts = append(parts, parameters(form, ""))
	}
	if isJSON || startsAsJSON(body) {
		parts = append(parts, jsonvalue.Parse(body))
	}
	return parts
}

// startsAsJSON allows for the comments and byte-order mark that lenient decoders skip.
func startsAsJSON(body []byte) bool {
	return len(body) > 0 && strings.IndexByte("{[ \t\r\n/\xef", body[0]) >= 0
}

// hasGraphQLPart reports whether a multipart body may hold an operation, as an upload to a GraphQL server does.
func hasGraphQLPart(body []byte, contentType string) bool {
	_, params, _ := mime.ParseMediaType(contentType)
	parts := multipart.NewReader(bytes.NewReader(body), params["boundary"])
	for range MaxFields {
		part, err := parts.NextRawPart()
		if err != nil {
			return err != io.EOF //nolint:errorlint // a wrapped EOF is a body that was cut short
		}
		if name := part.FormName(); name == "" || sameParameter(name, "query") || sameParameter(name, "operations") {
			break
		}
	}
	return true
}

// carriesGraphQL tells an envelope or a batch from, say, a search's query: no document is without a brace.
func carriesGraphQL(part expr.Value) bool {
	switch part := part.(type) {
	case expr.List:
		return slices.ContainsFunc(part, carriesGraphQL)
	case *expr.Object:
		query := part.Get("query")
		text, _ := query.(string)
		return query == expr.Unknown || strings.Contains(text, "{") || isStored(part) || query == nil && part.Get("operationName") != nil
	}
	return part == expr.Unknown
}

func isStored(envelope expr.Value) bool {
	extensions := nestedJSON(jsonvalue.Field(envelope, "extensions"))
	_, isList := extensions.(expr.List)
	return hasAny(envelope, storedKeys) || !isList && hasAny(extensions, []string{"persistedQuery"})
}

func hasAny(object expr.Value, keys []string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return jsonvalue.Field(object, key) != nil })
}

// nestedJSON decodes an object that came as text, as it must in a URL.
func nestedJSON(v expr.Value) expr.Value {
	text, ok := v.(string)
	switch {
	case !ok:
		return v
	case text == "":
		return nil
	}
	return jsonvalue.Parse([]byte(text))
}

func describeGraphQL(envelope expr.Value) expr.Value {
	document, ok := jsonvalue.Field(envelope, "query").(string)
	selected := jsonvalue.Field(envelope, "operationName")
	name, named := selected.(string)
	if !ok || !named && selected != nil || isStored(envelope) || hasAny(envelope, rivalKeys) {
		return expr.Unknown
	}
	operation, err := graphql.Parse(document, name)
	if err != nil {
		return expr.Unknown
	}
	variables, flags := graphqlVariables(operation, nestedJSON(jsonvalue.Field(envelope, "variables")))
	root, err := operation.Root(flags)
	if err != nil {
		return expr.Unknown
	}
	if object, ok := variables.(*expr.Object); ok {
		// Or $input could be a decoy, with the real input written beside it.
		for _, name := range root.Inline {
			object.AddRival(name)
		}
	}
	o := &expr.Object{Alias: jsonvalue.Exact}
	o.Add("operation", operation.Kind())
	o.Add("fields", expr.Strings(root.Fields))
	o.Add("variables", variables)
	return o
}

// graphqlVariables returns the values of the variables that the operation
// declares, and apart from them those that are true or false.
func graphqlVariables(operation *graphql.Operation, sent expr.Value) (expr.Value, map[string]bool) {
	given := map[string]bool{}
	if object, ok := sent.(*expr.Object); ok {
		for key := range object.All() {
			if given[key] {
				return expr.Unknown, nil
			}
			if given[key] = true; len(given) > graphql.MaxVariables {
				return expr.Unknown, nil
			}
		}
	} else if sent != nil {
		return expr.Unknown, nil
	}
	values, flags := &expr.Object{}, map[string]bool{}
	for _, v := range operation.Variables() {
		value := jsonvalue.Field(sent, v.Name)
		if value == nil && !given[v.Name] {
			if v.Default == nil {
				continue
			}
			value = jsonvalue.Parse(v.Default)
		}
		values.Add(v.Name, value)
		if flag, ok := value.(bool); ok {
			flags[v.Name] = flag
		}
	}
	return values, flags
}
