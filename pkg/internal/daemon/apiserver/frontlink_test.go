package apiserver

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/daemon/token"
)

// newLink returns a daemon's side of the link, whose routes answer with what they were asked.
func newLink(t *testing.T) (l *frontLink, viewer token.Digest) {
	db, err := store.OpenEphemeral(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	s := newServer(hclog.NewNullLogger(), func(c *call, r route) error {
		_, err := fmt.Fprintf(c, "<%s %q %q %d>", r.name, c.id(), c.r.URL.Query().Get("q"), len(c.r.Header))
		return err
	})
	if s.tokens, err = token.Open(db.Bucket("tokens")); err != nil {
		t.Fatal(err)
	}
	made, err := s.tokens.Add(api.TokenSpec{Name: "v", Role: api.RoleViewer})
	if err != nil {
		t.Fatal(err)
	}
	l = &frontLink{frontProcess: &frontProcess{server: s, listener: ListenPrivate(), calls: make(chan struct{}, 8)}}
	go func() { _ = s.Serve(l.listener) }()
	t.Cleanup(s.Close)
	return l, token.DigestOf(made.Secret)
}

func TestAFrontGetsNoMoreThanItsToken(t *testing.T) {
	l, viewer := newLink(t)
	for _, c := range []struct {
		caller frontCaller
		length int64
		want   int
	}{
		{frontCaller{Route: "Sandboxes", Token: viewer}, 0, http.StatusOK},
		{frontCaller{Route: "Alive"}, 0, http.StatusOK},
		{frontCaller{Route: "Alive"}, 1, http.StatusBadRequest},
		{frontCaller{Route: "Sandboxes"}, 0, http.StatusUnauthorized},
		{frontCaller{Route: "Sandboxes", Monitoring: true}, 0, http.StatusUnauthorized},
		{frontCaller{Route: "Metrics", Monitoring: true}, 0, http.StatusUnauthorized}, // there is no such address
		{frontCaller{Route: "Create", Token: viewer}, 0, http.StatusForbidden},
		{frontCaller{Route: "made up", Token: viewer}, 0, http.StatusBadRequest},
	} {
		got := http.StatusOK
		if socket, err := l.open(t.Context(), frontCall{frontCaller: c.caller, Length: c.length}); err != nil {
			got = problem(err).Status
		} else {
			_ = socket.Close()
		}
		if got != c.want {
			t.Errorf("%s with %d bytes: status %d, want %d", c.caller.Route, c.length, got, c.want)
		}
	}
}

func TestAFrontCannotWriteARequestOfItsOwn(t *testing.T) {
	l, viewer := newLink(t)
	const text = "../tokens HTTP/1.1\r\nExtra: 1"
	socket, err := l.open(t.Context(), frontCall{
		frontCaller: frontCaller{Route: "Sandbox", Token: viewer},
		Path:        map[string]string{"id": text}, Query: url.Values{"q": {text}}, Accept: text,
	})
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	_, _ = socket.WriteString("GET /v1/tokens HTTP/1.1\r\nHost: weir\r\n\r\n")
	replies, _ := io.ReadAll(socket)
	if want := fmt.Sprintf("<Sandbox %q %q 3>", text, text); !strings.HasSuffix(string(replies), want) || strings.Count(string(replies), "<") != 1 {
		t.Errorf("the daemon answered %s", replies)
	}
}
