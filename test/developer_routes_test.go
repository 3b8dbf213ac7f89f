package test

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/test/internal/lab"
)

// walkedRoute is one operation of the OpenAPI description, which is made from the table of routes.
type walkedRoute struct {
	apiOperation
	method, path string
}

// try calls a route over TCP, with made-up arguments besides the id. It reads no reply that may be a stream.
func (d *developerLab) try(token string, r walkedRoute, id string) (status int, body string) {
	d.T.Helper()
	path := regexp.MustCompile(`\{\w+\}`).ReplaceAllString(strings.Replace(r.path, "{id}", id, 1), "1")
	var in io.Reader
	if len(r.RequestBody.Content) > 0 {
		in = strings.NewReader("{}")
	}
	ctx, cancel := context.WithTimeout(d.T.Context(), lab.Patience)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, r.method, "https://"+frontAddress+path, in)
	mustDo(d.Lab, err)
	req.Header.Set("Authorization", "Bearer "+token)
	transport := &http.Transport{DialContext: d.Host.Dial, TLSClientConfig: &tls.Config{RootCAs: d.CA.Pool}, DisableKeepAlives: true}
	reply, err := transport.RoundTrip(req)
	mustDo(d.Lab, err)
	defer reply.Body.Close()
	if reply.StatusCode < 300 && id != "" {
		return reply.StatusCode, ""
	}
	text, err := io.ReadAll(reply.Body)
	mustDo(d.Lab, err)
	return reply.StatusCode, string(text)
}

