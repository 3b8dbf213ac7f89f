package test

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const attachedKey = "real-attached-key-0123456789"

func attachLab(t *testing.T) (*lab.Lab, *lab.Daemon, *lab.Origin) {
	t.Parallel()
	l := lab.New(t)
	origin := l.Origin("api.example.com", nil)
	l.Setenv("REAL_KEY", attachedKey)
	l.Rules(`
credential "token" "key" {
  env    = "KEY"
  hosts  = ["api.example.com"]
  secret = env("REAL_KEY")
}
policy "p" {
  credentials = ["key"]
  allow "api" { hosts = ["api.example.com"] }
}`)
	return l, l.Serve(), origin
}

// works runs curl in a namespace, with nothing but what Weir wrote into dir.
func works(t *testing.T, l *lab.Lab, n *lab.Network, origin *lab.Origin, dir string) {
	t.Helper()
	l.Do(n.Command(lab.Need(t, "unshare"), "--mount", "sh", "-ec", `
		mount --bind "$0/resolv.conf" /etc/resolv.conf
		. "$0/env"
		curl -fsS --cacert "$0/ca.pem" -H "Authorization: Bearer $KEY" https://api.example.com/
		curl -sS --cacert "$0/ca.pem" https://other.example.com/`, dir)).Has("ok", "no_rule")
	if got := origin.Last().Header.Get("Authorization"); got != "Bearer "+attachedKey {
		t.Errorf("the origin got %q", got)
	}
	l.NoLeak(attachedKey)
}

func hasInterface(l *lab.Lab, n *lab.Network, name string) bool {
	return l.Do(n.Command("ip", "link", "show", name)).Code == 0
}

func TestAttachANamespace(t *testing.T) {
	l, d, origin := attachLab(t)
	n, dir := l.NewNetwork(), l.Path("out")
	id := l.Weir("attach", "--netns", n.Path(), "--tag", "team=a", "--output", dir).OK()
	works(t, l, n, origin, dir)
	l.WaitFlow(api.Event{Sandbox: id, Kind: api.KindHTTP, Verdict: api.VerdictAllow})

	d.Kill()
	d.Start()
	works(t, l, n, origin, dir)
	l.Weir("policy", "set", id, "p").OK()
	l.Do(l.Host.Command("sh", "-ec", l.Weir("attach", id).OK()+"\n"+`echo "$WEIR_SANDBOX $KEY $WEIR_CA"`)).Has(id, "PLACEHOLDER", "BEGIN CERTIFICATE")

	l.Weir("exec", id, "--", "true").Fails("does not support")
	l.Weir("pause", id).Fails("does not support")
	l.Weir("attach", "--netns", n.Path()).Fails("already has the interface eth0")
	l.Weir("attach", "--netns", l.Host.Path()).Fails("Weir itself")
	l.Weir("attach", "--netns", l.Path("rules.hcl")).Fails("not a network namespace")
	l.Weir("attach", "--tap", "lo").Fails("not a tap")
	l.Weir("attach").Fails("--netns")
	l.Weir("attach", "--netns", l.NewNetwork().Path(), "--output", l.Path("rules.hcl")).Fails("rules.hcl")

	l.Weir("rm", id).OK()
	if left := l.Weir("ls", "--json").OK(); left != "[]" || hasInterface(l, n, "eth0") {
		t.Errorf("left behind: an interface, or %s", left)
	}

	// A sandbox goes with its interface.
	l.Weir("attach", "--netns", n.Path()).OK()
	l.Do(n.Command("ip", "link", "delete", "eth0")).OK()
	l.Eventually("the sandbox to go", func() bool { return l.Weir("ls", "--json").OK() == "[]" })
}

