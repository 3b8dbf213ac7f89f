package test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/coder/websocket"
	"github.com/klauspost/compress/zstd"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// Both are made at run time, so that nothing in the repository looks like a live key.
var (
	// strayKey is a Stripe key that the agent came across.
	strayKey = "sk_live_" + randomLetters(1, 32)
	// heldKey is a secret of Weir's own, in a format that no detector knows.
	heldKey = "corp" + randomLetters(2, 36)
)

func randomLetters(seed uint64, n int) string {
	const letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
	r, b := rand.New(rand.NewPCG(seed, 0)), make([]byte, n)
	for i := range b {
		b[i] = letters[r.IntN(len(letters))]
	}
	return string(b)
}

// inspectionLab has a policy "p" with these settings. It holds heldKey for
// api.example.com. At control.example.com nothing is inspected.
func inspectionLab(t *testing.T, settings string) (*lab.Lab, *lab.Sandbox) {
	l := lab.New(t)
	l.Setenv("CORP_KEY", heldKey)
	l.Rules(`credential "token" "corp" {
	  env    = "CORP_KEY"
	  hosts  = ["api.example.com"]
	  secret = env("CORP_KEY")
	}
	detector "badge" {
	  description = "a staff badge"
	  pattern     = "BADGE-[0-9]{10}"
	}
	policy "p" {
	  credentials = ["corp"]
	  allow "web" { hosts = ["api.example.com", "paste.example.com"] }
	  allow "control" {
	    hosts = ["control.example.com"]
	    inspect {
	      secrets     = "off"
	      unscannable = "off"
	    }
	  }
	  inspect {
	    ` + settings + `
	  }
	}`)
	return l, l.Serve().Create()
}

type flushingWriter interface {
	io.WriteCloser
	Flush() error
}

var contentCodings = map[string]func(io.Writer) flushingWriter{
	"gzip":    func(w io.Writer) flushingWriter { return gzip.NewWriter(w) },
	"deflate": func(w io.Writer) flushingWriter { return zlib.NewWriter(w) },
	"br":      func(w io.Writer) flushingWriter { return brotli.NewWriter(w) },
	"zstd": func(w io.Writer) flushingWriter {
		z, _ := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<16))
		return z
	},
}

func inCoding(coding, text string) string {
	var b bytes.Buffer
	w := contentCodings[coding](&b)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return b.String()
}

func inBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func eachByte(format, text string) string {
	var b strings.Builder
	for _, c := range []byte(text) {
		fmt.Fprintf(&b, format, c)
	}
	return b.String()
}

func refusedFor(t *testing.T, r lab.Reply, reason api.Reason) (problem api.Problem) {
	t.Helper()
	if _ = json.Unmarshal([]byte(r.Text), &problem); r.StatusCode != http.StatusForbidden || problem.Reason != reason {
		t.Errorf("got %d %.300q, want a refusal for %s", r.StatusCode, r.Text, reason)
	}
	return problem
}

// hidingPlace is a request, less its host.
type hidingPlace struct {
	target, body string
	headers      []string
}

