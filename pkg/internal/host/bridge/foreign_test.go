package bridge

import (
	"net"
	"os"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/weirproject/weir/pkg/internal/host/netthread"
)

func TestPlugNamespace(t *testing.T) {
	r := newRig(t, Config{})
	g := &guest{must(r.NewPort("a", 0)), must(openNamespace(""))}
	ok(t, g.PlugNamespace(g.ns.path(), "net1"))
	g.reaches(t, "proxy", "203.0.113.9:443")

	second := must(r.NewPort("b", 0))
	for path, want := range map[string]string{
		g.ns.path():         "already has the interface net1",
		r.NamespacePath():   "Weir itself",
		netthread.Current:   "Weir itself",
		"/proc/self/ns/uts": "not a network namespace",
		os.DevNull:          "not a network namespace",
		"/no/such":          "no such file",
	} {
		if err := second.PlugNamespace(path, "eth0"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", path, err)
		}
	}

	if !g.Plugged() {
		t.Error("not plugged")
	}
	ok(t, g.ns.close(true))
	eventually(t, "the port to go with the namespace", func() bool { return !g.Plugged() })
}

func TestBorrowTap(t *testing.T) {
	for _, clsact := range []bool{false, true} {
		cfg := Config{Dir: t.TempDir(), clsact: clsact}
		r := newRig(t, cfg)
		tap := openTap("theirs0")
		mac := must(net.ParseMAC("52:54:00:12:34:56"))
		p := must(r.NewPort("vm", 0))
		if p.BorrowTap("lo", nil) == nil || p.BorrowTap("theirs0", GatewayMAC) == nil || p.BorrowTap("theirs0", broadcast) == nil {
			t.Error("bad input was accepted")
		}
		ok(t, p.BorrowTap("theirs0", mac))
		askGateway(t, tap, p)

		ok(t, r.Close())
		r = newRig(t, cfg)
		if p = r.Port("vm"); p.MAC.String() != mac.String() {
			t.Errorf("taken over with %s", p.MAC)
		}
		askGateway(t, tap, p)

		ok(t, p.Close())
		back := must(netlink.LinkByName("theirs0"))
		programs, _ := attachedTCX(back.Attrs().Index)
		filters, _ := netlink.FilterList(back, netlink.HANDLE_MIN_INGRESS)
		if back.Attrs().Flags&net.FlagUp != 0 || back.Attrs().Alias != "" || len(programs)+len(filters) > 0 {
			t.Errorf("given back as %+v, with %v %v", back.Attrs(), programs, filters)
		}
		ok(t, tap.Close())
	}
}
