package namespace

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/host/driver"
)

// kernelFileSystems are no files, and are left out where they lie within a mount.
var kernelFileSystems = strings.Fields(`proc sysfs devtmpfs devpts cgroup cgroup2 bpf nsfs mqueue debugfs tracefs
	securityfs configfs pstore autofs binfmt_misc fusectl hugetlbfs efivarfs rpc_pipefs selinuxfs`)

// layers gathers the detached mounts from which weir-init builds a root.
type layers struct {
	plan  *api.GuestRoot
	files *handover
	// mounts holds the host's mount points, and the type of each.
	mounts  map[string]string
	private []string
}

func openRoot(spec driver.Spec, plan *api.GuestRoot, files *handover) error {
	table, err := os.ReadFile("/proc/thread-self/mountinfo")
	if err != nil {
		return err
	}
	l := &layers{plan: plan, files: files, mounts: parseMounts(string(table))}
	for _, path := range append([]string{spec.Dir}, spec.Private...) {
		if path, err = filepath.Abs(path); err == nil {
			path, err = filepath.EvalSymlinks(path)
		}
		if err == nil {
			l.private = append(l.private, path)
		}
	}
	if err := l.addImage(spec.Image); err != nil {
		return fmt.Errorf("image %s: %w", cmp.Or(spec.Image.Ref, driver.HostImage), err)
	}
	// A mount within another comes after it.
	for _, m := range slices.SortedFunc(slices.Values(spec.Mounts), func(a, b driver.Mount) int {
		return strings.Compare(filepath.Clean(a.Target), filepath.Clean(b.Target))
	}) {
		if err := l.addTree(m.Source, m.Target, false); err != nil {
			return fmt.Errorf("mount %s:%s: %w", m.Source, m.Target, err)
		}
	}
	return nil
}

func (l *layers) addImage(image driver.Image) error {
	if image.Dir != "" {
		return l.addTree(image.Dir, "/", true)
	}
	if disk := cmp.Or(image.Disk, image.Packages); disk != "" {
		mount, err := mountDisk(disk)
		if err != nil {
			return err
		}
		l.plan.Layers = append(l.plan.Layers, api.GuestLayer{Mount: l.files.add(mount), Target: "/", Dir: true, Image: true})
		if image.Disk != "" {
			return nil
		}
	}
	l.plan.Links = map[string]string{}
	private := l.private
	defer func() { l.private = private }() // a mount may well show what the image hides
	for _, pattern := range driver.HostHidden() {
		found, _ := filepath.Glob(pattern)
		l.private = slices.Concat(l.private, found)
	}
	for _, path := range driver.HostPaths() {
		if link, err := os.Readlink(path); err == nil && filepath.Dir(path) == "/" && within("/usr", filepath.Join("/", link)) {
			l.plan.Links[path] = link
		} else if _, err := os.Stat(path); err != nil {
			continue // a link to nothing
		} else if err := l.addTree(path, path, true); err != nil {
			return err
		}
	}
	return nil
}

// addTree adds source and what is mounted within it.
func (l *layers) addTree(source, target string, image bool) error {
	source, err := filepath.EvalSymlinks(source)
	if err != nil {
		return err
	}
	var hidden []string
	for _, path := range l.private {
		if within(source, path) {
			hidden = append(hidden, filepath.Join(target, strings.TrimPrefix(path, source)))
		}
	}
	var owner *os.File
	if !image {
		if owner, err = ownerAsGuest(source); err != nil {
			return err
		}
		defer owner.Close()
	}
	paths := []string{source}
	for path := range l.mounts {
		if path != source && within(source, path) {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	var omitted []string
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil && path == source {
			return err
		}
		if path != source && (err != nil || !info.IsDir() && !info.Mode().IsRegular() || slices.Contains(kernelFileSystems, l.mounts[path]) ||
			slices.ContainsFunc(omitted, func(dir string) bool { return within(dir, path) })) {
			omitted = append(omitted, path)
			continue
		}
		mount, err := cloneMount(path, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV, owner)
		if err != nil {
			return err
		}
		l.plan.Layers = append(l.plan.Layers, api.GuestLayer{
			Mount: l.files.add(mount), Target: filepath.Join(target, strings.TrimPrefix(path, source)), Dir: info.IsDir(), Image: image,
		})
	}
	l.plan.Layers[len(l.plan.Layers)-1].Hidden = hidden
	return nil
}

func within(dir, path string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}

// cloneMount returns a detached, read-only mount of path. Where the file system
// can, it shows owners as the user namespace owners maps them.
func cloneMount(path string, attributes uint64, owners *os.File) (*os.File, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	attr := &unix.MountAttr{Attr_set: attributes | unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_PRIVATE}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, attr); err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("make %s read-only: %w", path, err)
	}
	if owners != nil {
		_ = unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(owners.Fd())})
	}
	return os.NewFile(uintptr(fd), path), nil
}

var octalEscape = regexp.MustCompile(`\\[0-3][0-7][0-7]`)

// parseMounts reads mount points and their types from a mountinfo file.
func parseMounts(table string) map[string]string {
	mounts := map[string]string{}
	for line := range strings.Lines(table) {
		before, after, _ := strings.Cut(line, " - ")
		kind, _, _ := strings.Cut(after, " ")
		if fields := strings.Split(before, " "); len(fields) > 4 {
			mounts[octalEscape.ReplaceAllStringFunc(fields[4], func(escape string) string {
				b, _ := strconv.ParseUint(escape[1:], 8, 8)
				return string([]byte{byte(b)})
			})] = kind
		}
	}
	return mounts
}
