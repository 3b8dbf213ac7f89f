package conformance

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const packageRules = `
credential "token" "stripe" {
  env    = "STRIPE_KEY"
  hosts  = ["api.stripe.com"]
  secret = env("REAL_STRIPE_KEY")
}
policy "dev" {
  use         = ["apt"]
  credentials = ["stripe"]
  sudo        = %v
  allow "api" { hosts = ["api.stripe.com"] }
  syscalls { deny = ["getpgid"] }
}
policy "plain" {
}
policy "strict" {
  sudo = false
}`

// callStripe trusts Weir's CA alone: reading every public root is slow under emulation.
const callStripe = `curl -sS --cacert "$NODE_EXTRA_CA_CERTS" -H "Authorization: Bearer $STRIPE_KEY" https://api.stripe.com/v1/charges`

const install = `sudo apt-get update && sudo apt-get install -y greeter && greet`

// ownImages gives a lab an empty store, in memory: a store syncs its whole file system.
func ownImages(t *testing.T, l *lab.Lab) string {
	lab.Need(t, "mkfs.erofs")
	parent := "/dev/shm"
	if lab.Driver != "namespace" {
		parent = "" // a VM's disk is linked into its jail
	}
	dir, err := os.MkdirTemp(parent, "images")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	l.Setenv("WEIR_IMAGES", dir)
	return dir
}

// TestPackages prepares a sandbox of the image base, and starts another from it.
func TestPackages(t *testing.T) {
	t.Parallel()
	w := &world{Lab: lab.New(t)}
	ownImages(t, w.Lab)
	w.Setenv("REAL_STRIPE_KEY", stripeKey)
	w.Rules(fmt.Sprintf(packageRules, true))
	stripe, archive := w.Origin("api.stripe.com", nil), w.Debian()
	w.daemon = w.Serve()
	w.box = w.daemon.Create(slices.Concat(archive, mountProbe(t), strings.Fields("--policy dev --sudo --image base --env NOTE=private --volume cache:/cache"))...)

	w.step("sudo", testSudo)
	w.step("sudo keeps the placeholders and the CA", func(t *testing.T, w *world) {
		w.box.Exec(`sudo sh -c "$1"`, callStripe).OK()
		equal(t, "the key at the origin", stripe.Last().Header.Get("Authorization"), "Bearer "+stripeKey)
	})
	w.step("apt", func(t *testing.T, w *world) {
		w.box.Exec(install+`; stat -c 'owner=%U' /var/lib/greeter`).Has("hello from a package", "owner=greeter").OK()
		w.WaitFlow(api.Event{Rule: "apt-debian", Verdict: api.VerdictAllow})
		equal(t, "refused lookups", len(w.Flows(api.Event{Kind: api.KindDNS, Verdict: api.VerdictDeny})), 0)
	})
	w.step("what root cannot do", testRootIsConfined)
	if testing.Short() {
		return
	}
	w.step("a policy forbids it", testSudoForbidden)
	w.step("commit", testCommit)
}

func testSudo(t *testing.T, w *world) {
	w.box.Exec(`id -un; sudo id -un; sudo -u nobody id -un; sudo -nE A=b sh -c 'echo $A $HOME $SUDO_USER'; sudo sh -c 'echo $HOME'
		echo piped | sudo tee /etc/note; env -i /bin/bash -lc 'sudo -i pwd'; sudo sh -c 'exit 7'; echo status $?`).
		Has("agent\nroot\nnobody\nb /home/agent agent\n/root\npiped\n/root\nstatus 7\n")
	w.box.Exec(`sudo useradd -m guest && sudo su guest -c 'id -un; sudo true'`).Fails("guest\n", "only the sandbox's own user")
	w.box.Exec(`sudo missing; sudo --frobnicate true`).Fails("missing: command not found", "unknown flag: --frobnicate", "usage: sudo")
	// Under another name the setuid program must not be weir-init, nor root.
	w.box.Exec(`bash -c "exec -a $1 sudo /etc/passwd"`, api.GuestPack).Fails("no such program")
	w.box.Exec(`cat /proc/self/status`).Has("CapPrm:\t0000000000000000", "Seccomp:\t2")

	w.box.Exec(`sudo /bin/true as-root`).OK()
	w.waitExec("as-root")
	if detail := w.WaitFlow(api.Event{Sandbox: w.box.ID, Action: "create"}).Detail; !strings.Contains(detail, "with sudo") {
		t.Errorf("the creation's record says %q", detail)
	}
	w.Weir("show", w.box.ID, "--json").Has(`"sudo": true`)
}

func testRootIsConfined(t *testing.T, w *world) {
	calls := w.box.Exec(`sudo /probe probe calls`).Has("io_uring_setup=EPERM", "vsock=EPERM", "getpgid=EPERM").OK()
	w.box.Exec(`sudo sh -c 'mount -o remount,rw /probe; echo >>/probe'`).Fails()
	if lab.Driver != "namespace" {
		if strings.Contains(calls, "mount=EPERM") || strings.Contains(calls, "unshare=EPERM") {
			t.Errorf("root in a microVM is refused: %s", calls)
		}
		w.box.Exec(`sudo ip addr add 192.0.2.77/32 dev eth0 && curl -m 2 --interface 192.0.2.77 http://192.0.2.1/`).Fails()
		w.WaitFlow(api.Event{Sandbox: w.box.ID, Reason: api.ReasonSpoofed})
		return
	}
	w.box.Exec(`sudo /probe probe calls`).Has("bpf=EPERM", "mount=EPERM", "unshare=EPERM")
	w.box.Exec(`sudo cat /proc/self/status`).Has("CapPrm:\t00000000000000fb", "CapBnd:\t00000000000000fb")
	w.box.Exec(`sudo ls /proc/1/root/`).Fails("Permission denied")
	// It asks for the mode that the file has, since a change would be the host's.
	w.box.Exec(`sudo chmod 444 /proc/meminfo`).Fails("Read-only file system")
	w.box.Exec(`sudo podman run debian; sudo dockerd`).Fails("podman: containers cannot run", "dockerd: containers cannot run", "--driver firecracker")
}

