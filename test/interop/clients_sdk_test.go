//go:build interop

package interop

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

// modelAPI answers like a model provider: compressed JSON, or events. It sends
// those after the first two only when the client has called /seen.
func modelAPI(whole string, events ...string) http.Handler {
	seen := make(chan struct{}, 1)
	return demandKey(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request struct{ Stream bool }
		switch _ = json.NewDecoder(r.Body).Decode(&request); {
		case strings.HasSuffix(r.URL.Path, "/seen"):
			seen <- struct{}{}
		case request.Stream:
			w.Header().Set("Content-Type", "text/event-stream")
			for i, event := range events {
				if i == 2 {
					select {
					case <-seen:
					case <-r.Context().Done():
					}
				}
				_, _ = io.WriteString(w, event+"\n\n")
				_ = http.NewResponseController(w).Flush()
			}
		default:
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Content-Encoding", "gzip")
			z := gzip.NewWriter(w)
			_, _ = io.WriteString(z, whole)
			_ = z.Close()
		}
	}))
}

func TestOpenAISDK(t *testing.T) {
	const host = "api.openai.com"
	l := clientLab(t, host)
	chunk := func(text string) string {
		return fmt.Sprintf(`data: {"id":"c","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":%q}}]}`, text)
	}
	l.Origin(host, modelAPI(
		`{"id":"c","object":"chat.completion","choices":[{"index":0,"message":{"role":"assistant","content":"`+clientKey+`"}}]}`,
		chunk(""), chunk("one "), chunk(clientKey), "data: [DONE]",
	))
	clientScript(l, "sdks.py")
	runPythonClient(l, host, "/mnt/scripts/sdks.py openai").Has("openai ok")
}

func TestAnthropicSDK(t *testing.T) {
	const host = "api.anthropic.com"
	l := clientLab(t, host)
	event := func(kind, fields string) string {
		return fmt.Sprintf("event: %s\ndata: {\"type\":%[1]q%s}", kind, fields)
	}
	message := func(content string) string {
		return `{"id":"m","type":"message","role":"assistant","model":"m","usage":{"input_tokens":1,"output_tokens":1},"content":[` + content + `]}`
	}
	delta := func(text string) string {
		return event("content_block_delta", `,"index":0,"delta":{"type":"text_delta","text":"`+text+`"}`)
	}
	l.Origin(host, modelAPI(
		message(`{"type":"text","text":"`+clientKey+`"}`),
		event("message_start", `,"message":`+message(""))+"\n\n"+event("content_block_start", `,"index":0,"content_block":{"type":"text","text":""}`),
		delta("one "), delta(clientKey), event("content_block_stop", `,"index":0`), event("message_stop", ""),
	))
	clientScript(l, "sdks.py")
	runPythonClient(l, host, "/mnt/scripts/sdks.py anthropic").Has("anthropic ok")
}

func TestStripeSDK(t *testing.T) {
	const host = "api.stripe.com"
	l := clientLab(t, host)
	l.Origin(host, demandKey(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			_, _ = fmt.Fprintf(w, `{"id":"ch_1","object":"charge","amount":%s}`, r.FormValue("amount"))
			return
		}
		w.WriteHeader(http.StatusUnauthorized)
		_, _ = fmt.Fprintf(w, `{"error":{"type":"invalid_request_error","message":"Expired API Key provided: %s"}}`, clientKey)
	})))
	clientScript(l, "sdks.py")
	runPythonClient(l, host, "/mnt/scripts/sdks.py stripe").Has("stripe ok")

	bin, flags := installed(t, "node")
	runClient(l, host, bin+`/node -e '
		const stripe = require("`+clientsDir+`/node_modules/stripe")(process.env.KEY, {telemetry: false})
		stripe.charges.create({amount: 1200, currency: "eur"}).then(charge => console.log("charged " + charge.amount))'
	`, append(flags, "--mount", clientsDir+":"+clientsDir)...).Has("charged 1200")
}
