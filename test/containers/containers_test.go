//go:build kvm

// Package containers runs Debian's container engines, bubblewrap and npm in a
// microVM with --sudo. `make test-containers` makes an image that has them.
package containers

import (
	"archive/tar"
	"bytes"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const realKey = "sk_live_" + "containers0123456789abcdefGHIJK"

const rules = `
credential "token" "api" {
  env    = "KEY"
  hosts  = ["api.example.com"]
  secret = env("REAL_KEY")
}
policy "agent" {
  credentials = ["api"]
  allow "hosts" { hosts = ["api.example.com", "registry.example.com"] }
}`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serveCurl serves registry.example.com/curl, an image of this machine's curl with no roots at all.
func serveCurl(t *testing.T, l *lab.Lab) {
	curl := lab.Need(t, "curl")
	needs, err := exec.Command("ldd", curl).Output()
	must(t, err)
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	for _, path := range append(regexp.MustCompile(`/\S+`).FindAllString(string(needs), -1), curl) {
		content, err := os.ReadFile(path)
		must(t, err)
		must(t, archive.WriteHeader(&tar.Header{Name: path[1:], Mode: 0o755, Size: int64(len(content))}))
		_, err = archive.Write(content)
		must(t, err)
	}
	must(t, archive.Close())
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"}})
	must(t, err)
	image, err = mutate.AppendLayers(image, static.NewLayer(layer.Bytes(), types.DockerLayer))
	must(t, err)

	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	l.Origin("registry.example.com", store)
	l.Origin("10.20.9.1", store)
	must(t, remote.Write(name.MustParseReference("10.20.9.1/curl"), image, remote.WithTransport(&http.Transport{DialContext: l.Internet.Dial})))
}

func TestWithRealRoot(t *testing.T) {
	if lab.Driver != "firecracker" {
		t.Skip("missing: Firecracker; run `make test-containers`")
	}
	l := lab.New(t)
	l.Setenv("REAL_KEY", realKey)
	l.Rules(rules)
	origin := l.Origin("api.example.com", nil)
	serveCurl(t, l)
	box := l.Serve().Create("--sudo", "--image", "containers", "--memory", "1G", "--ttl", "0")

	step := func(name string, f func(*testing.T)) {
		t.Run(name, func(sub *testing.T) {
			l.T = sub
			f(sub)
		})
		l.T = t
	}
	reached := func(t *testing.T, path string) {
		t.Helper()
		if got := origin.Last(); got.URI != path || got.Header.Get("Authorization") != "Bearer "+realKey {
			t.Errorf("the origin got %s with %q", got.URI, got.Header.Get("Authorization"))
		}
	}
	run := func(t *testing.T, engine string) {
		t.Helper()
		path := "/" + strings.ReplaceAll(engine, " ", "-")
		box.Exec(engine+` run --rm registry.example.com/curl curl -sS -H "Authorization: Bearer $KEY" "https://api.example.com$1"`, path).Has("ok").OK()
		reached(t, path)
	}
	build := func(t *testing.T, engine string) {
		t.Helper()
		box.Exec(`cd "$(mktemp -d)" && cat >Dockerfile <<-END && ` + engine + ` build .
			FROM registry.example.com/curl
			RUN ["curl", "-sS", "-H", "Authorization: Bearer $KEY", "https://api.example.com/build"]
			END`).OK()
		reached(t, "/build")
	}

	step("bubblewrap", func(*testing.T) {
		box.Exec(`bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev sh -c 'echo pid $$'`).Has("pid 2").OK()
		l.WaitFlow(api.Event{Syscall: "pivot_root", Verdict: api.VerdictAllow})
	})
	step("podman", func(t *testing.T) {
		run(t, "sudo podman")
		build(t, "sudo podman")
		box.Exec(`sudo ls /var/lib/containers/storage`).Has("overlay-layers")
	})
	step("podman without root", func(t *testing.T) { run(t, "podman") })
	step("docker", func(t *testing.T) {
		box.Exec(`sudo service docker start
			for try in $(seq 60); do docker version >/dev/null 2>&1 && exit; sleep 5; done
			sudo cat /var/log/docker.log; false`).OK()
		run(t, "docker")
		build(t, "docker")
		box.Exec(`docker run --rm --privileged registry.example.com/curl curl -sS http://other.example.com/`).Has("no_rule")
		l.WaitFlow(api.Event{Kind: api.KindHTTP, DstHost: "other.example.com", Verdict: api.VerdictDeny})
		box.Exec(`sudo ls /var/lib/docker; sudo service docker stop`).Has("overlay2")
	})
	step("npm", func(*testing.T) {
		box.Exec(`mkdir tool && cd tool && echo '{"name": "tool", "version": "1.0.0", "bin": "run"}' >package.json &&
			printf '#!/bin/sh\necho installed\n' >run && sudo npm install -g --offline . && tool`).Has("installed").OK()
	})
}
