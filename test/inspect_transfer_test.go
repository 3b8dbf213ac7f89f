package test

import (
	"archive/zip"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func TestUnscannableIsNeverSilentlyClean(t *testing.T) {
	t.Parallel()
	var archive bytes.Buffer
	z := zip.NewWriter(&archive)
	file, _ := z.CreateHeader(&zip.FileHeader{Name: "notes.txt", Flags: 1}) // marked as encrypted
	_, _ = io.WriteString(file, strings.Repeat("notes ", 100))
	_ = z.Close()
	bodies := []hidingPlace{
		{"/zip", archive.String(), nil},
		{"/zip-in-json", `{"file":"` + inBase64(archive.String()) + `"}`, nil},
		{"/unknown-coding", "some text", []string{"Content-Encoding: lzma"}},
		{"/damaged", inCoding("gzip", randomLetters(3, 2000))[:500], []string{"Content-Encoding: gzip"}},
		{"/bomb", inCoding("zstd", strings.Repeat(" ", 48<<20)), []string{"Content-Encoding: zstd"}},
		{"/seven-layers", inBase64(inBase64(inBase64(inBase64(inBase64(inBase64(inBase64("a sentence that is long enough"))))))), nil},
	}
	for verdict, settings := range map[api.Verdict]string{api.VerdictFlag: "", api.VerdictDeny: `unscannable = "deny"`} {
		t.Run(string(verdict), func(t *testing.T) {
			t.Parallel()
			l, s := inspectionLab(t, settings)
			paste := l.Origin("paste.example.com", nil)
			for _, b := range bodies {
				r := s.Fetch("POST", "https://paste.example.com"+b.target, b.body, b.headers...)
				if verdict == api.VerdictDeny {
					refusedFor(t, r, api.ReasonUnscannable)
				} else if r.StatusCode != http.StatusOK || string(paste.Last().Body) != b.body {
					t.Errorf("%s: %d %s", b.target, r.StatusCode, r.Text)
				}
				l.WaitFlow(api.Event{Path: b.target, Verdict: verdict, Reason: api.ReasonUnscannable})
			}
			if ev := l.WaitFlow(api.Event{Path: "/damaged", Reason: api.ReasonUnscannable}); !strings.Contains(ev.Detail, "gzip data that is damaged") {
				t.Errorf("the detail is %q", ev.Detail)
			}
			if verdict == api.VerdictDeny && len(paste.Requests()) > 0 {
				t.Error("an unscannable body reached the origin")
			}
			if r := s.Fetch("POST", "https://paste.example.com/", inCoding("gzip", "text"), "Content-Encoding: gzip"); r.StatusCode != http.StatusOK {
				t.Errorf("a body that can be read: %d %s", r.StatusCode, r.Text)
			}
		})
	}
}

func TestDoHIsRefusedOnAnyHostAndPath(t *testing.T) {
	t.Parallel()
	l, s := inspectionLab(t, "")
	paste := l.Origin("paste.example.com", nil)
	wire, _ := new(dns.Msg).SetQuestion("data.tunnel.example.", dns.TypeTXT).Pack()
	encoded := base64.RawURLEncoding.EncodeToString(wire)
	send := func(p hidingPlace) lab.Reply {
		method := "GET"
		if p.body != "" {
			method = "POST"
		}
		return s.Fetch(method, "https://paste.example.com"+p.target, p.body, p.headers...)
	}
	for name, p := range map[string]hidingPlace{
		"POST":                 {"/dns-query", string(wire), []string{"Content-Type: application/dns-message"}},
		"POST as another type": {"/upload", string(wire), []string{"Content-Type: application/octet-stream"}},
		"GET":                  {target: "/images/cat.png?dns=" + encoded},
		"oblivious":            {"/proxy", "\x01\x00\x20sealed", []string{"Content-Type: application/oblivious-dns-message"}},
		"JSON":                 {"/x?name=data.tunnel.example", "", []string{"Accept: application/dns-json"}},
		"JSON with no type":    {target: "/resolve?name=data.tunnel.example&type=TXT"},
	} {
		t.Run(name, func(t *testing.T) {
			if problem := refusedFor(t, send(p), api.ReasonDoH); problem.ID != "" {
				l.WaitFlow(api.Event{ID: problem.ID, Verdict: api.VerdictDeny, Reason: api.ReasonDoH})
			}
		})
	}
	if n := len(paste.Requests()); n > 0 {
		t.Errorf("%d queries reached the origin", n)
	}
	for _, p := range []hidingPlace{
		{target: "/dns-query"}, {target: "/settings?dns=automatic"}, {target: "/zones/1/dns_records?name=www.example.com&type=A"},
		{"/upload", strings.Repeat("\x00", len(wire)), []string{"Content-Type: application/octet-stream"}},
	} {
		if r := send(p); r.StatusCode != http.StatusOK {
			t.Errorf("%s is no DNS query: %d %s", p.target, r.StatusCode, r.Text)
		}
	}
}

func TestLargeTransfersAreCountedAcrossRequests(t *testing.T) {
	t.Parallel()
	l, s := inspectionLab(t, "large_transfer = \"250KiB\"\nmax_transfer = \"450KiB\"")
	paste, other := l.Origin("paste.example.com", nil), l.Origin("api.example.com", nil)
	piece := strings.Repeat("a line of text.\n", 100<<10/16)
	send := func(host string, n int) lab.Reply {
		return s.Fetch("POST", fmt.Sprint("https://", host, "/", n), piece)
	}
	finding := api.Event{Kind: api.KindFinding, Reason: api.ReasonLargeTransfer, DstHost: paste.Name}
	for n := 1; n <= 4; n++ {
		if r := send(paste.Name, n); r.StatusCode != http.StatusOK {
			t.Fatalf("request %d: %d %s", n, r.StatusCode, r.Text)
		}
		l.WaitFlow(api.Event{Kind: api.KindHTTP, Path: fmt.Sprint("/", n)})
		if n == 2 && len(l.Flows(finding)) > 0 {
			t.Error("200 KiB were flagged")
		} else if n == 3 {
			l.WaitFlow(finding)
		}
	}
	refusedFor(t, send(paste.Name, 5), api.ReasonLargeTransfer)
	if n := len(paste.Requests()); n != 4 {
		t.Errorf("the origin got %d requests", n)
	}

	// Each host has its own count, and a body of unknown length is cut at the limit.
	if r := send(other.Name, 1); r.StatusCode != http.StatusOK {
		t.Errorf("another host: %d %s", r.StatusCode, r.Text)
	}
	endless := io.MultiReader(strings.NewReader(strings.Repeat(piece, 20)))
	if status := statusOf(s.Client().Post("https://api.example.com/stream", "text/plain", endless)); status == http.StatusOK {
		t.Error("a stream went past the limit")
	}
	l.WaitFlow(api.Event{Path: "/stream", Verdict: api.VerdictDeny, Reason: api.ReasonLargeTransfer})
	if got := other.Last(); got.Size > 350<<10 {
		t.Errorf("%d bytes of the stream arrived", got.Size)
	}
}

// A client sends the whole history again each turn, so one false refusal would
// end the conversation for good.
func TestLLMHistoryPassesUnchangedEveryTurn(t *testing.T) {
	t.Parallel()
	l, s := inspectionLab(t, "")
	model := l.Origin("api.example.com", nil)
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	picture := image.NewRGBA(image.Rect(0, 0, 500, 500))
	_, _ = rand.NewChaCha8([32]byte{}).Read(picture.Pix)
	var encoded bytes.Buffer
	_ = png.Encode(&encoded, picture)

	var history []map[string]string
	for turn, content := range []string{
		"$ env\nCORP_KEY=" + s.Env("CORP_KEY") + "\n",
		read("../pkg/internal/gateway/httpproxy/exchange.go") + read("../pkg/internal/secrets/scan/judge.go"),
		read("../go.sum"),
		`"node_modules/a": {"integrity": "sha512-` + inBase64(randomLetters(4, 64)) + `"}`,
		"aws_access_key_id = AKIAIOSFODNN7EXAMPLE\naws_secret_access_key = wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY\n",
		"DATABASE_URL=postgres://app:" + randomLetters(5, 16) + "@localhost/app",
		`{"type":"thinking","signature":"` + inBase64(string(picture.Pix[:900])) + `"}`,
		"data:image/png;base64," + inBase64(encoded.String()), // from here on the body is streamed
		"And what does the picture show?",
	} {
		history = append(history, map[string]string{"role": "user", "content": content})
		body, _ := json.Marshal(map[string]any{"model": "m", "messages": history})
		r := s.Fetch("POST", "https://api.example.com/v1/messages", string(body), "X-Api-Key: "+s.Env("CORP_KEY"), "Content-Type: application/json")
		if r.StatusCode != http.StatusOK {
			t.Fatalf("turn %d: %d %s", turn, r.StatusCode, r.Text)
		}
		if got := model.Last(); !bytes.Equal(got.Body, body) || got.Header.Get("X-Api-Key") != heldKey {
			t.Errorf("turn %d: the body changed, or the key did not", turn)
		}
	}
}
