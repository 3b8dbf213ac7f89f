package test

import (
	"bufio"
	"compress/gzip"
	"crypto/tls"
	"fmt"
	"html"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/net/http2"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// tokenRules has a token for api.example.com for each name and source, in the variable of that name.
func tokenRules(sources ...[2]string) (blocks, names string) {
	for _, s := range sources {
		blocks += fmt.Sprintf("credential \"token\" %q {\n env = %[1]q\n hosts = [\"api.example.com\"]\n secret = %s\n}\n", s[0], s[1])
		names += fmt.Sprintf("%q, ", s[0])
	}
	return blocks, names
}

func webPolicy(name, credentials string) string {
	return fmt.Sprintf("policy %q {\n credentials = [%s]\n allow \"web\" { hosts = [\"api.example.com\", \"paste.example.com\"] }\n}\n", name, credentials)
}

// pasteSite serves a text that Weir did not see go out.
func pasteSite(l *lab.Lab, text string) *lab.Origin {
	return l.Origin("paste.example.com", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }))
}

func TestASecretWithBlanksAroundItIsKnown(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	var sources [][2]string
	var keys []string
	for i, around := range []string{"%s ", "%s\t\r\n", " %s", "%s\u00a0", " \ufeff%s", "\t%s \n"} {
		name := fmt.Sprint("KEY", i)
		keys = append(keys, fmt.Sprint("blank", i, heldKey[4:]))
		text := fmt.Sprintf(around, keys[i])
		l.Setenv(name, text)
		sources = append(sources, [2]string{name, fmt.Sprintf([]string{"file(%[1]q)", "env(%[2]q)", `exec("cat", %[1]q)`}[i%3], l.Write(name, text), name)})
	}
	blocks, names := tokenRules(sources...)
	l.Rules(blocks + webPolicy("p", names))
	origin := l.Origin("api.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, strings.Trim(r.Header.Get("X-Api-Key"), " \t\u00a0\ufeff"))
	}))
	pasteSite(l, "ok")
	s := l.Serve().Create()
	for i, key := range keys {
		placeholder := s.Env(sources[i][0])
		got := s.Fetch("GET", "https://api.example.com/", "", "X-Api-Key: "+placeholder).Text
		if sent := origin.Last().Header.Get("X-Api-Key"); !strings.Contains(sent, key) || got != placeholder {
			t.Errorf("%s: the origin got %q, and the guest %q", sources[i][1], sent, got)
		}
		if r := s.Fetch("GET", "https://paste.example.com/"+key, ""); r.StatusCode != http.StatusForbidden {
			t.Errorf("%s left in a path: %d", key, r.StatusCode)
		}
	}
	if r := s.Fetch("GET", "https://paste.example.com/blank9"+heldKey[4:], ""); r.Text != "ok" {
		t.Errorf("the control was refused: %s", r.Text)
	}
	l.WaitFlow(api.Event{Path: "/[held:KEY5]"})
	l.NoLeak(keys...)
}

func TestARotatedSecretIsKnownBeforeItIsUsed(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	key := func(name string, n int32) string { return fmt.Sprint(name, n, heldKey[4:]) }
	var version atomic.Int32
	stores := &http.Server{ReadHeaderTimeout: lab.Patience, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Nomad-Index", "1")
		w.Header().Set("X-Nomad-LastContact", "0")
		_, _ = fmt.Fprintf(w, `{"data":{"key":%q},"ModifyIndex":1,"Items":{"key":%q}}`, key("VAULT", version.Load()), key("NOMAD", version.Load()))
	})}
	listener := l.Host.Listen("127.0.0.1:8200")
	go func() { _ = stores.Serve(listener) }()
	t.Cleanup(func() { _ = stores.Close() })
	l.Setenv("VAULT_ADDR", "http://127.0.0.1:8200")
	l.Setenv("VAULT_TOKEN", "made-up")
	l.Setenv("NOMAD_ADDR", "http://127.0.0.1:8200")
	rotate := func(n int32) {
		version.Store(n)
		for _, name := range []string{"FILE", "EXEC", "OTHER"} {
			l.Write(name, key(name, n))
		}
	}
	rotate(1)
	sources := [][2]string{{"FILE", `file("FILE")`}, {"EXEC", `exec("cat", "EXEC")`}, {"VAULT", `vault("kv/app", "key")`}, {"NOMAD", `nomad("app", "key")`}}
	blocks, names := tokenRules(sources...)
	other, otherName := tokenRules([2]string{"OTHER", `file("OTHER")`})
	l.Rules(blocks + other + webPolicy("p", names) + webPolicy("unused", otherName))
	page := func(show func(name string, n int32) string) (text string) {
		for _, name := range []string{"FILE", "EXEC", "VAULT", "NOMAD", "OTHER"} {
			text += fmt.Sprintln(show(name, 1), show(name, 2), key(name, 3))
		}
		return text
	}
	pasteSite(l, page(key))
	s := l.Serve().Create("--policy", "p")
	fetch := func() string { return s.Fetch("GET", "https://paste.example.com/", "").Text }
	if got := fetch(); !strings.Contains(got, key("FILE", 2)) {
		t.Fatalf("the control, which is no secret yet, did not pass: %s", got)
	}
	rotate(2)
	want := page(func(name string, n int32) string {
		if name == "OTHER" {
			return "REDACTED" + strings.Repeat("*", len(key(name, n))-8)
		}
		return s.Env(name)
	})
	l.Eventually("the old and the new secrets to be scrubbed", func() bool { return fetch() == want })
	for _, source := range sources {
		if r := s.Fetch("POST", "https://paste.example.com/", key(source[0], 2)); r.StatusCode != http.StatusForbidden {
			t.Errorf("the new secret of %s left: %d", source[1], r.StatusCode)
		}
	}
}

