package guestkernel

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/host/diskcache"
)

// metaPackages stand for the current kernel for VMs: of Debian 12's newer
// series, of Debian, and of Ubuntu.
var metaPackages = []string{"linux-image-6.12-cloud-amd64", "linux-image-cloud-amd64", "linux-image-virtual"}

var kernelPackage = regexp.MustCompile(`(?m)^\s*(?:Pre)?Depends: (linux-(?:image|modules|binary)\S+)$`)

// Fetch replaces the folder dir with the distribution's kernel for VMs, which
// apt downloads and checks. It is unpacked and not installed, so that the
// host's own boot stays as it is. The first meta-package that apt knows is used.
func Fetch(ctx context.Context, dir string, metas ...string) error {
	if _, err := exec.LookPath("apt-get"); err != nil {
		return errors.New("this host has no apt to fetch a guest kernel with")
	}
	if len(metas) == 0 {
		metas = metaPackages
	}
	work := dir + diskcache.Draft
	unlock, err := diskcache.Lock(ctx, work)
	if err != nil {
		return err
	}
	defer unlock()
	defer os.RemoveAll(work)
	debs, root := filepath.Join(work, "debs"), filepath.Join(work, "root")
	if err := errors.Join(os.RemoveAll(debs), os.RemoveAll(root), os.Mkdir(debs, 0o700)); err != nil {
		return err
	}

	// The lists may be missing, or name a package that has since been replaced.
	if download(ctx, debs, metas) != nil {
		if _, err := run(ctx, debs, "apt-get", "-q", "update"); err != nil {
			return err
		}
		if err := download(ctx, debs, metas); err != nil {
			return err
		}
	}
	files, err := os.ReadDir(debs)
	if err != nil {
		return err
	}
	for _, file := range files {
		if _, err := run(ctx, debs, "dpkg-deb", "--extract", file.Name(), root); err != nil {
			return err
		}
	}
	if _, err := os.Lstat(filepath.Join(root, "lib")); err != nil {
		_ = os.Symlink("usr/lib", filepath.Join(root, "lib")) // for depmod; Find looks in both
	}
	if _, err := Find(root); err != nil {
		return err
	}
	if err := errors.Join(diskcache.Sync(root), os.RemoveAll(dir)); err != nil {
		return err
	}
	return os.Rename(root, dir)
}

func download(ctx context.Context, dir string, metas []string) error {
	for _, meta := range metas {
		packages := needs(ctx, meta)
		if len(packages) == 0 {
			continue
		}
		// Some distributions keep the modules in a package that the image depends on.
		packages = append(packages, needs(ctx, packages...)...)
		// Some of Ubuntu's kernels have erofs in a further one, on which nothing of theirs depends.
		for _, name := range packages {
			if release, isModules := strings.CutPrefix(name, "linux-modules-"); isModules {
				if known, _ := run(ctx, "/", "apt-cache", "show", "linux-modules-extra-"+release); known != "" {
					packages = append(packages, "linux-modules-extra-"+release)
				}
			}
		}
		_, err := run(ctx, dir, slices.Concat([]string{"apt-get", "-q", "-o", "APT::Sandbox::User=root", "download"}, packages)...)
		return err
	}
	return fmt.Errorf("apt knows none of the kernels %s", strings.Join(metas, ", "))
}

func needs(ctx context.Context, packages ...string) (names []string) {
	out, _ := run(ctx, "/", append([]string{"apt-cache", "depends"}, packages...)...) // an unknown package needs nothing
	for _, m := range kernelPackage.FindAllStringSubmatch(out, -1) {
		names = append(names, m[1])
	}
	return names
}

func run(ctx context.Context, dir string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "LC_ALL=C")
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s: %w: %.500s", args[0], err, strings.TrimSpace(string(exit.Stderr)))
	}
	return string(out), err
}
