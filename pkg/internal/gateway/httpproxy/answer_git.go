package httpproxy

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/wire/git"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

const (
	fetchResult = "application/x-git-upload-pack-result"
	pushResult  = "application/x-git-receive-pack-result"
	// pushHead is how much of a push is kept to name its refs by: some 250 of them.
	pushHead = 32 << 10
)

func fromGit(header http.Header) bool {
	agent := header.Get("User-Agent")
	return strings.HasPrefix(agent, "git/") || strings.HasPrefix(agent, "JGit/")
}

// forGit words a refusal for git, which shows a plain-text error to its first
// request, and nothing of an error to a later one.
func (a *answer) forGit(r *request.Request) {
	a.set("text/plain; charset=utf-8", []byte(a.problem.Message+"\n"))
	if result := awaitedResult(r.Method, r.Header); result != "" && a.problem.Reason != api.ReasonLimit {
		a.status, a.gitResult = http.StatusOK, result
		a.pushed, _ = r.Body.Buffered()
		a.lease = r.Body.Memory()
	}
}

// awaitedResult returns the media type that answers git's fetch or push, or "" for any other request.
func awaitedResult(method string, header http.Header) string {
	accept := header.Get("Accept")
	if method != http.MethodPost || accept != fetchResult && accept != pushResult || !fromGit(header) {
		return ""
	}
	return accept
}

// reportToGit puts the answer in git's own protocol. Git must have sent its whole request by
// then: after an early 200 it would send the rest as a new one, or take a reset for a failure.
func (a *answer) reportToGit(c client) {
	a.status = a.problem.Status
	p, ok := c.(*gitClient)
	if !ok || !p.discardRest() {
		return
	}
	if a.gitResult == fetchResult {
		a.status = http.StatusOK
		a.set(fetchResult, git.AppendPacket(nil, "ERR "+a.problem.Message+"\n"))
		return
	}
	head := p.head
	if len(a.pushed) > len(head) {
		head = a.pushed
	}
	var facts git.Facts
	var capabilities []string
	if commands, err := facts.ReadCommands(bytes.NewReader(head), a.lease); err == nil {
		capabilities = commands.Capabilities
	} else {
		_, chosen, _ := bytes.Cut(head[:min(len(head), pushHead)], []byte{0})
		capabilities = strings.Fields(string(chosen))
	}
	// Before a large push git probes with an empty one, and reads only the status.
	if report, ok := git.Rejection(facts.Refs, capabilities, a.problem.Message); ok || string(head) == "0000" {
		a.status = http.StatusOK
		a.set(pushResult, report)
	}
}

// gitClient is git in the middle of a fetch or a push. It keeps the start of the body, and lets
// the rest be read after the flow has ended.
type gitClient struct {
	client
	// reading guards body and head.
	reading sync.Mutex
	body    io.Reader
	head    []byte

	mu sync.Mutex
	// waiting says that a read is under way, begun that the reply is, and stopped
	// that the exchange may read no more.
	waiting, begun, stopped bool
}

// watchPush returns the client and the body to use for a request. They differ only for git's POSTs.
func watchPush(c client, req *http.Request, body io.Reader) (client, io.Reader) {
	if awaitedResult(req.Method, req.Header) == "" || req.Header.Get("Upgrade") != "" {
		return c, body
	}
	p := &gitClient{client: c, body: body}
	return p, p
}

func (p *gitClient) Read(b []byte) (int, error) {
	p.reading.Lock()
	defer p.reading.Unlock()
	if !p.setWaiting(true) {
		return 0, os.ErrDeadlineExceeded
	}
	defer p.setWaiting(false)
	n, err := p.body.Read(b)
	p.head = append(p.head, b[:min(n, pushHead-len(p.head))]...)
	return n, err
}

func (p *gitClient) setWaiting(waiting bool) (mayRead bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting = waiting && !p.stopped
	return !p.stopped
}

// interrupt spares the connection, unless somebody may be waiting on it.
func (p *gitClient) interrupt() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped = true; p.waiting || p.begun {
		p.client.interrupt()
	}
}

func (p *gitClient) begin(resp *http.Response, trailers []string) {
	p.mu.Lock()
	if p.begun = true; p.stopped {
		p.client.interrupt()
	}
	p.mu.Unlock()
	p.client.begin(resp, trailers)
}

// discardRest reports whether the body came to its end within the limits.
func (p *gitClient) discardRest() bool {
	p.mu.Lock()
	p.stopped = true
	p.mu.Unlock()
	expired := make(chan struct{})
	timer := time.AfterFunc(lingerTime, func() {
		p.client.interrupt()
		close(expired)
	})
	p.reading.Lock()
	defer p.reading.Unlock()
	more, err := io.ReadAll(io.LimitReader(p.body, int64(pushHead-len(p.head))))
	if p.head = append(p.head, more...); err == nil {
		_, err = io.CopyN(io.Discard, p.body, lingerBytes)
	}
	if !timer.Stop() {
		<-expired // the client must not be touched once the exchange is over
	}
	return err == io.EOF
}
