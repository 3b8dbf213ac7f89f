package image

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/diskcache"
	"github.com/weirproject/weir/pkg/internal/host/driver"
)

// Base names the image that is made of the host's everyday tools. A microVM
// needs its root on a disk, and all of a host's programs make a large one.
const Base = "base"

// BasePackages are in the image Base if the host has them installed, with the
// essential packages and all that they depend on.
var BasePackages = []string{
	"apt", "bash", "bind9-dnsutils", "ca-certificates", "curl", "git", "iproute2", "jq", "less", "mawk", "netbase",
	"openssh-client", "openssl", "passwd", "procps", "python3", "unzip", "wget", "xz-utils",
}

const dpkgDir = "/var/lib/dpkg"

// programFolders hold no data of the host's. leftOut is what no program needs.
var (
	programFolders = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"}
	leftOut        = []string{"/usr/share/doc", "/usr/share/info", "/usr/share/locale", "/usr/share/man"}
)

// Default names the image of a microVM that is given none.
func Default() string {
	if _, err := os.Stat(filepath.Join(dpkgDir, "status")); err != nil {
		return driver.HostImage
	}
	return Base
}

// BaseDisk returns the disk of the image Base, which is made again after the
// host's packages have changed.
func BaseDisk(ctx context.Context) (string, error) {
	status, err := os.Stat(filepath.Join(dpkgDir, "status"))
	if err != nil {
		return "", hint.With(fmt.Errorf("the image %q is made from Debian packages, and this host has none: %w", Base, err),
			"use --image host, or `weir image pull` one")
	}
	family := filepath.Join(diskcache.Dir(), "disks", Base+"-")
	disk := family + diskcache.Key(fmt.Sprint(status.Size(), status.ModTime().Unix(), BasePackages, fixedFiles))
	return disk, diskcache.Fill(ctx, disk, func(draft string) error {
		diskcache.Retire(family)
		return writeDiskOf(ctx, draft, KeepOwners, func(c *copier) error {
			packages, err := c.copyPackages(ctx, BasePackages)
			if err != nil {
				return err
			}
			return c.copyDatabase(ctx, packages)
		})
	})
}

// HostDisks returns the image of all the host's programs and libraries: a root,
// and by path, the disks that are to be mounted in it.
func HostDisks(ctx context.Context, private []string) (root string, mounts map[string]string, err error) {
	private = slices.Concat(private, hostHidden())
	mounts = map[string]string{}
	var small []string
	for _, path := range driver.HostPaths() {
		if info, err := os.Lstat(path); err != nil || !info.IsDir() || path != "/usr" && path != "/opt" {
			small = append(small, path)
		} else if mounts[path], err = Disk(ctx, path, KeepOwners, private...); err != nil {
			return "", nil, err
		}
	}
	root = filepath.Join(diskcache.Dir(), "disks", "host-"+diskcache.Key(fmt.Sprint(mounts)))
	return root, mounts, diskcache.Fill(ctx, root, func(draft string) error {
		return writeDiskOf(ctx, draft, KeepOwners, func(c *copier) error { return c.copyExisting(ctx, small) })
	})
}

func hostHidden() (folders []string) {
	for _, pattern := range driver.HostHidden() {
		found, _ := filepath.Glob(pattern)
		folders = append(folders, found...)
	}
	return folders
}

// CopyPackages makes a root in the new folder dir, out of the host's essential
// packages, those named, and all that they depend on.
func CopyPackages(ctx context.Context, dir string, names []string) error {
	return stage(dir, func(c *copier) error {
		_, err := c.copyPackages(ctx, names)
		return err
	})
}

// copyPackages returns the packages whose programs it has copied.
func (c *copier) copyPackages(ctx context.Context, names []string) ([]*debPackage, error) {
	installed, err := installedPackages()
	if err != nil {
		return nil, err
	}
	packages, files := closure(installed, names), slices.Clone(programFolders)
	for _, p := range packages {
		files = append(files, p.files()...)
	}
	return packages, c.copyPrograms(ctx, files)
}

func (c *copier) copyPrograms(ctx context.Context, files []string) error {
	for _, file := range files {
		if !under(file, programFolders) || under(file, leftOut) {
			continue
		}
		if err := errors.Join(context.Cause(ctx), c.copyInstalled(file)); err != nil {
			return err
		}
	}
	settings := slices.DeleteFunc(driver.HostPaths(), func(path string) bool { return !strings.HasPrefix(path, "/etc/") })
	if err := c.copyExisting(ctx, settings); err != nil {
		return err
	}
	return c.copyAlternatives()
}

