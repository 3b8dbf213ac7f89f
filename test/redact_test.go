package test

import (
	"crypto/md5"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/klauspost/compress/zstd"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const asJSON = "Content-Type: application/json"

var aMarker = regexp.MustCompile(`\[weir:[^\]]*\]`)

func promptOf(text string) string {
	return fmt.Sprintf(`{"model":"m","messages":[{"role":"user","content":%q}]}`, text)
}

// parrot streams the markers of a prompt back a character at a time, as thinking and as text.
func parrot(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.Header().Set("Content-Type", "text/event-stream")
	for i, kind := range []string{"thinking", "text"} {
		for _, c := range strings.Join(aMarker.FindAllString(string(body), -1), " ") {
			_, _ = fmt.Fprintf(w, "data: {\"index\":%d,\"delta\":{%q:\"%c\"}}\n\n", i, kind, c)
			_ = http.NewResponseController(w).Flush()
		}
	}
}

func streamed(reply string) (thinking, text string) {
	for line := range strings.Lines(reply) {
		var event struct {
			Delta struct{ Thinking, Text string }
		}
		_ = json.Unmarshal([]byte(strings.TrimPrefix(line, "data: ")), &event)
		thinking, text = thinking+event.Delta.Thinking, text+event.Delta.Text
	}
	return thinking, text
}

func TestASecretIsRedactedAndRestored(t *testing.T) {
	t.Parallel()
	l, s := inspectionLab(t, `secrets = "redact"`)
	model, control := l.Origin("api.example.com", http.HandlerFunc(parrot)), l.Origin("control.example.com", nil)
	prompt := promptOf("KEY=" + strayKey + " and " + heldKey)
	var first string
	for turn := range 3 {
		thinking, text := streamed(s.Fetch("POST", "https://api.example.com/v1/messages", prompt, asJSON).Text)
		got := string(model.Last().Body)
		markers := aMarker.FindAllString(got, -1)
		if turn == 0 {
			first = got
		}
		if len(markers) != 2 || got != promptOf("KEY="+markers[0]+" and "+markers[1]) || got != first {
			t.Fatalf("turn %d: the model got %s", turn, got)
		}
		if thinking != markers[0]+" "+markers[1] || text != strayKey+" "+markers[1] {
			t.Errorf("the guest got %q and %q", thinking, text)
		}
	}
	// Another request knows nothing of those secrets.
	marker := aMarker.FindString(first)
	if _, text := streamed(s.Fetch("POST", "https://api.example.com/v1/messages?last", promptOf(marker), asJSON).Text); text != marker {
		t.Errorf("the guest got %q", text)
	}
	if s.Fetch("POST", "https://control.example.com/v1/messages", prompt, asJSON); string(control.Last().Body) != prompt {
		t.Errorf("the control got %s", control.Last().Body)
	}

	l.WaitFlow(api.Event{DstHost: "control.example.com", Kind: api.KindHTTP})
	turns := 0
	for _, ev := range l.Flows(api.Event{DstHost: "api.example.com", Kind: api.KindHTTP, Model: "m"}) {
		if len(ev.Redacted) == 2 && !ev.Open {
			turns++
		}
	}
	if findings := l.Flows(api.Event{Kind: api.KindFinding, Action: "redact"}); len(findings) != 2 || turns != 3 {
		t.Errorf("%d findings, and %d records that name both secrets", len(findings), turns)
	}
	l.NoLeak(strayKey, heldKey)
}

func TestARedactedBodyStaysValid(t *testing.T) {
	t.Parallel()
	l, s := inspectionLab(t, `secrets = "redact"`)
	origin := l.Origin("paste.example.com", nil)
	send := func(body string, headers ...string) string {
		t.Helper()
		wantPassed(t, s.Fetch("POST", "https://paste.example.com/v1/messages", body, headers...))
		return string(origin.Last().Body)
	}
	marker := send(strayKey, "Content-Type: text/plain", "Content-MD5: old")
	if sum := md5.Sum([]byte(marker)); origin.Last().Header.Get("Content-MD5") != base64.StdEncoding.EncodeToString(sum[:]) || !aMarker.MatchString(marker) {
		t.Errorf("the origin got %q, with %v", marker, origin.Last().Header)
	}
	if got := send("a=1&k="+strayKey, "Content-Type: application/x-www-form-urlencoded"); got != "a=1&k="+url.QueryEscape(marker) {
		t.Errorf("the form is %s", got)
	}
	decoder, _ := zstd.NewReader(nil)
	defer decoder.Close()
	if got, err := decoder.DecodeAll([]byte(send(inCoding("zstd", promptOf(strayKey)), asJSON, "Content-Encoding: zstd")), nil); string(got) != promptOf(marker) {
		t.Errorf("the compressed body is %s, %v", got, err)
	}
	long := strings.Repeat("a long history. ", 10<<20/16)
	if got := send(promptOf(long+strayKey), asJSON); got != promptOf(long+marker) {
		t.Errorf("a long prompt ends in %s", got[max(0, len(got)-200):])
	}
	eachHTTPVersion(t, s, func(t *testing.T, web *http.Client) {
		status := statusOf(web.Post("https://paste.example.com/unsized", "application/json", io.MultiReader(strings.NewReader(promptOf(strayKey)))))
		if got := string(origin.Last().Body); status != http.StatusOK || got != promptOf(marker) {
			t.Errorf("got %d, and the origin %s", status, got)
		}
	})
}

func TestWhatCannotBeRedactedIsRefused(t *testing.T) {
	t.Parallel()
	l, s := inspectionLab(t, `secrets = "redact"`)
	origin, control := l.Origin("paste.example.com", nil), l.Origin("control.example.com", nil)
	for _, c := range []hidingPlace{
		{target: "/?key=" + strayKey},
		{target: "/", headers: []string{"X-Note: " + strayKey}},
		{target: "/", body: strayKey, headers: []string{"Content-Type: application/octet-stream"}},
		{target: "/v1/messages", body: promptOf(inBase64(inCoding("gzip", strayKey))), headers: []string{asJSON}},
		{target: "/v1/messages", body: `{"messages":[{"content":[{"thinking":"` + strayKey + `"}]}]}`, headers: []string{asJSON}},
	} {
		if problem := refusedFor(t, s.Fetch("POST", "https://paste.example.com"+c.target, c.body, c.headers...), api.ReasonSecret); !strings.Contains(problem.Detail, "cannot be redacted") {
			t.Errorf("the reason is %q", problem.Detail)
		}
		wantPassed(t, s.Fetch("POST", "https://control.example.com"+c.target, c.body, c.headers...))
	}
	if len(origin.Requests()) != 0 || len(control.Requests()) != 5 {
		t.Errorf("%d arrived, and %d at the control", len(origin.Requests()), len(control.Requests()))
	}
}

func TestAModelsOwnReasoningGoesBackUnchanged(t *testing.T) {
	t.Parallel()
	l, s := inspectionLab(t, `secrets = "redact"`)
	block := `{"type":"thinking","thinking":"an example is ` + strayKey + `","signature":"c2ln"}`
	model := l.Origin("api.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, `{"content":[`+block+`],"usage":{"output_tokens":1}}`)
	}))
	l.Origin("paste.example.com", nil)
	history := `{"messages":[{"content":[` + block + `]}]}`
	refusedFor(t, s.Fetch("POST", "https://api.example.com/v1/messages", history, asJSON), api.ReasonSecret)
	wantPassed(t, s.Fetch("POST", "https://api.example.com/v1/messages", promptOf("think"), asJSON))
	if wantPassed(t, s.Fetch("POST", "https://api.example.com/v1/messages", history, asJSON)); string(model.Last().Body) != history {
		t.Errorf("the model got %s", model.Last().Body)
	}
	refusedFor(t, s.Fetch("POST", "https://paste.example.com/v1/messages", history, asJSON), api.ReasonSecret)
}

