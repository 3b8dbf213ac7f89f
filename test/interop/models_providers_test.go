//go:build interop

package interop

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

const geminiKey = "made-up-Nc5Wd2Yq8Fk1Tz6Bv3Mh9Xr4Gp7Ls0Ej"

var bedrockKey = aws.Credentials{AccessKeyID: "AKIA" + "MADEUP4TESTS7QXZ", SecretAccessKey: "made-up-Ju6Ep1Sx9Ca4Ow7Hn2Vk8Ry3Zd5Qm0Tb"}

// single reads a request that starts and ends a conversation.
func (m *scriptedModel) single(r *http.Request, model string) (body []byte, turn modelTurn, cost tokenCount) {
	body, _ = io.ReadAll(r.Body)
	turn = m.next(body, nil)
	return body, turn, m.bill(model, body, turn)
}

// chat serves OpenAI's Chat Completions.
func (m *scriptedModel) chat(w http.ResponseWriter, r *http.Request) {
	body, turn, cost := m.single(r, sdkGPT)
	var request struct {
		Stream  bool
		Options struct {
			Usage bool `json:"include_usage"`
		} `json:"stream_options"`
	}
	_ = json.Unmarshal(body, &request)
	reply := object{"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": sdkGPT}
	usage := object{
		"prompt_tokens": cost.input, "prompt_tokens_details": object{"cached_tokens": cost.cached},
		"completion_tokens": cost.output, "total_tokens": cost.input + cost.output,
	}
	call := func(arguments string) []object {
		return []object{{"index": 0, "id": "call_1", "type": "function", "function": object{"name": turn.tool, "arguments": arguments}}}
	}
	if !request.Stream {
		message := object{"role": "assistant", "content": turn.text, "tool_calls": call(turn.arguments())}
		replyJSON(w, http.StatusOK, with(reply, object{"usage": usage, "choices": []object{{"index": 0, "message": message, "finish_reason": "tool_calls"}}}))
		return
	}
	send := eventStream(w)
	reply["object"] = "chat.completion.chunk"
	delta := func(delta object, finish any) {
		send(with(reply, object{"choices": []object{{"index": 0, "delta": delta, "finish_reason": finish}}}))
	}
	delta(object{"role": "assistant"}, nil)
	for _, piece := range pieces(turn.text) {
		delta(object{"content": piece}, nil)
	}
	delta(object{"tool_calls": call("")}, nil)
	for _, piece := range pieces(turn.arguments()) {
		delta(object{"tool_calls": []object{{"index": 0, "function": object{"arguments": piece}}}}, nil)
	}
	delta(object{}, "tool_calls")
	if request.Options.Usage {
		send(with(reply, object{"choices": []object{}, "usage": usage}))
	}
	_, _ = io.WriteString(w, "data: [DONE]\n\n")
}

// gemini serves generateContent. It streams text in pieces and a call whole, with running totals.
func (m *scriptedModel) gemini(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("X-Goog-Api-Key") != geminiKey {
		m.t.Error("Gemini got the wrong key")
	}
	_, turn, cost := m.single(r, sdkGemini)
	reply := func(output int64, candidate object, parts ...object) object {
		return object{
			"modelVersion": sdkGemini, "candidates": []object{with(candidate, object{"content": object{"role": "model", "parts": parts}})},
			"usageMetadata": object{
				"promptTokenCount": cost.input, "cachedContentTokenCount": cost.cached,
				"thoughtsTokenCount": 2, "candidatesTokenCount": output - 2, "totalTokenCount": cost.input + output,
			},
		}
	}
	call, end := object{"functionCall": object{"name": turn.tool, "args": turn.input}}, object{"finishReason": "STOP"}
	if strings.HasSuffix(r.URL.Path, ":generateContent") {
		replyJSON(w, http.StatusOK, reply(cost.output, end, object{"text": turn.text}, call))
		return
	}
	send := eventStream(w)
	for i, piece := range pieces(turn.text) {
		send(reply(int64(3+i), object{}, object{"text": piece}))
	}
	send(reply(cost.output, end, call))
}

