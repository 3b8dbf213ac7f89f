package enforce

import (
	"errors"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

func TestNothingWidensANarrowedSandbox(t *testing.T) {
	r := newChangeRig(t)
	_, err := r.Reload(t.Context(), "test", r.parse(`allow "docs" { hosts = ["*.docs.example"] }`), false)
	r.ok(err)
	to := func(hosts ...string) *api.Narrowing { return &api.Narrowing{Hosts: hosts} }
	expect := func(sb *Sandbox, host string, reached bool) {
		t.Helper()
		_, _, err := sb.JudgeName(host, host)
		if (err == nil) != reached || err != nil && refusal.As(err).Reason != api.ReasonNarrowed {
			t.Errorf("%s looks up %s: %v", sb.ID, host, err)
		}
	}
	_, err = r.Add(t.Context(), Spec{ID: "snapshot", Parent: "a", Snapshot: true})
	r.ok(err)
	_, err = r.a.AddGrant("test", "grant-1", api.GrantSpec{Host: "granted.example"})
	r.ok(err)
	expect(r.a, "granted.example", true)

	r.ok(r.a.Narrow("test", *to("**.Docs.Example.")))
	r.ok(r.a.SetPolicy(t.Context(), "test", "p"))
	expect(r.a, "granted.example", false)
	for _, parent := range []string{"a", "snapshot"} {
		child, err := r.Add(t.Context(), Spec{ID: "child of " + parent, Parent: parent})
		r.ok(err)
		expect(child, "a.docs.example", true)
		expect(child, "api.example.com", false)
		if _, err := r.Add(t.Context(), Spec{ID: "wider", Parent: parent, Narrow: to("api.example.com")}); !errors.Is(err, ErrInvalid) {
			t.Errorf("a wider child of %s: %v", parent, err)
		}
	}
	for _, wrong := range []string{"**", "**.example", "api.example.com", "192.0.2.0/24", "not.allowed.docs.example", "https://a.docs.example", ""} {
		if err := r.a.Narrow("test", *to(wrong)); !errors.Is(err, ErrInvalid) {
			t.Errorf("narrowing to %q: %v", wrong, err)
		}
	}
	r.ok(r.a.Narrow("test", *to("a.docs.example")))
	expect(r.a, "a.docs.example", true)
	expect(r.a, "b.docs.example", false)
	r.ok(r.a.Narrow("test", *to()))
	expect(r.a, "a.docs.example", false)
	expect(r.b, "api.example.com", true)
}
