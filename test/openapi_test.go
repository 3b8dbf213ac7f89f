package test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/test/internal/lab"
)

type (
	apiBody struct {
		Content map[string]struct{ Schema json.RawMessage }
	}
	apiOperation struct {
		OperationID string
		Roles       []api.Role `json:"x-roles"`
		Scope       string     `json:"x-developer-scope"`
		RequestBody apiBody
		Responses   map[string]apiBody
	}
	apiDescription struct {
		Paths      map[string]map[string]apiOperation
		Components struct{ Schemas map[string]map[string]any }
	}
)

func describedAPI(l *lab.Lab) (d apiDescription) {
	l.T.Helper()
	text, err := daemonClient(l, client.Options{}).OpenAPI(l.T.Context())
	if err == nil {
		err = json.Unmarshal(text, &d)
	}
	if err != nil {
		l.T.Fatal(err)
	}
	for _, schema := range d.Components.Schemas {
		schema["additionalProperties"] = false // so that an undescribed field fails
	}
	return d
}

// conforms checks a body against what the description says of it.
func (d apiDescription) conforms(described apiBody, media string, body []byte) error {
	content, ok := described.Content[media]
	if !ok {
		return fmt.Errorf("the media type %q is not described", media)
	}
	definitions, _ := json.Marshal(d.Components.Schemas)
	text := fmt.Sprintf(`{"allOf": [%s], "$defs": %s}`, content.Schema, definitions)
	var schema jsonschema.Schema
	var value any
	if err := errors.Join(
		json.Unmarshal([]byte(strings.ReplaceAll(text, "#/components/schemas/", "#/$defs/")), &schema),
		json.Unmarshal(body, &value),
	); err != nil {
		return err
	}
	resolved, err := schema.Resolve(nil)
	if err != nil {
		return err
	}
	return resolved.Validate(value)
}

// referee stands between a client and the daemon, and knows only the description.
type referee struct {
	mu   sync.Mutex
	seen map[string]int // the last status of each operation
}

func (ref *referee) status(operation string) int {
	ref.mu.Lock()
	defer ref.mu.Unlock()
	return ref.seen[operation]
}

func startReferee(l *lab.Lab, d apiDescription) (*referee, *client.Client) {
	t, ref, mux := l.T, &referee{seen: map[string]int{}}, http.NewServeMux()
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", l.Socket()) }}
	for path, methods := range d.Paths {
		for method, op := range methods {
			mux.Handle(strings.ToUpper(method)+" "+path, &httputil.ReverseProxy{
				Transport: transport, FlushInterval: -1,
				Rewrite: func(r *httputil.ProxyRequest) {
					r.Out.URL.Scheme, r.Out.URL.Host = "http", "weir"
					if media := r.In.Header.Get("Content-Type"); media == "application/json" && r.Out.Body != nil {
						body, _ := io.ReadAll(r.Out.Body)
						r.Out.Body = io.NopCloser(bytes.NewReader(body))
						if err := d.conforms(op.RequestBody, media, body); err != nil {
							t.Errorf("the request of %s: %v: %s", op.OperationID, err, body)
						}
					}
				},
				ModifyResponse: func(resp *http.Response) error {
					ref.mu.Lock()
					ref.seen[op.OperationID] = resp.StatusCode
					ref.mu.Unlock()
					described, ok := op.Responses[strconv.Itoa(resp.StatusCode)]
					if !ok {
						described = op.Responses["default"]
					}
					media, _, _ := strings.Cut(resp.Header.Get("Content-Type"), ";")
					var err error
					if _, named := described.Content[media]; media == "application/json" || media == "application/problem+json" {
						// One value is read, since a lease's reply stays open after it.
						var body json.RawMessage
						err = json.NewDecoder(resp.Body).Decode(&body)
						err = errors.Join(err, d.conforms(described, media, body))
						resp.Body = struct {
							io.Reader
							io.Closer
						}{io.MultiReader(bytes.NewReader(body), resp.Body), resp.Body}
						resp.Header.Del("Content-Length")
					} else if !named && (media != "" || len(described.Content) > 0) {
						err = fmt.Errorf("the media type %q is not described", media)
					}
					if err != nil {
						t.Errorf("the reply %d of %s: %v", resp.StatusCode, op.OperationID, err)
					}
					return nil
				},
			})
		}
	}
	listener, err := net.Listen("unix", l.Path("referee.sock"))
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: mux}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close(); transport.CloseIdleConnections() })
	return ref, daemonClient(l, client.Options{Address: l.Path("referee.sock")})
}

