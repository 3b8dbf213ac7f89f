package conformance

import (
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func TestNamesAndPrefixes(t *testing.T) {
	long(t)
	t.Parallel()
	l := lab.New(t)
	l.Origin("api.example.com", nil)
	l.Rules(`policy "p" {
	  allow "all" { hosts = ["api.example.com"] }
	  ask "api" { hosts = ["api.example.com"] }
	}`)
	d := l.Serve()
	box, other := d.Create("--name", "web"), d.Create()
	create := func(name string) lab.Result {
		return l.Weir("create", "--driver", lab.Driver, "--image", lab.Image, "--name", name)
	}
	create("web").Fails(`the name "web" is taken by sandbox ` + box.ID)
	create("a:b").Fails("a name is up to 63")
	d.Kill()
	d.Start()

	l.Weir("ls").Has("NAME", box.ID+"  web")
	for _, text := range []string{"web", box.ID[:11], box.ID[3:11]} {
		equal(t, text, l.Weir("exec", text, "--", "cat", "/etc/hostname").OK(), box.ID)
	}
	l.Weir("rm", "sb-").Fails("ambiguous", box.ID+" (web)", other.ID)
	l.Weir("cp", l.Write("file", "text"), "web:/tmp/file").OK()
	equal(t, "the copy", box.Exec("cat /tmp/file").OK(), "text")
	l.Weir("label", "add", "web", "seen").OK()
	grant := l.Weir("grant", "add", "web", "--host", "other.example.com").OK()
	l.Weir("grant", "ls", "web").Has(grant, box.ID)
	l.Weir("grant", "rm", "web", grant[:10]).OK()
	equal(t, "the grant is listed", strings.Contains(l.Weir("grant", "ls").OK(), grant), false)

	curl := l.Start(box.Command("curl", "-sS", "https://api.example.com/"))
	held := l.WaitFlow(api.Event{Verdict: api.VerdictHold})
	l.Weir("approval", "show", held.ID[:6]).Has(held.ID)
	l.Weir("approval", "approve", held.ID[:6]).OK()
	equal(t, "the held request", curl.Wait().OK(), "ok")

	if lab.Driver != "namespace" {
		snapshot := l.Weir("snapshot", "web").OK()
		l.Weir("snapshot", "ls").Has(box.ID)
		l.Weir("snapshot", "rm", snapshot[:9]).OK()
		fork := l.Weir("fork", "web", "--name", "twin").OK()
		l.Weir("show", "twin").Has(fork)
	}

	l.Weir("rm", "web").OK()
	l.WaitFlow(api.Event{Sandbox: box.ID, Action: "remove"})
	equal(t, "records under the name", len(l.Flows(api.Event{Sandbox: "web"})), 0)
	for _, flags := range [][]string{{"--sandbox", "web"}, {"--sandbox", box.ID[:11]}, {"--sandbox", "web", "--log", l.LogPath()}} {
		flows := l.Weir(append([]string{"flows"}, flags...)...).Has(box.ID, "remove").OK()
		equal(t, "another sandbox's records", strings.Contains(flows, other.ID), false)
	}
	l.Weir("flows", "--sandbox", "wob").Fails(`knows no sandbox "wob"`)
	l.Weir("rules", "learn", l.LogPath(), "--sandbox", "web").Has("api.example.com")
	l.Weir("rules", "learn", l.LogPath(), "--sandbox", other.ID[:11]).Fails("no flow to learn from")
	l.Weir("rules", "explain", l.Path("rules.hcl"), held.ID[:10], "--log", l.LogPath()).Has("api.example.com")
}
