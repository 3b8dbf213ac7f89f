package test

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/weirproject/weir/test/internal/lab"
)

func TestAWorkspaceWorksOverTCPWithTheCallersRights(t *testing.T) {
	f := newFrontLab(t)
	f.Do(f.Host.Command("sh", "-ec", `mkdir project; cd project; git init -q; git config user.name a; git config user.email a@example.com
		seq 9 >numbers; git add .; git commit -qm first; chown -R nobody .; echo x >roots; chmod 600 roots`)).OK()
	asNobody := func(args ...string) lab.Result {
		cmd := lab.As("nobody", f.Command(args...))
		cmd.Env = append(cmd.Env, "WEIR_SOCKET=https://"+frontAddress, "WEIR_TOKEN="+f.admin, "WEIR_API_CA="+f.CA.File, "HOME="+f.Dir)
		return f.Do(cmd)
	}
	run := []string{"run", "--driver", lab.Driver, "--image", lab.Image, "--workspace", "project", "--workspace-size", "64M", "--name", "far", "--",
		"sh", "-ec", `sed -i s/1/one/ numbers; git commit -qam work; mkdir closed; chmod 0 closed`}
	asNobody(run...).Fails("roots", "permission denied")
	if err := os.Remove(f.Path("project/roots")); err != nil {
		t.Fatal(err)
	}
	asNobody(run...).Has("`weir apply far`").OK()

	reply := f.ask("GET /v1/workspaces/far/diff", "")
	patch, err := io.ReadAll(reply.Body)
	if err != nil || reply.Header.Get("Content-Type") != "text/x-diff" || !strings.HasPrefix(string(patch), "# left out: list closed") || !strings.Contains(string(patch), "+one") {
		t.Errorf("%s, %v: %s", reply.Status, err, patch)
	}
	asNobody("apply", "far").Has("modified  numbers", "weir/far has 1 commit", "closed").OK()
	f.Do(f.Host.Command("sed", "-i", "s/9/nine/", "project/numbers")).OK()
	asNobody("sync", "far").Has("modified  numbers").OK()
	if others := f.Do(f.Host.Command("find", "project", "!", "-user", "nobody")).OK(); others != "" {
		t.Errorf("not the caller's: %s", others)
	}
}
