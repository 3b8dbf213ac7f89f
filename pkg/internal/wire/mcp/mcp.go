// Package mcp reads the JSON-RPC messages of the Model Context Protocol, and
// words refusals in them. It must not know the rules, or keep a session's state.
package mcp

import (
	"bytes"
	"encoding/json"
	"net/http"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/wire/jsonvalue"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

const (
	// MaxBatch is the most messages in one batch.
	MaxBatch = 100
	// RefusedCode is the JSON-RPC error code of a refusal. It lies outside the
	// reserved range, to parts of which SDKs give meanings of their own.
	RefusedCode = -31403
)

// Message is what rules may ask about one message.
type Message struct {
	Method, Params jsonvalue.Value
	// Tool and Arguments are absent unless Method is tools/call.
	Tool, Arguments jsonvalue.Value
}

// Messages describes each message of a document, which may be a batch. There
// is always at least one. It does not ask for the "jsonrpc" member, since not
// every server does.
func Messages(doc jsonvalue.Value) []Message {
	batch, ok := doc.(jsonvalue.List)
	switch {
	case !ok:
		batch = jsonvalue.List{doc}
	case len(batch) == 0:
		batch = jsonvalue.List{nil}
	case len(batch) > MaxBatch:
		batch = jsonvalue.List{jsonvalue.Unknown}
	}
	messages := make([]Message, len(batch))
	for i, v := range batch {
		m := Message{Method: jsonvalue.Field(v, "method"), Params: jsonvalue.Field(v, "params")}
		switch method := m.Method.(type) {
		case nil:
		case string:
			if method == "tools/call" {
				m.Tool, m.Arguments = jsonvalue.Field(m.Params, "name"), jsonvalue.Field(m.Params, "arguments")
			}
		default:
			m.Method, m.Tool, m.Arguments = jsonvalue.Unknown, jsonvalue.Unknown, jsonvalue.Unknown
		}
		messages[i] = m
	}
	return messages
}

// Refusal returns the JSON-RPC errors that answer a request, if it holds
// JSON-RPC calls. It looks only at a body that is already in memory.
func Refusal(r *request.Request, problem api.Problem) (body []byte, ok bool) {
	doc, whole := r.Body.Buffered()
	if r.Method != http.MethodPost || !whole {
		return nil, false
	}
	return Answer(doc, problem)
}

// Answer returns an error for each call in a message or a batch. It returns
// false if there is none: notifications and replies take no answer.
func Answer(doc []byte, problem api.Problem) (body []byte, ok bool) {
	if !bytes.Contains(doc, []byte(`"jsonrpc"`)) {
		return nil, false
	}
	isBatch := bytes.HasPrefix(bytes.TrimSpace(doc), []byte("["))
	decoder := json.NewDecoder(bytes.NewReader(doc))
	if isBatch {
		_, _ = decoder.Token() // the bracket that was just seen
	}
	var ids []json.RawMessage
	for n := 0; decoder.More(); n++ {
		var call struct {
			Version string          `json:"jsonrpc"`
			ID      json.RawMessage `json:"id"`
			Method  string          `json:"method"`
		}
		if n == MaxBatch || decoder.Decode(&call) != nil || call.Version != "2.0" {
			return nil, false
		}
		if call.Method != "" && call.ID != nil && string(call.ID) != "null" {
			ids = append(ids, call.ID)
		}
	}
	return failures(ids, isBatch, problem)
}

// failures returns the errors that answer the requests with these ids, if there are any.
func failures(ids []json.RawMessage, isBatch bool, problem api.Problem) (body []byte, ok bool) {
	type rpcError struct {
		Code    int         `json:"code"`
		Message string      `json:"message"`
		Data    api.Problem `json:"data"`
	}
	type answer struct {
		Version string          `json:"jsonrpc"`
		ID      json.RawMessage `json:"id"`
		Error   rpcError        `json:"error"`
	}
	var answers []answer
	for _, id := range ids {
		answers = append(answers, answer{"2.0", id, rpcError{RefusedCode, "refused by Weir: " + problem.Detail, problem}})
	}
	if len(answers) == 0 {
		return nil, false
	}
	var reply any = answers
	if !isBatch {
		reply = answers[0]
	}
	body, err := json.Marshal(reply)
	return body, err == nil
}
