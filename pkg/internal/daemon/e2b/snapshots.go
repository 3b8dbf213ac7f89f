package e2b

import (
	"net/http"
	"slices"

	"github.com/weirproject/weir/pkg/api"
)

// maxForks bounds the forks of one request.
const maxForks = 20

func (s *server) routeSnapshots() {
	s.route("POST /sandboxes/{id}/fork", s.fork)
	s.route("POST /sandboxes/{id}/snapshots", s.createSnapshot)
	s.route("GET /snapshots", listSnapshots, "sandboxID", "name", "limit", "nextToken")
	s.route("DELETE /templates/{name}", s.removeSnapshot)
	s.route("DELETE /templates/tags", func(c *call) (any, error) { return nil, noRoute(c.r) })
	s.route("GET /templates/aliases/{name}", func(c *call) (any, error) {
		name := c.r.PathValue("name")
		_, err := s.template(c, name)
		return map[string]any{"templateID": name, "public": false}, err
	})
}

type forkResult struct {
	Sandbox *wireSandbox `json:"sandbox,omitempty"`
	Error   *wireError   `json:"error,omitempty"`
}

// fork fails as a whole only if it has made nothing.
func (s *server) fork(c *call) (any, error) {
	in := struct {
		Timeout *seconds `json:"timeout"`
		Count   int      `json:"count"`
	}{Count: 1}
	parent, err := c.sandbox(&in)
	if err != nil {
		return nil, err
	} else if in.Count < 1 || in.Count > maxForks {
		return nil, invalid("count is from 1 to %d", maxForks)
	}
	how := parent.made
	if how.Timeout, err = in.Timeout.orDefault(); err != nil {
		return nil, err
	}
	var spec api.SandboxSpec
	if err := c.complete(&spec, how, parent.Metadata); err != nil {
		return nil, err
	}
	results := make([]forkResult, in.Count)
	for i := range results {
		var about api.Sandbox
		err := s.streams.without(parent.ID, func() (err error) {
			about, err = c.Fork(c.ctx, parent.ID, spec)
			return err
		})
		switch child, _ := asSandbox(about); {
		case err == nil:
			results[i].Sandbox = new(s.handOver(c, child))
		case i == 0:
			return nil, err
		default:
			status, message := describe(err)
			results[i].Error = &wireError{status, message}
		}
	}
	c.status = http.StatusCreated
	return results, nil
}

type wireSnapshot struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`
}

func showSnapshot(s api.Snapshot) wireSnapshot {
	return wireSnapshot{s.ID, slices.DeleteFunc([]string{s.Name}, func(name string) bool { return name == "" })}
}

func (s *server) createSnapshot(c *call) (any, error) {
	var in struct {
		Name   string `json:"name"`
		Memory *bool  `json:"memory"`
	}
	sb, err := c.sandbox(&in)
	switch _, taken := s.templates[in.Name]; {
	case err != nil:
		return nil, err
	case isFalse(in.Memory):
		return nil, errNoMemory
	case taken:
		return nil, invalid("%q is the name of one of the operator's templates", in.Name)
	}
	var snapshot api.Snapshot
	err = s.streams.without(sb.ID, func() (err error) {
		snapshot, err = c.Snapshot(c.ctx, sb.ID, in.Name)
		return err
	})
	c.status = http.StatusCreated
	return showSnapshot(snapshot), err
}

// snapshot takes a whole id or a name, and no prefix.
func (c *call) snapshot(text string) (api.Snapshot, error) {
	all, err := c.Snapshots(c.ctx)
	if err != nil {
		return api.Snapshot{}, err
	}
	if i := slices.IndexFunc(all, func(s api.Snapshot) bool { return s.ID == text || s.Name == text }); i >= 0 {
		return all[i], nil
	}
	return api.Snapshot{}, failure(http.StatusNotFound, "there is no snapshot %.100q", text)
}

func listSnapshots(c *call) (any, error) {
	all, err := c.Snapshots(c.ctx)
	if err != nil {
		return nil, err
	}
	of, name := c.r.URL.Query().Get("sandboxID"), c.r.URL.Query().Get("name")
	all = slices.DeleteFunc(all, func(s api.Snapshot) bool {
		return of != "" && s.Sandbox != of || name != "" && s.Name != name && s.ID != name
	})
	all, err = page(c, all, func(s api.Snapshot) string { return position(s.Created, s.ID) })
	list := []wireSnapshot{}
	for _, s := range all {
		list = append(list, showSnapshot(s))
	}
	return list, err
}

func (s *server) removeSnapshot(c *call) (any, error) {
	name := c.r.PathValue("name")
	if _, named := s.templates[name]; named {
		return nil, failure(http.StatusForbidden, "the template %q is the operator's, in weir.hcl", name)
	}
	snapshot, err := c.snapshot(name)
	if err != nil {
		return nil, err
	}
	return nil, c.RemoveSnapshot(c.ctx, snapshot.ID)
}
