//go:build kvm

package microvm

import (
	"strings"
	"testing"

	"github.com/weirproject/weir/test/internal/lab"
)

// test/developer_routes_test.go tries all else, on a driver that has no snapshots.
func TestDevelopersSnapshots(t *testing.T) {
	if lab.Driver != "firecracker" {
		t.Skip("missing: Firecracker; run `make test-kvm`")
	}
	l := lab.New(t)
	l.Rules("policy \"p\" {}\npolicy \"quarantine\" {}")
	l.Serve()
	tokens := map[string]string{}
	for _, name := range []string{"ann", "ben"} {
		tokens[name] = l.Weir("token", "add", name, "--role", "developer", "--policy", "p", "--max-snapshots", "1", "--snapshot", "shared").OK()
	}
	as := func(name, line string) lab.Result {
		t.Helper()
		cmd := l.Command(strings.Fields(line)...)
		cmd.Env = append(cmd.Env, "WEIR_TOKEN="+tokens[name])
		return l.Do(cmd)
	}
	as("ann", "create --driver namespace").Fails("cannot choose the driver")
	box := as("ann", "create --name box --image debian --memory 192M --scratch 16M").OK()
	saved := as("ann", "snapshot box --name shared").OK()
	as("ann", "snapshot box").Fails("your limit is 1")
	if got := as("ben", "snapshot ls --json").OK(); strings.Contains(got, saved) {
		t.Errorf("Ben sees %s", got)
	}
	for _, text := range []string{saved, saved[:9], "shared"} {
		as("ben", "create --from "+text).Fails("there is no snapshot")
		as("ben", "snapshot rm "+text).Fails("there is no snapshot")
	}
	as("ann", "fork box --policy quarantine").Fails("is not granted")
	as("ann", "fork box --tag team=red").Fails("the operator's to set")
	as("ann", "rm "+as("ann", "fork box").OK()).OK()

	// The operator's snapshot is for those who are granted its name, and stays the operator's.
	l.Weir("snapshot", box, "--name", "shared").OK()
	as("ben", "show "+as("ben", "create --from shared").OK()).Has("token:ben").OK()
	as("ben", "snapshot rm shared").Fails("there is no snapshot")

	l.Weir("policy", "set", box, "quarantine").OK()
	as("ann", "fork box --policy p").Fails(`"quarantine" is not granted`)
	as("ann", "snapshot rm shared").OK()
	l.Weir("snapshot", "ls").Has("shared").OK()
}
