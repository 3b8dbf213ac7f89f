package enforce

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/wire/coding"
	"github.com/weirproject/weir/pkg/internal/wire/git"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

const (
	// MaxPreview is how much of a body or a statement an approver is shown.
	MaxPreview = 64 << 10
	// previewMargin is longer than any secret, however it is encoded.
	previewMargin = 16 << 10
	maxSummary    = 300
	maxShown      = 1000
)

// confidential matches the headers whose values are hidden whatever they look like.
var confidential = regexp.MustCompile(`(?i)authorization|cookie|api-?key|token|secret|password|signature`)

// preview says what the flow would do, with secrets masked.
func (f *Flow) preview(asks []*policy.Rule, q *policy.Query) (api.Approval, error) {
	scanner := f.sandbox.Scanner()
	a := api.Approval{
		ID: f.ID(), Sandbox: f.sandbox.ID, Owner: f.view.record.Owner, Policy: f.view.Policy.Name, Credentials: f.event.Credentials,
		Protocol: string(q.Protocol), Host: maskName(scanner, q.Host), Port: q.Port, SrcPort: f.event.SrcPort,
	}
	place := net.JoinHostPort(a.Host, strconv.Itoa(int(q.Port)))
	facts := q.Git
	switch r := q.HTTP; {
	case r != nil:
		a.Method, a.Path, a.Query = scanner.Mask(r.Method), scanner.Mask(r.Path), scanner.Mask(r.Query)
		a.Plaintext = !r.TLS
		a.Summary, a.Headers = a.Method+" "+a.Host+a.Path, map[string][]string{}
		for name, values := range r.Header {
			hide, name := confidential.MatchString(name), scanner.Mask(name)
			for _, value := range values {
				if hide {
					value = "[hidden]"
				}
				a.Headers[name] = append(a.Headers[name], scanner.Mask(value))
			}
		}
		if a.Body, a.Truncated = readable(r); r.Body.Err() != nil {
			return a, r.Body.Err()
		}
		if facts = git.DescribeHTTP(r); q.Message != nil {
			a.Body = strings.ToValidUTF8(string(q.Message[:min(len(q.Message), MaxPreview+previewMargin)]), "\uFFFD")
		}
	case q.SQL != nil:
		a.Summary, a.Body = fmt.Sprintf("%s in %s at %s", cmp.Or(q.SQL.Command, "a statement"), cmp.Or(q.Database, string(q.Protocol)), place), q.SQL.Text
		if q.SQL.Shown != nil {
			a.Body = q.SQL.Shown()
		}
	default:
		a.Summary = fmt.Sprintf("%s connection to %s", q.Protocol, place)
	}
	if facts != nil {
		a.Summary = strings.TrimSpace(fmt.Sprintf("git %s %s/%s %s", facts.Operation, a.Host, facts.Repo, strings.Join(facts.Refs, " ")))
		for _, ref := range facts.Refs {
			a.Refs = append(a.Refs, scanner.Mask(ref))
		}
		for _, ref := range facts.Deletes {
			a.Deletes = append(a.Deletes, scanner.Mask(ref))
		}
		if a.Refs != nil {
			a.Body, a.Truncated = "", false
		}
	}
	for _, seen := range f.view.Policy.Observe(&f.view.Sandbox, q, asks, previewMargin+maxShown) {
		if value := scanner.Mask(seen.Value); strings.HasPrefix(seen.Name, "request.headers") && (confidential.MatchString(seen.Name) || seen.Name == "request.headers") {
			seen.Value = "[hidden]"
		} else if seen.Value = clip(value, maxShown); len(value) > maxShown {
			seen.Value += "…"
		}
		a.Saw = append(a.Saw, seen)
	}
	// Masked before it is cut, so that no secret is cut out of recognition.
	a.Truncated = a.Truncated || len(a.Body) > MaxPreview
	a.Body = clip(scanner.Mask(clip(a.Body, MaxPreview+previewMargin)), MaxPreview)
	if a.Summary = scanner.Mask(a.Summary); len(a.Summary) > maxSummary {
		a.Summary = clip(a.Summary, maxSummary) + "…"
	}
	return a, f.Memory().Take(sizeOfApproval(&a))
}

func sizeOfApproval(a *api.Approval) int {
	const fieldSize = 96
	n := len(a.Body) + len(a.Path) + len(a.Query) + len(a.Saw)*maxShown
	for _, ref := range slices.Concat(a.Refs, a.Deletes) {
		n += fieldSize + len(ref)
	}
	for name, values := range a.Headers {
		for _, value := range values {
			n += fieldSize + len(name) + len(value)
		}
	}
	return n
}

// readable returns as much of a body as can be shown as text.
func readable(r *request.Request) (text string, truncated bool) {
	body, whole := r.Body.Buffered()
	// A gRPC client may send no more until it has an answer.
	if whole || !strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") {
		body, whole, _ = r.Body.Peek(request.WholeLimit)
	}
	if codings, _ := coding.Of(r.Header); len(codings) > 0 {
		decoded := codings.NewReader(bytes.NewReader(body), r.Body.Memory())
		defer decoded.Close()
		// What does not decode at all is shown as it is.
		text, err := io.ReadAll(io.LimitReader(decoded, MaxPreview+previewMargin))
		if r.Body.NoteRefusal(err); err == nil || len(text) > 0 {
			body, whole = text, whole && err == nil && len(text) < MaxPreview+previewMargin
		}
	}
	return strings.ToValidUTF8(string(body[:min(len(body), MaxPreview+previewMargin)]), "\uFFFD"), !whole
}

func clip(s string, n int) string {
	if len(s) <= n {
		return s
	}
	for n > 0 && !utf8.RuneStart(s[n]) {
		n--
	}
	return strings.Clone(s[:n])
}
