package test

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/test/internal/lab"
)

const (
	smallDisk = 32 << 20
	// These two users are in the developers' group.
	ann, ben = "nobody+4242", "daemon+4242"
)

type developerLab struct {
	*lab.Lab
	daemon   *lab.Daemon
	settings string
}

func newDeveloperLab(t *testing.T) *developerLab {
	l, _ := controlLab(t)
	l.Write("rules/main.hcl", controlRules+`
policy "alices" {
  allow "api" { hosts = ["api.example.com"] }
  ask "risky" { paths = ["/risky"] }
}`)
	mustDo(l, os.Rename(l.Rules(""), l.Path("rules/lab.hcl")))
	// A store syncs its whole file system, which other tests keep busy.
	images, err := os.MkdirTemp("/dev/shm", "images")
	mustDo(l, err)
	t.Cleanup(func() { _ = os.RemoveAll(images) })
	l.Setenv("WEIR_IMAGES", images)
	cert, key := l.CA.IssueFiles("127.0.0.1")
	d := &developerLab{Lab: l, settings: fmt.Sprintf(`
api {
  listen    = %q
  cert_file = %q
  key_file  = %q
}
developers {
  group    = "4242"
  policies = ["closed"]
}
`, frontAddress, cert, key)}
	l.Settings(d.settings + `driver = "namespace"`)
	d.daemon = l.Serve("--rules", "rules")
	return d
}

// token makes a developer who comes over TCP.
func (d *developerLab) token(name string, flags ...string) (string, *client.Client) {
	d.T.Helper()
	token := d.Weir(slices.Concat([]string{"token", "add", name, "--role", "developer"}, flags)...).OK()
	return token, daemonClient(d.Lab, client.Options{
		Address: "https://" + frontAddress, Token: token, TLS: &tls.Config{RootCAs: d.CA.Pool},
		Dial: func(ctx context.Context) (net.Conn, error) { return d.Host.Dial(ctx, "tcp", frontAddress) },
	})
}

// as runs a command line, which is split at its spaces, as a user of the host.
func (d *developerLab) as(user, line string, more ...string) lab.Result {
	d.T.Helper()
	cmd := lab.As(user, d.Command(append(strings.Fields(line), more...)...))
	cmd.Env = append(cmd.Env, "WEIR_IMAGES=")
	return d.Do(cmd)
}

// lease asks for a lease, which lasts until the test ends, and returns its sandbox's id.
func (d *developerLab) lease(token string, hold *api.LeaseHold, want int) string {
	d.T.Helper()
	body, _ := json.Marshal(api.LeaseRequest{Hold: hold})
	req, err := http.NewRequestWithContext(d.T.Context(), "POST", "https://"+frontAddress+"/v1/leases", bytes.NewReader(body))
	mustDo(d.Lab, err)
	req.Header.Set("Authorization", "Bearer "+token)
	reply, err := (&http.Transport{DialContext: d.Host.Dial, TLSClientConfig: &tls.Config{RootCAs: d.CA.Pool}}).RoundTrip(req)
	mustDo(d.Lab, err)
	d.T.Cleanup(func() { _ = reply.Body.Close() })
	var box api.Sandbox
	if _ = json.NewDecoder(reply.Body).Decode(&box); reply.StatusCode != want {
		d.T.Fatalf("a lease: status %d, want %d", reply.StatusCode, want)
	}
	return box.ID
}

