//go:build interop

package interop

import (
	"crypto/rand"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/coder/websocket"
)

// openAI serves Chat Completions, and the Responses API as JSON, as events and on a WebSocket.
func (m *scriptedModel) openAI() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/responses", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		m.update(func(r *modelRecord) { r.posts++ })
		if response, stream := m.respond(body, map[string]conversation{}); stream {
			streamResponse(eventStream(w), response)
		} else {
			replyJSON(w, http.StatusOK, response)
		}
	})
	mux.HandleFunc("POST /v1/chat/completions", m.chat)
	mux.HandleFunc("GET /v1/responses", func(w http.ResponseWriter, r *http.Request) {
		if m.noSocket {
			w.WriteHeader(http.StatusUpgradeRequired)
			return
		}
		socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover})
		if err != nil {
			return
		}
		defer func() { _ = socket.CloseNow() }()
		socket.SetReadLimit(16 << 20)
		earlier := map[string]conversation{}
		for {
			_, body, err := socket.Read(r.Context())
			if err != nil {
				return
			}
			m.update(func(r *modelRecord) { r.messages++ })
			response, _ := m.respond(body, earlier)
			streamResponse(func(event object) { _ = socket.Write(r.Context(), websocket.MessageText, []byte(toJSON(event))) }, response)
		}
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+openAIKey {
			m.t.Errorf("%s %s came with the wrong key", r.Method, r.URL)
		}
		mux.ServeHTTP(w, r)
	})
}

// conversation is the tool results up to a response. A socket remembers it, and is sent only what is new.
type conversation []string

func (m *scriptedModel) respond(body []byte, earlier map[string]conversation) (response object, stream bool) {
	request := struct {
		Model            string
		Stream, Generate bool
		Previous         string `json:"previous_response_id"`
		Input            json.RawMessage
	}{Generate: true}
	if err := json.Unmarshal(body, &request); err != nil {
		m.t.Errorf("a request is not JSON: %v", err)
	}
	results := slices.Clone(earlier[request.Previous])
	var items []struct {
		Type, ID  string
		Output    json.RawMessage
		Encrypted string `json:"encrypted_content"`
	}
	_ = json.Unmarshal(request.Input, &items) // or else it is plain text
	for _, item := range items {
		switch {
		case strings.HasSuffix(item.Type, "_call_output"):
			results = append(results, contentText(item.Output))
		case item.Type == "reasoning":
			m.verify(item.ID, item.Encrypted)
		}
	}
	id := "resp_" + rand.Text()
	earlier[id] = results

	var turn modelTurn
	output := []object{}
	if request.Generate { // else Codex only warms the socket up
		turn = m.next(body, results)
		thought := "rs_" + rand.Text()
		output = append(output, object{"type": "reasoning", "id": thought, "summary": []object{}, "encrypted_content": signThinking(thought)}, object{
			"type": "message", "id": "msg_" + rand.Text(), "role": "assistant", "status": "completed",
			"content": []object{{"type": "output_text", "text": turn.text, "annotations": []object{}}},
		})
	}
	if turn.tool != "" {
		kind, field := "function_call", "arguments"
		if _, free := turn.input.(string); free {
			kind, field = "custom_tool_call", "input"
		}
		output = append(output, object{"type": kind, "id": "fc_" + rand.Text(), "call_id": "call_" + rand.Text(), "name": turn.tool, field: turn.arguments()})
	}
	cost := m.bill(request.Model, body, turn)
	return object{
		"id": id, "object": "response", "model": request.Model, "status": "completed", "output": output,
		"usage": object{
			"input_tokens": cost.input, "input_tokens_details": object{"cached_tokens": cost.cached},
			"output_tokens": cost.output, "output_tokens_details": object{"reasoning_tokens": 0}, "total_tokens": cost.input + cost.output,
		},
	}, request.Stream
}

func with(base, changes object) object {
	changed := maps.Clone(base)
	maps.Copy(changed, changes)
	return changed
}

func streamResponse(send func(object), response object) {
	send(object{"type": "response.created", "response": with(response, object{"status": "in_progress", "output": []object{}, "usage": nil})})
	for i, item := range response["output"].([]object) {
		emit := func(kind string, fields object) {
			send(with(fields, object{"type": "response." + kind, "output_index": i, "item_id": item["id"]}))
		}
		spell := func(kind, field, text string, fields object) {
			for _, piece := range pieces(text) {
				emit(kind+".delta", with(fields, object{"delta": piece}))
			}
			emit(kind+".done", with(fields, object{field: text}))
		}
		switch item["type"] {
		case "message":
			part := item["content"].([]object)[0]
			emit("output_item.added", object{"item": with(item, object{"content": []object{}})})
			emit("content_part.added", object{"content_index": 0, "part": with(part, object{"text": ""})})
			spell("output_text", "text", part["text"].(string), object{"content_index": 0})
			emit("content_part.done", object{"content_index": 0, "part": part})
		case "function_call":
			emit("output_item.added", object{"item": with(item, object{"arguments": ""})})
			spell("function_call_arguments", "arguments", item["arguments"].(string), object{})
		case "reasoning":
			emit("output_item.added", object{"item": item})
		default:
			emit("output_item.added", object{"item": with(item, object{"input": ""})})
			spell("custom_tool_call_input", "input", item["input"].(string), object{})
		}
		emit("output_item.done", object{"item": item})
	}
	send(object{"type": "response.completed", "response": response})
}
