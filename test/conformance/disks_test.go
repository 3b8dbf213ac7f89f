package conformance

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/test/internal/lab"
)

const diskRules = `
credential "token" "api" {
  env    = "KEY"
  hosts  = ["api.example.com"]
  secret = env("REAL_KEY")
}
policy "p" {
  credentials = ["api"]
  allow "customers" {
    hosts = ["api.example.com"]
    paths = ["/customers"]
    label = "pii"
  }
  allow "paste" {
    hosts = ["api.example.com"]
    paths = ["/paste"]
  }
  deny "marked" {
    paths = ["/paste"]
    when  = contains(sandbox.labels, "pii")
  }
}`

const (
	diskCurl   = `curl -sS --cacert /etc/ssl/weir-ca.crt https://api.example.com`
	diskStatus = diskCurl + `/paste -o /dev/null -w '%{http_code}'`
)

func diskLab(t *testing.T) *lab.Lab {
	t.Parallel()
	l := lab.New(t)
	l.Setenv("REAL_KEY", "sk_live_"+"disks0123456789abcdefGHIJKLMN")
	l.Settings("disks {\n size = \"32M\"\n max_size = \"160M\"\n total = \"192M\"\n}")
	l.Rules(diskRules)
	l.Origin("api.example.com", nil)
	return l
}

func diskClient(l *lab.Lab) *client.Client {
	c, err := client.New(client.Options{Address: l.Socket()})
	must(l.T.(*testing.T), err)
	l.T.Cleanup(c.Close)
	return c
}

// listDisks returns what `weir workspace ls` or `weir volume ls` shows.
func listDisks(l *lab.Lab, kind string, flags ...string) (list []api.Workspace) {
	l.T.Helper()
	must(l.T.(*testing.T), json.Unmarshal([]byte(l.Weir(append([]string{kind, "ls", "--json"}, flags...)...).OK()), &list))
	return list
}

func onlyDisk(l *lab.Lab, kind string, flags ...string) api.Workspace {
	l.T.Helper()
	list := listDisks(l, kind, flags...)
	if len(list) != 1 {
		l.T.Fatalf("want one %s, got %+v", kind, list)
	}
	return list[0]
}

// inWorkspace runs a script in whichever sandbox the daemon opens a workspace with.
func inWorkspace(l *lab.Lab, id, script string) lab.Result {
	l.T.Helper()
	w, release, err := diskClient(l).OpenWorkspace(l.T.Context(), id)
	must(l.T.(*testing.T), err)
	defer release()
	return l.Sandbox(w.Sandbox).Exec(script)
}

// killGuest ends a sandbox's VMM or its process 1 without warning.
func killGuest(l *lab.Lab, box *lab.Sandbox, first func()) {
	l.T.Helper()
	about, err := diskClient(l).Sandbox(l.T.Context(), box.ID)
	must(l.T.(*testing.T), err)
	first()
	must(l.T.(*testing.T), syscall.Kill(about.PID, syscall.SIGKILL))
}

