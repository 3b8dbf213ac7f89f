package broker

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/wire/coding"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

const (
	// maxMintReply is the largest reply that may hold a minted credential.
	maxMintReply = 1 << 20
)

// An endpoint is a call whose reply holds a credential.
type endpoint struct {
	hosts   *match.Hosts // nil for all of the credential's
	methods []string     // nil for any
	paths   *match.Paths
	fields  []string // in the body
	headers []string
}

func decodeEndpoints(r *hclfile.Reader, typ string) (list []*endpoint) {
	for _, b := range r.Blocks(typ) {
		b.Require("paths")
		e := &endpoint{hosts: b.Hosts("hosts"), paths: b.Paths("paths"), fields: b.Strings("fields")}
		for _, method := range b.Strings("methods") {
			e.methods = append(e.methods, strings.ToUpper(method))
		}
		for _, name := range b.Strings("headers") {
			e.headers = append(e.headers, http.CanonicalHeaderKey(name))
		}
		if len(e.fields)+len(e.headers) == 0 {
			b.Errorf("", "%s needs fields or headers, to say where in the reply the token is", typ)
		}
		list = append(list, e)
	}
	return list
}

func (e *endpoint) serves(r *request.Request) bool {
	return (e.hosts == nil || e.hosts.Match(r.Host)) && (e.methods == nil || slices.Contains(e.methods, r.Method))
}

// mayBe reports whether any server could take r for a call to the endpoint.
func (e *endpoint) mayBe(r *request.Request) bool { return e.serves(r) && e.paths.MayMatch(r.Path) }

// judgeMinting sees to it that no credential which ours begets reaches the guest.
func (u *Use) judgeMinting(r *request.Request) error {
	for _, h := range u.used {
		c, declared := h.common, false
		for _, e := range c.issues {
			// A loose reading here would let a page pass for the endpoint.
			if e.serves(r) && isPlainly(e.paths, r.Path) {
				declared = true
				u.onIssued([]*Holding{h}, e)
			}
		}
		for _, e := range c.mints {
			if e.mayBe(r) {
				declared = true
				u.keep(h, e)
			}
		}
		if !declared && !u.keeps {
			if err := u.judgeKnownMinting(h, r); err != nil {
				return err
			}
		}
	}
	if !u.keeps {
		u.acceptIssued(r)
	}
	return nil
}

func isPlainly(paths *match.Paths, path string) bool {
	readings, ok := match.Readings(path)
	return ok && !slices.ContainsFunc(readings, func(reading string) bool { return !paths.MatchReading(reading) })
}

// keep has the tokens of an endpoint's reply replaced with new placeholders.
func (u *Use) keep(h *Holding, e *endpoint) { u.onReply(e, maxMinted, h.mintToken) }

func (h *Holding) mintToken(token string) (string, error) {
	if h.wallet.broker.issued(token) {
		return token, nil // another block, or another step, has kept it
	}
	placeholders, err := h.mint(token)
	if err != nil {
		return "", err
	}
	return placeholders[0], nil
}

// onReply has each token in an endpoint's reply replaced with what take returns.
func (u *Use) onReply(e *endpoint, limit int, take func(token string) (string, error)) {
	u.keeps = true
	u.replies = append(u.replies, func(resp *http.Response) (err error) {
		count := 0
		change := func(token string) string {
			if count++; count > limit {
				err = withheld(fmt.Errorf("it holds more than %d", limit))
			}
			if err == nil && token != "" {
				token, err = take(token)
			}
			return token
		}
		for _, name := range e.headers {
			editHeader(resp.Header, name, change)
		}
		if len(e.fields) == 0 {
			return err
		}
		editErr := u.editReply(resp, matching(e.fields, change))
		return cmp.Or(editErr, err)
	})
}

func withheld(err error) error {
	return refusal.New(api.ReasonUpstream, "the reply may hold a new credential, and Weir withholds it because %v", err)
}

// editReply edits a successful reply's body. One that cannot be read is an
// error, since the guest may have asked for a format that hides its fields.
func (u *Use) editReply(resp *http.Response, edit fieldEditor) error {
	if resp.StatusCode/100 != 2 || resp.Body == nil {
		return nil
	}
	lease := u.request.Body.Memory()
	body, err := lease.ReadAll(io.LimitReader(resp.Body, maxMintReply+1))
	stack, unknown := coding.Of(resp.Header)
	if err = cmp.Or(err, unknown); err == nil && len(body) <= maxMintReply {
		body, err = stack.Decode(body, maxMintReply, lease)
	}
	if len(body) > maxMintReply || errors.Is(err, coding.ErrTooLarge) {
		err = fmt.Errorf("it is larger than %d KiB", maxMintReply>>10)
	}
	if err != nil {
		return withheld(fmt.Errorf("it cannot be read: %w", err))
	}
	body, ok := editDocument(body, mediaType(resp.Header), edit)
	if !ok {
		return withheld(fmt.Errorf("it is not JSON, XML or a form"))
	}
	if len(body) > 0 {
		setReplyBody(resp, body)
		u.replyBody = body
	}
	return nil
}

func setReplyBody(resp *http.Response, body []byte) {
	resp.Body = replacedBody{bytes.NewReader(body), resp.Body}
	resp.ContentLength = int64(len(body))
	resp.Header.Set("Content-Length", strconv.Itoa(len(body)))
	resp.Header.Del("Content-Encoding")
	coding.DropDigests(resp.Header)
}
