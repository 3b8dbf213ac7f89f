//go:build kvm

package microvm

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func TestDisks(t *testing.T) {
	if lab.Driver != "firecracker" {
		t.Skip("missing: Firecracker; run `make test-kvm`")
	}
	l := &life{Lab: lab.New(t)}
	l.Setenv("REAL_KEY", realKey)
	l.Rules(rules)
	l.daemon = l.Serve()
	small := []string{"--image", "debian", "--memory", "192M", "--scratch", "16M"}
	l.box = l.daemon.Create(append(small, "--workspace-size", "32M")...)
	holds := func(box *lab.Sandbox, want string) {
		l.T.Helper()
		if got := box.Exec(`echo $(cat file)`).OK(); got != want {
			l.T.Errorf("the workspace of %s holds %q, want %q", box.ID, got, want)
		}
	}
	l.box.Exec(`echo one >file`).OK()

	var fork *lab.Sandbox
	l.step("a fork has its own copy", func(*testing.T) {
		fork = l.Sandbox(l.Weir("fork", l.box.ID).OK())
		fork.Exec(`echo fork >>file`).OK()
		l.box.Exec(`echo two >>file`).OK()
		holds(fork, "one fork")
		holds(l.box, "one two")
	})
	l.step("sleep keeps it, over a restart", func(*testing.T) {
		l.Weir("sleep", l.box.ID).OK()
		l.daemon.Kill()
	})
	l.daemon.Start()
	l.step("a snapshot outlives the workspace", func(t *testing.T) {
		l.box.Exec(`echo three >>file`).OK()
		l.Weir("pause", l.box.ID).OK()
		l.Weir("snapshot", l.box.ID, "--name", "saved").OK()
		l.Weir("label", "add", l.box.ID, "later").OK()
		l.Weir("rm", l.box.ID).OK()
		l.Weir("workspace", "rm", l.box.ID).OK()
		restored := l.Sandbox(l.Weir("create", "--from", "saved").OK())
		restored.Exec(`echo four >>file`).OK()
		holds(restored, "one two three four")
		l.Weir("rm", restored.ID).OK()
		l.Weir("workspace", "ls").Has("later")
	})
	l.step("the host never mounts it", func(*testing.T) {
		fork.Exec(`echo unsynced >>file`).OK()
		l.Weir("sleep", fork.ID).OK()
		l.Weir("rm", fork.ID).OK()
		l.Weir("create", "--driver", "namespace", "--workspace", fork.ID).Fails("has been in a microVM")
	})
	l.step("a sandbox that ended asleep has lost nothing", func(*testing.T) {
		l.Weir("run", "--driver", "namespace", "--volume", "home:~:16M", "--", "sh", "-c", "echo moved >note").OK()
		l.box = l.daemon.Create(append(small, "--workspace", fork.ID, "--volume", "home:~")...)
		holds(l.box, "one fork unsynced")
	})
	l.step("a volume sleeps too, and is not copied", func(*testing.T) {
		l.Weir("fork", l.box.ID).Fails("the volume home", "one writer")
		l.Weir("snapshot", l.box.ID).Fails("the volume home")
		l.Weir("sleep", l.box.ID).OK()
		l.box.Exec(`echo awake >>~/note; cat ~/note`).Has("moved\nawake")
	})
	l.step("a crash keeps what was written a few seconds before, and the most disks fit", func(*testing.T) {
		l.box.Exec(`echo aged >>file; sleep 12`).OK()
		l.must(syscall.Kill(l.show(l.box).PID, syscall.SIGKILL))
		l.WaitFlow(api.Event{Sandbox: l.box.ID, Action: "remove"})
		flags := append(small, "--workspace", fork.ID)
		for i := range 11 {
			flags = append(flags, fmt.Sprintf("--volume=v%d:/v%[1]d:16M", i))
		}
		holds(l.daemon.Create(flags...), "one fork unsynced aged")
	})
}
