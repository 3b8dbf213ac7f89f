package broker

import (
	"cmp"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/dev/isolate"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

func TestMain(m *testing.M) { isolate.Main(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// decode reads credential blocks. secrets are pairs of a file's name and content.
func decode(t testing.TB, rules string, secrets ...string) (list []Credential, err error) {
	t.Helper()
	dir := t.TempDir()
	for i := 0; i < len(secrets); i += 2 {
		if err := os.WriteFile(filepath.Join(dir, secrets[i]), []byte(secrets[i+1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var source hclfile.Source
	if file := source.Parse(filepath.Join(dir, "rules.hcl"), []byte(rules)); file != nil {
		for _, b := range file.Blocks("credential", "type", "name") {
			list = append(list, Decode(b.Labels[0], b.Name(), b))
		}
		file.Close()
	}
	return list, source.Err()
}

// A guest is a sandbox as this package sees it.
type guest struct {
	*Wallet
	t           testing.TB
	credentials []Credential
}

func newGuest(t testing.TB, rules string, secrets ...string) *guest {
	t.Helper()
	credentials, err := decode(t, rules, secrets...)
	if err != nil {
		t.Fatal(err)
	}
	return (&guest{t: t, credentials: credentials}).on(NewBroker(nil), "first")
}

// on returns a guest with the same credentials, in a lineage of a broker's.
func (g *guest) on(b *Broker, lineage string) *guest {
	g.t.Helper()
	w, err := b.Wallet(g.t.Context(), lineage, g.credentials)
	if err != nil {
		g.t.Fatal(err)
	}
	return &guest{w, g.t, g.credentials}
}

func (g *guest) env(name string) string {
	for _, assignment := range g.Env() {
		if value, ok := strings.CutPrefix(assignment, name+"="); ok {
			return value
		}
	}
	return ""
}

// request builds "METHOD URL", with the guest's variables expanded everywhere.
func (g *guest) request(line, body string, headers ...string) *request.Request {
	method, target, _ := strings.Cut(os.Expand(line, g.env), " ")
	req := must(http.NewRequest(method, target, nil))
	for _, header := range headers {
		name, value, _ := strings.Cut(os.Expand(header, g.env), ": ")
		req.Header.Add(name, value)
	}
	return fromHTTP(req, os.Expand(body, g.env))
}

func fromHTTP(req *http.Request, body string) *request.Request {
	u := req.URL
	port := must(strconv.Atoi(cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])))
	return &request.Request{
		Method: req.Method, TLS: u.Scheme == "https", Host: u.Hostname(), Port: uint16(port), Authority: u.Host,
		Path: u.EscapedPath(), Query: u.RawQuery, Header: req.Header, Body: request.Stream(strings.NewReader(body), int64(len(body))),
	}
}

// sent is a request as it left.
type sent struct {
	*request.Request
	body string
	use  *Use
}

// try takes a request through as the proxy does.
func (g *guest) try(r *request.Request) (s sent, err error) {
	s.use, err = g.Claim(r)
	g.t.Cleanup(s.use.Close)
	if err != nil {
		return s, err
	}
	out := *r
	s.Request, out.Header = &out, r.Header.Clone()
	if err := s.use.Apply(g.t.Context(), &out); err != nil {
		return s, err
	}
	body, err := io.ReadAll(out.Body.Reader())
	s.body = string(body)
	return s, err
}

func (g *guest) send(r *request.Request) sent {
	g.t.Helper()
	s, err := g.try(r)
	if err != nil {
		g.t.Fatalf("%s %s%s: %v", r.Method, r.Host, r.Path, err)
	}
	return s
}

func (g *guest) refused(r *request.Request, reason api.Reason, detail string) {
	g.t.Helper()
	_, err := g.try(r)
	wantRefusal(g.t, err, reason, detail)
}

func wantRefusal(t testing.TB, err error, reason api.Reason, detail string) {
	t.Helper()
	if r := refusal.As(err); r == nil || r.Reason != reason || !strings.Contains(r.Detail, detail) {
		t.Errorf("got %v, want %s: …%s…", err, reason, detail)
	}
}

// answer takes a reply through, and returns its body as the guest gets it.
func (s sent) answer(status int, body string, headers ...string) (string, error) {
	resp := &http.Response{StatusCode: status, Header: http.Header{}, ContentLength: int64(len(body)), Body: io.NopCloser(strings.NewReader(body))}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		resp.Header.Add(name, value)
	}
	if err := s.use.Reply(resp); err != nil {
		return "", err
	}
	got, err := io.ReadAll(resp.Body)
	return string(got), err
}

func (s sent) form(name string) string { return must(url.ParseQuery(s.body)).Get(name) }

func same[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

const (
	asForm = "Content-Type: " + formType
	asJSON = "Content-Type: application/json"
)
