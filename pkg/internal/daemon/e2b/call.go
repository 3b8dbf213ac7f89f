package e2b

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/client"
)

// A page has defaultPage entries unless more are asked for, up to maxPage.
const (
	defaultPage = 100
	maxPage     = 1000
)

// call is one request to the API, whose key the daemon has accepted.
type call struct {
	*client.Client
	w      http.ResponseWriter
	r      *http.Request
	ctx    context.Context
	apiKey string
	// status is that of a success with a body.
	status int
}

// route adds an operation of the API, which takes those query parameters. A nil result has no body.
func (s *server) route(pattern string, handle func(*call) (any, error), parameters ...string) {
	s.control.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		c := &call{w: w, r: r, ctx: r.Context(), status: http.StatusOK}
		c.apiKey = strings.TrimSpace(cmp.Or(r.Header.Get("X-Api-Key"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")))
		c.Client = s.connect(c.apiKey)
		defer c.Close()
		err := c.authenticate()
		for name := range r.URL.Query() {
			if err == nil && pattern != "/" && !slices.Contains(parameters, name) {
				err = unsupported("the parameter %.100q", name)
			}
		}
		var out any
		if err == nil {
			out, err = handle(c)
		}
		switch {
		case err != nil:
			refuse(w, r, err)
		case out == nil:
			w.WriteHeader(http.StatusNoContent)
		default:
			reply(w, c.status, out)
		}
	})
}

func (c *call) authenticate() error {
	switch {
	case c.apiKey == "" && c.r.URL.Query().Has("signature"):
		return errSignedURL
	case c.apiKey == "":
		return failure(http.StatusUnauthorized, "E2B_API_KEY must be a token that `weir token add` made")
	}
	_, err := c.WhoAmI(c.ctx)
	return err
}

func (c *call) decode(v any) error {
	rc := http.NewResponseController(c.w)
	_ = rc.SetReadDeadline(time.Now().Add(readTimeout))
	data, err := io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, maxBody))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return failure(http.StatusRequestEntityTooLarge, "the request's body is past the limit of %d MiB", maxBody>>20)
	} else if err != nil {
		return invalid("cannot read the request's body: %v", err)
	}
	_ = rc.SetReadDeadline(time.Time{})
	return decode(data, v)
}

// sandbox reads the body into in, and returns the sandbox that the path names.
func (c *call) sandbox(in any) (sandbox, error) {
	if err := c.decode(in); err != nil {
		return sandbox{}, err
	}
	return find(c.ctx, c.Client, c.r.PathValue("id"))
}

// domain is what the names of a sandbox's ports end in: that by which the client came.
func (c *call) domain() string {
	host, port, _ := net.SplitHostPort(c.r.Host)
	if addr, err := netip.ParseAddr(host); err == nil && addr.IsLoopback() {
		return net.JoinHostPort("localhost", port)
	}
	return strings.TrimPrefix(c.r.Host, "api.")
}

// position orders entries by age. As a page's token, it holds when the entry that it names is gone.
func position(created time.Time, id string) string {
	return created.UTC().Format("20060102T150405.000000000") + "_" + id
}

// page returns the part of a list that the query asks for, by default the newest first.
func page[T any](c *call, all []T, at func(T) string) ([]T, error) {
	query, direction := c.r.URL.Query(), -1
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(defaultPage)))
	if err != nil || limit < 1 || limit > maxPage {
		return nil, invalid("limit is a number from 1 to %d", maxPage)
	}
	switch query.Get("order") {
	case "asc":
		direction = 1
	case "", "desc":
	default:
		return nil, invalid("order is asc or desc")
	}
	if after := query.Get("nextToken"); after != "" {
		all = slices.DeleteFunc(all, func(e T) bool { return direction*cmp.Compare(at(e), after) <= 0 })
	}
	slices.SortFunc(all, func(a, b T) int { return direction * cmp.Compare(at(a), at(b)) })
	if len(all) > limit {
		all = all[:limit]
		c.w.Header().Set("X-Next-Token", at(all[limit-1]))
	}
	return all, nil
}