func TestAWorkspaceOutlivesItsSandboxes(t *testing.T) {
	l := diskLab(t)
	w := &world{Lab: l, daemon: l.Serve()}
	w.box = w.daemon.Create("--workspace-size", "32M", "--name", "dev")
	first, id := w.box.ID, onlyDisk(l, "workspace").ID

	w.step("it is the user's, and has one writer", func(t *testing.T, w *world) {
		equal(t, "folder and owner", w.box.Exec(`mkdir -m 700 src && echo one >src/file && echo $PWD $(stat -c %U .) $(ls -A)`).OK(), "/workspace agent src")
		equal(t, "a request with no label", w.box.Exec(diskStatus).OK(), "200")
		w.Weir("create", "--driver", lab.Driver, "--workspace", id).Fails("in use by sandbox " + first)
		w.Weir("workspace", "rm", id).Fails("in use", "weir rm "+first)
		w.WaitFlow(api.Event{Sandbox: first, Action: "workspace.create"})
		equal(t, "the sandbox that opens it", inWorkspace(l, id, "hostname").OK(), first)
	})
	w.step("its size is its quota", func(*testing.T, *world) {
		w.box.Exec(`head -c 40000000 /dev/zero >big; status=$?; rm big; exit $status`).Fails("No space left")
	})
	w.step("the time to live ends only the sandbox", func(t *testing.T, w *world) {
		w.box.Exec(`echo last >>src/file`).OK()
		w.Weir("extend", first, "--ttl", "1ms").OK()
		w.WaitFlow(api.Event{Sandbox: first, Action: "remove"})
		w.Weir("workspace", "ls").Has(id, "dev", first, "kept", "32 MiB")
		c := diskClient(l)
		for _, ref := range []string{id, id[:7], first, first[:7], "dev"} {
			found, err := c.Workspace(t.Context(), ref)
			must(t, err)
			equal(t, "the workspace of "+ref, found.ID, id)
		}
	})
	w.step("a helper opens it with no network or credentials", func(t *testing.T, w *world) {
		c := diskClient(l)
		opened, release, err := c.OpenWorkspace(t.Context(), "dev")
		must(t, err)
		equal(t, "a second request's sandbox", inWorkspace(l, id, "hostname").OK(), opened.Sandbox)
		got := w.Sandbox(opened.Sandbox).Exec(`echo $(cat src/file) $(id -un) key=$KEY $(grep -vc Iface /proc/net/route); echo helper >>src/file`).OK()
		equal(t, "what it sees", got, "one last agent key= 0")
		equal(t, "weir ls", w.Weir("ls", "--json").OK(), "[]")
		release()
	})
	if testing.Short() {
		return
	}
	w.step("it can be enlarged", func(t *testing.T, w *world) {
		larger := w.Weir("run", "--driver", lab.Driver, "--workspace", id, "--workspace-size", "160M", "--", "sh", "-c", "head -c 40000000 /dev/zero >big && rm big")
		if held, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_RESOURCE, 0, 0, 0); held == 0 && lab.Driver == "namespace" {
			larger.Fails("CAP_SYS_RESOURCE")
			equal(t, "its size, where root may not enlarge it", onlyDisk(l, "workspace").Size, 32<<20)
			return
		}
		larger.OK()
		equal(t, "its size", onlyDisk(l, "workspace").Size, 160<<20)
	})
	w.step("another user carries on", func(t *testing.T, w *world) {
		w.box = w.daemon.Create("--workspace", "dev", "--user", "1234:4321")
		got := w.box.Exec(`echo $(cat src/file) $(stat -c %u:%g . src/file ` + api.WorkspaceMetaDir + `)`).OK()
		equal(t, "text and owners", got, "one last helper 1234:4321 1234:4321 1234:4321")
	})
	w.step("a reboot keeps the work and its label", func(t *testing.T, w *world) {
		w.box.Exec(diskCurl + `/customers >customers && sync customers`).OK()
		killGuest(l, w.box, w.daemon.Kill)
		equal(t, "labels with no daemon", strings.Join(onlyDisk(l, "workspace", "--config", l.Path("weir.hcl")).Labels, ","), "pii")
	})
	w.daemon.Start()
	w.box = w.daemon.Create("--workspace", w.box.ID)
	w.step("the next sandbox has the label from the start", func(t *testing.T, w *world) {
		equal(t, "status and file", w.box.Exec(diskStatus+`; cat customers`).OK(), "403ok")
		w.Weir("workspace", "unlabel", id, "pii").Fails("in use")
	})
	w.step("it is flushed when its time ran out with no daemon", func(t *testing.T, w *world) {
		w.box.Exec(`echo late >late`).OK()
		about, err := diskClient(l).Extend(t.Context(), w.box.ID, api.Extension{By: api.Duration(time.Second), FromNow: true})
		must(t, err)
		w.daemon.Kill()
		w.Eventually("its time is up", func() bool { return time.Now().After(about.Expires) })
	})
	w.daemon.Start()
	w.step("an operator clears the label, and a guest's crash loses nothing", func(t *testing.T, w *world) {
		w.Weir("workspace", "unlabel", id, "pii").OK()
		w.WaitFlow(api.Event{Action: "workspace.unlabel", Detail: id + ": pii"})
		w.box = w.daemon.Create("--workspace", id)
		equal(t, "status and file", w.box.Exec(diskStatus+`; cat late; echo crash >late; sync late`).OK(), "200late")
		killGuest(l, w.box, func() {})
		w.WaitFlow(api.Event{Sandbox: w.box.ID, Action: "remove"})
		equal(t, "the file and its user", inWorkspace(l, first, `echo $(cat late) $(id -u)`).OK(), "crash 65532")
	})
	w.step("only rm deletes it", func(t *testing.T, w *world) {
		w.Weir("workspace", "rm", "dev").OK()
		w.WaitFlow(api.Event{Action: "workspace.remove"})
		left, _ := filepath.Glob(l.Path("state/disks/*"))
		equal(t, "what is left", len(left), 0)
		w.Weir("workspace", "rm", "dev").Fails("there is no workspace")
	})
}