func TestAReplyThatBeganWithNoSecretHeldLearnsOfOne(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Setenv("KEY", heldKey)
	l.Rules(webPolicy("p", ""))
	reloaded := make(chan struct{})
	l.Origin("paste.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		out, flush := io.Writer(w), func() error { return nil }
		if w.Header().Set("Content-Type", r.FormValue("type")); r.FormValue("gzip") != "" {
			w.Header().Set("Content-Encoding", "gzip")
			z := gzip.NewWriter(w)
			defer z.Close()
			out, flush = z, z.Flush
		}
		_, _ = fmt.Fprintf(out, "{%s}\n", heldKey)
		_, _ = flush(), http.NewResponseController(w).Flush()
		select {
		case <-reloaded:
			_, _ = fmt.Fprintf(out, "{%s}\n", heldKey)
		case <-r.Context().Done():
		}
	}))
	s := l.Serve().Create()
	streams := map[string]*bufio.Reader{"type=text/plain": nil, "type=text/event-stream&gzip=1": nil, "type=text/plain&gzip=1": nil}
	for query := range streams {
		streams[query] = bufio.NewReader(decodedBody(t, requestWithKey(t, s.Client(), "https://paste.example.com/?"+query, "")))
		if line, err := streams[query].ReadString('\n'); line != "{"+heldKey+"}\n" {
			t.Fatalf("%s: the control is %q, %v", query, line, err)
		}
	}
	blocks, names := tokenRules([2]string{"KEY", `env("KEY")`})
	l.Rules(blocks + webPolicy("p", names))
	l.Weir("rules", "reload").OK()
	close(reloaded)
	for query, stream := range streams {
		rest, err := io.ReadAll(stream)
		if cut := query == "type=text/plain&gzip=1"; cut != (err != nil) || cut == strings.Contains(string(rest), "PLACEHOLDER") || strings.Contains(string(rest), heldKey) {
			t.Errorf("%s: %q, %v", query, rest, err)
		}
	}
}

func TestEchoesInOtherFormsAreScrubbed(t *testing.T) {
	t.Parallel()
	l, s := inspectionLab(t, "")
	placeholder := s.Env("CORP_KEY")
	forms := map[string]func(string) string{
		"capitals": strings.ToUpper, "lower": strings.ToLower,
		"utf16le": func(key string) string { return eachByte("%c\x00", key) }, "utf16be": func(key string) string { return eachByte("\x00%c", key) },
		"utf32le": func(key string) string { return eachByte("%c\x00\x00\x00", key) }, "utf32be": func(key string) string { return eachByte("\x00\x00\x00%c", key) },
		"decimal": func(key string) string { return eachByte("&#%03d;", key) }, "hex": func(key string) string { return eachByte("&#x%x;", key) },
		"colour": func(key string) string { return key[:2] + "\x1b[1;31m" + key[2:9] + "\x1b[0m" + key[9:] },
	}
	l.Origin("paste.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, forms[r.URL.Path[1:]](heldKey+" "+strayKey))
	}))
	for name, form := range forms {
		got := s.Fetch("GET", "https://paste.example.com/"+name, "").Text
		if html.UnescapeString(got) != html.UnescapeString(form(placeholder+" "+strayKey)) {
			t.Errorf("%s: %q", name, got)
		}
	}

	l.Origin("api.example.com", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Early-"+heldKey, heldKey)
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set(heldKey, "1")
		w.Header().Set("Control-"+strayKey, "1")
		w.Header().Set("Trailer", "Late-"+heldKey)
		_, _ = io.WriteString(w, "body")
		_ = http.NewResponseController(w).Flush() // curl shows no trailers after a Content-Length
		w.Header().Set("Late-"+heldKey, "2")
		w.Header().Set(http.TrailerPrefix+"Later-"+heldKey, "3")
	}))
	for _, version := range []string{"--http1.1", "--http2"} {
		got := strings.ToLower(s.Exec(`curl -sS -D - "$1" https://api.example.com/`, version).OK())
		for _, want := range []string{" 103", "early-" + placeholder + ": " + placeholder, "\n" + placeholder + ": 1", "late-" + placeholder + ": 2", strayKey} {
			if !strings.Contains(got, strings.ToLower(want)) || strings.Contains(got, strings.ToLower(heldKey)) {
				t.Errorf("%s: want %q and no real key in\n%s", version, want, got)
				break
			}
		}
	}
	l.NoLeak(heldKey)
}

