package main

import (
	"encoding/json"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

// maxVisited bounds the search for sockets and devices.
const maxVisited = 100_000

var (
	// kernelSettings each make the kernel run a program, or stop.
	kernelSettings = []string{
		"/proc/sys/kernel/core_pattern", "/proc/sys/kernel/modprobe", "/proc/sys/fs/binfmt_misc/register",
		"/proc/sysrq-trigger", "/sys/kernel/uevent_helper", "/sys/fs/cgroup/*/release_agent", "/sys/fs/cgroup/cgroup.procs",
	}
	orchestratorFiles = []string{
		"/run/secrets/*", "/var/run/secrets/*", "/etc/kubernetes/*", "/root/.kube/config", "/home/*/.kube/config",
		"/root/.docker/config.json", "/home/*/.docker/config.json",
	}
)

// look prints what this process can see of its confinement. It only reads.
func look([]string) error {
	read := func(path string) string {
		data, _ := os.ReadFile(path)
		return strings.TrimSpace(string(data))
	}
	first, _, _ := strings.Cut(read("/proc/1/cmdline"), "\x00")
	view := api.GuestView{
		UID: os.Getuid(), Status: map[string]string{}, Namespaces: map[string]string{},
		BootID: read("/proc/sys/kernel/random/boot_id"), Init: first, Tokens: globAll(orchestratorFiles),
	}
	for line := range strings.Lines(read("/proc/self/status")) {
		name, value, _ := strings.Cut(line, ":")
		view.Status[name] = strings.TrimSpace(value)
	}
	for _, path := range globAll([]string{"/proc/self/ns/*"}) {
		view.Namespaces[filepath.Base(path)], _ = os.Readlink(path)
	}
	for line := range strings.Lines(read("/proc/self/mounts")) {
		if f := strings.Fields(line); len(f) > 3 {
			view.Mounts = append(view.Mounts, api.GuestMount{Path: f[1], Type: f[2], Writable: strings.HasPrefix(f[3], "rw")})
		}
	}
	for _, path := range globAll(kernelSettings) {
		if unix.Access(path, unix.W_OK) == nil {
			view.Writable = append(view.Writable, path)
		}
	}
	interfaces, _ := net.Interfaces()
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 {
			view.Interfaces = append(view.Interfaces, i.Name)
		}
	}
	findSpecialFiles(&view)
	return json.NewEncoder(os.Stdout).Encode(view)
}

func globAll(patterns []string) (paths []string) {
	for _, pattern := range patterns {
		found, _ := filepath.Glob(pattern)
		paths = append(paths, found...)
	}
	return paths
}

func findSpecialFiles(view *api.GuestView) {
	visited := 0
	// The likely places come first, in case the search is cut short.
	likely := []string{"/dev", "/run", "/var/run", "/tmp"}
	skip := append([]string{"/proc", "/sys", "/usr", "/opt"}, likely...)
	for _, top := range append(likely, "/") {
		_ = filepath.WalkDir(top, func(path string, d fs.DirEntry, err error) error {
			switch visited++; {
			case visited > maxVisited:
				return fs.SkipAll
			case err != nil:
			case d.IsDir() && path != top && slices.Contains(skip, path):
				return fs.SkipDir
			case d.Type()&fs.ModeSocket != 0:
				view.Sockets = append(view.Sockets, path)
			case d.Type()&fs.ModeDevice != 0:
				view.Devices = append(view.Devices, path)
			}
			return nil
		})
	}
}