func TestOpenAPIDescribesTheServerAndTheClientCoversIt(t *testing.T) {
	l, _ := controlLab(t)
	l.Serve("--profiling")
	d := describedAPI(l)
	if d.conforms(d.Paths["/v1/node"]["get"].Responses["200"], "application/json", []byte(`{"name": 1}`)) == nil {
		t.Fatal("control: a wrong body conforms")
	}
	ref, c := startReferee(l, d)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ok := func(results ...any) {
		t.Helper()
		if err, failed := results[len(results)-1].(error); failed {
			t.Fatal(err)
		}
	}

	spec := api.SandboxSpec{Policy: "p", Driver: lab.Driver, Image: lab.Image, Tags: map[string]string{"a": "b"}}
	box, err := c.Create(ctx, spec)
	ok(err)
	ok(c.Lease(ctx, spec))
	grant, err := c.AddGrant(ctx, box.ID, api.GrantSpec{Host: "other.example.com", Method: "GET", Path: "/a", For: api.Duration(time.Hour), Uses: 2})
	ok(err)
	ok(c.Revoke(ctx, box.ID, "pay"))
	ok(c.AddLabel(ctx, box.ID, "seen"))
	ok(c.CutOff(ctx, box.ID))
	ok(c.Sandbox(ctx, box.ID))
	ok(c.Sandboxes(ctx))
	ok(c.Grants(ctx))
	ok(c.Reconnect(ctx, box.ID))
	ok(c.Restore(ctx, box.ID, "pay"))
	ok(c.RevokeAll(ctx, "pay"))
	ok(c.RestoreAll(ctx, "pay"))
	ok(c.RemoveGrant(ctx, grant.ID))
	ok(c.SetPolicy(ctx, box.ID, "p"))
	for _, answer := range []func(context.Context, string) error{c.Approve, c.Deny} {
		curl, err := c.Exec(ctx, box.ID, api.GuestCommand{Args: []string{"sh", "-c", riskyRequest}}, client.Streams{})
		ok(err)
		held := heldRequest(l)
		ok(c.Approvals(ctx))
		ok(c.Approval(ctx, held.ID))
		ok(answer(ctx, held.ID))
		ok(curl.Wait())
	}
	ok(c.AddToken(ctx, api.TokenSpec{Name: "x", Role: api.RoleViewer, For: api.Duration(time.Hour)}))
	ok(c.Tokens(ctx))
	ok(c.Profile(ctx, "heap", 0))
	ran, err := c.Run(ctx, box.ID, api.RunRequest{Args: []string{"ln", "-s", "/tmp", "link"}, Timeout: api.Duration(time.Minute), Tag: "t"})
	ok(err)
	ok(c.Command(ctx, box.ID, ran.Command))
	ok(c.WriteFile(ctx, box.ID, api.FileQuery{Path: "file"}, strings.NewReader("text")))
	ok(c.ListFiles(ctx, box.ID, api.FileQuery{Path: "."}))
	ok(c.Extend(ctx, box.ID, api.Extension{By: api.Duration(time.Hour)}))
	ok(c.Pause(ctx, box.ID))
	ok(c.Resume(ctx, box.ID))
	ok(c.Remove(ctx, box.ID))

	// The rest are called with made-up arguments. A refusal is described too.
	for _, path := range slices.Sorted(maps.Keys(d.Paths)) {
		for _, op := range d.Paths[path] {
			method := reflect.ValueOf(c).MethodByName(op.OperationID)
			if !method.IsValid() {
				t.Errorf("the client has no method %s, for %s", op.OperationID, path)
			} else if ref.status(op.OperationID) == 0 {
				method.Call(madeUpArguments(ctx, method.Type()))
			}
			if status := ref.status(op.OperationID); status == 0 || status == http.StatusInternalServerError {
				t.Errorf("%s, for %s: status %d", op.OperationID, path, status)
			}
		}
	}
}

func madeUpArguments(ctx context.Context, method reflect.Type) []reflect.Value {
	args := []reflect.Value{reflect.ValueOf(ctx)}
	for _, in := range slices.Collect(method.Ins())[1:] {
		arg := reflect.New(in).Elem()
		switch in.Kind() {
		case reflect.String:
			arg.SetString("x")
		case reflect.Func:
			arg = reflect.MakeFunc(in, func([]reflect.Value) (results []reflect.Value) {
				for out := range in.Outs() {
					results = append(results, reflect.Zero(out))
				}
				return results
			})
		}
		args = append(args, arg)
	}
	return args
}
