package test

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// stallingWriter sends half a megabyte of a reply, and then waits for the client to leave.
type stallingWriter struct {
	http.ResponseWriter
	left int
	r    *http.Request
}

func (s *stallingWriter) Write(p []byte) (int, error) {
	n, err := s.ResponseWriter.Write(p[:min(len(p), s.left)])
	if s.left -= n; n < len(p) {
		_ = http.NewResponseController(s.ResponseWriter).Flush()
		<-s.r.Context().Done()
		err = io.ErrShortWrite
	}
	return n, err
}

// serveStallingRegistry holds an image of 2 MiB, which does not arrive while stall is set.
func serveStallingRegistry(t *testing.T, l *lab.Lab, stall *atomic.Bool) string {
	inner := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	l.Origin("10.20.9.2", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if stall.Load() {
			w = &stallingWriter{w, 512 << 10, r}
		}
		inner.ServeHTTP(w, r)
	}))
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	_ = archive.WriteHeader(&tar.Header{Name: "data", Mode: 0o644, Size: 2 << 20})
	_, _ = io.CopyN(archive, rand.Reader, 2<<20)
	_ = archive.Close()
	const ref = "10.20.9.2/team/agent:1"
	image, err := mutate.AppendLayers(empty.Image, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer))
	if err == nil {
		err = remote.Write(name.MustParseReference(ref), image, remote.WithTransport(&http.Transport{DialContext: l.Internet.Dial}))
	}
	if err != nil {
		t.Fatal(err)
	}
	return ref
}

func TestPullingThroughTheDaemon(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	var stall atomic.Bool
	ref := serveStallingRegistry(t, l, &stall)
	// A store syncs its whole file system, which other tests keep busy.
	store, err := os.MkdirTemp("/dev/shm", "images")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(store) })
	l.Setenv("WEIR_IMAGES", store)
	l.Rules(`policy "p" {}`)
	const address = "127.0.0.1:8443"
	cert, key := l.CA.IssueFiles("127.0.0.1")
	l.Settings(fmt.Sprintf("api {\n listen = %q\n cert_file = %q\n key_file = %q\n}", address, cert, key))
	l.Serve()
	tokens := map[string]string{}
	for _, role := range []string{"admin", "viewer"} {
		tokens[role] = l.Weir("token", "add", role, "--role", role).OK()
	}
	as := func(role string, args ...string) *exec.Cmd {
		cmd := l.Command(args...)
		cmd.Env = append(cmd.Env, "WEIR_SOCKET=https://"+address, "WEIR_API_CA="+l.CA.File, "WEIR_TOKEN="+tokens[role], "WEIR_IMAGES="+l.Path("unused"))
		return cmd
	}
	create := []string{"create", "--driver", lab.Driver, "--image", ref}

	stall.Store(true)
	for _, cmd := range []*exec.Cmd{
		l.Command("image", "pull", ref), as("admin", "image", "pull", ref), l.Command(create...),
		l.Command(slices.Concat([]string{"run"}, create[1:], []string{"--", "true"})...),
	} {
		terminal, stderr, err := pty.Open()
		if err != nil {
			t.Fatal(err)
		}
		var shown lab.Buffer
		go func() { _, _ = io.Copy(&shown, terminal) }()
		cmd.Stderr = stderr
		pull := l.Start(cmd)
		pull.Until("a progress bar", func() bool { return strings.Contains(shown.String(), "MiB of 2.0 MiB") })
		pull.Signal(syscall.SIGINT)
		pull.Wait().Fails()
		_, _ = stderr.Close(), terminal.Close()
		l.Eventually("the store is empty", func() bool {
			files, _ := filepath.Glob(store + "/*/*")
			return len(files) == 0
		})
	}

	stall.Store(false)
	l.Do(as("viewer", "image", "pull", ref)).Fails("viewer")
	l.Do(as("admin", create...)).Has("pulling " + ref).OK()
	l.WaitFlow(api.Event{Action: "image.pull", Actor: "token:admin", Detail: ref})
	if again := l.Weir(create...); again.Stderr != "" {
		t.Errorf("with the image there: %v", again)
	}
	l.Do(as("admin", "image", "ls")).Has(ref, "2.0 MiB")
	l.Do(as("admin", "image", "rm", ref)).OK()
	l.Do(as("admin", "image", "rm", ref)).Fails("there is no image")
	l.Weir("create", "--driver", lab.Driver, "--image", "10.20.9.2/missing").Fails("there is no image", "cannot pull", "NAME_UNKNOWN")
}
