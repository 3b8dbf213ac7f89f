//go:build bench

package bench

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// modelRules read a prompt's fields, meter its reply, and redact.
const modelRules = `
	allow "model" {
	  hosts = ["` + host + `"]
	  paths = ["/v1/**"]
	  when  = request.path == "/v1/key" || llm.model == "large-model"
	  inspect { secrets = "redact" }
	}
	deny "fetches" { when = length(llm.fetches) > 0 }
	budget "tokens" {
	  meter = "tokens"
	  limit = 1000000000000
	  per   = "24h"
	}`

// strayKey is a secret that an agent has read in a file.
const strayKey = "sk_live_" + "Zx8RkT2mQw7VbN4cLp9YdH3s"

// sourceText is Go's own source, which is what a coding agent's prompts are mostly made of.
var sourceText = sync.OnceValue(func() (text []byte) {
	files, _ := filepath.Glob(filepath.Join(goSource(), "go/types/*.go"))
	for _, file := range append([]string{filepath.Join(goSource(), "net/http/server.go")}, files...) {
		source, err := os.ReadFile(file)
		if err != nil {
			panic(err)
		}
		text = append(text, source...)
	}
	return text
})

func goSource() string {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		panic(err)
	}
	return filepath.Join(strings.TrimSpace(string(root)), "src")
}

// prompt is 100 KiB of source in one string.
var prompt = sync.OnceValue(func() []byte {
	for source := sourceText()[:100<<10]; ; source = source[:len(source)-100] {
		if body, _ := json.Marshal(map[string]string{"role": "user", "content": string(source)}); len(body) <= 100<<10 {
			return body
		}
	}
})

// conversation returns a request to a model of about that size. Its turns are
// tools' results of 4 KiB each, and the first has strayKey.
func conversation(size int) func() []byte {
	return sync.OnceValue(func() []byte {
		body := []byte(`{"model":"large-model","max_tokens":1024,"tools":[{"name":"read","input_schema":{"type":"object"}}],"messages":[`)
		source := append([]byte("STRIPE_KEY="+strayKey+"\n"), sourceText()...)
		for turn := 0; len(body) < size-5<<10; turn++ {
			text, _ := json.Marshal(string(source[turn<<12:][:4<<10]))
			body = fmt.Appendf(body, `{"role":"assistant","content":[{"type":"tool_use","id":"call%d","name":"read","input":{"path":"file%[1]d.go"}}]},`+
				`{"role":"user","content":[{"type":"tool_result","tool_use_id":"call%[1]d","content":%s}]},`, turn, text)
		}
		return append(body, `{"role":"user","content":"Go on."}]}`...)
	})
}

var smallConversation, largeConversation, shortConversation = conversation(100 << 10), conversation(1 << 20), conversation(8 << 10)

const streamEvents = 2000

// turns has a channel for each stream under way. On it, the client asks for each event, so that they come singly, as a model's do.
var (
	turns      sync.Map
	lastStream atomic.Int64
	aMarker    = regexp.MustCompile(`\[weir:[^\]]*\]|` + strayKey)
)

// serveStream sends small events. Each hundredth has the prompt's secret, as the origin got it.
func serveStream(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	secret := string(aMarker.Find(body))
	turn, _ := turns.Load(r.Header.Get("X-Stream"))
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no")
	send := func(kind, fields string) {
		_, _ = fmt.Fprintf(w, "event: %s\ndata: {\"type\":%[1]q,%s}\n\n", kind, fields)
		_ = http.NewResponseController(w).Flush()
	}
	send("message_start", `"message":{"model":"large-model","usage":{"input_tokens":2000,"output_tokens":1}}`)
	for i := range streamEvents {
		select {
		case <-turn.(chan struct{}):
		case <-r.Context().Done():
			return
		}
		text := " a few words"
		if i%100 == 0 {
			text = " " + secret + " "
		}
		send("content_block_delta", fmt.Sprintf(`"index":0,"delta":{"type":"text_delta","text":%q}`, text))
	}
	send("message_delta", fmt.Sprintf(`"delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":%d}`, streamEvents))
}

// stream reads one streamed reply, and returns the µs from asking for each event until it came.
func (c *conn) stream(r route) (delays []float64, err error) {
	id, turn := strconv.FormatInt(lastStream.Add(1), 10), make(chan struct{}, 1)
	turns.Store(id, turn)
	defer turns.Delete(id)
	head := bytes.Replace(r.head("POST", "/v1/messages", len(shortConversation())), []byte("\r\n"), []byte("\r\nX-Stream: "+id+"\r\n"), 1)
	if _, err := c.Write(append(head, shortConversation()...)); err != nil {
		return nil, err
	}
	resp, err := http.ReadResponse(c.replies, nil)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	var asked time.Time
	restored, lines := 0, bufio.NewScanner(resp.Body)
	for lines.Scan() {
		if !bytes.HasPrefix(lines.Bytes(), []byte("data:")) || len(delays) == streamEvents {
			continue
		}
		if !asked.IsZero() {
			delays = append(delays, float64(time.Since(asked))/1e3)
		}
		restored += bytes.Count(lines.Bytes(), []byte(strayKey))
		asked = time.Now()
		turn <- struct{}{}
	}
	if len(delays) != streamEvents || restored != streamEvents/100 {
		return nil, errors.Join(fmt.Errorf("%s: %d events came, %d of them with the secret", resp.Status, len(delays), restored), lines.Err())
	}
	return delays, nil
}

var streams = work{clients: 4, units: streamEvents, rules: modelRules, onlyNginx: true, open: func(r route) (step, done func() error, err error) {
	c, err := r.connect()
	if err != nil {
		return nil, nil, err
	}
	return func() error {
		_, err := c.stream(r)
		return err
	}, c.Close, nil
}}

// eventDelay is addedLatency for each event of a stream.
func eventDelay(t *testing.T) result {
	all, origin := startAll(t, setup{rules: modelRules})
	return addedDelay(t, nginxAndWeirs(all), origin, func(r route) func() float64 {
		c, err := r.connect()
		check(t, err)
		t.Cleanup(func() { _ = c.Close() })
		return func() float64 {
			delays, err := c.stream(r)
			check(t, err)
			return median(delays)
		}
	})
}

// checkRedaction sees that a prompt's secret does not reach the origin, and that its reply is metered.
func checkRedaction(l *lab.Lab, s *lab.Sandbox, key string) {
	s.Fetch("POST", "https://"+host+"/v1/messages", string(shortConversation()), "Authorization: Bearer "+key, "Content-Type: application/json")
	l.WaitFlow(api.Event{Kind: api.KindFinding, Action: "redact"})
	l.WaitFlow(api.Event{Kind: api.KindHTTP, Model: "large-model", OutputTokens: 200})
}