func testSudoForbidden(_ *testing.T, w *world) {
	const refusal = `the policy "strict" forbids --sudo`
	w.Weir("create", "--driver", lab.Driver, "--image", "base", "--policy", "strict", "--sudo").Fails(refusal)
	w.Weir("policy", "set", w.box.ID, "strict").Fails(refusal)
	if lab.Driver != "namespace" {
		w.Weir("snapshot", w.box.ID, "--name", "rooted").OK()
		w.Weir("create", "--from", "rooted", "--policy", "strict").Fails(refusal)
		w.Weir("fork", w.box.ID, "--policy", "strict").Fails(refusal)
	}
	const fetch = `curl -sS --fail-with-body http://deb.debian.org/debian/dists/stable/InRelease`
	w.Rules(fmt.Sprintf(packageRules, false))
	w.Weir("rules", "reload").OK()
	w.box.Exec(fetch).Fails("which its policy now forbids")
	w.Rules(fmt.Sprintf(packageRules, true))
	w.Weir("rules", "reload").OK()
	w.box.Exec(fetch).OK()
}

func testCommit(t *testing.T, w *world) {
	placeholder := w.box.Exec(`cd; echo kept >notes; chmod 600 notes; ln notes twin; echo cached >/cache/file
		echo "token=$STRIPE_KEY" >.npmrc; printf 'user:%s' "$STRIPE_KEY" | base64 -w0 >login.json
		cat /usr/share/ca-certificates/mozilla/ISRG_Root_X1.crt /etc/ssl/weir-ca.crt >bundle.pem; printf %s "$STRIPE_KEY"`).OK()
	caLine := w.box.Exec(`tail -n 3 /etc/ssl/weir-ca.crt | head -n 1`).OK()
	w.Weir("label", "add", w.box.ID, "pii").OK()
	// The placeholders of an earlier policy count too.
	w.Weir("policy", "set", w.box.ID, "plain").OK()

	w.Weir("image", "commit", w.box.ID, "base").Fails("belongs to a built-in image")
	w.Weir("image", "commit", w.box.ID, "tools").Has("left out /home/agent/.npmrc", "left out /home/agent/login.json").OK()
	w.WaitFlow(api.Event{Sandbox: w.box.ID, Action: "image.commit", Detail: "tools"})
	var images []api.Image
	must(t, json.Unmarshal([]byte(w.Weir("image", "ls", "--json").OK()), &images))
	equal(t, "the image", fmt.Sprint(len(images), images[0].Name, images[0].Labels, images[0].Env), fmt.Sprint(1, "tools", []string{"pii"}, []string{}))

	var root string
	for _, pair := range w.Command().Env {
		if store, ok := strings.CutPrefix(pair, "WEIR_IMAGES="); ok {
			root = store + "/" + images[0].ID + "/root"
		}
	}
	found := w.Do(w.Host.Command("grep", "-rlF", "-e", placeholder, "-e", caLine, "-e", "hello from a package", root+"/etc", root+"/home", root+"/usr/local"))
	equal(t, "the files with the placeholder, the CA or the control's text", found.OK(), root+"/etc/greeting")
	for _, path := range []string{"/probe", "/cache", "/etc/weir/credentials/git-askpass", "/etc/machine-id", "/home/agent/.pki/nssdb/cert9.db", "/usr/local/bin/sudo"} {
		if _, err := os.Lstat(root + path); err == nil {
			t.Errorf("the image has %s", path)
		}
	}
	keystore, err := os.ReadFile(root + "/etc/ssl/certs/java/cacerts")
	must(t, err)
	equal(t, "the size of Java's keystore", len(keystore), 0)

	w.Weir("rm", w.box.ID).OK()
	w.box = w.daemon.Create("--policy", "dev", "--image", "tools")
	w.box.Exec(`greet; stat -c '%U %a %h' notes /var/lib/greeter; grep -c BEGIN bundle.pem; echo "[$NOTE]"; command -v sudo; ` + callStripe).
		Has("hello from a package\nagent 600 2\ngreeter 700 2\n1\n[]\nok\n")
	w.Weir("show", w.box.ID).Has("pii")
}

// The image host has no package database of its own.
func TestPackagesOnTheHostsPrograms(t *testing.T) {
	if lab.Driver != "namespace" {
		t.Skip("missing: a writable /usr, which the image host has only under the namespace driver")
	}
	t.Parallel()
	l := lab.New(t)
	lab.Need(t, "mkfs.erofs")
	l.Rules(`policy "dev" { use = ["apt"] }`)
	flags := append(l.Debian(), "--sudo", "--image", "host")
	box := l.Serve().Create(flags...)
	box.Exec(install).Has("hello from a package").OK()
	if _, err := os.Stat("/usr/bin/greet"); err == nil {
		t.Error("the package was installed on the host")
	}
	l.Weir("image", "commit", box.ID, "all").Fails("no image of its own", "--image base")
}