func TestAStatusLineOrAnErrorCarriesNoSecret(t *testing.T) {
	t.Parallel()
	l, s := inspectionLab(t, "")
	heads := []string{"HTTP/1.1 200 %s OK", "HTTP/1.1 401 Bad key %s", "HTTP/1.1 102 %s\r\n\r\nHTTP/1.1 200 %[1]s"}
	l.TCP("paste.example.com", 80, func(c net.Conn) {
		if r, err := http.ReadRequest(bufio.NewReader(c)); err == nil {
			_, _ = fmt.Fprintf(c, r.FormValue("head")+"\r\nConnection: close\r\nContent-Length: 0\r\n\r\n", heldKey)
		}
	})
	// An HTTP/2 server says why it hangs up, and Weir's answer quotes that.
	secure := &tls.Config{Certificates: []tls.Certificate{l.CA.Issue("api.example.com")}, NextProtos: []string{"h2"}}
	l.TCP("api.example.com", 443, func(c net.Conn) {
		c = tls.Server(c, secure)
		frames := http2.NewFramer(c, c)
		_, _ = io.CopyN(io.Discard, c, int64(len(http2.ClientPreface)))
		_ = frames.WriteSettings()
		for frame, err := frames.ReadFrame(); err == nil; frame, err = frames.ReadFrame() {
			if frame.Header().Type == http2.FrameHeaders {
				_ = frames.WriteGoAway(frame.Header().StreamID, http2.ErrCodeProtocol, []byte("bad key "+heldKey))
				_ = c.(*tls.Conn).CloseWrite()
			}
		}
	})
	targets := []string{"https://api.example.com/"}
	for _, head := range heads {
		targets = append(targets, "http://paste.example.com/?head="+url.QueryEscape(head))
	}
	for _, target := range targets {
		if got := s.Exec(`curl -sSi "$1"`, target).OK(); strings.Contains(got, heldKey) || !strings.Contains(got, s.Env("CORP_KEY")) {
			t.Errorf("%s gave\n%s", target, got)
		}
	}
	l.NoLeak(heldKey)
}

func TestTwoCredentialsOfOneValue(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Setenv("KEY", heldKey)
	blocks, names := tokenRules([2]string{"A", `env("KEY")`}, [2]string{"B", `env("KEY")`}, [2]string{"C", `env("KEY")`})
	l.Rules(blocks + webPolicy("all", names) + webPolicy("one", `"B"`) + webPolicy("none", ""))
	l.Origin("api.example.com", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, heldKey) }))
	d := l.Serve()
	all, one, none := d.Create("--policy", "all"), d.Create("--policy", "one"), d.Create("--policy", "none")
	check := func(s *lab.Sandbox, want string, headers ...string) {
		t.Helper()
		if got := s.Fetch("GET", "https://api.example.com/", "", headers...).Text; got != want {
			t.Errorf("with %q: got %s, want %s", headers, got, want)
		}
	}
	for _, name := range []string{"A", "B", "C"} {
		check(all, all.Env(name), "X-Api-Key: "+all.Env(name))
		l.WaitFlow(api.Event{Detector: "held:" + name})
	}
	check(all, all.Env("A"))
	check(one, one.Env("B"))
	check(none, "REDACTED"+strings.Repeat("*", len(heldKey)-8))
	l.Weir("credential", "revoke", all.ID, "A").OK()
	check(all, all.Env("B"))
}
