package e2b

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
)

const defaultTimeout = api.Duration(5 * time.Minute)

var errNoMemory = unsupported("saving or resuming a sandbox without its memory")

func (s *server) routeSandboxes() {
	for _, version := range []string{"", "/v2"} {
		s.route("POST "+version+"/sandboxes", s.create)
		s.route("GET "+version+"/sandboxes", listSandboxes, "metadata", "state", "template", "startedAfter", "order", "limit", "nextToken")
		s.route("POST "+version+"/sandboxes/{id}/connect", s.connectSandbox)
	}
	s.route("GET /sandboxes/{id}", func(c *call) (any, error) {
		sb, err := c.sandbox(&empty{})
		return c.show(sb), err
	})
	s.route("DELETE /sandboxes/{id}", func(c *call) (any, error) {
		sb, err := c.sandbox(&empty{})
		if err != nil {
			return nil, err
		}
		return nil, c.Remove(c.ctx, sb.ID)
	})
	s.route("POST /sandboxes/{id}/timeout", setTimeout)
	s.route("POST /sandboxes/{id}/pause", s.pause)
	s.route("PUT /sandboxes/{id}/network", updateNetwork)
}

type seconds int32

func (s *seconds) orDefault() (api.Duration, error) {
	switch {
	case s == nil:
		return defaultTimeout, nil
	case *s < 1:
		return 0, invalid("a timeout is at least one second")
	}
	return api.Duration(time.Duration(*s) * time.Second), nil
}

// timesFor puts a timeout in Weir's terms. A sandbox that is to be paused stays for as long as its token may have one.
func timesFor(ctx context.Context, c *client.Client, pause bool, timeout api.Duration) (api.Extension, error) {
	if !pause {
		return api.Extension{By: timeout, FromNow: true}, nil
	}
	who, err := c.WhoAmI(ctx)
	times := api.Extension{FromNow: true, PauseAfter: timeout}
	if who.Allowance != nil {
		times.By = who.Allowance.MaxTTL
	}
	if times.By > 0 && timeout >= times.By {
		return times, failure(http.StatusForbidden, "your sandboxes may have at most %v left, so this one would be removed before it is paused", time.Duration(times.By))
	}
	return times, err
}

func extend(ctx context.Context, c *client.Client, id string, pause bool, timeout api.Duration) error {
	times, err := timesFor(ctx, c, pause, timeout)
	if err == nil {
		_, err = c.Extend(ctx, id, times)
	}
	return err
}

func setTimeout(c *call) (any, error) {
	var in struct {
		Timeout seconds `json:"timeout"`
	}
	sb, err := c.sandbox(&in)
	if err != nil {
		return nil, err
	}
	timeout, err := in.Timeout.orDefault()
	if err != nil {
		return nil, err
	} else if sb.paused() {
		return nil, invalid("sandbox %s is paused: connect to it with the timeout", sb.ID)
	}
	return nil, extend(c.ctx, c.Client, sb.ID, sb.made.AutoPause, timeout)
}

// connectSandbox resumes a paused sandbox. It does not shorten the time of one that runs.
func (s *server) connectSandbox(c *call) (any, error) {
	var in struct {
		Timeout *seconds `json:"timeout"`
		Memory  *bool    `json:"memory"`
	}
	sb, err := c.sandbox(&in)
	if err != nil {
		return nil, err
	}
	timeout, err := in.Timeout.orDefault()
	switch {
	case err != nil:
	case isFalse(in.Memory):
		err = errNoMemory
	case sb.paused():
		sb.State, c.status = api.StateRunning, http.StatusCreated
		err = resume(c.ctx, c.Client, sb, timeout)
	case time.Until(sb.end()) < time.Duration(timeout):
		err = extend(c.ctx, c.Client, sb.ID, sb.made.AutoPause, timeout)
	}
	return s.handOver(c, sb), err
}

// resume sets the timeout last, so that a sandbox which cannot be woken is not removed at it.
func resume(ctx context.Context, c *client.Client, sb sandbox, timeout api.Duration) error {
	ctx = context.WithoutCancel(ctx)
	if _, err := c.Resume(ctx, sb.ID); err != nil {
		return err
	}
	err := extend(ctx, c, sb.ID, sb.made.AutoPause, timeout)
	if err != nil {
		_, _ = c.Pause(ctx, sb.ID) // or it would run with no timeout
	}
	return err
}

// pause frees the sandbox's memory where it can, and otherwise only stops its CPUs.
func (s *server) pause(c *call) (any, error) {
	var in struct {
		Memory *bool `json:"memory"`
	}
	sb, err := c.sandbox(&in)
	switch {
	case err != nil:
		return nil, err
	case isFalse(in.Memory):
		return nil, errNoMemory
	case sb.paused():
		return nil, failure(http.StatusConflict, "sandbox %s is paused already", sb.ID)
	}
	ctx := context.WithoutCancel(c.ctx)
	err = s.streams.hold(sb.ID, func(end func()) error {
		end()
		err := insist(end, func() (err error) { _, err = c.Sleep(ctx, sb.ID); return err })
		if hasStatus(err, http.StatusNotImplemented) || errno(err) == "EBUSY" {
			_, err = c.Pause(ctx, sb.ID)
		}
		return err
	})
	if err == nil {
		err = extend(ctx, c.Client, sb.ID, true, 0)
	}
	if hasStatus(err, http.StatusConflict) { // the SDKs would read it as "paused already"
		err = failure(http.StatusUnprocessableEntity, "%v", err)
	}
	return nil, err
}

func listSandboxes(c *call) (any, error) {
	wanted, err := filterOf(c.r.URL.Query())
	if err != nil {
		return nil, err
	}
	all, err := c.Sandboxes(c.ctx)
	if err != nil {
		return nil, err
	}
	list := []wireSandbox{}
	for _, about := range all {
		if sb, ours := asSandbox(about); ours && wanted(sb) {
			list = append(list, c.show(sb))
		}
	}
	return page(c, list, func(sb wireSandbox) string { return position(sb.StartedAt, sb.SandboxID) })
}

func filterOf(query url.Values) (func(sandbox) bool, error) {
	// The SDKs escape each key and value, and then make a query of them.
	pairs, err := url.ParseQuery(query.Get("metadata"))
	if err != nil {
		return nil, invalid("cannot read the metadata to look for: %.200v", err)
	}
	unescape := func(s string) string {
		if plain, err := url.PathUnescape(s); err == nil {
			return plain
		}
		return s
	}
	states := strings.FieldsFunc(strings.Join(query["state"], ","), func(r rune) bool { return r == ',' })
	if slices.ContainsFunc(states, func(s string) bool { return s != "running" && s != "paused" }) {
		return nil, invalid("a state is running or paused")
	}
	var after time.Time
	if text := query.Get("startedAfter"); text != "" && after.UnmarshalText([]byte(text)) != nil {
		return nil, invalid("startedAfter is a time as in RFC 3339")
	}
	template := query.Get("template")
	return func(sb sandbox) bool {
		for key := range pairs {
			if value, has := sb.Metadata[unescape(key)]; !has || value != unescape(pairs.Get(key)) {
				return false
			}
		}
		return (len(states) == 0 || slices.Contains(states, sb.state())) && !sb.Created.Before(after) &&
			(template == "" || template == sb.made.Template)
	}, nil
}
