package test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const completed = `{"type":"response.completed","response":{"model":"big-2026","output":[{"type":"function_call","name":"shell"}],` +
	`"usage":{"input_tokens":30,"output_tokens":10,"total_tokens":40,"input_tokens_details":{"cached_tokens":20}}}}`

// responses answers each request, or each message of a socket, with 40 tokens.
// A prompt that says "uncounted" gets text and no count.
func responses(w http.ResponseWriter, r *http.Request) {
	answer := func(prompt []byte) string {
		if strings.Contains(string(prompt), "uncounted") {
			return `{"type":"response.output_text.delta","delta":"` + strings.Repeat("word", 10) + `"}`
		}
		return completed
	}
	if r.Header.Get("Upgrade") == "" {
		prompt, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = fmt.Fprintf(w, "data: %s\n\n", answer(prompt))
		return
	}
	c, err := websocket.Accept(w, r, nil)
	for err == nil {
		var prompt []byte
		if _, prompt, err = c.Read(r.Context()); err == nil {
			err = c.Write(r.Context(), websocket.MessageText, []byte(answer(prompt)))
		}
	}
}

func dialSocket(t *testing.T, s *lab.Sandbox, path string) *websocket.Conn {
	t.Helper()
	c, _, err := websocket.Dial(t.Context(), "wss://api.example.com"+path, &websocket.DialOptions{HTTPClient: s.Client()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.CloseNow() })
	return c
}

// turn sends a request with these fields, and returns the next message or the socket's end.
func turn(t *testing.T, c *websocket.Conn, fields string) string {
	_ = c.Write(t.Context(), websocket.MessageText, []byte(`{"type":"response.create",`+fields+`}`))
	_, reply, err := c.Read(t.Context())
	if err != nil {
		return err.Error()
	}
	return string(reply)
}

func spent(l *lab.Lab, s *lab.Sandbox) map[string]float64 {
	amounts := map[string]float64{}
	for _, b := range shown(l, s.ID).Budgets {
		amounts[b.ID] = b.Spent
	}
	return amounts
}

func TestTokensAndCostNeedNoExpression(t *testing.T) {
	l, _, s := liveLab(t, `budget "tokens" {
	  meter = "tokens"
	  limit = 100
	}
	budget "cost" {
	  meter = "cost"
	  limit = 10
	  price "b*" {
	    input  = 1
	    output = 1
	  }
	  price "big*" {
	    input  = 1000
	    cached = 100
	    output = 5000
	  }
	}`)
	origin := l.Origin("api.example.com", http.HandlerFunc(responses))
	call := func(body string) lab.Reply {
		return s.Fetch("POST", "https://api.example.com/gateway/v1/responses", body, asJSON)
	}
	wantOverBudget(t, call(`{"model":"unpriced"}`))
	wantOverBudget(t, call(`{"model":"big","background":true}`))
	if n := len(origin.Requests()); n != 0 {
		t.Errorf("%d calls that cannot be counted arrived", n)
	}

	wantPassed(t, call(`{"model":"big","input":"private words"}`))
	ev := l.WaitFlow(api.Event{Model: "big", InputTokens: 30, OutputTokens: 10, CachedTokens: 20})
	if got := spent(l, s); got["tokens"] != 40 || got["cost"] != 0.062 || !slices.Equal(ev.ToolCalls, []string{"shell"}) {
		t.Errorf("%v is spent, for %+v", got, ev)
	}

	wantPassed(t, call(`{"model":"big","input":"uncounted"}`+strings.Repeat(" ", 165)))
	l.WaitFlow(api.Event{Kind: api.KindFinding, Reason: api.ReasonBudget, Rule: "tokens"})
	if got := spent(l, s)["tokens"]; got != 40+200/4+10 {
		t.Errorf("%v is spent after an estimate", got)
	}
	refused := call(`{"model":"big"}`)
	if wantOverBudget(t, refused); refused.Header.Get("X-Should-Retry") != "false" {
		t.Errorf("the refusal has %v", refused.Header)
	}
	wantPassed(t, s.Fetch("POST", "https://api.example.com/no-model", "{}"))
	l.NoLeak("private words")
}

