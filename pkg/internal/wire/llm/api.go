// Package llm reads the requests and replies of language-model APIs. It knows
// an API by its path alone, so that gateways work too. It decides nothing, and
// must not know of rules, sandboxes or connections.
package llm

import (
	"net/http"
	"net/url"
	"strings"
)

// API is a family of requests, replies and errors.
type API int

// The APIs. None is any other request.
const (
	None API = iota
	Anthropic
	OpenAIChat
	OpenAIResponses
	Gemini
	// BedrockConverse has one format for all models, and BedrockInvoke carries each maker's own.
	BedrockConverse
	BedrockInvoke
)

// Endpoint is what a request's method and path say about it.
type Endpoint struct {
	API API
	// Model is set if the path names it.
	Model string
	// Free marks a call that takes a prompt and generates nothing, such as counting tokens.
	Free bool
	// Socket marks the GET that can open a WebSocket, whose messages are the requests.
	Socket bool
}

// suffixes are the endpoints that are known by how their paths end.
var suffixes = []struct {
	path string
	Endpoint
}{
	{"/v1/messages", Endpoint{API: Anthropic}},
	{"/v1/messages/count_tokens", Endpoint{API: Anthropic, Free: true}},
	{"/chat/completions", Endpoint{API: OpenAIChat}},
	{"/v1/completions", Endpoint{API: OpenAIChat}},
	{"/v1/embeddings", Endpoint{API: OpenAIChat}},
	{"/responses", Endpoint{API: OpenAIResponses}},
	{"/responses/compact", Endpoint{API: OpenAIResponses}},
	{"/responses/input_tokens", Endpoint{API: OpenAIResponses, Free: true}},
}

// customMethods follow "/models/NAME:" at Google, and actions "/model/NAME/" at Bedrock.
var (
	customMethods = map[string]Endpoint{
		"generatecontent": {API: Gemini}, "streamgeneratecontent": {API: Gemini}, "counttokens": {API: Gemini, Free: true},
	}
	actions = map[string]Endpoint{
		"converse": {API: BedrockConverse}, "converse-stream": {API: BedrockConverse}, "count-tokens": {API: BedrockConverse, Free: true},
		"invoke": {API: BedrockInvoke}, "invoke-with-response-stream": {API: BedrockInvoke},
	}
)

// Recognize returns the endpoint that a request is for. Letter case, escapes and
// a final slash are ignored, since some servers ignore them.
func Recognize(method, path string) Endpoint {
	get := strings.EqualFold(method, http.MethodGet)
	if !get && !strings.EqualFold(method, http.MethodPost) {
		return Endpoint{}
	}
	if plain, err := url.PathUnescape(path); err == nil {
		path = plain
	}
	path = strings.TrimRight(path, "/")
	if get {
		if hasSuffixFold(path, "/responses") || hasSuffixFold(path, "/v1/realtime") {
			return Endpoint{API: OpenAIResponses, Socket: true}
		}
		return Endpoint{}
	}
	for _, s := range suffixes {
		if hasSuffixFold(path, s.path) {
			return s.Endpoint
		}
	}
	if e := named(path, "/models/", ':', customMethods); e.API != None {
		return e
	}
	return named(path, "/model/", '/', actions)
}

// named recognizes a path that ends in lead, a model's name, a separator and a verb.
func named(path, lead string, separator byte, verbs map[string]Endpoint) Endpoint {
	end := strings.LastIndexByte(path, separator)
	e := verbs[strings.ToLower(path[end+1:])]
	for start := len(lead); e.API != None && start < end; start++ {
		if hasSuffixFold(path[:start], lead) {
			e.Model = path[start:end]
			return e
		}
	}
	return Endpoint{}
}

func hasSuffixFold(s, suffix string) bool {
	return len(s) >= len(suffix) && strings.EqualFold(s[len(s)-len(suffix):], suffix)
}
