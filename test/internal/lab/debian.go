package lab

import (
	"bytes"
	"crypto"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
)

// greeter does what real packages do: it depends on another, has a setting, and makes a user.
var greeter = map[string]string{
	"DEBIAN/control": "Package: greeter\nVersion: 1.0\nArchitecture: all\nDepends: libc6, passwd\n" +
		"Maintainer: Lab <lab@example.com>\nDescription: prints a greeting\n",
	"DEBIAN/conffiles": "/etc/greeting\n",
	"DEBIAN/postinst":  "#!/bin/sh -e\nuseradd --system greeter\ninstall -d -o greeter -m 700 /var/lib/greeter\n",
	"etc/greeting":     "hello from a package\n",
	"usr/bin/greet":    "#!/bin/sh\ncat /etc/greeting\n",
}

// Debian serves deb.debian.org, with the same packages in every suite: greeter,
// whose command greet prints "hello from a package", and the given .deb files.
// It returns the flags with which a sandbox trusts the archive's key.
func (l *Lab) Debian(debs ...string) (flags []string) {
	l.T.Helper()
	must := func(err error) {
		l.T.Helper()
		if err != nil {
			l.T.Fatal(err)
		}
	}
	dpkg := Need(l.T, "dpkg-deb")
	for name, text := range greeter {
		file := l.Path(filepath.Join("greeter", name))
		must(errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(text), 0o755)))
	}
	must(exec.Command(dpkg, "--root-owner-group", "-Zgzip", "--build", l.Path("greeter")).Run())

	var index bytes.Buffer
	pool := map[string]string{}
	for _, deb := range append(debs, l.Path("greeter.deb")) {
		control, err := exec.Command(dpkg, "--field", deb).Output()
		must(err)
		content, err := os.ReadFile(deb)
		must(err)
		name := fmt.Sprintf("%d.deb", len(pool))
		pool[name] = deb
		fmt.Fprintf(&index, "%sFilename: pool/%s\nSize: %d\nSHA256: %x\n\n", control, name, len(content), sha256.Sum256(content))
	}

	config := &packet.Config{DefaultHash: crypto.SHA256, Time: func() time.Time { return time.Now().Add(-time.Hour) }}
	key, err := openpgp.NewEntity("Lab", "", "lab@example.com", config)
	must(err)
	var public strings.Builder
	must(key.Serialize(&public))
	keyring := l.Write("archive.gpg", public.String())
	must(os.Chmod(keyring, 0o644))

	l.Origin("deb.debian.org", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch dir, name := path.Split(r.URL.Path); {
		case name == "InRelease":
			signed, _ := clearsign.Encode(w, key.PrivateKey, config) // apt reports a failure
			defer signed.Close()
			fmt.Fprintf(signed, "Codename: %s\nDate: %s\nArchitectures: %s\nComponents: main\nSHA256:\n %x %d main/binary-%[3]s/Packages\n",
				path.Base(dir), config.Now().UTC().Format(time.RFC1123), runtime.GOARCH, sha256.Sum256(index.Bytes()), index.Len())
		case name == "Packages":
			_, _ = w.Write(index.Bytes())
		case pool[name] != "":
			http.ServeFile(w, r, pool[name])
		default:
			http.NotFound(w, r)
		}
	}))
	return []string{"--mount", keyring + ":/etc/apt/trusted.gpg.d/lab.gpg"}
}