func TestAWorkspaceIsKeptOnceItsCopyIsComplete(t *testing.T) {
	long(t)
	l := diskLab(t)
	l.Serve()
	c := diskClient(l)
	origin := api.WorkspaceOrigin{Host: "laptop", Path: "/home/me/\x1b[2Japp", Ignore: "*.log"}
	for _, complete := range []bool{false, true} {
		box, err := c.Create(t.Context(), api.SandboxSpec{Driver: lab.Driver, Image: lab.Image, Workspace: &api.WorkspaceSpec{Origin: origin}})
		must(t, err)
		equal(t, "its state", onlyDisk(l, "workspace").State, api.DiskIncomplete)
		if complete {
			kept, err := c.CompleteWorkspace(t.Context(), box.ID)
			must(t, err)
			equal(t, "its origin", kept.Origin, origin)
		}
		must(t, c.Remove(t.Context(), box.ID))
		equal(t, "it is kept", len(listDisks(l, "workspace")) == 1, complete)
	}
	l.Weir("workspace", "ls").Has(`laptop:/home/me/\x1b[2Japp`)
}

func TestVolumes(t *testing.T) {
	long(t)
	l := diskLab(t)
	w := &world{Lab: l, daemon: l.Serve()}
	create := func(flags ...string) lab.Result {
		return l.Weir(slices.Concat([]string{"create", "--driver", lab.Driver, "--image", lab.Image}, flags)...)
	}
	w.box = w.daemon.Create("--volume", "home:~", "--volume", "cache:~/.cache:16M", "--volume", "apt:/etc/apt",
		"--mount", l.Write("settings", "mounted\n")+":/home/agent/.config/settings")

	w.step("they are made on first use, from the image", func(t *testing.T, w *world) {
		got := w.box.Exec(`echo $PWD $(cat .config/settings) $(ls /etc/apt/apt.conf.d/00weir) $(ls .pki/nssdb) $(ls -d /workspace 2>/dev/null)
			echo login >.token; echo wheel >.cache/file; echo stale >.pki/nssdb/cert9.db; ` + diskCurl + `/customers >/dev/null`).OK()
		equal(t, "what the guest sees", got, "/home/agent mounted /etc/apt/apt.conf.d/00weir cert9.db")
		w.WaitFlow(api.Event{Sandbox: w.box.ID, Action: "volume.create", Detail: "cache, 16 MiB"})
		w.Weir("show", w.box.ID).Has("home:~")
	})
	w.step("bad requests are refused by name, and leave nothing", func(t *testing.T, w *world) {
		for flags, want := range map[string]string{
			"--volume new:/new --volume home:/h":     "volume home is in use by sandbox " + w.box.ID,
			"--volume a:/a:160M":                     "take 80 MiB of their quota of 192 MiB",
			"--volume a:/a:1G":                       "between 16 and 160 MiB",
			"--volume ./src:/src":                    "--mount",
			"--volume a:relative":                    "absolute path",
			"--volume a:/proc/x":                     "needs /proc/x for itself",
			"--volume a:/workspace":                  "is for a workspace",
			"--volume a:/a --volume b:/a/":           "given twice",
			"--volume a:~ --volume b:/home/agent":    "two disks go to /home/agent",
			"--volume a:/a --mount /etc/services:/a": "same target",
			strings.Repeat("--volume a:/a ", 13):     "limit of 12",
		} {
			create(strings.Fields(flags)...).Fails(want)
		}
		equal(t, "volumes", len(listDisks(l, "volume")), 3)
		w.Weir("volume", "rm", "home").Fails("in use")
	})
	w.step("the next sandbox has the files and the label, and Weir's files afresh", func(t *testing.T, w *world) {
		w.Weir("pause", w.box.ID).OK()
		w.Weir("rm", w.box.ID).OK()
		w.box = w.daemon.Create("--volume", "home:~", "--volume", "cache:/cache", "--user", "root")
		got := w.box.Exec(`echo $(cat ~/.token /cache/file) $(head -c 6 ~/.pki/nssdb/cert9.db) $(stat -c %U ~/.token) $(` + diskStatus + `)`).OK()
		equal(t, "what the guest sees", got, "login wheel SQLite root 403")
	})
	w.step("a full home keeps nobody out", func(t *testing.T, w *world) {
		w.box.Exec(`rm -r ~/.pki; cat /dev/zero >~/fill; sync ~/fill; cat /dev/zero >>~/fill`).Fails("No space left")
		w.Weir("rm", w.box.ID).OK()
		w.Weir("run", "--driver", lab.Driver, "--volume", "home:~", "--", "rm", "fill").OK()
	})
	w.step("ls, unlabel and rm", func(t *testing.T, w *world) {
		w.Weir("volume", "rm", "apt", "cache").OK()
		w.Weir("volume", "ls").Has("home", "kept", "pii")
		w.Weir("volume", "unlabel", "home", "pii").OK()
		equal(t, "labels", len(onlyDisk(l, "volume").Labels), 0)
		w.WaitFlow(api.Event{Action: "volume.remove", Detail: "cache, 16 MiB, labelled pii"})
	})
	w.step("a record that cannot be read fails alone", func(t *testing.T, w *world) {
		id := onlyDisk(l, "volume").ID
		l.Write("state/disks/"+id+"/record.json", "{")
		equal(t, "its state", onlyDisk(l, "volume").State, api.DiskFailed)
		w.Weir("volume", "rm", id).OK()
	})
}

