// Package git reads what a git client asks for: the repository, fetch or push,
// and the refs that a push would change. It must not know what is allowed.
package git

import (
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/wire/coding"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// The operations.
const (
	Fetch = "fetch"
	Push  = "push"
)

// Facts describe one step of a fetch or a push.
type Facts struct {
	// Repo is the path in lower case, without outer slashes or ".git", since
	// the forges take all those spellings for one repository.
	Repo      string
	Operation string
	// Refs are the full names of the refs that a push creates, moves or
	// deletes. Deletes are those among them that it deletes.
	Refs, Deletes []string
	// Unreadable says that Refs and Deletes are unknown.
	Unreadable bool
	// Pending marks the opening of a push, in which the client is shown the
	// server's refs and changes none. Its commands are judged when they come.
	Pending bool
	// LFS marks a request of Git LFS, which changes no ref.
	LFS bool
}

// RepoName returns the name under which rules know the repository at a path.
func RepoName(p string) string {
	p = strings.ToLower(path.Clean("/" + p))
	for strings.HasSuffix(p, ".git") {
		p = strings.TrimRight(strings.TrimSuffix(p, ".git"), "/")
	}
	return strings.TrimPrefix(p, "/")
}

// DescribeHTTP returns the facts of a request of git's smart HTTP protocol, or
// nil for any other request. It peeks at the start of a push's body.
func DescribeHTTP(r *request.Request) *Facts {
	decoded := plainPath(r.Path)
	if repo, ok := strings.CutSuffix(decoded, "/git-receive-pack"); ok {
		f := &Facts{Repo: RepoName(repo), Operation: Push}
		f.Unreadable = f.readBody(r) != nil
		return f
	}
	if repo, ok := strings.CutSuffix(decoded, "/git-upload-pack"); ok && r.Method == http.MethodPost {
		return &Facts{Repo: RepoName(repo), Operation: Fetch}
	}
	if repo, ok := strings.CutSuffix(decoded, "/info/refs"); ok && r.Method == http.MethodGet {
		query, _ := url.ParseQuery(r.Query)
		switch services := query["service"]; {
		case slices.Contains(services, "git-receive-pack"):
			return &Facts{Repo: RepoName(repo), Operation: Push, Pending: true}
		case slices.Contains(services, "git-upload-pack"):
			return &Facts{Repo: RepoName(repo), Operation: Fetch}
		}
	}
	return nil
}

func plainPath(raw string) string {
	decoded, err := url.PathUnescape(raw)
	if err != nil {
		decoded = raw
	}
	return strings.ToLower(path.Clean("/" + decoded))
}

// readBody reads the commands at the start of a push's body.
func (f *Facts) readBody(r *request.Request) error {
	codings, err := coding.Of(r.Header)
	if err != nil {
		return err
	}
	var body io.Reader = &peeker{body: r.Body}
	if len(codings) > 0 {
		decoded := codings.Strict().NewReader(body, r.Body.Memory())
		defer decoded.Close()
		body = inflated{decoded, r.Body}
	}
	_, err = f.ReadCommands(body, r.Body.Memory())
	r.Body.NoteRefusal(err)
	return err
}

// inflated counts what comes of a compressed body, since the refs in it are kept.
type inflated struct {
	io.Reader
	body *request.Body
}

func (i inflated) Read(b []byte) (int, error) {
	n, err := i.Reader.Read(b)
	if refused := i.body.Reserve(n); refused != nil {
		return 0, refused
	}
	return n, err
}

// peeker reads a body without consuming it, and waits for no more than one new byte.
type peeker struct {
	body   *request.Body
	offset int
}

func (p *peeker) Read(b []byte) (int, error) {
	head, whole, err := p.body.Peek(p.offset + 1)
	switch {
	case len(head) > p.offset:
		n := copy(b, head[p.offset:])
		p.offset += n
		return n, nil
	case err != nil:
		return 0, err
	case whole:
		return 0, io.EOF
	}
	return 0, errTooLarge
}
