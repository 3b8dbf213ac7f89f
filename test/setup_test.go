package test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/weirproject/weir/test/internal/lab"
)

// releaseArchive is laid out as Firecracker's are. Each file holds its own name.
func releaseArchive(version string, programs ...string) []byte {
	var out bytes.Buffer
	zip := gzip.NewWriter(&out)
	w := tar.NewWriter(zip)
	for _, program := range programs {
		for _, file := range []string{"%s-%s-x86_64.debug", "%s-%s-x86_64"} {
			file = fmt.Sprintf(file, program, version)
			_ = w.WriteHeader(&tar.Header{Name: "release-" + version + "-x86_64/" + file, Mode: 0o755, Size: int64(len(file))})
			_, _ = io.WriteString(w, file)
		}
	}
	_, _ = w.Close(), zip.Close()
	return out.Bytes()
}

// serveReleases has a sound default release, and broken ones under other versions.
func serveReleases(l *lab.Lab) (sum string) {
	files := map[string][]byte{}
	for version, programs := range map[string][]string{
		"v1.16.1": {"firecracker", "cpu-template-helper", "jailer"}, "v2.0.0": {"firecracker", "jailer"}, "v3.0.0": {"firecracker"},
	} {
		file, archive := "firecracker-"+version+"-x86_64.tgz", releaseArchive(version, programs...)
		files[version+"/"+file] = archive
		files[version+"/"+file+".sha256.txt"] = fmt.Appendf(nil, "%x  %s\n", sha256.Sum256(archive), file)
	}
	files["v2.0.0/firecracker-v2.0.0-x86_64.tgz"][20] ^= 1
	files["v4.0.0/firecracker-v4.0.0-x86_64.tgz.sha256.txt"] = []byte("<html>")
	l.Origin("203.0.113.209", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if file, ok := strings.CutPrefix(r.URL.Path, "/releases/download/"); ok {
			http.Redirect(w, r, "/assets/"+file, http.StatusFound)
		} else if content, ok := files[strings.TrimPrefix(r.URL.Path, "/assets/")]; ok {
			_, _ = w.Write(content)
		} else {
			http.NotFound(w, r)
		}
	}))
	return fmt.Sprintf("%x", sha256.Sum256(files["v1.16.1/firecracker-v1.16.1-x86_64.tgz"]))
}

// serveRegistry holds one image, and returns its reference.
func serveRegistry(t *testing.T, l *lab.Lab) string {
	l.Origin("10.20.9.1", registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	const ref = "10.20.9.1/agent:1"
	image, err := random.Image(64, 2)
	if err == nil {
		err = remote.Write(name.MustParseReference(ref), image, remote.WithTransport(&http.Transport{DialContext: l.Internet.Dial}))
	}
	if err != nil {
		t.Fatal(err)
	}
	return ref
}

func TestSetupOfAHost(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lab.Need(t, "mkfs.erofs")
	sum, ref := serveReleases(l), serveRegistry(t, l)
	// A store syncs its whole file system, which other tests keep busy.
	images, err := os.MkdirTemp("/dev/shm", "images")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(images)
	l.Setenv("WEIR_IMAGES", images)
	l.Setenv("WEIR_CACHE", l.Path("cache"))
	l.Setenv("WEIR_KERNEL", l.Write("vmlinux", "\x7fELF"))
	l.Settings(fmt.Sprintf("image = %q\ndevelopers { group = \"weir-lab\" }", ref))
	// This machine's own groups stay as they are.
	mustDo(l, os.Chmod(l.Write("sbin/groupadd", "#!/bin/sh\necho \"$@\" >groupadd.args"), 0o755))
	l.Setenv("PATH", l.Path("sbin")+":"+os.Getenv("PATH"))
	setup := func(scheme string, flags ...string) lab.Result {
		return l.Weir(append([]string{"setup", "--config", "weir.hcl", "--bin", "bin", "--releases", scheme + "://203.0.113.209/releases"}, flags...)...)
	}
	installed := func() {
		t.Helper()
		entries, _ := os.ReadDir(l.Path("bin"))
		for _, program := range []string{"firecracker", "jailer"} {
			file := lab.Need(t, l.Path(path.Join("bin", program)))
			if text, _ := os.ReadFile(file); string(text) != program+"-v1.16.1-x86_64" || len(entries) != 2 {
				t.Errorf("%s holds %q, beside %v", program, text, entries)
			}
		}
	}

	setup("https").Has(sum, "vmlinux", ref+", pulled", "usermod -aG weir-lab").OK()
	if args, _ := os.ReadFile(l.Path("groupadd.args")); string(args) != "--system -- weir-lab\n" {
		t.Errorf("groupadd got %q", args)
	}
	installed()
	l.Weir("image", "ls", "--json").Has(`"` + ref + `"`)
	ca, err := os.ReadFile(l.Path("state/ca/authority.pem"))
	if err != nil {
		t.Fatal(err)
	}

	setup("https", "--firecracker", "v2.0.0").Fails("has the checksum", "nothing was installed")
	setup("https", "--firecracker", "v3.0.0").Fails("does not hold both")
	setup("https", "--firecracker", "v4.0.0").Fails("not a SHA-256 checksum")
	setup("https", "--firecracker", "v5.0.0").Fails("status 404")
	setup("https", "--firecracker", "../x").Fails("not a version")
	setup("https", "--sha256", strings.Repeat("0", 64)).Fails("has the checksum " + sum)
	setup("http").Fails("not an https address")
	installed()

	setup("http", "--sha256", sum).Has(ref + " is there already").OK()
	if now, _ := os.ReadFile(l.Path("state/ca/authority.pem")); !bytes.Equal(now, ca) {
		t.Error("a second setup replaced the CA")
	}
	l.Weir("image", "rm", ref).OK()
	l.Weir("image", "pull", "--name", "agent", ref).Has("agent").OK()
}