func TestABudgetAddsUpASocketsTurnsAndEndsIt(t *testing.T) {
	for name, meter := range map[string]string{"tokens": `meter = "tokens"`, "amount": "amount = reply.json.response.usage.total_tokens"} {
		t.Run(name, func(t *testing.T) {
			l, _, s := liveLab(t, "budget \"b\" {\n"+meter+"\nlimit = 100\n}")
			l.Origin("api.example.com", http.HandlerFunc(responses))
			c := dialSocket(t, s, "/v1/responses")
			for range 3 {
				if got := turn(t, c, `"model":"big"`); got != completed {
					t.Fatalf("got %s", got)
				}
			}
			if _, got, _ := c.Read(t.Context()); !strings.Contains(string(got), `the budget \"b\" has 0 of 100 left`) {
				t.Errorf("got %s", got)
			}
			ev := l.WaitFlow(api.Event{Status: http.StatusSwitchingProtocols, Reason: api.ReasonBudget, InputTokens: 90, OutputTokens: 30})
			if got := spent(l, s)["b"]; got != 120 || len(ev.ToolCalls) != 3 {
				t.Errorf("%v is spent, for %+v", got, ev)
			}
		})
	}
}

func TestLeavingASocketEarlyIsNotFree(t *testing.T) {
	l, _, s := liveLab(t, `budget "tokens" {
	  meter = "tokens"
	  limit = 100
	}
	budget "amount" {
	  amount = reply.json.usage.total_tokens
	  limit  = 100
	}`)
	l.Origin("api.example.com", http.HandlerFunc(responses))
	c := dialSocket(t, s, "/v1/responses")
	turn(t, c, `"input":"uncounted"`)
	_ = c.CloseNow()
	for _, rule := range []string{"tokens", "amount"} {
		l.WaitFlow(api.Event{Kind: api.KindFinding, Reason: api.ReasonBudget, Rule: rule})
	}
	if got := spent(l, s)["tokens"]; got != 12+10 {
		t.Errorf("%v is spent", got)
	}
}

func TestRulesJudgeEachModelCall(t *testing.T) {
	l, _, s := liveLab(t, `deny "fetch" {
	  hosts = ["api.example.com"]
	  when  = length(llm.fetches) > 0
	}
	ask "big" { when = llm.model == "big" }`)
	l.Origin("api.example.com", http.HandlerFunc(responses))
	l.Origin("other.example.com", http.HandlerFunc(responses))
	const fetch = `"tools":[{"type":"mcp","server_url":"https://far.example/"}]`
	wantPassed(t, s.Fetch("POST", "https://other.example.com/v1/responses", "{"+fetch+"}", asJSON))
	wantPassed(t, s.Fetch("POST", "https://api.example.com/v1/responses", `{"input":"`+strings.Repeat("long ", 2<<20)+`"}`, asJSON))
	for _, path := range []string{"/v1/responses", "/v1//responses/", "/v1/%72esponses", "/v1/responses/x/.."} {
		if r := s.Fetch("POST", "https://api.example.com"+path, "{"+fetch+"}", "Content-Type: text/plain"); r.StatusCode != http.StatusForbidden {
			t.Errorf("%s: %d", path, r.StatusCode)
		}
	}

	c, answered := dialSocket(t, s, "/v1/responses"), make(chan string, 1)
	if got := turn(t, c, `"model":"small"`); got != completed {
		t.Errorf("got %s", got)
	}
	go func() { answered <- turn(t, c, `"model":"big"`) }()
	held := heldRequest(l)
	l.Weir("approval", "approve", held.ID).OK()
	if got := <-answered; got != completed || !strings.Contains(held.Body, `"model":"big"`) {
		t.Errorf("got %s, after an approver saw %+v", got, held)
	}
	if got := turn(t, c, fetch); !strings.Contains(got, `the rule \"fetch\" forbids this`) {
		t.Errorf("got %s", got)
	}
}
