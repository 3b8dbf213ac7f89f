package test

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// hostLinks lists the links of the namespace that Weir runs in.
func hostLinks(l *lab.Lab) (names []string) {
	l.T.Helper()
	err := l.Host.Do(func() error {
		links, err := netlink.LinkList()
		for _, link := range links {
			names = append(names, link.Attrs().Name)
		}
		return err
	})
	if err != nil {
		l.T.Fatal(err)
	}
	return names
}

// machineIDs lists the sandboxes that have a machine's folder, of a daemon or of a run.
func machineIDs(l *lab.Lab) (ids []string) {
	for _, pattern := range []string{"state/machines/*/*", "state/runs/*/machines/*/*"} {
		dirs, _ := filepath.Glob(l.Path(pattern))
		for _, dir := range dirs {
			ids = append(ids, filepath.Base(dir))
		}
	}
	return ids
}

// traces lists what the host holds of the lab's sandboxes: folders, mounts
// (and so pinned namespaces, with their links), and the control groups and
// processes of those ids and of every id in the flow log.
func traces(l *lab.Lab, ids ...string) (found []string) {
	for _, ev := range l.Flows(api.Event{Action: "create"}) {
		ids = append(ids, ev.Sandbox)
	}
	ours := func(text string) bool {
		return slices.ContainsFunc(ids, func(id string) bool { return strings.Contains(text, id) })
	}
	for _, pattern := range []string{"state/machines/*/*", "state/runs/*", "state/asleep/*", "state/snapshots/*"} {
		dirs, _ := filepath.Glob(l.Path(pattern))
		found = append(found, dirs...)
	}
	mounts, _ := os.ReadFile("/proc/self/mounts")
	for mount := range strings.Lines(string(mounts)) {
		if strings.Contains(mount, l.Dir+"/") {
			found = append(found, "mount "+mount)
		}
	}
	// Other tests' groups come and go during the walk, so errors mean nothing.
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, e fs.DirEntry, err error) error {
		if err == nil && e.IsDir() && ours(e.Name()) {
			found = append(found, path)
		}
		return nil
	})
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range processes {
		groups, _ := os.ReadFile(dir + "/cgroup")
		status, _ := os.ReadFile(dir + "/status")
		if ours(string(groups)) && !strings.Contains(string(status), "State:\tZ") {
			found = append(found, "process "+dir)
		}
	}
	return found
}

func nothingLeft(l *lab.Lab, ids ...string) {
	l.T.Helper()
	if found := traces(l, ids...); len(found) > 0 {
		l.T.Fatalf("left behind:\n%s", strings.Join(found, "\n"))
	}
}

func weirJSON[T any](l *lab.Lab, args ...string) (v T) {
	l.T.Helper()
	out := l.Weir(append(args, "--json")...).OK()
	if err := json.Unmarshal([]byte(out), &v); err != nil {
		l.T.Fatalf("weir %v: %v: %s", args, err, out)
	}
	return v
}

func listed(l *lab.Lab) (ids []string) {
	l.T.Helper()
	for _, box := range weirJSON[[]api.Sandbox](l, "ls") {
		ids = append(ids, box.ID)
	}
	return ids
}
