package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

// A writable disk has the guest's files in dataDir. The rest of its top is process 1's.
const (
	dataDir = "data"
	metaDir = "meta"
	// diskKeeper owns the top. It is past the ids that a command can run as.
	diskKeeper = 1<<32 - 2
	diskBlock  = 4096

	ioctlFreeze, ioctlThaw, ioctlResize = 0xc0045877, 0xc0045878, 0x40086610 // FIFREEZE, FITHAW, EXT4_IOC_RESIZE_FS
)

// disk is a workspace or a volume.
type disk struct {
	// device names a microVM's drive. It is not read until the guest is configured,
	// since that of a booted snapshot was a blank.
	device string
	// mount is detached until the guest is configured.
	mount int
	// top is the disk's own root, and target where the guest sees its dataDir.
	top     *os.File
	target  string
	enlarge int64
}

// open mounts a microVM's drive where nothing can reach it yet.
func (d *disk) open() error {
	dev, err := detachedMount("devtmpfs")
	if err != nil {
		return err
	}
	defer dev.Close()
	config, err := unix.Fsopen("ext4", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(config)
	err = errors.Join(unix.FsconfigSetString(config, "source", filepath.Join(dev.Name(), d.device)),
		unix.FsconfigSetFlag(config, "noinit_itable"), unix.FsconfigSetString(config, "errors", "remount-ro"))
	if err == nil {
		err = unix.FsconfigCreate(config)
	}
	if err != nil {
		return fmt.Errorf("the file system of a workspace or a volume is corrupt: %w", err)
	}
	d.mount, err = unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOATIME)
	return err
}

// mountDisks puts each disk in its place, for the guest's user. No command has run yet.
func (g *guest) mountDisks(c *api.GuestConfig) error {
	if len(c.Disks.List) != len(g.disks) {
		return fmt.Errorf("the guest has %d writable disks, not %d", len(g.disks), len(c.Disks.List))
	}
	for i, d := range g.disks {
		d.target, d.enlarge = g.user.expand(c.Disks.List[i].Target), c.Disks.List[i].Enlarge
		if d.device == "" {
			continue
		}
		if err := d.open(); err != nil {
			return err
		}
	}
	// A disk within another comes after it.
	slices.SortFunc(g.disks, func(a, b *disk) int { return strings.Compare(a.target, b.target) })
	for i, d := range g.disks {
		if i > 0 && g.disks[i-1].target == d.target {
			return fmt.Errorf("two disks go to %s", d.target)
		}
		if err := g.mountDisk(d, c.Disks); err != nil {
			return fmt.Errorf("mount %s: %w", d.target, err)
		}
	}
	return g.noteNSS()
}

// expand replaces a leading ~ by the user's home.
func (a account) expand(path string) string {
	if rest, ok := strings.CutPrefix(path, "~"); ok {
		return filepath.Join(a.Home, rest)
	}
	return filepath.Clean(path)
}

func (d *disk) isWorkspace() bool { return d.target == api.WorkspaceDir }

func (g *guest) mountDisk(d *disk, c api.GuestDisks) (err error) {
	defer unix.Close(d.mount)
	// A volume passes through here too: only an attached mount can be bound from.
	at := api.WorkspaceDisk
	if !d.isWorkspace() {
		at = api.WorkspaceDisk + "-volume"
		defer func() { err = cmp.Or(err, unix.Unmount(at, unix.MNT_DETACH), os.Remove(at)) }()
	}
	if at, err = mountPoint("/", at, true); err != nil {
		return err
	}
	if err := unix.MoveMount(d.mount, "", unix.AT_FDCWD, at, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return err
	}
	if d.top, err = os.Open(at); err != nil {
		return err
	}
	if blocks := uint64(d.enlarge / diskBlock); blocks > 0 {
		if err := ioctl(int(d.top.Fd()), ioctlResize, unsafe.Pointer(&blocks)); err != nil {
			return fmt.Errorf("enlarge the file system, which takes CAP_SYS_RESOURCE: %w", err)
		}
	}
	target, err := g.diskPoint(d.target)
	if err != nil {
		return err
	}
	if err := d.prepare(target); err != nil {
		return err
	}
	if c.AsOwner {
		g.user, err = findAccount(readOwner(at).String())
	} else {
		err = changeOwner(at, owner{g.user.UID, g.user.GID})
	}
	if err != nil {
		return err
	}
	return bindUnder(filepath.Join(at, dataDir), target, d.target, c.Mounts)
}