// bedrock serves Converse, and InvokeModel for Anthropic's models, to a request whose signature fits its body.
func (m *scriptedModel) bedrock() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /model/{model}/{action}", func(w http.ResponseWriter, r *http.Request) {
		model := r.PathValue("model")
		body, turn, cost := m.single(r, model)
		if !signedForBedrock(r, body) {
			m.t.Errorf("the signature of %s is wrong", r.URL)
		}
		if signedForBedrock(r, append(body, ' ')) {
			m.t.Error("the signature also fits another body")
		}
		use := object{"toolUseId": "tooluse_1", "name": turn.tool}
		totals := object{"metrics": object{"latencyMs": 1}, "usage": object{
			"inputTokens": cost.input - cost.cached - cost.written, "outputTokens": cost.output, "totalTokens": cost.input + cost.output,
			"cacheReadInputTokens": cost.cached, "cacheWriteInputTokens": cost.written,
		}}
		switch r.PathValue("action") {
		case "invoke":
			replyJSON(w, http.StatusOK, wholeMessage(model, turn, cost))
		case "invoke-with-response-stream":
			streamMessage(func(event object) { sendAWSEvent(w, "chunk", object{"bytes": []byte(toJSON(event)), "p": "abcd"}) }, model, "", turn, cost)
		case "converse":
			content := []object{{"text": turn.text}, {"toolUse": with(use, object{"input": turn.input})}}
			replyJSON(w, http.StatusOK, with(totals, object{"stopReason": "tool_use", "output": object{"message": object{"role": "assistant", "content": content}}}))
		case "converse-stream":
			sendAWSEvent(w, "messageStart", object{"role": "assistant"})
			for _, piece := range pieces(turn.text) {
				sendAWSEvent(w, "contentBlockDelta", object{"contentBlockIndex": 0, "delta": object{"text": piece}})
			}
			sendAWSEvent(w, "contentBlockStop", object{"contentBlockIndex": 0})
			sendAWSEvent(w, "contentBlockStart", object{"contentBlockIndex": 1, "start": object{"toolUse": use}})
			for _, piece := range pieces(turn.arguments()) {
				sendAWSEvent(w, "contentBlockDelta", object{"contentBlockIndex": 1, "delta": object{"toolUse": object{"input": piece}}})
			}
			sendAWSEvent(w, "contentBlockStop", object{"contentBlockIndex": 1})
			sendAWSEvent(w, "messageStop", object{"stopReason": "tool_use"})
			sendAWSEvent(w, "metadata", totals)
		}
	})
	return mux
}

var sigV4Parts = regexp.MustCompile(`SignedHeaders=([^,]+), ?Signature=(\w+)`)

// signedForBedrock has AWS's SDK for Go sign what arrived, and compares.
func signedForBedrock(r *http.Request, body []byte) bool {
	parts := sigV4Parts.FindStringSubmatch(r.Header.Get("Authorization"))
	at, err := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
	if parts == nil || err != nil {
		return false
	}
	twin, _ := http.NewRequest(r.Method, "https://"+r.Host+r.RequestURI, nil)
	for name := range strings.SplitSeq(parts[1], ";") {
		if name == "content-length" {
			twin.ContentLength = int64(len(body))
		} else if name != "host" {
			twin.Header.Set(name, r.Header.Get(name))
		}
	}
	err = v4.NewSigner().SignHTTP(r.Context(), bedrockKey, twin, fmt.Sprintf("%x", sha256.Sum256(body)), "bedrock", "eu-west-1", at)
	return err == nil && strings.HasSuffix(twin.Header.Get("Authorization"), parts[2])
}

// sendAWSEvent writes one frame of an event stream. boto3 checks both of its checksums.
func sendAWSEvent(w http.ResponseWriter, kind string, event object) {
	const stringValue = 7
	var headers []byte
	for _, h := range [][2]string{{":event-type", kind}, {":content-type", "application/json"}, {":message-type", "event"}} {
		headers = append(append(headers, byte(len(h[0]))), h[0]...)
		headers = append(append(headers, stringValue, 0, byte(len(h[1]))), h[1]...)
	}
	payload, number := toJSON(event), binary.BigEndian.AppendUint32
	frame := number(number(nil, uint32(16+len(headers)+len(payload))), uint32(len(headers)))
	frame = append(append(number(frame, crc32.ChecksumIEEE(frame)), headers...), payload...)
	w.Header().Set("Content-Type", "application/vnd.amazon.eventstream")
	_, _ = w.Write(number(frame, crc32.ChecksumIEEE(frame)))
	_ = http.NewResponseController(w).Flush()
}
