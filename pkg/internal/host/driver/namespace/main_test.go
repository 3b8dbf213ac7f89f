package namespace

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

// The guests of these tests have only a loopback device.
func TestMain(m *testing.M) {
	if os.Getenv("WEIR_INIT") != "" {
		os.Exit(m.Run())
	}
	dir, err := os.MkdirTemp("", "weir-init")
	if err != nil {
		panic(err)
	}
	_ = os.Setenv("WEIR_INIT", filepath.Join(dir, "weir-init"))
	build := exec.Command("go", "build", "-o", dir, "github.com/weirproject/weir/vm/weir-init")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	code := 1
	if out, err := build.CombinedOutput(); err != nil {
		fmt.Printf("build weir-init: %v\n%s", err, out)
	} else {
		code = m.Run()
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

func needDriver(t testing.TB) {
	t.Helper()
	if err := New().Check(t.Context()); err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatal(err)
		}
		t.Skip(err)
	}
}

type sandbox struct {
	driver.Machine
	*initclient.Client
	t   testing.TB
	dir string
}

func start(t testing.TB, spec driver.Spec, config api.GuestConfig) *sandbox {
	t.Helper()
	needDriver(t)
	spec.ID, spec.Dir = "test", filepath.Join(t.TempDir(), "machine")
	m, err := New().Start(t.Context(), spec)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := m.Destroy(); err != nil {
			t.Error(err)
		}
	})
	b := &sandbox{m, initclient.New(m.Dial), t, spec.Dir}
	if err := b.Configure(t.Context(), config); err != nil {
		t.Fatal(err)
	}
	return b
}

func (b *sandbox) run(cmd api.GuestCommand) (string, api.GuestExit) {
	b.t.Helper()
	var out bytes.Buffer
	p, err := b.Exec(context.Background(), cmd)
	if err != nil {
		b.t.Fatal(err)
	}
	defer p.Close()
	_ = p.Send(api.FrameStdin, nil) // Relay reports a lost guest
	exit, err := p.Relay(context.Background(), func(_ api.FrameKind, data []byte) error { out.Write(data); return nil })
	if err != nil {
		b.t.Fatal(err)
	}
	return out.String(), exit
}

// sh runs a script that must succeed.
func (b *sandbox) sh(script string) string {
	b.t.Helper()
	out, exit := b.run(api.GuestCommand{Args: []string{"sh", "-ec", script}})
	if exit.Code != 0 {
		b.t.Fatalf("%s: exit %d: %s", script, exit.Code, out)
	}
	return out
}