// The VM is a namespace whose own tap is wired to the one on the host.
func TestAttachATap(t *testing.T) {
	l, _, origin := attachLab(t)
	openTap := func(n *lab.Network, name string) (tap *os.File) {
		err := n.Do(func() error {
			fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
			if err != nil {
				return err
			}
			request, _ := unix.NewIfreq(name)
			request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
			err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
			tap = os.NewFile(uintptr(fd), name)
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = tap.Close() })
		return tap
	}
	vm := l.NewNetwork()
	outer, inner := openTap(l.Host, "vmtap0"), openTap(vm, "eth0")

	var a api.Attachment
	out := l.Weir("attach", "--tap", "vmtap0", "--mac", "52:54:00:12:34:56", "--output", l.Path("out"), "--json").OK()
	if err := json.Unmarshal([]byte(out), &a); err != nil {
		t.Fatal(err)
	}
	l.Do(vm.Command("sh", "-ec", fmt.Sprintf(
		"ip link set eth0 address 52:54:00:12:34:56 up; ip address add %s dev eth0; ip route add default via %s",
		a.Network.Address, a.Network.Gateway))).OK()
	wire := func(to io.Writer, from io.Reader) {
		for frame := make([]byte, 2048); ; {
			n, err := from.Read(frame)
			if err != nil {
				return
			}
			_, _ = to.Write(frame[:n])
		}
	}
	go wire(outer, inner)
	go wire(inner, outer)
	works(t, l, vm, origin, l.Path("out"))

	if hasInterface(l, l.Host, "vmtap0") {
		t.Error("the tap is still on the host's network")
	}
	l.Weir("rm", a.ID).OK()
	l.Do(l.Host.Command("ip", "link", "show", "vmtap0")).Has("state DOWN")
}

func TestCNI(t *testing.T) {
	l, d, origin := attachLab(t)
	runtime := libcni.NewCNIConfigWithCacheDir([]string{filepath.Dir(lab.Binary(t, "weir-cni"))}, l.Path("cache"), nil)
	config := func(version, policy string) *libcni.NetworkConfigList {
		list, err := libcni.ConfListFromBytes(fmt.Appendf(nil,
			`{"cniVersion": %q, "name": "agents", "plugins": [{"type": "weir-cni", "policy": %q, "socket": %q, "output": %q}]}`,
			version, policy, l.Socket(), l.Path("out")))
		if err != nil {
			t.Fatal(err)
		}
		return list
	}
	container := func(id string, n *lab.Network) *libcni.RuntimeConf {
		return &libcni.RuntimeConf{ContainerID: id, NetNS: n.Path(), IfName: "net0", Args: [][2]string{{"K8S_POD_NAME", "pod-" + id}}}
	}
	expect := func(want string, err error) {
		t.Helper()
		if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Fatalf("got %v, want %q", err, want)
		}
	}
	ctx, n := t.Context(), l.NewNetwork()

	for _, version := range []string{"0.4.0", "1.0.0", "1.1.0"} {
		list, c := config(version, "p"), container("one", n)
		raw, err := runtime.AddNetworkList(ctx, list, c)
		expect("", err)
		result, err := current.GetResult(raw)
		expect("", err)
		l.Do(n.Command("ip", "address", "show", "net0")).Has(result.IPs[0].Address.String(), result.Interfaces[0].Mac)
		works(t, l, n, origin, l.Path("out/agents/one"))
		expect("", runtime.CheckNetworkList(ctx, list, c))

		expect("", runtime.DelNetworkList(ctx, list, c))
		expect("", runtime.DelNetworkList(ctx, list, c))
		expect("not attached", runtime.CheckNetworkList(ctx, list, c))
		if _, err := os.Stat(l.Path("out/agents/one")); err == nil || hasInterface(l, n, "net0") {
			t.Error("DEL left something behind")
		}
	}
	if tags := l.WaitFlow(api.Event{Kind: api.KindHTTP}).Tags; tags["k8s.pod"] != "pod-one" || tags["cni.container"] != "one" {
		t.Errorf("tags %v", tags)
	}
	_, err := runtime.AddNetworkList(ctx, config("1.1.0", "nope"), container("one", n))
	expect("nope", err)

	// GC removes what the runtime has lost track of.
	list := config("1.1.0", "p")
	for _, id := range []string{"kept", "lost"} {
		_, err := runtime.AddNetworkList(ctx, list, container(id, l.NewNetwork()))
		expect("", err)
	}
	expect("", os.RemoveAll(l.Path("cache")))
	expect("", runtime.GCNetworkList(ctx, list, &libcni.GCArgs{ValidAttachments: []types.GCAttachment{{ContainerID: "kept", IfName: "net0"}}}))
	if left := l.Weir("ls").OK(); !strings.Contains(left, "pod-kept") || strings.Contains(left, "pod-lost") {
		t.Errorf("after GC:\n%s", left)
	}

	expect("", runtime.GetStatusNetworkList(ctx, list))
	d.Kill()
	expect("cannot reach the daemon", runtime.GetStatusNetworkList(ctx, list))
	_, err = runtime.AddNetworkList(ctx, list, container("one", n))
	expect("cannot reach the daemon", err)
	expect("", runtime.DelNetworkList(ctx, list, container("one", n)))
	d.Start()
}
