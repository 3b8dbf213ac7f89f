package containment

import (
	"os"
	"slices"
	"testing"

	"github.com/weirproject/weir/pkg/api"
)

func sound() (*api.GuestView, Host) {
	status := func() map[string]string {
		return map[string]string{
			"CapEff": "0000", "CapPrm": "0000", "CapInh": "0000", "CapAmb": "0000", "CapBnd": "0000",
			"NoNewPrivs": "1", "Seccomp": "2", "Uid": "900\t900\t900\t900",
		}
	}
	links := func(id string) map[string]string {
		m := map[string]string{}
		for _, name := range namespaces {
			m[name] = name + id
		}
		return m
	}
	guest := &api.GuestView{
		UID: 7, Status: status(), Namespaces: links("guest"), BootID: "guest", Init: "/init",
		Mounts:  []api.GuestMount{{Path: "/", Type: "overlay", Writable: true}, {Path: "/src", Type: "ext4"}},
		Devices: []string{"/dev/null", "/dev/pts/0"}, Interfaces: []string{"lo", "eth0"},
	}
	return guest, Host{BootID: "host", Namespaces: links("host"), VMM: &VMM{Threads: []map[string]string{status()}, Namespaces: links("vmm")}}
}

func withStatus(checks []Check, status Status) (ids []string) {
	for _, c := range checks {
		if c.Status == status {
			ids = append(ids, c.ID)
		}
	}
	return ids
}

func TestEachWeaknessFailsItsOwnCheck(t *testing.T) {
	if failed := withStatus(Assess(sound()), Fail); failed != nil {
		t.Fatalf("a sound sandbox fails %v", failed)
	}
	type view = api.GuestView
	for id, weaken := range map[string]func(*view, *Host){
		"sockets":      func(g *view, _ *Host) { g.Sockets = []string{"/run/docker.sock"} },
		"tokens":       func(g *view, _ *Host) { g.Tokens = []string{"/run/secrets/kubernetes.io"} },
		"interfaces":   func(g *view, _ *Host) { g.Interfaces = append(g.Interfaces, "docker0") },
		"user":         func(g *view, _ *Host) { g.UID = 0 },
		"capabilities": func(g *view, _ *Host) { g.Status["CapBnd"] = "0020" },
		"mounts":       func(g *view, _ *Host) { g.Mounts[1].Writable = true },
		"devices":      func(g *view, _ *Host) { g.Devices = append(g.Devices, "/dev/vda") },
		"namespaces":   func(g *view, h *Host) { g.BootID, h.VMM, g.Namespaces["pid"] = h.BootID, nil, h.Namespaces["pid"] },
		"vmm-jail":     func(_ *view, h *Host) { h.VMM.Threads[0]["Uid"] = "900\t0\t0\t0" },
		"vmm-seccomp":  func(_ *view, h *Host) { h.VMM.Threads[0]["Seccomp"] = "0" },
		"seccomp":      func(g *view, _ *Host) { delete(g.Status, "Seccomp") },
		"settings":     func(g *view, _ *Host) { g.Writable = []string{"/proc/sys/kernel/core_pattern"} },
		"own-kernel":   func(g *view, h *Host) { g.BootID = h.BootID },
	} {
		guest, host := sound()
		weaken(guest, &host)
		if failed := withStatus(Assess(guest, host), Fail); !slices.Equal(failed, []string{id}) {
			t.Errorf("weakening %s fails %v", id, failed)
		}
	}
}

func TestAnOrdinaryProcessIsNoJailedVMM(t *testing.T) {
	host, err := Look(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	guest, _ := sound()
	if failed := withStatus(Assess(guest, host), Fail); !slices.Contains(failed, "vmm-jail") {
		t.Errorf("only %v fail", failed)
	}
}
