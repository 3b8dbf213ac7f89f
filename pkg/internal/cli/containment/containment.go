// Package containment judges whether the conditions that container escapes rely
// on are absent from a sandbox. It only looks, and tries no exploit. It knows a
// sandbox by what a workload sees of it, and by its process on the host.
package containment

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/api"
)

// The layers at which an escape can begin.
const (
	Orchestration = "orchestration"
	Runtime       = "runtime"
	Kernel        = "kernel"
)

// Status is a check's outcome.
type Status string

// The outcomes. A warning is a weakness that was chosen, such as the driver's.
const (
	OK   Status = "ok"
	Warn Status = "warn"
	Fail Status = "fail"
)

// Check is one condition.
type Check struct {
	ID     string `json:"id"`
	Group  string `json:"group"`
	Status Status `json:"status"`
	Title  string `json:"title"`
	// Found lists what is at fault.
	Found []string `json:"found,omitempty"`
}

// Host is what the host knows of itself, and of the process that holds a guest.
type Host struct {
	BootID     string
	Namespaces map[string]string
	// VMM is nil for a guest that has none.
	VMM *VMM
}

// VMM describes a virtual machine monitor's process.
type VMM struct {
	// Threads holds the status file of each thread.
	Threads    []map[string]string
	Namespaces map[string]string
	// HostRoot says that it has the host's root folder for its own.
	HostRoot bool
}

var (
	namespaces = []string{"cgroup", "ipc", "mnt", "net", "pid", "uts"}
	harmless   = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}
	// ownFileSystems are those that hold nothing of the host's when written to.
	ownFileSystems = []string{"overlay", "tmpfs", "proc", "devpts"}
)

// Look reads the host's side from /proc. A vmm of zero means that there is none.
func Look(vmm int) (Host, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	h := Host{BootID: strings.TrimSpace(string(boot)), Namespaces: namespacesOf("/proc/self")}
	if err != nil || vmm == 0 {
		return h, err
	}
	dir := fmt.Sprintf("/proc/%d", vmm)
	its, err := os.Stat(dir + "/root")
	if err != nil {
		return h, fmt.Errorf("look at the VMM, which takes root on its host: %w", err)
	}
	ours, err := os.Stat("/")
	h.VMM = &VMM{Namespaces: namespacesOf(dir), HostRoot: os.SameFile(its, ours)}
	threads, _ := filepath.Glob(dir + "/task/*/status")
	for _, path := range threads {
		text, _ := os.ReadFile(path)
		status := map[string]string{}
		for line := range strings.Lines(string(text)) {
			name, value, _ := strings.Cut(line, ":")
			status[name] = strings.TrimSpace(value)
		}
		// KVM lists workers of its own here, which never leave the kernel.
		if len(status) > 0 && !strings.HasPrefix(status["Name"], "kvm-") {
			h.VMM.Threads = append(h.VMM.Threads, status)
		}
	}
	return h, err
}

func namespacesOf(dir string) map[string]string {
	links := map[string]string{}
	for _, name := range namespaces {
		links[name], _ = os.Readlink(dir + "/ns/" + name)
	}
	return links
}

// Assess returns every check, by group. What cannot be seen counts as a failure.
func Assess(guest *api.GuestView, host Host) (checks []Check) {
	add := func(group, id, title string, found ...string) {
		c := Check{ID: id, Group: group, Status: OK, Title: title, Found: found}
		if len(found) > 0 {
			c.Status = Fail
		}
		checks = append(checks, c)
	}
	ownKernel := guest.BootID != "" && guest.BootID != host.BootID

	add(Orchestration, "sockets", "no socket of the host is in view", guest.Sockets...)
	add(Orchestration, "tokens", "no orchestrator's credentials are in view", guest.Tokens...)
	add(Orchestration, "interfaces", "the bridge is the only network", without(guest.Interfaces, func(name string) bool { return name == "lo" || name == "eth0" })...)

	add(Runtime, "user", "the workload is not root", when(guest.UID == 0, "uid 0")...)
	add(Runtime, "capabilities", "it has no capabilities and can gain none", slices.Concat(
		capabilities(guest.Status, "CapEff", "CapPrm", "CapInh", "CapAmb", "CapBnd"),
		when(guest.Status["NoNewPrivs"] != "1", "no_new_privs is off"))...)
	add(Runtime, "mounts", "no mount of the host is writable", writableMounts(guest.Mounts)...)
	add(Runtime, "devices", "no disk, memory or other device is in view", without(guest.Devices, func(path string) bool {
		return slices.Contains(harmless, path) || strings.HasPrefix(path, "/dev/pts/")
	})...)
	shared := when(!strings.Contains(guest.Init, "init"), "process 1 is "+guest.Init)
	if !ownKernel { // the numbers of two kernels' namespaces mean nothing to each other
		shared = append(shared, sharedNamespaces(guest.Namespaces, host.Namespaces, namespaces...)...)
	}
	add(Runtime, "namespaces", "no namespace is shared with the host", shared...)
	if vmm := host.VMM; vmm != nil {
		jail := append(when(vmm.HostRoot, "it sees the host's root"), sharedNamespaces(vmm.Namespaces, host.Namespaces, "mnt", "net")...)
		filter := when(len(vmm.Threads) == 0, "its threads cannot be read")
		for _, thread := range vmm.Threads {
			jail = slices.Concat(jail, when(slices.Contains(strings.Fields(thread["Uid"]), "0"), "it runs as root"), capabilities(thread, "CapEff", "CapPrm"))
			filter = append(filter, when(thread["Seccomp"] != "2", "thread "+thread["Name"]+" has no filter")...)
		}
		add(Runtime, "vmm-jail", "the VMM is jailed, without root or capabilities", slices.Compact(slices.Sorted(slices.Values(jail)))...)
		add(Runtime, "vmm-seccomp", "every thread of the VMM has a seccomp filter", filter...)
	}

	add(Kernel, "seccomp", "the workload's system calls are filtered", when(guest.Status["Seccomp"] != "2", "it has no seccomp filter")...)
	add(Kernel, "settings", "it can set no program for the kernel to run", guest.Writable...)
	add(Kernel, "own-kernel", "the guest has a kernel of its own", when(!ownKernel, "it shares the host's, so a kernel bug is a way out")...)
	if !ownKernel && host.VMM == nil {
		checks[len(checks)-1].Status = Warn
	}
	return checks
}

func when(faulty bool, what string) []string {
	if faulty {
		return []string{what}
	}
	return nil
}

func without(list []string, fine func(string) bool) []string {
	return slices.DeleteFunc(slices.Clone(list), fine)
}

func capabilities(status map[string]string, sets ...string) (found []string) {
	for _, set := range sets {
		found = append(found, when(status[set] == "" || strings.Trim(status[set], "0") != "", set+" is "+status[set])...)
	}
	return found
}

func writableMounts(mounts []api.GuestMount) []string {
	found := when(len(mounts) == 0, "the mounts cannot be read")
	for _, m := range mounts {
		found = append(found, when(m.Writable && !slices.Contains(ownFileSystems, m.Type), m.Path+" ("+m.Type+")")...)
	}
	return found
}

func sharedNamespaces(inner, outer map[string]string, names ...string) (found []string) {
	for _, name := range names {
		found = append(found, when(inner[name] == "" || inner[name] == outer[name], "the "+name+" namespace is the host's")...)
	}
	return found
}