func hidingPlaces(secret string) map[string]hidingPlace {
	padded := strings.Repeat("Some words that compress well. ", 20) + secret + " and more."
	part := func(content string) hidingPlace {
		return hidingPlace{"/", "--b\r\nContent-Disposition: form-data; name=\"f\"; filename=\"f\"\r\n\r\n" + content + "\r\n--b--\r\n",
			[]string{"Content-Type: multipart/form-data; boundary=b"}}
	}
	places := map[string]hidingPlace{
		"path":               {target: "/a/" + secret + "/b"},
		"path, escaped":      {target: "/" + eachByte("%%%02X", secret)},
		"query":              {target: "/?q=" + secret},
		"query, base64":      {target: "/?q=" + url.QueryEscape(inBase64("key: "+secret))},
		"header":             {"/", "", []string{"X-Note: " + secret}},
		"cookie":             {"/", "", []string{"Cookie: a=b; c=" + secret}},
		"basic":              {"/", "", []string{"Authorization: Basic " + inBase64("me:"+secret)}},
		"body":               {"/", secret, nil},
		"JSON":               {"/", `{"text":"line\n` + secret + `\n"}`, []string{"Content-Type: application/json"}},
		"JSON, escaped":      {"/", `"` + eachByte(`\u%04x`, secret) + `"`, []string{"Content-Type: application/json"}},
		"form":               {"/", "a=" + eachByte("%%%02x", secret), []string{"Content-Type: application/x-www-form-urlencoded"}},
		"hex":                {"/", hex.EncodeToString([]byte(secret)), nil},
		"multipart":          part(padded),
		"multipart, gzip":    part(inCoding("gzip", padded)),
		"gzip file":          {"/", inCoding("gzip", padded), nil},
		"base64 of gzip":     {"/", inBase64(inCoding("gzip", padded)), nil},
		"the end of one MiB": {"/", strings.Repeat(" ", 1<<20-len(secret)) + secret, nil},
	}
	for shift := range 3 {
		places[fmt.Sprint("base64 +", shift)] = hidingPlace{"/", inBase64("ab"[:shift] + secret + " "), nil}
	}
	for coding := range contentCodings {
		places[coding] = hidingPlace{"/", inCoding(coding, padded), []string{"Content-Encoding: " + coding}}
	}
	return places
}

func TestSecretsAreRefusedInEveryPlace(t *testing.T) {
	t.Parallel()
	l, s := inspectionLab(t, "")
	paste, control := l.Origin("paste.example.com", nil), l.Origin("control.example.com", nil)
	for detector, secret := range map[string]string{"stripe-key": strayKey, "held:corp": heldKey, "badge": "BADGE-7305918264"} {
		places := hidingPlaces(secret)
		for _, name := range slices.Sorted(maps.Keys(places)) {
			t.Run(detector+"/"+name, func(t *testing.T) {
				p := places[name]
				r := s.Fetch("POST", "https://paste.example.com"+p.target, p.body, p.headers...)
				if problem := refusedFor(t, r, api.ReasonSecret); problem.ID != "" {
					l.WaitFlow(api.Event{ID: problem.ID, Verdict: api.VerdictDeny, Reason: api.ReasonSecret, Detector: detector})
				}
				if strings.Contains(r.Text, secret) {
					t.Error("the refusal repeats the secret")
				}
				if secret == heldKey {
					return
				}
				r = s.Fetch("POST", "https://control.example.com"+p.target, p.body, p.headers...)
				if r.StatusCode != http.StatusOK || control.Last().URI != p.target || string(control.Last().Body) != p.body {
					t.Errorf("without inspection: %d %s", r.StatusCode, r.Text)
				}
			})
		}
	}
	if n := len(paste.Requests()); n > 0 {
		t.Errorf("%d requests with a secret reached the origin", n)
	}
	l.NoLeak(strayKey, heldKey, eachByte("%%%02X", strayKey), eachByte("%%%02X", heldKey))
}

func TestSecretsCanBeFlaggedInstead(t *testing.T) {
	t.Parallel()
	l, s := inspectionLab(t, `secrets = "flag"`)
	paste := l.Origin("paste.example.com", nil)
	if r := s.Fetch("POST", "https://paste.example.com/"+strayKey, inBase64(strayKey)); r.StatusCode != http.StatusOK || string(paste.Last().Body) != inBase64(strayKey) {
		t.Errorf("got %d %s", r.StatusCode, r.Text)
	}
	if ev := l.WaitFlow(api.Event{Kind: api.KindFinding, Verdict: api.VerdictFlag, Reason: api.ReasonSecret, Detector: "stripe-key"}); ev.Fingerprint == "" {
		t.Error("the finding has no fingerprint")
	}
	l.WaitFlow(api.Event{Kind: api.KindHTTP, Verdict: api.VerdictAllow, Status: http.StatusOK})
	l.NoLeak(strayKey)
}

