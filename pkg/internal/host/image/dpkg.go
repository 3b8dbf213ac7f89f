package image

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/md5"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/internal/host/diskcache"
)

// An image that is made of the host's packages gets a dpkg database of them, so
// that apt can add more. It has nothing that the host's operator wrote: only
// settings that are as their package shipped them, and the distribution's archive.

// HostPackagesDisk returns a root with the database of all the host's packages,
// over which the host's programs are to be laid. Without dpkg, there is none.
func HostPackagesDisk(ctx context.Context) (string, error) {
	status, err := os.Stat(filepath.Join(dpkgDir, "status"))
	if err != nil {
		return "", nil
	}
	family := filepath.Join(diskcache.Dir(), "disks", "packages-")
	disk := family + diskcache.Key(fmt.Sprint(status.Size(), status.ModTime().Unix(), fixedFiles))
	return disk, diskcache.Fill(ctx, disk, func(draft string) error {
		diskcache.Retire(family)
		return writeDiskOf(ctx, draft, KeepOwners, func(c *copier) error {
			packages, err := installedPackages()
			for _, folder := range programFolders {
				err = errors.Join(err, c.copyInstalled(folder))
			}
			if err != nil {
				return err
			}
			return c.copyDatabase(ctx, packages)
		})
	})
}

// fixedFiles stand in for those that packages make when they are installed. dpkg
// need not sync a disk that ends with the sandbox, nor ask about the settings
// that the image has of packages that it lacks, such as Java's.
var fixedFiles = map[string]string{
	dpkgDir + "/info/format":                   "1\n",
	dpkgDir + "/triggers/Unincorp":             "",
	"/etc/dpkg/dpkg.cfg.d/weir":                "force-unsafe-io\nforce-confold\n",
	"/etc/pam.d/common-auth":                   "auth required pam_unix.so\n",
	"/etc/pam.d/common-account":                "account required pam_unix.so\n",
	"/etc/pam.d/common-password":               "password required pam_unix.so\n",
	"/etc/pam.d/common-session":                "session required pam_unix.so\n",
	"/etc/pam.d/common-session-noninteractive": "session required pam_unix.so\n",
	"/etc/environment":                         "",
}

var templates = map[string]string{
	"/etc/passwd": "/usr/share/base-passwd/passwd.master",
	"/etc/group":  "/usr/share/base-passwd/group.master",
	"/etc/shells": "/usr/share/debianutils/shells",
}

func (c *copier) copyDatabase(ctx context.Context, packages []*debPackage) error {
	var status, roots strings.Builder
	names := map[string]bool{}
	for _, p := range packages {
		status.WriteString(p.paragraph + "\n\n")
		names[p.name] = true
		if err := errors.Join(context.Cause(ctx), c.copyPackageState(p)); err != nil {
			return err
		}
		for _, file := range p.files() {
			if root, ok := strings.CutPrefix(file, "/usr/share/ca-certificates/"); ok && strings.HasSuffix(root, ".crt") {
				roots.WriteString(root + "\n")
			}
		}
	}
	release, _ := os.ReadFile("/etc/os-release") // without it, apt has no source
	errs := []error{
		c.write(dpkgDir+"/status", status.String()),
		c.write("/etc/ca-certificates.conf", roots.String()),
		c.write("/etc/apt/sources.list", aptSources(string(release), platform.Architecture)),
		c.copyTables(names),
		c.add(&tar.Header{Name: "/var/run", Typeflag: tar.TypeSymlink, Linkname: "/run"}, ""),
		c.add(&tar.Header{Name: "/var/lock", Typeflag: tar.TypeSymlink, Linkname: "/run/lock"}, ""),
	}
	for name, text := range fixedFiles {
		errs = append(errs, c.write(name, text))
	}
	for name, template := range templates {
		if text, err := os.ReadFile(template); err == nil {
			errs = append(errs, c.write(name, string(text)))
		}
	}
	// Packages' scripts put links into the manual's folders, which are otherwise left out.
	for _, dir := range []string{dpkgDir + "/updates", "/var/mail", "/usr/share/man/man1", "/usr/share/man/man7", "/usr/local/bin", "/usr/local/share/ca-certificates"} {
		errs = append(errs, c.add(&tar.Header{Name: dir, Typeflag: tar.TypeDir, Mode: 0o755}, ""))
	}
	return errors.Join(errs...)
}

