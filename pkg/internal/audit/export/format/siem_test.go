package format

import (
	"bytes"
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/ocsf/ocsf-toolkit/eventschema"
	"github.com/ocsf/ocsf-toolkit/jsonio"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/base/protocol"
)

// full returns an event with text in every field that a guest can fill.
func full(kind api.Kind, verdict api.Verdict, text string) api.Event {
	return api.Event{
		Schema: 1, Time: time.Unix(1_800_000_000, 0), ID: "f1", Node: "n", Seq: 7, Sandbox: "sb", Policy: "p",
		Tags: map[string]string{"k": text}, Labels: []string{"pii"}, Kind: kind, Verdict: verdict, Reason: api.ReasonSecret,
		Rule: "r", RuleAt: "a.hcl:1", Severity: api.SeverityHigh, Detail: text, ConnID: "c", Protocol: "tcp",
		SrcIP: "100.64.0.2", SrcPort: 4000, DstHost: text, DstIP: "192.0.2.1", DstPort: 443, Method: text, Path: text, Status: 403,
		Credentials: []string{"key"}, BytesOut: 1, BytesIn: 2, DurationMS: 3.5, QType: "A", RCode: "NXDOMAIN", Detector: "d",
		Fingerprint: "ab", Database: text, Statement: text, Syscall: "execve", PID: 9, Args: []string{text}, Actor: "root", Action: "redact", Count: 2,
		Model: text, InputTokens: 900, OutputTokens: 80, CachedTokens: 700, CacheWriteTokens: 60, ToolCalls: []string{"Bash", text}, Redacted: []string{"jwt:ab"},
		Owner: "user:dev", Process: text, Command: text, CommandID: 3, Charges: []api.Charge{{Budget: "b", Amount: 0.004, Meter: "cost"}},
		RuleDescription: text, RuleOwner: "net", RuleTicket: "T-1", RuleExpires: "2027-01-31", Checkpoint: "1:ab", Signature: "c2ln",
	}
}

func render(format string, ev api.Event) []byte {
	return Formats[format](nil, &ev, flowlog.AppendJSON(nil, &ev))
}

func TestOCSFPassesTheOfficialValidator(t *testing.T) {
	const path = "../../../../../../shared/vectors/ocsf/schema-1.8.0.json"
	if _, err := os.Stat(path); err != nil && os.Getenv("CI") != "true" {
		t.Skip("missing: " + path)
	}
	schema, err := eventschema.New(path)
	if err != nil {
		t.Fatal(err)
	}
	pipeline, err := schema.NewEventProcessorPipeline(eventschema.NewValidation())
	if err != nil {
		t.Fatal(err)
	}
	problems := func(record []byte) (string, int) {
		var event map[string]any
		if err := jsonio.NewDecoder(bytes.NewReader(record)).Decode(&event); err != nil {
			t.Fatal(err)
		}
		result, err := pipeline.ProcessEvent(event)
		if err != nil {
			t.Fatal(err)
		}
		text, _ := json.Marshal(result.Validation)
		return string(text), len(result.Validation.Errors) + len(result.Validation.Warnings)
	}
	for _, kind := range protocol.Kinds {
		for _, verdict := range api.Verdicts {
			bare := api.Event{Time: time.Now(), ID: "f", Node: "n", Kind: kind, Verdict: verdict}
			for _, ev := range []api.Event{bare, full(kind, verdict, "GET"), full(kind, verdict, "\x1b\"\n|=")} {
				if text, n := problems(render("ocsf", ev)); n > 0 {
					t.Fatalf("%s\n%s", render("ocsf", ev), text)
				}
			}
		}
	}
	wrong := bytes.Replace(render("ocsf", full(api.KindHTTP, api.VerdictDeny, "GET")), []byte(`"http_request"`), []byte(`"request"`), 1)
	if _, n := problems(wrong); n == 0 {
		t.Error("the validator passes a wrong record")
	}
}

func TestCEF(t *testing.T) {
	ev := api.Event{
		Time: time.UnixMilli(5), ID: "f", Seq: 7, Kind: api.KindHTTP, Verdict: api.VerdictDeny, Reason: api.ReasonNoRule,
		Severity: api.SeverityLow, Path: "/a|b act=allow\\\n\x1b",
	}
	want := `CEF:0|Weir|Weir|1|http:no_rule|http deny: no_rule|3|rt=5 externalId=f cat=http act=deny reason=no_rule proto=TCP request=/a|b act\=allow\\\n� cn1=7 cn1Label=seq`
	if got := string(render("cef", ev)); got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
}

func TestModelCallsInEachFormat(t *testing.T) {
	for format, parts := range map[string][]string{
		"ocsf": {`"model":"m"`, `"input_tokens":900`, `"output_tokens":80`, `"cached_tokens":700`, `"cache_write_tokens":60`, `"tool_calls":["Bash","m"]`, `"redacted":["jwt:ab"]`},
		"ecs": {
			`"gen_ai":{"request":{"model":"m"},"tool":{"name":["Bash","m"]},"usage":{"input_tokens":900,"output_tokens":80}}`,
			`"cached_tokens":700`, `"cache_write_tokens":60`, `"redacted":["jwt:ab"]`,
		},
		"cef": {" weirModel=m weirInputTokens=900 weirOutputTokens=80 weirCachedTokens=700 weirCacheWriteTokens=60 weirToolCalls=Bash,m weirRedacted=jwt:ab "},
	} {
		record := string(render(format, full(api.KindHTTP, api.VerdictAllow, "m")))
		for _, part := range parts {
			if !strings.Contains(record, part) {
				t.Errorf("no %s in %s", part, record)
			}
		}
	}
}

func FuzzGuestTextForgesNothing(f *testing.F) {
	f.Add("\\ act=allow\r\nCEF:0|\x1b[2J\u009b\u202e\xff\",\"x\":\"")
	escapes, keys := regexp.MustCompile(`\\.`), regexp.MustCompile(`\w*=`)
	cefKeys := func(record []byte) string {
		return strings.Join(keys.FindAllString(escapes.ReplaceAllString(string(record), " "), -1), "")
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, kind := range protocol.Kinds {
			for format := range Formats {
				record := render(format, full(kind, api.VerdictDeny, "x"+text))
				sound := json.Valid(record)
				if format == "cef" {
					sound = cefKeys(record) == cefKeys(render(format, full(kind, api.VerdictDeny, "x")))
				}
				if !sound || bytes.ContainsFunc(record, func(r rune) bool { return !unicode.IsPrint(r) }) {
					t.Fatalf("%s: %q", format, record)
				}
			}
		}
	})
}