// TestEveryRouteAsASecondDeveloper fails for a new route until its row is right and, if
// its scope cannot be tried by id or by reading its reply, until it has a trial here.
func TestEveryRouteAsASecondDeveloper(t *testing.T) {
	d := newDeveloperLab(t)
	ctx, ref := t.Context(), serveRegistry(t, d.Lab)
	registry, _, _ := strings.Cut(ref, "/")
	aliceToken, alice := d.token("alice", "--policy", "alices", "--registry", registry)
	bobToken, bob := d.token("bob", "--policy", "p", "--registry", registry)

	// Whatever is Alice's has her name in it.
	hold := &api.LeaseHold{Key: "alices-lease-0123456789", Reconnect: api.Duration(lab.Patience)}
	box, err := alice.Create(ctx, api.SandboxSpec{
		Name: "alices-box", Workspace: &api.WorkspaceSpec{Size: smallDisk}, Volumes: []api.VolumeMount{{Name: "alices-cache", Target: "/cache", Size: smallDisk}},
	})
	mustDo(d.Lab, err)
	volumes, err := alice.Volumes(ctx)
	mustDo(d.Lab, err)
	image, err := alice.PullImage(ctx, api.PullSpec{Reference: ref, Name: "alices-image"}, nil)
	mustDo(d.Lab, err)
	grant := d.Weir("grant", "add", box.ID, "--host", "alices.example.com").OK()
	_, err = alice.Exec(ctx, box.ID, api.GuestCommand{Args: []string{"curl", "-s", "https://api.example.com/risky?alices"}}, client.Streams{})
	mustDo(d.Lab, err)
	held := heldRequest(d.Lab)
	leased := d.lease(aliceToken, hold, http.StatusCreated)
	operators := d.daemon.Create("--name", "operators-box", "--policy", "p")

	// The first of each is a whole id. Snapshots need a microVM, and test/microvm tries them.
	things := map[string][]string{
		"sandbox":   {box.ID, box.ID[:9], box.ID[3:9], box.Name, operators.ID, "operators-box"},
		"workspace": {box.Workspace, box.Workspace[:9], box.ID, box.Name},
		"volume":    {volumes[0].ID, volumes[0].Name},
		"grant":     {grant, grant[:len(grant)-1]},
		"approval":  {held.ID, held.ID[:6]},
		"flow":      {held.ID, held.ID[:6]},
		"snapshot":  {"snap-0123456789ab"},
	}
	marks := []string{"alice", "operators", box.ID, box.Workspace, volumes[0].ID, grant, held.ID, image.ID, operators.ID, leased}
	leaks := func(body string) bool {
		return slices.ContainsFunc(marks, func(mark string) bool { return strings.Contains(body, mark) })
	}
	refused := func(status int, results ...any) {
		t.Helper()
		err, _ := results[len(results)-1].(*api.Error)
		if err == nil || err.Status != status {
			t.Errorf("got %v, want status %d", results, status)
		}
	}
	trials := map[string]func(){
		"Create": func() {
			for _, text := range things["workspace"] {
				_, err := bob.Create(ctx, api.SandboxSpec{Workspace: &api.WorkspaceSpec{ID: text}})
				refused(http.StatusNotFound, err)
			}
			for _, text := range []string{image.ID, image.Name} {
				_, err := bob.Create(ctx, api.SandboxSpec{Image: text})
				refused(http.StatusBadRequest, err)
			}
			// Her names are free for him, and then mean his own.
			his, err := bob.Create(ctx, api.SandboxSpec{Name: box.Name, Volumes: []api.VolumeMount{{Name: "alices-cache", Target: "/cache", Size: smallDisk}}})
			mustDo(d.Lab, err)
			if found, _ := bob.Sandbox(ctx, box.Name); found.ID != his.ID || found.Owner != "token:bob" {
				t.Errorf("Bob's name finds %+v", found)
			}
			mustDo(d.Lab, cmp.Or(bob.Remove(ctx, box.Name), bob.RemoveVolume(ctx, "alices-cache")))
		},
		"Lease": func() {
			d.lease(bobToken, &api.LeaseHold{Key: hold.Key, Reconnect: hold.Reconnect, Resume: true}, http.StatusNotFound)
		},
		"PullImage": func() {
			_, err := bob.PullImage(ctx, api.PullSpec{Reference: ref, Name: image.Name}, nil)
			mustDo(d.Lab, cmp.Or(err, bob.RemoveImage(ctx, image.Name)))
		},
		"RemoveImage": func() {
			refused(http.StatusNotFound, bob.RemoveImage(ctx, image.Name))
			refused(http.StatusNotFound, bob.RemoveImage(ctx, image.ID))
		},
	}

	var all []walkedRoute
	description := describedAPI(d.Lab)
	for _, path := range slices.Sorted(maps.Keys(description.Paths)) {
		for method, op := range description.Paths[path] {
			all = append(all, walkedRoute{op, strings.ToUpper(method), path})
		}
	}
	// What changes nothing comes first, and the sandbox's removal last.
	rank := func(r walkedRoute) string { return fmt.Sprint(r.OperationID == "Remove", r.method != "GET") }
	slices.SortStableFunc(all, func(a, b walkedRoute) int { return cmp.Compare(rank(a), rank(b)) })
	const nothing = "nothing-by-this-name"
	for _, r := range all {
		switch hasID := strings.Contains(r.path, "{"); {
		case r.Scope == "" && r.Roles == nil: // open to strangers
			if _, body := d.try(bobToken, r, ""); leaks(body) {
				t.Errorf("%s shows %s", r.OperationID, body)
			}
		case r.Scope == "":
			for _, token := range []string{bobToken, aliceToken} {
				if status, body := d.try(token, r, box.ID); status != http.StatusForbidden || !strings.Contains(body, "a developer may not") {
					t.Errorf("%s has no scope, and answers %d %s", r.OperationID, status, body)
				}
			}
		case things[r.Scope] != nil:
			_, want := d.try(bobToken, r, nothing)
			for _, text := range things[r.Scope] {
				if status, body := d.try(bobToken, r, text); status != http.StatusNotFound || strings.ReplaceAll(body, text, nothing) != want {
					t.Errorf("%s of %s answers %d %s, and of what does not exist, %s", r.OperationID, text, status, body, want)
				}
			}
		case trials[r.OperationID] != nil:
			trials[r.OperationID]()
		case r.method == "GET" && !hasID:
			if status, body := d.try(bobToken, r, ""); status != http.StatusOK || leaks(body) {
				t.Errorf("%s answers %d %s", r.OperationID, status, body)
			}
			if _, body := d.try(aliceToken, r, ""); r.Scope == "owner" && r.OperationID != "Snapshots" && !leaks(body) {
				t.Errorf("control: %s shows Alice nothing of hers either: %s", r.OperationID, body)
			}
		default:
			t.Errorf("%s has the scope %q, and needs a trial in this test", r.OperationID, r.Scope)
		}
	}
	flows := walkedRoute{method: "GET"}
	for _, query := range []string{"owner=token:alice", "sandbox=" + box.ID, "sandbox=" + operators.ID, "id=" + held.ID, "sandbox=operators-box"} {
		flows.path = "/v1/flows?" + query
		if _, body := d.try(bobToken, flows, ""); strings.Contains(body, box.ID) || strings.Contains(body, operators.ID) {
			t.Errorf("the flows with %s show %s", query, body)
		}
	}
	if ev := d.Flows(api.Event{Actor: "token:bob", Owner: "token:alice"}); len(ev) > 0 {
		t.Errorf("Bob has acted on what is Alice's: %+v", ev)
	}
	if images, _ := alice.Images(ctx); len(images) != 1 {
		t.Errorf("Alice has the images %+v", images)
	}

	// The control: each route that hid a thing from Bob finds it for Alice.
	for _, r := range all {
		if things[r.Scope] != nil && r.Scope != "snapshot" {
			id := things[r.Scope][0]
			_, hidden := d.try(bobToken, r, id)
			if status, body := d.try(aliceToken, r, id); body == hidden || status == http.StatusUnauthorized {
				t.Errorf("control: %s answers Alice %d %s", r.OperationID, status, body)
			}
		}
	}
}