// eachHTTPVersion calls f with a client of the guest's for each version.
func eachHTTPVersion(t *testing.T, s *lab.Sandbox, f func(*testing.T, *http.Client)) {
	for _, version := range []string{"HTTP1", "HTTP2"} {
		transport := s.Transport()
		transport.Protocols = new(http.Protocols)
		transport.Protocols.SetHTTP1(version == "HTTP1")
		transport.Protocols.SetHTTP2(version == "HTTP2")
		t.Run(version, func(t *testing.T) { f(t, &http.Client{Transport: transport, Timeout: lab.Patience}) })
	}
}

// statusOf returns 0 if the connection was cut, which a client that is still
// sending may notice before the refusal.
func statusOf(resp *http.Response, err error) int {
	if err != nil {
		return 0
	}
	defer resp.Body.Close()
	return resp.StatusCode
}

// arrivedAt waits for a request's body to end, one way or another.
func arrivedAt(l *lab.Lab, o *lab.Origin, uri string) (got lab.Request) {
	l.T.Helper()
	l.Eventually("the end of "+uri, func() bool {
		for _, r := range o.Requests() {
			if r.URI == uri {
				got = r
			}
		}
		return got.Err != nil
	})
	return got
}

func TestSecretAbortsAStreamBeforeAnyOfItArrives(t *testing.T) {
	t.Parallel()
	l, s := inspectionLab(t, "")
	paste, control := l.Origin("paste.example.com", nil), l.Origin("control.example.com", nil)
	filler := strings.Repeat("An ordinary line of a large upload.\n", 36<<10)
	eachHTTPVersion(t, s, func(t *testing.T, client *http.Client) {
		for name, secret := range map[string]string{"plain": strayKey, "base64": inBase64(strayKey), "held": heldKey} {
			for _, sized := range []bool{true, false} {
				uri := fmt.Sprint("/", t.Name(), "/", name, "/", sized)
				upload := func(o *lab.Origin) int {
					body, w := io.Pipe()
					defer body.Close()
					go func() {
						_, _ = io.WriteString(w, filler+secret[:len(secret)/2])
						// The second half is sent only when Weir has passed on what it could.
						l.Eventually("the start of the upload", func() bool {
							return slices.ContainsFunc(o.Requests(), func(r lab.Request) bool { return r.URI == uri && r.Size > int64(len(filler)-8<<10) })
						})
						_, _ = io.WriteString(w, secret[len(secret)/2:]+"\n")
						_ = w.Close()
					}()
					req, _ := http.NewRequest("PUT", "https://"+o.Name+uri, body)
					if sized {
						req.ContentLength = int64(len(filler) + len(secret) + 1)
					}
					return statusOf(client.Do(req))
				}
				if status := upload(paste); status != http.StatusForbidden {
					t.Errorf("%s: got %d", uri, status)
				}
				if got := arrivedAt(l, paste, uri); got.Err == io.EOF || !strings.HasPrefix(filler, string(got.Body)) {
					t.Errorf("%s: the origin got …%q, and then %v", uri, got.Body[len(got.Body)-60:], got.Err)
				}
				l.WaitFlow(api.Event{Kind: api.KindHTTP, Path: uri, Verdict: api.VerdictDeny, Reason: api.ReasonSecret})
				if secret != heldKey && (upload(control) != http.StatusOK || string(arrivedAt(l, control, uri).Body) != filler+secret+"\n") {
					t.Errorf("%s did not arrive without inspection", uri)
				}
			}
		}
	})
}