// diskPoint makes the folder that a disk covers. The way there may pass links
// that an earlier guest left on another disk.
func (g *guest) diskPoint(target string) (string, error) {
	path, err := resolveIn("/", target)
	if err != nil {
		return "", err
	}
	if top, _, _ := strings.Cut(path[1:], "/"); path == "/etc" || slices.Contains([]string{"", "proc", "sys", "dev", api.WorkspaceDisk[1:]}, top) {
		return "", fmt.Errorf("the sandbox needs %s for itself", path)
	}
	return path, makeDir(path, g.user)
}

// writeNote keeps a short text as a link's target, which takes no block, and so works on a full disk.
func writeNote(path, text string) error {
	_ = os.RemoveAll(path + ".new")
	if err := os.Symlink(text, path+".new"); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// prepare lays out a new disk, and takes the last sandbox's certificate off a volume.
func (d *disk) prepare(target string) error {
	top := d.top.Name()
	data := filepath.Join(top, dataDir)
	info, err := os.Lstat(data)
	switch {
	case err == nil && !info.IsDir():
		return errors.New("the disk's files are no longer in a folder")
	case err == nil:
		return removeNSS(top)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	draft := data + ".new"
	if err := errors.Join(d.top.Chown(diskKeeper, diskKeeper), os.RemoveAll(draft), os.Mkdir(draft, 0o755)); err != nil {
		return err
	}
	if d.isWorkspace() {
		err = os.MkdirAll(filepath.Join(top, metaDir), 0o700)
	} else if err = cmp.Or(copyTree(target, draft), unix.Syncfs(int(d.top.Fd()))); err != nil {
		err = fmt.Errorf("fill the volume with what the image has there: %w", err)
	}
	if err != nil {
		return err
	}
	return os.Rename(draft, data)
}

// bindUnder mounts source at target, below the read-only mounts that lie within it.
func bindUnder(source, target, named string, mounts []string) error {
	type lifted struct {
		fd   int
		path string
		dir  bool
	}
	var within []lifted
	for _, path := range slices.Sorted(slices.Values(mounts)) {
		if path == named {
			return errors.New("a mount has the same target")
		}
		info, err := os.Stat(path)
		if err != nil || !strings.HasPrefix(path, named+"/") {
			continue
		}
		fd, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		defer unix.Close(fd)
		within = append(within, lifted{fd, strings.TrimPrefix(path, named), info.IsDir()})
	}
	if err := unix.Mount(source, target, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	for _, m := range within {
		point, err := mountPoint(target, m.path, m.dir)
		if err == nil {
			err = unix.MoveMount(m.fd, "", unix.AT_FDCWD, point, unix.MOVE_MOUNT_F_EMPTY_PATH)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", named+m.path, err)
		}
	}
	return nil
}

// onDisks carries out GuestFlush, GuestFreeze or GuestThaw.
func (g *guest) onDisks(op api.GuestOp) (result error) {
	g.mu.Lock() // so that a thaw cannot overtake a slow freeze
	defer g.mu.Unlock()
	if g.config == nil {
		return errNotConfigured
	}
	for _, d := range g.disks {
		var err error
		fd := int(d.top.Fd())
		if op != api.GuestThaw {
			err = unix.Syncfs(fd) // unlike a freeze, it reports a write that has failed
		}
		if request, ok := map[api.GuestOp]uintptr{api.GuestFreeze: ioctlFreeze, api.GuestThaw: ioctlThaw}[op]; ok && g.ownKernel {
			// These two errors say that it is frozen or thawed already.
			if failed := ioctl(fd, request, nil); failed != unix.EBUSY && failed != unix.EINVAL {
				err = cmp.Or(err, failed)
			}
		}
		if err != nil {
			result = errors.Join(result, fmt.Errorf("%s: %w", d.target, err))
		}
	}
	return result
}