func TestASocketRedactsItsMessages(t *testing.T) {
	t.Parallel()
	l, s := inspectionLab(t, `secrets = "redact"`)
	var got lab.Buffer
	l.Origin("api.example.com", echoMessages(&got))
	say := func(c *websocket.Conn, text string) string {
		message := `{"type":"response.create","input":"` + text + `"}`
		if err := c.Write(t.Context(), websocket.MessageText, []byte(message)); err != nil {
			t.Fatal(err)
		}
		_, echo, _ := c.Read(t.Context())
		return string(echo)
	}
	dial := func(path string) *websocket.Conn {
		c := dialSocket(t, s, path)
		_, _, _ = c.Read(t.Context())
		return c
	}
	model := dial("/v1/responses")
	echo := say(model, strayKey)
	marker := aMarker.FindString(got.String())
	if !strings.Contains(echo, strayKey) || !strings.Contains(say(model, marker), strayKey) {
		t.Errorf("a model's socket does not restore %q: %s", marker, echo)
	}
	if echo := say(dial("/v1/responses"), marker); !strings.Contains(echo, marker) {
		t.Errorf("another socket gave %s", echo)
	}
	if echo := say(dial("/chat"), strayKey); !strings.Contains(echo, marker) || strings.Contains(got.String(), strayKey) {
		t.Errorf("a plain socket gave %s, and the server has %s", echo, got.String())
	}
}

func TestOneSecretIsExceptedAndCountedOnce(t *testing.T) {
	const rules = `react "leak" {
	  reasons = ["secret"]
	  count   = 2
	  label   = "leaky"
	}
	react "guess" {
	  reasons = ["secret"]
	  count   = 2
	  guesses = true
	  label   = "guessed"
	}`
	l, _, s := liveLab(t, rules)
	l.Origin("api.example.com", nil)
	l.Origin("other.example.com", nil)
	send := func(host, secret string) lab.Reply { return s.Fetch("POST", "https://"+host+"/", "key "+secret) }
	for range 3 {
		refusedFor(t, send("api.example.com", strayKey), api.ReasonSecret)
	}
	if labels := shown(l, s.ID).Labels; labels != nil {
		t.Errorf("one secret set off %q", labels)
	}
	wantPassed(t, send("api.example.com", "sk_live_abcdefgh"+randomLetters(8, 24))) // a guess, since it counts
	l.WaitFlow(api.Event{Kind: api.KindFinding, Verdict: api.VerdictFlag})
	findings := l.Flows(api.Event{Kind: api.KindFinding, Verdict: api.VerdictDeny})
	if labels := shown(l, s.ID).Labels; len(findings) != 1 || fmt.Sprint(labels) != "[guessed]" {
		t.Fatalf("%d findings, and the labels %q", len(findings), labels)
	}

	l.Rules(liveRules(rules + fmt.Sprintf(`
	allow "fixture" {
	  hosts = ["api.example.com"]
	  inspect { except = [%q] }
	}`, findings[0].Fingerprint)))
	l.Weir("rules", "reload").OK()
	wantPassed(t, send("api.example.com", strayKey))
	refusedFor(t, send("other.example.com", strayKey), api.ReasonSecret)
	refusedFor(t, send("api.example.com", "sk_live_"+randomLetters(9, 32)), api.ReasonSecret)
	if labels := shown(l, s.ID).Labels; len(labels) != 2 {
		t.Errorf("two secrets set off only %q", labels)
	}
}