func TestSecretInATrailer(t *testing.T) {
	t.Parallel()
	l, s := inspectionLab(t, "")
	paste, control := l.Origin("paste.example.com", nil), l.Origin("control.example.com", nil)
	eachHTTPVersion(t, s, func(t *testing.T, client *http.Client) {
		send := func(o *lab.Origin, note string) int {
			req, _ := http.NewRequest("POST", "https://"+o.Name+"/"+t.Name(), io.MultiReader(strings.NewReader("text")))
			req.Trailer = http.Header{"X-Note": {note}}
			return statusOf(client.Do(req))
		}
		if send(paste, "harmless") != http.StatusOK || paste.Last().Trailer.Get("X-Note") != "harmless" {
			t.Error("a harmless trailer did not arrive")
		}
		if send(control, strayKey) != http.StatusOK || control.Last().Trailer.Get("X-Note") != strayKey {
			t.Error("the trailer did not arrive without inspection")
		}
		if status := send(paste, strayKey); status != http.StatusForbidden {
			t.Errorf("got %d", status)
		}
		l.WaitFlow(api.Event{Kind: api.KindHTTP, Path: "/" + t.Name(), Verdict: api.VerdictDeny, Reason: api.ReasonSecret})
	})
	for _, r := range paste.Requests() {
		if r.Trailer.Get("X-Note") == strayKey {
			t.Error("the secret arrived")
		}
	}
}

// echoMessages is a WebSocket server that says hello with the request's
// Authorization, and then repeats each message and records it.
func echoMessages(got io.Writer) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c, err := websocket.Accept(w, r, &websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover, CompressionThreshold: 1})
		if err != nil {
			return
		}
		defer func() { _ = c.CloseNow() }()
		kind, message := websocket.MessageText, []byte("hello "+r.Header.Get("Authorization"))
		for err == nil && c.Write(r.Context(), kind, message) == nil {
			var from io.Reader
			if kind, from, err = c.Reader(r.Context()); err == nil {
				message, err = io.ReadAll(io.TeeReader(from, got))
			}
		}
	}
}

// dialMessages offers compression, and returns the server's hello too.
func dialMessages(t *testing.T, s *lab.Sandbox, host string, h http.Header) (*websocket.Conn, string) {
	t.Helper()
	c, _, err := websocket.Dial(t.Context(), "wss://"+host+"/", &websocket.DialOptions{
		HTTPClient: s.Client(), HTTPHeader: h, CompressionMode: websocket.CompressionContextTakeover, CompressionThreshold: 1,
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.CloseNow() })
	_, hello, err := c.Read(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return c, string(hello)
}

func TestSecretInAWebSocketMessage(t *testing.T) {
	t.Parallel()
	l, s := inspectionLab(t, "")
	var pasted lab.Buffer
	l.Origin("paste.example.com", echoMessages(&pasted))
	l.Origin("control.example.com", echoMessages(io.Discard))
	for name, frames := range map[string][]string{
		"one frame": {strayKey}, "three frames": {strayKey[:3], strayKey[3:20], strayKey[20:]}, "base64": {inBase64(strayKey)},
	} {
		t.Run(name, func(t *testing.T) {
			echo := func(c *websocket.Conn, frames ...string) error {
				w, err := c.Writer(t.Context(), websocket.MessageText)
				if err != nil {
					return err
				}
				for _, frame := range frames {
					_, _ = io.WriteString(w, frame)
				}
				_ = w.Close()
				_, got, err := c.Read(t.Context())
				if err == nil && string(got) != strings.Join(frames, "") {
					t.Errorf("the echo is %q", got)
				}
				return err
			}
			c, _ := dialMessages(t, s, "paste.example.com", nil)
			if err := echo(c, "harmless;"); err != nil {
				t.Fatal(err)
			}
			if err := echo(c, frames...); websocket.CloseStatus(err) != websocket.StatusPolicyViolation {
				t.Errorf("got %v, want a close for a policy violation", err)
			}
			c, _ = dialMessages(t, s, "control.example.com", nil)
			if err := echo(c, frames...); err != nil {
				t.Errorf("without inspection: %v", err)
			}
		})
	}
	l.WaitFlow(api.Event{Verdict: api.VerdictDeny, Reason: api.ReasonSecret, Detector: "stripe-key"})
	if got := pasted.String(); got != strings.Repeat("harmless;", 3) {
		t.Errorf("the origin got %q", got)
	}
}
