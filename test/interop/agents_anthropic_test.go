//go:build interop

package interop

import (
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
)

// anthropic serves the Messages API, and what Claude Code asks for when it starts.
func (m *scriptedModel) anthropic() http.Handler {
	mux := http.NewServeMux()
	for _, path := range []string{"/api/hello", "/v1/oauth/hello"} {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { replyJSON(w, http.StatusOK, object{"message": "hello"}) })
	}
	mux.HandleFunc("POST /v1/messages", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var request messagesRequest
		keyed := r.Header.Get("X-Api-Key") == anthropicKey || r.Header.Get("Authorization") == "Bearer "+anthropicKey
		if err := json.Unmarshal(body, &request); err != nil || !keyed {
			m.t.Errorf("a request with the wrong key, or that is not JSON: %v", err)
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		m.update(func(r *modelRecord) { r.posts++ })
		// Claude Code also asks for titles and searches, but does not offer its tools then.
		turn, thinking := modelTurn{text: "A title"}, ""
		if len(request.Tools) > 0 && request.Tools[0].Type == "" {
			results := m.readMessages(request)
			turn, thinking = m.next(body, results), "I begin."
			if len(results) > 0 {
				thinking = "I saw: " + results[len(results)-1]
			}
		}
		cost := m.bill(request.Model, body, turn)
		if request.Stream {
			streamMessage(eventStream(w), request.Model, thinking, turn, cost)
		} else {
			replyJSON(w, http.StatusOK, wholeMessage(request.Model, turn, cost))
		}
	})
	return mux
}

type messagesRequest struct {
	Model    string
	Stream   bool
	Tools    []struct{ Type string }
	Messages []struct{ Content json.RawMessage }
}

// readMessages returns the tool results, and checks each thinking block against its signature.
func (m *scriptedModel) readMessages(request messagesRequest) (results []string) {
	for _, message := range request.Messages {
		var blocks []struct {
			Type, Thinking, Signature string
			Content                   json.RawMessage
		}
		_ = json.Unmarshal(message.Content, &blocks) // or else it is plain text
		for _, b := range blocks {
			switch b.Type {
			case "tool_result":
				results = append(results, contentText(b.Content))
			case "thinking":
				m.verify(b.Thinking, b.Signature)
			}
		}
	}
	return results
}

func wholeMessage(model string, turn modelTurn, cost tokenCount) object {
	content, stop := []object{{"type": "text", "text": turn.text}}, "end_turn"
	if turn.tool != "" {
		content, stop = append(content, object{"type": "tool_use", "id": "toolu_" + rand.Text(), "name": turn.tool, "input": turn.input}), "tool_use"
	}
	return object{
		"id": "msg_" + rand.Text(), "type": "message", "role": "assistant", "model": model, "content": content, "stop_reason": stop,
		"usage": object{
			"input_tokens": cost.input - cost.cached - cost.written, "output_tokens": cost.output,
			"cache_read_input_tokens": cost.cached, "cache_creation_input_tokens": cost.written,
		},
	}
}

func streamMessage(send func(object), model, thinking string, turn modelTurn, cost tokenCount) {
	first := cost
	first.output = 1
	message := wholeMessage(model, turn, first)
	stop := message["stop_reason"]
	message["content"], message["stop_reason"] = []object{}, nil
	send(object{"type": "message_start", "message": message})
	send(object{"type": "ping"})

	index := 0
	block := func(start object, kind, field, text string, last ...object) {
		send(object{"type": "content_block_start", "index": index, "content_block": start})
		var deltas []object
		for _, piece := range pieces(text) {
			deltas = append(deltas, object{"type": kind, field: piece})
		}
		for _, delta := range append(deltas, last...) {
			send(object{"type": "content_block_delta", "index": index, "delta": delta})
		}
		send(object{"type": "content_block_stop", "index": index})
		index++
	}
	if thinking != "" {
		block(object{"type": "thinking", "thinking": "", "signature": ""}, "thinking_delta", "thinking", thinking,
			object{"type": "signature_delta", "signature": signThinking(thinking)})
	}
	block(object{"type": "text", "text": ""}, "text_delta", "text", turn.text)
	if turn.tool != "" {
		block(object{"type": "tool_use", "id": "toolu_" + rand.Text(), "name": turn.tool, "input": object{}}, "input_json_delta", "partial_json", turn.arguments())
	}
	send(object{"type": "message_delta", "delta": object{"stop_reason": stop}, "usage": object{"output_tokens": cost.output}})
	send(object{"type": "message_stop"})
}
