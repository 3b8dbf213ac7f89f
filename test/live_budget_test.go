package test

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const spendRule = `budget "spend" {
  paths  = ["/charges"]
  amount = request.form.amount
  limit  = 1000
  shared = %t
}`

// race sends 200 charges of 10 at once, from the sandboxes in turn.
func race(boxes ...*lab.Sandbox) *sync.WaitGroup {
	var racing sync.WaitGroup
	for i := range 200 {
		web := boxes[i%len(boxes)].Client()
		racing.Go(func() { statusOf(web.PostForm("https://api.example.com/charges", url.Values{"amount": {"10"}})) })
	}
	return &racing
}

func wantOverBudget(t *testing.T, r lab.Reply) {
	t.Helper()
	if r.StatusCode != http.StatusTooManyRequests || !strings.Contains(r.Text, `"reason":"budget"`) {
		t.Errorf("got %d %s", r.StatusCode, r.Text)
	}
}

func TestRacingRequestsSpendExactlyTheBudget(t *testing.T) {
	l, d, s := liveLab(t, fmt.Sprintf(spendRule, true))
	charge := func(host, amount string) lab.Reply {
		return s.Fetch("POST", "https://"+host+"/charges", amount, "Content-Type: application/x-www-form-urlencoded")
	}
	origin := l.Origin("api.example.com", nil)
	for _, body := range []string{"", "amount=-5", "amount=ten", "amount=1&amount=2", "amount=1001"} {
		wantOverBudget(t, charge("api.example.com", body))
	}
	l.Address("other.example.com")
	if r := charge("other.example.com", "amount=1000"); r.StatusCode != http.StatusBadGateway { // never sent, and so handed back
		t.Errorf("got %d %s", r.StatusCode, r.Text)
	}
	race(s, d.Create("--policy", "p")).Wait()
	if n := len(origin.Requests()); n != 100 {
		t.Errorf("%d charges of 10 arrived, under a limit of 1000", n)
	}
}

func TestAKillAmongRacingRequestsOverspendsNothing(t *testing.T) {
	l, d, s := liveLab(t, fmt.Sprintf(spendRule, false))
	first := make(chan struct{})
	signal := sync.OnceFunc(func() { close(first) })
	origin := l.Origin("api.example.com", http.HandlerFunc(func(http.ResponseWriter, *http.Request) { signal() }))
	racing := race(s)
	<-first
	d.Kill()
	d.Start()
	racing.Wait()
	before := len(origin.Requests())
	race(s).Wait()
	t.Logf("%d charges arrived in the first race, and %d in the second", before, len(origin.Requests())-before)
	if n, spent := len(origin.Requests()), shown(l, s.ID).Budgets[0].Spent; n > 100 || spent != 1000 {
		t.Errorf("%d charges of 10 arrived, and %v is spent", n, spent)
	}
}

func TestTokensAreCountedFromReplies(t *testing.T) {
	l, _, s := liveLab(t, `budget "tokens" {
	  amount = reply.json.usage.total_tokens
	  limit  = 100
	}`)
	origin := l.Origin("api.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/whole" {
			_, _ = io.WriteString(w, "{\n\"usage\": {\"total_tokens\": 30}}")
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range []string{`{"text":"a"}`, `{"usage":{"total_tokens":5}}`, `{"usage":{"total_tokens":40}}`, "[DONE]"} {
			_, _ = fmt.Fprintf(w, "event: part\r\ndata: %s\r\n\r\n", event)
			_ = http.NewResponseController(w).Flush()
		}
	}))
	for _, c := range []struct {
		path  string
		spent float64
	}{{"/whole", 30}, {"/stream", 70}, {"/stream", 110}} {
		wantPassed(t, s.Fetch("POST", "https://api.example.com"+c.path, "{}", "Accept-Encoding: gzip"))
		if spent := shown(l, s.ID).Budgets[0].Spent; spent != c.spent || origin.Last().Header.Get("Accept-Encoding") != "identity" {
			t.Errorf("%+v: %v is spent", c, spent)
		}
	}
	wantOverBudget(t, s.Fetch("POST", "https://api.example.com/whole", "{}"))
}

func TestBytesAreBudgeted(t *testing.T) {
	l, _, s := liveLab(t, `budget "uploads" {
	  meter = "bytes"
	  limit = "100KB"
	}`)
	origin := l.Origin("api.example.com", nil)
	body := strings.Repeat(" ", 60_000)
	wantPassed(t, s.Fetch("PUT", "https://api.example.com/", body))
	wantOverBudget(t, s.Fetch("PUT", "https://api.example.com/", body))
	statusOf(s.Client().Post("https://api.example.com/unsized", "", io.MultiReader(strings.NewReader(body))))
	l.WaitFlow(api.Event{Path: "/unsized", Reason: api.ReasonBudget})
	if got := arrivedAt(l, origin, "/unsized"); got.Err == io.EOF || got.Size > 40_000 {
		t.Errorf("the origin got %d bytes, and %v", got.Size, got.Err)
	}
}