func TestDevelopersKeepToWhatIsGranted(t *testing.T) {
	d := newDeveloperLab(t)
	d.as("nobody", "ls").Fails("permission denied", "the group weir")
	mustDo(d.Lab, os.Chmod(d.Socket(), 0o666))
	d.as("nobody", "ls").Fails("for the members of its group")
	d.Weir("developer", "add", "nobody", "--policy", "q").Fails(`there is no policy "q"`)
	d.Weir("token", "add", "ci", "--role", "developer").Fails("at least one policy")
	d.Weir("token", "add", "ci", "--role", "admin", "--policy", "p").Fails("would not hold")
	d.Weir(strings.Fields("developer add nobody --policy p --tag team=blue --max-sandboxes 2 --max-cpus 1 --max-memory 256M --max-scratch 64M --max-ttl 30m --max-disk 80M")...).OK()
	d.as(ann, "whoami").Has("user:nobody", "policies closed p").OK()

	for flags, why := range map[string]string{
		"":                                    "name a policy: you are granted closed, p",
		"--policy alices":                     "is not granted",
		"--policy p --tag team=red":           "the operator's to set",
		"--policy p --syscalls off":           "fewer system calls",
		"--policy p --cpus 2":                 "past your limit of 1",
		"--policy p --memory 1G":              "past your limit of 256 MiB",
		"--policy p --scratch 1G":             "past your limit of 64 MiB",
		"--policy p --processes 5000":         "past a developer's limit",
		"--policy p --ttl 0":                  "at most 30m",
		"--policy p --ttl 31m":                "at most 30m",
		"--policy p --workspace-size 128M":    "80 MiB of your 80 MiB",
		"--policy p --driver attached":        "cannot choose the driver",
		"--policy p --mount rules:/workspace": "part of the work",
	} {
		d.as(ann, "create "+flags).Fails(why)
	}
	d.as(ben, "create --policy p").Fails("is not granted")
	d.as(ann, "run --rules rules -- true").Fails("needs root", "weir rules install")

	// A mount is read with the user's own rights, and the daemon opens none.
	mustDo(d.Lab, os.Chmod(d.Write("private", "root's own"), 0o600))
	d.as(ann, "create --policy p --mount private:/mnt/x").Fails("permission denied")
	d.Run("cat /mnt/x", "--rules", "rules", "--policy", "closed", "--mount", "private:/mnt/x").Has("root's own").OK()
	_, ci := d.token("ci", "--policy", "p")
	if _, err := ci.Create(t.Context(), api.SandboxSpec{Mounts: []api.Mount{{Source: d.Path("private"), Target: "/mnt/x"}}}); !strings.Contains(fmt.Sprint(err), "opens no file") {
		t.Errorf("a mount through the API: %v", err)
	}
	if _, err := ci.Create(t.Context(), api.SandboxSpec{Policy: "closed"}); !strings.Contains(fmt.Sprint(err), "not granted") {
		t.Errorf("a token, under the group's policy: %v", err)
	}
	mustDo(d.Lab, os.Chmod(d.Write("own/note", "hers\n"), 0o600))
	mustDo(d.Lab, os.Chown(d.Path("own/note"), 65534, -1))
	hers := d.as(ann, "create --policy p --name web --tag user.job=7 --workspace-size 32M --volume cache:/cache:32M --mount own:/mnt/own --mount own/note:/home/agent/n").OK()
	d.as(ann, "exec web -- sh -c", "cat /mnt/own/note ~/n; echo 1 >/cache/f; echo x >/mnt/own/note").Fails("hers\nhers\n", "Permission denied")
	d.as(ann, "create --policy p --volume more:/more:32M").Fails("16 MiB of your 80 MiB")
	d.as(ann, "create --policy p").OK()
	d.as(ann, "create --policy p").Fails("your limit is 2")
	d.as(ann, "extend web 1h").Fails("at most 30m")
	d.as(ann, "extend web 0").Fails("at most 30m")
	d.as(ann, "extend web --ttl 20m").OK()
	d.as(ann, "show web").Has("user:nobody", "team=blue", "user.job=7").OK()

	// She can watch her held request and narrow her sandbox, and no more.
	d.as(ann, "exec web -d -- sh -c", riskyRequest).OK()
	held := heldRequest(d.Lab)
	d.as(ann, "approval ls").Has(held.ID).OK()
	d.as(ann, "cutoff web").OK()
	d.as(ann, "label add web pii").OK()
	for _, line := range []string{"approval approve " + held.ID, "reconnect web", "grant add web --host x.example.com", "policy set web closed", "volume unlabel cache pii", "developer add nobody --policy alices"} {
		d.as(ann, line).Fails("a developer may not")
	}
	d.WaitFlow(api.Event{Action: "create", Actor: "user:nobody", Owner: "user:nobody", Sandbox: hers})

	// A name means one's own, for the operator too.
	his := d.as(ben, "create --name web --volume cache:/cache:32M").OK()
	d.as(ben, "exec web -- cat /cache/f").Fails("No such file")
	d.Weir("exec", "web", "--", "true").Fails("there is no sandbox")
	d.Weir("ls").Has(hers, his, "user:nobody", "user:daemon").OK()

	// Full quotas keep nobody from their work.
	d.as(ben, "run --name done --workspace-size 32M -- sh -c", "echo kept >work").OK()
	d.Weir(strings.Fields("developer add daemon --max-sandboxes 1 --max-disk 1M")...).OK()
	d.as(ben, "diff done").Has("+kept").OK()

	owned := func(after string) {
		t.Helper()
		for _, list := range []string{"ls", "volume ls", "flows"} {
			if got := d.as(ann, list+" --json").OK(); !strings.Contains(got, hers) || strings.Contains(got, his) {
				t.Errorf("after %s, %s shows Ann %s", after, list, got)
			}
		}
		d.as(ann, "exec web -- cat /cache/f").Has("1").OK()
		d.as(ben, "diff "+hers).Fails("there is no workspace")
	}
	d.Weir("backup", "saved.tar.gz").OK()
	d.daemon.Kill()
	d.daemon.Start()
	owned("a kill")
	d.Weir("upgrade").OK()
	owned("an upgrade")
	d.Weir(strings.Fields("developer set nobody --max-sandboxes 3")...).OK()
	d.daemon.Stop().OK()
	d.Weir("restore", "saved.tar.gz", "--config", "weir.hcl", "--rules", "rules", "--log", d.LogPath()).Has("removed what was granted to the developer nobody").OK()
	d.Settings(d.settings + `driver = "firecracker"`)
	d.daemon.Start()
	owned("a restore")
	d.as(ann, "create --policy p").Fails("is not granted")
	d.as(ann, "create --driver namespace").Fails("cannot choose the driver")
	d.daemon.Create("--policy", "p")
}

