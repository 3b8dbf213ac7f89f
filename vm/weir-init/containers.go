package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Docker has no setting that gives every container a mount or a variable. So
// engines are pointed at weir-init as their OCI runtime, which adds Weir's CA
// to a container's description and then becomes the real runtime.

const (
	containerTrust = sudoDir + "/trust"
	// trustInContainer is on a container's tmpfs, so that no built image has a
	// trace of it. A mount over the system's bundle would break its updates.
	trustInContainer = "/dev/weir"
)

var (
	runtimes = []string{"crun", "runc"}
	engines  = []string{"podman", "buildah", "dockerd", "containerd"}

	errNoContainers = errors.New("containers cannot run under Weir's namespace driver: this sandbox shares the host's kernel, " +
		"so even root may not mount or make namespaces. Start it with --driver firecracker --sudo")
)

// prepareContainers sets a microVM up for an engine that may be installed later.
func prepareContainers(user account) error {
	files := map[string]string{
		"/etc/containers/containers.conf.d/weir.conf": fmt.Sprintf(
			"[engine.runtimes]\ncrun = [%q]\nrunc = [%q]\n", sudoBin+"/crun", sudoBin+"/runc"),
		"/etc/docker/daemon.json": fmt.Sprintf(
			`{"group": "%d", "default-runtime": "weir", "runtimes": {"weir": {"path": %q}}}`+"\n", user.GID, sudoBin+"/runc"),
		containerTrust + "/apt.conf": fmt.Sprintf("Acquire::https::CAInfo %q;\n", inContainer(bundlePath)),
		containerTrust + "/wgetrc":   fmt.Sprintf("ca_certificate = %s\n", inContainer(bundlePath)),
	}
	for _, path := range []string{bundlePath, caPath, debianKeystore} {
		data, _ := readFile(path) // a guest with no network has no CA
		files[filepath.Join(containerTrust, filepath.Base(path))] = string(data)
	}
	var errs []error
	for path, text := range files {
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, replace(path, []byte(text)))
		}
	}
	// The ids of an engine that runs without root.
	for _, path := range []string{"/etc/subuid", "/etc/subgid"} {
		if text, _ := readFile(path); !strings.Contains("\n"+string(text), "\n"+user.Name+":") {
			errs = append(errs, replace(path, fmt.Appendf(nil, "%s:1000000:65536\n%s", user.Name, text)))
		}
	}
	return errors.Join(append(errs, mountStorage(user), unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""))...)
}

// mountStorage puts the engines' folders on the scratch disk itself, since an
// overlay cannot be written through another.
func mountStorage(user account) error {
	const disk = sudoDir + "/scratch"
	if err := mountAt(disk, diskDevice(1), "ext4", unix.MS_NOATIME, ""); err != nil {
		return err
	}
	var errs []error
	for dir, owner := range map[string]account{
		"/var/lib/containers": {}, "/var/lib/docker": {}, "/var/lib/containerd": {},
		user.Home + "/.local/share/containers": user,
	} {
		var under unix.Statfs_t
		if makeDir(dir, owner) != nil || unix.Statfs(dir, &under) != nil || under.Type != unix.OVERLAYFS_SUPER_MAGIC {
			continue // a volume or a mount is there
		}
		source := filepath.Join(disk, "containers", dir)
		errs = append(errs, makeDir(source, owner), unix.Mount(source, dir, "", unix.MS_BIND, ""))
	}
	return errors.Join(append(errs, unix.Unmount(disk, 0), os.Remove(disk))...)
}

func inContainer(path string) string { return filepath.Join(trustInContainer, filepath.Base(path)) }

// runContainer takes the arguments of runc, which are crun's too.
func runContainer(name string, args []string) error {
	var err error
	if process := option(args, "--process"); process != "" {
		err = editJSON(process, trustProcess)
	} else if slices.Contains(args, "create") || slices.Contains(args, "run") {
		err = editJSON(filepath.Join(option(args, "--bundle", "-b"), "config.json"), trustContainer)
	}
	// A missing file is for the runtime to report.
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("give the container Weir's certificate: %w", err)
	}
	// Podman takes the first runtime that exists, and here both seem to.
	for _, name := range append([]string{name}, runtimes...) {
		for _, dir := range filepath.SplitList(defaultPath) {
			if path := filepath.Join(dir, name); unix.Access(path, unix.X_OK) == nil {
				return syscall.Exec(path, append([]string{path}, args...), callerEnv())
			}
		}
	}
	return errors.New("neither crun nor runc is installed")
}

// option returns the value of a command line's option, or nothing.
func option(args []string, names ...string) string {
	for i, arg := range args {
		switch name, value, joined := strings.Cut(arg, "="); {
		case !slices.Contains(names, name):
		case joined:
			return value
		case i+1 < len(args):
			return args[i+1]
		}
	}
	return ""
}

// object is a JSON object whose numbers keep all their digits.
type object = map[string]any

func editJSON(path string, edit func(object)) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	document, in := object{}, json.NewDecoder(f)
	in.UseNumber()
	if err := in.Decode(&document); err != nil || document == nil {
		return fmt.Errorf("%s holds no JSON object", path)
	}
	edit(document)
	data, err := json.Marshal(document)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

func trustContainer(config object) {
	mounts, _ := config["mounts"].([]any)
	mounts = slices.DeleteFunc(mounts, func(m any) bool {
		mount, _ := m.(object)
		return mount["destination"] == trustInContainer
	})
	config["mounts"] = append(mounts, object{
		"destination": trustInContainer, "source": containerTrust, "type": "bind", "options": []string{"rbind", "ro", "nosuid", "nodev"},
	})
	if process, ok := config["process"].(object); ok {
		trustProcess(process)
	}
}

// trustProcess overrides the image's own variables for roots, which would name a bundle without Weir's.
func trustProcess(process object) {
	env := []string{"APT_CONFIG=" + inContainer("apt.conf"), "SYSTEM_WGETRC=" + inContainer("wgetrc")}
	pairs, _ := process["env"].([]any)
	for _, pair := range pairs {
		env = append(env, fmt.Sprint(pair))
	}
	for _, pair := range trustEnv() {
		name, path, _ := strings.Cut(pair, "=")
		env = append(env, name+"="+inContainer(path))
	}
	const java = "JAVA_TOOL_OPTIONS="
	options := java
	if i := slices.IndexFunc(env, func(pair string) bool { return strings.HasPrefix(pair, java) }); i >= 0 {
		options = env[i] + " "
	}
	if store := "-Djavax.net.ssl.trustStore="; !strings.Contains(options, store) {
		env = append(env, options+store+inContainer(debianKeystore))
	}
	process["env"] = lastWins(env)
}