func TestDisksWithoutADaemon(t *testing.T) {
	long(t)
	l := diskLab(t)
	alone := []string{"--config", l.Path("weir.hcl")}
	l.Run(`echo one >file`, "--workspace-size", "32M").OK()
	id := onlyDisk(l, "workspace", alone...).ID

	killed := l.Start(l.RunCommand("--workspace", id, "--", "sh", "-c", diskCurl+`/customers >>file; sync file; echo written; sleep 600`))
	killed.WaitOutput("written")
	l.Run("true", "--workspace", id).Fails("in use", "weir run --rules")
	killed.Signal(syscall.SIGKILL)
	killed.Wait()

	box := l.Serve().Create("--workspace", id)
	equal(t, "file and status", box.Exec(`echo $(cat file) $(`+diskStatus+`)`).OK(), "one ok 403")
}

func TestAFullHostDiskLosesNoWrite(t *testing.T) {
	if lab.Driver != "namespace" {
		t.Skip("a microVM's disks cannot lie on a file system of their own")
	}
	l := diskLab(t)
	dir := l.Path("state/disks")
	must(t, os.MkdirAll(dir, 0o700), syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=176m"))
	t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
	box := l.Serve().Create("--workspace-size", "32M")
	l.Weir("create", "--driver", lab.Driver, "--volume", "more:/more").Fails("the host's disk is too full", "smaller size")

	// This leaves room for records, and for none of the guest's writes.
	var host syscall.Statfs_t
	must(t, syscall.Statfs(dir, &host))
	must(t, os.WriteFile(dir+"/.filler", bytes.Repeat([]byte{1}, int(host.Bavail)*int(host.Bsize)-256<<10), 0o600))
	sum := box.Exec(`head -c 8000000 /dev/urandom | tee file | md5sum`).OK()
	l.Weir("rm", box.ID).OK()
	equal(t, "the file", inWorkspace(l, box.ID, `md5sum <file`).OK(), sum)
	if used := onlyDisk(l, "workspace").Used; used < 8e6 || used > 16e6 {
		t.Errorf("it uses %d bytes", used)
	}
}
