package setup

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/diskcache"
	"github.com/weirproject/weir/pkg/internal/host/image"
)

// The release that Weir is tested with, and where its makers publish it.
const (
	DefaultVersion  = "v1.16.1"
	DefaultReleases = "https://github.com/firecracker-microvm/firecracker/releases"
)

// Limits on a release, whose archive is near 10 MiB.
const (
	maxArchive      = 256 << 20
	maxUnpacked     = 1 << 30
	maxChecksumFile = 4 << 10
	maxRedirects    = 10
	downloadTimeout = 15 * time.Minute
)

var (
	validVersion = regexp.MustCompile(`^v\d+\.\d+\.\d+$`)
	validSum     = regexp.MustCompile(`^[0-9a-f]{64}$`)
	programs     = []string{"jailer", "firecracker"}
)

// Release names one of Firecracker's releases.
type Release struct {
	// Releases is the address under which download/VERSION/ lies.
	Releases, Version string
	// SHA256 is the archive's. If it is empty, the one published beside the archive is used.
	SHA256 string
}

// Install puts firecracker and jailer in dir, and returns the archive's
// checksum. Nothing is unpacked before that has been checked.
func (r Release) Install(ctx context.Context, dir string, progress image.Progress) (string, error) {
	if !validVersion.MatchString(r.Version) {
		return "", fmt.Errorf("%q is not a version such as %s", r.Version, DefaultVersion)
	}
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	suffix := "-" + r.Version + "-x86_64"
	address := fmt.Sprintf("%s/download/%s/firecracker%s.tgz", strings.TrimRight(r.Releases, "/"), r.Version, suffix)

	want := strings.ToLower(r.SHA256)
	if want == "" {
		published, err := r.download(ctx, address+".sha256.txt", maxChecksumFile, nil)
		if err != nil {
			return "", err
		}
		want, _, _ = strings.Cut(strings.TrimSpace(published), " ")
	}
	if !validSum.MatchString(want) {
		return "", fmt.Errorf("%.80q is not a SHA-256 checksum", want)
	}
	archive, err := r.download(ctx, address, maxArchive, progress)
	if err != nil {
		return "", err
	}
	if got := fmt.Sprintf("%x", sha256.Sum256([]byte(archive))); got != want {
		return "", hint.With(fmt.Errorf("%s has the checksum %s, not %s", path.Base(address), got, want),
			"nothing was installed; try again, and if it stays so, do not trust that server")
	}
	if err := unpack(strings.NewReader(archive), suffix, dir); err != nil {
		return "", fmt.Errorf("cannot install %s: %w", path.Base(address), err)
	}
	return want, nil
}

// allows refuses a source whose checksum anyone on the way could replace.
func (r Release) allows(u *url.URL) error {
	address, _ := netip.ParseAddr(u.Hostname())
	if u.Scheme == "https" || r.SHA256 != "" || address.IsLoopback() || u.Hostname() == "localhost" {
		return nil
	}
	return hint.With(fmt.Errorf("%s is not an https address", u.Redacted()), "use one that is, or give the archive's --sha256")
}

func (r Release) download(ctx context.Context, address string, limit int64, progress image.Progress) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err == nil {
		err = r.allows(request.URL)
	}
	if err != nil {
		return "", err
	}
	client := http.Client{CheckRedirect: func(next *http.Request, before []*http.Request) error {
		if len(before) > maxRedirects {
			return errors.New("too many redirects")
		}
		return r.allows(next.URL)
	}}
	reply, err := client.Do(request)
	if err != nil {
		return "", hint.With(err, "name a mirror with --releases, set HTTPS_PROXY, or put firecracker and jailer on PATH yourself")
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return "", hint.With(fmt.Errorf("%s: status %d", request.URL.Redacted(), reply.StatusCode), "check --firecracker and --releases")
	}
	var body strings.Builder
	for err == nil && int64(body.Len()) <= limit {
		if _, err = io.CopyN(&body, reply.Body, 256<<10); progress != nil {
			progress(int64(body.Len()), max(reply.ContentLength, 0))
		}
	}
	switch {
	case int64(body.Len()) > limit:
		return "", fmt.Errorf("%s is larger than %d bytes", request.URL.Redacted(), limit)
	case err != io.EOF:
		return "", fmt.Errorf("%s: %w", request.URL.Redacted(), err)
	}
	return body.String(), nil
}

// unpack replaces the programs only once it has both. The archive's names
// choose among its entries, and never become paths.
func unpack(archive io.Reader, suffix, dir string) error {
	plain, err := gzip.NewReader(archive)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	drafts := map[string]string{}
	for _, program := range programs {
		drafts[program+suffix] = filepath.Join(dir, program+diskcache.Draft)
		defer os.Remove(drafts[program+suffix])
	}
	for entries := tar.NewReader(io.LimitReader(plain, maxUnpacked)); len(drafts) > 0; {
		h, err := entries.Next()
		if err == io.EOF {
			return errors.New("it does not hold both firecracker and jailer")
		} else if err != nil {
			return err
		}
		if draft := drafts[path.Base(h.Name)]; draft != "" && h.Typeflag == tar.TypeReg {
			if err := writeProgram(draft, entries); err != nil {
				return err
			}
			delete(drafts, path.Base(h.Name))
		}
	}
	for _, program := range programs {
		if err := os.Rename(filepath.Join(dir, program+diskcache.Draft), filepath.Join(dir, program)); err != nil {
			return err
		}
	}
	return nil
}

func writeProgram(path string, content io.Reader) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Chmod(0o755), f.Sync(), f.Close())
}
