package redact

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/weirproject/weir/pkg/internal/secrets/scan"
	"github.com/weirproject/weir/pkg/internal/wire/llm"
)

func letters(seed uint64, n int) string {
	const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
	r, b := mathrand.New(mathrand.NewPCG(seed, 0)), make([]byte, n)
	for i := range b {
		b[i] = alphabet[r.IntN(len(alphabet))]
	}
	return string(b)
}

var (
	token   = "sk_live_" + letters(1, 32)
	held    = "corp" + letters(2, 36)
	scanner = scan.Builtin().Scanner([]scan.Held{{Name: "corp", Secret: []byte(held)}})
	markers = regexp.MustCompile(`\[weir:[^\]]*\]`)
)

func newKey() string {
	key, _ := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	der, _ := x509.MarshalPKCS8PrivateKey(key)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
}

func newRedactor() *Redactor {
	return &Redactor{Table: NewTable([]byte("key")), Scanner: scanner, Wanted: func(f scan.Finding) bool { return f.Precise }, Prompt: true}
}

func redacted(t testing.TB, r *Redactor, text, contentType string) string {
	t.Helper()
	out, _, err := r.Text([]byte(text), contentType)
	if err != nil {
		t.Fatal(err)
	}
	return string(out)
}

func quote(s string) string {
	b, _ := json.Marshal(s)
	return string(b)
}