// copyInstalled copies a file to where it really is, which is not where its
// package says when /bin and /lib are links into /usr.
func (c *copier) copyInstalled(file string) error {
	dir, err := filepath.EvalSymlinks(filepath.Dir(file))
	if file = filepath.Join(dir, filepath.Base(file)); err == nil && under(file, programFolders) {
		err = c.copy(file, file)
	}
	// Python would otherwise compile its library again in every guest.
	if stem, ok := strings.CutSuffix(filepath.Base(file), ".py"); ok && err == nil {
		compiled, _ := filepath.Glob(filepath.Join(dir, "__pycache__", stem+".*.pyc"))
		for _, file := range compiled {
			err = errors.Join(err, c.copy(file, file))
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil // the host's owner has removed it
	}
	return err
}

// copyAlternatives adds the names, such as awk, that no package lists.
func (c *copier) copyAlternatives() error {
	links, _ := filepath.Glob("/usr/*bin/*")
	for _, link := range links {
		if to, _ := os.Readlink(link); !strings.HasPrefix(to, "/etc/alternatives/") {
			continue
		}
		program, err := filepath.EvalSymlinks(link)
		if err != nil {
			continue
		}
		if _, err := os.Lstat(fdPath(c.tree.root) + program); err == nil {
			if err := c.copy(link, link); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *copier) copyExisting(ctx context.Context, paths []string) error {
	for _, path := range paths {
		if err := c.copyAll(ctx, path, path, func() {}); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, folder := range hostHidden() {
		if dir, err := c.tree.open(filepath.Dir(folder)); err == nil {
			err = os.RemoveAll(fdPath(dir) + "/" + filepath.Base(folder))
			if err = errors.Join(err, unix.Close(dir)); err != nil {
				return err
			}
		}
	}
	return nil
}

func under(file string, folders []string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return file == folder || strings.HasPrefix(file, folder+"/") })
}

// debPackage is an installed package.
type debPackage struct {
	name, arch string
	essential  bool
	provides   []string
	// needs holds, for each dependency, the packages that would satisfy it.
	needs [][]string
	// paragraph is its entry in dpkg's status file.
	paragraph string
	// settings has the MD5 with which each of its configuration files was shipped.
	settings map[string]string
}

func installedPackages() ([]*debPackage, error) {
	status, err := os.ReadFile(filepath.Join(dpkgDir, "status"))
	return parseStatus(string(status)), err
}

// infoFile is the path of one of dpkg's files on the package.
func (p *debPackage) infoFile(suffix string) string {
	path := filepath.Join(dpkgDir, "info", p.name+":"+p.arch+"."+suffix)
	if _, err := os.Lstat(path); err == nil {
		return path
	}
	return filepath.Join(dpkgDir, "info", p.name+"."+suffix)
}

func (p *debPackage) files() []string {
	list, _ := os.ReadFile(p.infoFile("list")) // none: it has no files
	return strings.Split(string(list), "\n")
}

func parseStatus(status string) (installed []*debPackage) {
	for paragraph := range strings.SplitSeq(status, "\n\n") {
		p, isInstalled := &debPackage{paragraph: paragraph, settings: map[string]string{}}, false
		for line := range strings.SplitSeq(paragraph, "\n") {
			if words := strings.Fields(line); strings.HasPrefix(line, " /") && len(words) == 2 {
				p.settings[words[0]] = words[1]
			}
			switch field, value, _ := strings.Cut(line, ": "); field {
			case "Package":
				p.name = value
			case "Architecture":
				p.arch = value
			case "Status":
				isInstalled = strings.HasSuffix(value, " installed") || strings.Contains(value, " triggers-")
			case "Essential":
				p.essential = value == "yes"
			case "Provides":
				p.provides = packageNames(value, ",")
			case "Depends", "Pre-Depends":
				for need := range strings.SplitSeq(value, ",") {
					p.needs = append(p.needs, packageNames(need, "|"))
				}
			}
		}
		if isInstalled {
			installed = append(installed, p)
		}
	}
	return installed
}

// packageNames reads a list such as "a (>= 1) | b:any".
func packageNames(list, separator string) (names []string) {
	for item := range strings.SplitSeq(list, separator) {
		if words := strings.FieldsFunc(item, func(r rune) bool { return strings.ContainsRune(" :(", r) }); len(words) > 0 {
			names = append(names, words[0])
		}
	}
	return names
}

// closure returns the essential packages and the named ones, with all they need.
func closure(installed []*debPackage, names []string) (chosen []*debPackage) {
	byName := map[string][]*debPackage{}
	for _, p := range installed {
		byName[p.name] = append(byName[p.name], p)
	}
	for _, p := range installed {
		for _, name := range p.provides {
			if byName[name] == nil {
				byName[name] = []*debPackage{p}
			}
		}
		if p.essential {
			names = append(slices.Clip(names), p.name)
		}
	}

	var add func(name string) bool
	add = func(name string) bool {
		for _, p := range byName[name] {
			if !slices.Contains(chosen, p) {
				chosen = append(chosen, p)
				for _, choices := range p.needs {
					_ = slices.ContainsFunc(choices, add) // stops at the first that is installed
				}
			}
		}
		return byName[name] != nil
	}
	for _, name := range names {
		add(name)
	}
	return chosen
}