func TestADevelopersPullsStayInTheirRegistries(t *testing.T) {
	d := newDeveloperLab(t)
	ref := serveRegistry(t, d.Lab)
	registry, _, _ := strings.Cut(ref, "/")
	elsewhere := d.Origin("203.0.113.77", nil)
	push := func(to string, layer mutate.Addendum) {
		image, err := mutate.Append(empty.Image, layer)
		mustDo(d.Lab, err)
		target, err := name.ParseReference(registry + to)
		mustDo(d.Lab, err)
		mustDo(d.Lab, remote.Write(target, image, remote.WithTransport(&http.Transport{DialContext: d.Internet.Dial})))
	}
	layer, err := random.Layer(2<<20, types.DockerLayer)
	mustDo(d.Lab, err)
	push("/team/foreign:1", mutate.Addendum{Layer: layer, MediaType: types.DockerForeignLayer, URLs: []string{"https://203.0.113.77/layer"}})
	push("/team/large:1", mutate.Addendum{Layer: layer})
	push("/teammate/large:1", mutate.Addendum{Layer: layer})

	d.as(ann, "image pull "+ref).Fails("these registries: none")
	d.Weir("developer", "add", "nobody", "--registry", registry+"/team", "--max-disk", "1M").OK()
	for _, outside := range []string{"203.0.113.77/team/x", registry + "/teammate/large:1", registry + "/team/../teammate/large:1", "--plain-http " + registry + "/team/large:1"} {
		d.as(ann, "image pull "+outside).Fails("may pull only")
	}
	d.as(ann, "image pull "+registry+"/team/foreign:1").Fails("outside its registry")
	d.as(ann, "image pull "+registry+"/team/large:1").Fails("left of your quota")
	if got := elsewhere.Requests(); len(got) > 0 {
		t.Errorf("the daemon was led to another host: %v", got)
	}
	d.Weir("developer", "add", "nobody", "--max-disk", "3M").OK()
	d.as(ann, "image pull "+registry+"/team/large:1").OK()
	d.as(ann, "image pull --name again "+registry+"/team/large:1").Fails("left of your quota")
	d.Weir("image", "pull", registry+"/team/foreign:1").OK()
}

func TestInstallingADevelopersRules(t *testing.T) {
	d := newDeveloperLab(t)
	const text = `credential "token" "app-key" {
  env    = "KEY"
  hosts  = ["api.example.com"]
  secret = env("APP_KEY")
}
policy "app" {
  credentials = ["app-key"]
  allow "api" { hosts = ["api.example.com"] }
}`
	install := func(text, key, flags string) lab.Result {
		cmd := d.Command(append([]string{"rules", "install", d.Write("asked.hcl", text), "--for", "nobody"}, strings.Fields(flags)...)...)
		cmd.Env = append(cmd.Env, "APP_KEY="+key)
		return d.Do(cmd)
	}
	const key = "made-up-Qm4Zt8Xc1Vb7Nk2Lp9"
	install(text, key, "").Fails(`env("APP_KEY") to api.example.com`, "no terminal to ask on")
	install(text, "", "--yes").Fails("APP_KEY is not set")
	install(text, key, "--yes --for no-such-user").Fails("has no user")
	d.as(ann, "rules install asked.hcl --yes").Fails("only root")
	install(strings.Replace(text, `policy "app"`, `policy "p"`, 1), key, "--yes").Fails("nothing was installed", "already defined")
	if left := d.Do(d.Host.Command("find", "rules", "secrets", "-type", "f")).OK(); strings.Count(left, "\n") != 1 {
		t.Errorf("failures have left %s", left)
	}

	install(text, key, "--yes").Has("nobody may use --policy app").OK()
	use := func() lab.Result {
		return d.as(ann, "run --policy app -- sh -c", `curl -fsS -H "Authorization: Bearer $KEY" https://api.example.com/`)
	}
	use().OK()
	d.WaitFlow(api.Event{Policy: "app", Owner: "user:nobody", Credentials: []string{"app-key"}, Status: http.StatusOK})
	d.as(ben, "create --policy app").Fails("is not granted")
	d.Do(lab.As(ann, d.Host.Command("cat", "secrets/app/APP_KEY"))).Fails("Permission denied")

	narrower := strings.Replace(text, `allow "api" {`, `deny "api" {`, 1)
	install(narrower, "", "--yes").Fails("has other rules")
	install(narrower, "", "--yes --replace").Has("keeps its keys", "user:nobody").OK()
	use().Fails("403")
	d.NoLeak(key)
}