// copyPackageState adds dpkg's files on a package, the package's empty folders,
// and those of its settings that are public and unchanged.
func (c *copier) copyPackageState(p *debPackage) (err error) {
	for _, suffix := range strings.Fields("list md5sums conffiles preinst postinst prerm postrm config templates triggers shlibs symbols") {
		if file := p.infoFile(suffix); isPublic(file) {
			err = errors.Join(err, c.copy(file, file))
		}
	}
	for _, file := range p.files() {
		if !under(file, []string{"/etc", "/var"}) || under(file, []string{"/var/run", "/var/lock"}) {
			continue
		}
		switch info, failed := os.Stat(file); {
		case failed != nil:
		case info.IsDir():
			err = errors.Join(err, c.add(&tar.Header{Name: file, Typeflag: tar.TypeDir, Mode: 0o755}, ""))
		case p.settings[file] != "" && isPublic(file):
			if text, _ := os.ReadFile(file); fmt.Sprintf("%x", md5.Sum(text)) == p.settings[file] {
				err = errors.Join(err, c.add(&tar.Header{Name: file, Typeflag: tar.TypeReg, Mode: int64(info.Mode().Perm())}, string(text)))
			}
		}
	}
	return err
}

func isPublic(file string) bool {
	info, err := os.Lstat(file)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o004 != 0
}

// copyTables adds what dpkg's shared tables say of the named packages.
func (c *copier) copyTables(packages map[string]bool) (err error) {
	known := func(word string) bool {
		name, _, _ := strings.Cut(word, "/") // as in dbus/noawait
		name, _, _ = strings.Cut(name, ":")
		return packages[name]
	}
	tables, _ := filepath.Glob(dpkgDir + "/triggers/[a-zF]*")
	for _, table := range append(tables, dpkgDir+"/diversions") {
		text, _ := os.ReadFile(table) // a missing table is an empty one
		// A record ends with its package's name.
		size := 1
		if filepath.Base(table) == "diversions" {
			size = 3
		}
		var kept []string
		for record := range slices.Chunk(slices.Collect(strings.Lines(string(text))), size) {
			if words := strings.Fields(record[len(record)-1]); len(words) > 0 && known(words[len(words)-1]) {
				kept = append(kept, record...)
			}
		}
		err = errors.Join(err, c.write(table, strings.Join(kept, "")))
	}
	// update-alternatives forgets the choices that an image lacks.
	if failed := c.copyAll(context.Background(), dpkgDir+"/alternatives", dpkgDir+"/alternatives", func() {}); !errors.Is(failed, fs.ErrNotExist) {
		err = errors.Join(err, failed)
	}
	return err
}

var releaseField = regexp.MustCompile(`(?m)^(\w+)="?([\w-]*)"?$`)

// aptSources names the archives that the preset "apt" allows. The host's own
// list may name a private mirror, with its password.
func aptSources(osRelease, arch string) string {
	field := map[string]string{}
	for _, m := range releaseField.FindAllStringSubmatch(osRelease, -1) {
		field[m[1]] = m[2]
	}
	if suite := field["UBUNTU_CODENAME"]; suite != "" {
		archive := "http://archive.ubuntu.com/ubuntu"
		if arch != "amd64" {
			archive = "http://ports.ubuntu.com/ubuntu-ports"
		}
		return fmt.Sprintf("deb %[1]s %[2]s main universe\ndeb %[1]s %[2]s-updates main universe\ndeb %[1]s %[2]s-security main universe\n", archive, suite)
	}
	if suite := cmp.Or(field["DEBIAN_CODENAME"], field["VERSION_CODENAME"]); suite != "" {
		return fmt.Sprintf("deb %[1]s %[2]s main\ndeb %[1]s %[2]s-updates main\ndeb %[1]s-security %[2]s-security main\n", "http://deb.debian.org/debian", suite)
	}
	return ""
}

func (c *copier) write(name, text string) error {
	return c.add(&tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o644}, text)
}

// add makes an entry that belongs to root.
func (c *copier) add(h *tar.Header, content string) error {
	h.Size, h.ModTime = int64(len(content)), time.Now()
	if err := c.tree.add(h, strings.NewReader(content), false); err != nil {
		return fmt.Errorf("cannot write %q: %w", h.Name, err)
	}
	return nil
}
