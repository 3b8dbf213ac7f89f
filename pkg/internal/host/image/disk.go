package image

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/diskcache"
)

// KeepOwners is the owner that leaves a disk's files with their own.
const KeepOwners = -1

// CheckTools says whether this host can make disks.
func CheckTools() error {
	_, err := findMkfs()
	return err
}

func findMkfs() (string, error) {
	path, err := diskcache.Tool("mkfs.erofs")
	return path, hint.With(err, "it makes a microVM's disks: apt install erofs-utils")
}

// writeDisk makes an erofs file of a folder. It is not compressed, so that any
// kernel reads it, and a guest spends no time on unpacking.
func writeDisk(ctx context.Context, disk, folder string, owner int, without ...string) error {
	mkfs, err := findMkfs()
	if err != nil {
		return err
	}
	args := []string{"--quiet", "-x-1"}
	if owner != KeepOwners {
		args = append(args, fmt.Sprint("--force-uid=", owner), fmt.Sprint("--force-gid=", owner))
	}
	for _, name := range without {
		args = append(args, "--exclude-path="+name)
	}
	out, err := exec.CommandContext(ctx, mkfs, append(args, disk, folder)...).CombinedOutput()
	if err != nil {
		return errors.Join(context.Cause(ctx), fmt.Errorf("cannot write the disk %s: mkfs.erofs: %w: %.500s", disk, err, strings.TrimSpace(string(out))))
	}
	if err := CheckDisk(disk); err != nil {
		return fmt.Errorf("%w; is its file system full?", err)
	}
	return os.Chmod(disk, 0o444)
}

// CheckDisk reports a file that is not a whole erofs file system.
func CheckDisk(disk string) error {
	f, err := os.Open(disk)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	var super [40]byte
	if _, err := f.ReadAt(super[:], 1024); err != nil || binary.LittleEndian.Uint32(super[:]) != 0xe0f5e1e2 {
		return fmt.Errorf("the disk %s is corrupt: it is no erofs file system", disk)
	}
	blockBits, blocks := super[12], binary.LittleEndian.Uint32(super[36:])
	if blockBits > 16 || int64(blocks)<<blockBits > info.Size() {
		return fmt.Errorf("the disk %s is corrupt: it is cut short", disk)
	}
	return nil
}

// Disk returns a disk that holds what the folder or file at source holds now.
// A file is named api.MountedFile on it. The private folders are left out, as
// is Weir's cache. The disk is made again only when something in source has
// changed, and takes the place of the older one.
func Disk(ctx context.Context, source string, owner int, private ...string) (string, error) {
	source, err := filepath.EvalSymlinks(source)
	if err != nil {
		return "", err
	}
	dir := filepath.Join(diskcache.Dir(), "disks")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	var without []string
	for _, folder := range append(slices.Clip(private), diskcache.Dir()) {
		if folder, err = filepath.EvalSymlinks(folder); err != nil {
			continue
		}
		if _, ok := within(source, folder); ok {
			return "", fmt.Errorf("%s is private to Weir", folder)
		}
		if name, ok := within(folder, source); ok {
			without = append(without, name)
		}
	}
	stamp, err := stampAll(ctx, source, without...)
	if err != nil {
		return "", err
	}
	family := filepath.Join(dir, diskcache.Key(source, fmt.Sprint(owner))+"-")
	disk := family + diskcache.Key(append(without, stamp)...)
	return disk, diskcache.Fill(ctx, disk, func(draft string) error {
		diskcache.Retire(family)
		if info, err := os.Stat(source); err != nil || info.IsDir() {
			return errors.Join(err, writeDisk(ctx, draft, source, owner, without...))
		}
		return writeDiskOf(ctx, draft, owner, func(c *copier) error { return c.copy(source, api.MountedFile) })
	})
}

// within returns the name that path has in folder, if it lies there.
func within(path, folder string) (string, bool) {
	name, err := filepath.Rel(folder, path)
	return name, err == nil && filepath.IsLocal(name)
}

// writeDiskOf makes a disk of what fill copies.
func writeDiskOf(ctx context.Context, draft string, owner int, fill func(*copier) error) error {
	staged := draft + diskcache.Draft
	defer func() { _ = os.RemoveAll(staged) }()
	if err := stage(staged, fill); err != nil {
		return err
	}
	return writeDisk(ctx, draft, staged, owner)
}

func stage(dir string, fill func(*copier) error) error {
	t, err := newTree(dir)
	if err != nil {
		return err
	}
	defer t.close()
	return fill(newCopier(t))
}

// stampAll returns a text that changes when anything in source does.
func stampAll(ctx context.Context, source string, without ...string) (string, error) {
	sum := sha256.New()
	var entries, size int64
	err := filepath.WalkDir(source, func(path string, entry fs.DirEntry, err error) error {
		if err = errors.Join(err, context.Cause(ctx)); err != nil {
			return err
		}
		if name, _ := within(path, source); entry.IsDir() && slices.Contains(without, name) {
			return fs.SkipDir
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if entries, size = entries+1, size+info.Size(); entries > MaxEntries || size > MaxBytes {
			return fmt.Errorf("%s has more than %d entries or %d GiB", source, MaxEntries, MaxBytes>>30)
		}
		stat := info.Sys().(*syscall.Stat_t)
		_, err = fmt.Fprintln(sum, path, stat.Ino, stat.Size, stat.Mtim, stat.Ctim)
		return err
	})
	return string(sum.Sum(nil)), err
}