func TestOnlyTheSecretChanges(t *testing.T) {
	marker := redacted(t, newRedactor(), token, "")
	if !markers.MatchString(marker) || !strings.Contains(marker, "Stripe") || !strings.Contains(marker, "intact") {
		t.Fatalf("the marker is %q", marker)
	}
	for _, c := range []struct{ kind, around, secret, want string }{
		{"", "{ \"a\" :\t\"\\u00e9\\ud83d\\ude00\\/ é %s\\n\" , \"b\":1.50}", token, marker},
		{"", `{"%s":0}`, token, marker},
		{"", `{"a":"x %s y"}`, `\u0073` + token[1:], marker},
		{"", `{"input":[{"arguments":"{\"cmd\":\"echo \\\"%s\\\"\\n\"}"}]}`, token, marker},
		{formType, "a=%%7e+b&key=x+%s%%0A&c", strings.ReplaceAll(token, "_", "%5F"), url.QueryEscape(marker)},
		{formType, "not a form: %s\n", token, marker},
	} {
		if got, want := redacted(t, newRedactor(), fmt.Sprintf(c.around, c.secret), c.kind), fmt.Sprintf(c.around, c.want); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestWhatCannotBeEditedIsLeft(t *testing.T) {
	file := base64.StdEncoding.EncodeToString([]byte("a file with " + token))
	for _, text := range []string{
		`{"messages":[{"content":[{"type":"thinking","thinking":"` + token + `","signature":"s"}]}]}`,
		`{"messages":[{"content":[{"source":{"type":"base64","data":"` + file + `"}}]}]}`,
		`{"input":[{"content":[{"file_data":"data:text/plain;base64,` + file + `"}]}]}`,
		"\xff\x00" + token,
	} {
		if got := redacted(t, newRedactor(), text, ""); got != text {
			t.Errorf("got %s", got)
		}
	}
	// A tool's own field of the same name is not signed.
	if text := `{"messages":[{"content":[{"input":{"thinking":"` + token + `"}}]}]}`; strings.Contains(redacted(t, newRedactor(), text, ""), token) {
		t.Error("a tool's input kept its secret")
	}
}

func TestALineOfAKnownKeyIsFoundByItself(t *testing.T) {
	key := newKey()
	line := strings.Split(key, "\n")[2]
	if alone := quote("edit " + line); redacted(t, newRedactor(), alone, "") != alone {
		t.Fatal("the scanner finds the line by itself, so this shows nothing")
	}
	if got := redacted(t, newRedactor(), "["+quote("edit "+line)+","+quote(key)+"]", ""); strings.Contains(got, line) {
		t.Errorf("got %s", got)
	}
}

func TestTooManySecrets(t *testing.T) {
	var text strings.Builder
	for i := range MaxLines + 100 {
		fmt.Fprintln(&text, "sk_live_"+letters(uint64(i), 32))
		fmt.Fprintln(&text, strings.Repeat(". ", 50))
	}
	if _, _, err := newRedactor().Text([]byte(text.String()), ""); !errors.Is(err, ErrTooMany) {
		t.Errorf("got %v", err)
	}
}

// dialects has, for each way to stream a text, an event and the path to the piece in it.
var dialects = []struct {
	event, path string
	json        bool
}{
	{`{"type":"content_block_delta","index":%d,"delta":{"text":%s}}`, "delta.text", false},
	{`{"type":"content_block_delta","index":%d,"delta":{"partial_json":%s}}`, "delta.partial_json", true},
	{`{"choices":[{"index":%d,"delta":{"content":%s}}]}`, "choices.0.delta.content", false},
	{`{"choices":[{"index":0,"delta":{"tool_calls":[{"function":{"arguments":%[2]s},"index":%[1]d}]}}]}`, "choices.0.delta.tool_calls.0.function.arguments", true},
	{`{"type":"response.output_text.delta","output_index":%d,"delta":%s}`, "delta", false},
	{`{"type":"response.function_call_arguments.delta","output_index":%d,"delta":%s}`, "delta", true},
	{`{"candidates":[{"index":%d,"content":{"parts":[{"text":%s}]}}]}`, "candidates.0.content.parts.0.text", false},
	{`{"contentBlockIndex":%d,"delta":{"toolUse":{"input":%s}}}`, "delta.toolUse.input", true},
}

func TestMarkersAreRestoredHoweverTheyAreSplit(t *testing.T) {
	random := mathrand.New(mathrand.NewPCG(1, 2))
	file := "x = [[1], [weir: no marker]]\r\n" + newKey() + "key: " + token + " [weir:"
	r := newRedactor()
	seen := gjson.Parse(redacted(t, r, quote(file), "")).Str
	if strings.Contains(seen, token) || len(markers.FindAllString(seen, -1)) < 6 {
		t.Fatalf("the model sees %s", seen)
	}
	for _, d := range dialects {
		for range 30 {
			text, want := seen, file
			if d.json {
				text, want = quote(seen), quote(file)
			}
			// Two sequences take turns at random.
			left, restorer := [2]string{text, text}, NewRestorer(r.Table)
			var order []int
			var events [][]byte
			for left[0]+left[1] != "" {
				i := random.IntN(2)
				n := min(len(left[i]), random.IntN(1<<random.IntN(9)+1))
				events = append(events, restorer.Event(llm.Message(fmt.Appendf(nil, d.event, i, quote(left[i][:n]))))...)
				left[i], order = left[i][n:], append(order, i)
			}
			var got [2]string
			if events = append(events, restorer.Flush()...); len(events) != len(order) {
				t.Fatalf("%d events became %d", len(order), len(events))
			}
			for k, event := range events {
				got[order[k]] += gjson.GetBytes(event, d.path).Str
			}
			if got[0] != want || got[1] != want {
				t.Fatalf("%s: got %q, want %q", d.path, got, want)
			}
		}
	}
}

func TestWhatIsNeverRestored(t *testing.T) {
	r, other := newRedactor(), newRedactor()
	own, real, foreign := redacted(t, r, token, ""), redacted(t, r, held, ""), redacted(t, other, "sk_live_"+letters(3, 32), "")
	restored := func(event string) string {
		return string(bytes.Join(NewRestorer(r.Table).Event(llm.Message([]byte(event))), nil))
	}
	if got := restored(`{"content":[{"text":"` + own + `"}]}`); !strings.Contains(got, token) {
		t.Fatalf("the control is not restored: %s", got)
	}
	for _, event := range []string{
		`{"content":[{"text":"` + real + foreign + `"}]}`, `{"content":[{"thinking":"` + own + `"}]}`, `{"delta":{"thinking":"` + own + `"}}`,
		`{"delta":{"reasoningContent":{"text":"` + own + `"}}}`,
	} {
		if got := restored(event); got != event || strings.Contains(got, held) {
			t.Errorf("got %s", got)
		}
	}
}

// FuzzRoundTrip checks that JSON stays valid, and that a reply which repeats it gives the guest what it sent.
func FuzzRoundTrip(f *testing.F) {
	f.Add("a \"b\" \\", "\n é [")
	f.Fuzz(func(t *testing.T, before, after string) {
		r, doc := newRedactor(), quote(before+" "+token+" "+after)
		clean := redacted(t, r, doc, "")
		if !json.Valid([]byte(clean)) {
			t.Fatalf("it is not JSON: %s", clean)
		}
		restorer := NewRestorer(r.Table)
		back := slices.Concat(append(restorer.Event(llm.Message([]byte(clean))), restorer.Flush()...)...)
		if gjson.ParseBytes(back).Str != gjson.Parse(doc).Str && !strings.Contains(before+after, markerStart) {
			t.Fatalf("%s came back as %s", doc, back)
		}
	})
}
