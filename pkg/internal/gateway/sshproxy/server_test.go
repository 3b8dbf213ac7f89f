package sshproxy

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/dev/isolate"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce/enforcetest"
	"github.com/weirproject/weir/pkg/internal/wire/git"
)

func TestMain(m *testing.M) { isolate.Main(m) }

const testRules = `
credential "ssh" "deploy" {
  hosts       = ["127.0.0.1"]
  private_key = file("key")
  host_keys   = [%q]
}
policy "p" {
  credentials = ["deploy"]
  allow "forge" {
    protocol = "ssh"
    hosts    = ["127.0.0.1"]
    ports    = [PORT]
  }
}`

// forge stands in for one. It says how much each command was sent.
type forge struct {
	config ssh.ServerConfig
	// other is a command that it was asked to run and that is not git's.
	other atomic.Pointer[string]
}

func (f *forge) serve(conn net.Conn) {
	_, channels, requests, err := ssh.NewServerConn(conn, &f.config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	for asked := range channels {
		channel, requests, err := asked.Accept()
		if err != nil {
			return
		}
		for r := range requests {
			var exec struct{ Command string }
			if _ = r.Reply(true, nil); r.Type != "exec" || ssh.Unmarshal(r.Payload, &exec) != nil {
				continue
			}
			service, path, _ := strings.Cut(exec.Command, " ")
			if service != "git-upload-pack" && service != "git-receive-pack" || strings.Count(path, "'") != 2 || strings.ContainsAny(path, " ;$`\n") {
				f.other.Store(&exec.Command)
			}
			n, _ := io.Copy(io.Discard, channel)
			_, _ = fmt.Fprint(channel, n)
			_, _ = channel.SendRequest("exit-status", false, make([]byte, 4))
			_ = channel.Close()
		}
	}
}

func (f *forge) world(t testing.TB, quota int64) *enforcetest.World {
	_, key, _ := ed25519.GenerateKey(nil)
	signer := enforcetest.Must(ssh.NewSignerFromKey(key))
	f.config.NoClientAuth = true
	f.config.AddHostKey(signer)
	return enforcetest.New(t, enforcetest.Config{
		Rules: fmt.Sprintf(testRules, bytes.TrimSpace(ssh.MarshalAuthorizedKey(signer.PublicKey()))), Quota: quota, Server: f.serve,
		Files:   map[string][]byte{"key": pem.EncodeToMemory(enforcetest.Must(ssh.MarshalPrivateKey(key, "")))},
		Handler: func(conn net.Conn, sb *enforce.Sandbox, ev api.Event) { Serve(context.Background(), conn, sb, ev) },
	})
}

func connect(t testing.TB, w *enforcetest.World) (*ssh.Client, func()) {
	guest, hangup := w.Connect(t)
	conn, channels, requests, err := ssh.NewClientConn(guest, enforcetest.Host, &ssh.ClientConfig{
		User: "git", HostKeyCallback: func(string, net.Addr, ssh.PublicKey) error { return nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	return ssh.NewClient(conn, channels, requests), hangup
}

var pushCommands = string(git.AppendPacket(nil, strings.Repeat("0", 40)+" "+strings.Repeat("1", 40)+" refs/heads/a\x00 report-status")) + "0000"

func TestWhatIdleSessionsAreSentIsCounted(t *testing.T) {
	for name, c := range map[string]struct{ packets, size int }{"full packets": {60, 32 << 10}, "tiny packets": {25_000, 1}} {
		for quota, refused := range map[int64]bool{1 << 20: true, 16 << 20: false} {
			w := new(forge).world(t, quota)
			client, hangup := connect(t, w)
			channel, _, err := client.OpenChannel("session", nil)
			before := enforcetest.Heap()
			for i := 0; i < c.packets && err == nil; i++ {
				_, err = channel.Write(make([]byte, c.size))
			}
			if _, err := channel.SendRequest("ping", true, nil); (err != nil) != refused {
				t.Errorf("%s with %d MiB: %v", name, quota>>20, err)
			}
			if kept, counted := enforcetest.Heap()-before, w.Sandbox.Account().Held(); !refused && kept > counted {
				t.Errorf("%s: it keeps %d KiB, and counts %d", name, kept>>10, counted>>10)
			}
			if hangup(); strings.Contains(w.Limits(), "limit of 1 MiB") != refused {
				t.Errorf("%s with %d MiB: the log says otherwise", name, quota>>20)
			}
		}
	}
}

func TestAPushMayBeLargerThanTheQuota(t *testing.T) {
	const size = 48 << 20
	client, hangup := connect(t, new(forge).world(t, 8<<20))
	defer hangup()
	session := enforcetest.Must(client.NewSession())
	session.Stdin = io.MultiReader(strings.NewReader(pushCommands), bytes.NewReader(make([]byte, size)))
	if out, err := session.CombinedOutput("git-receive-pack 'a/b'"); err != nil || string(out) != fmt.Sprint(len(pushCommands)+size) {
		t.Errorf("%q, %v", out, err)
	}
}

func TestOnlyIdleSessionsAndConnectionsHaveADeadline(t *testing.T) {
	defer func(session, idle time.Duration) { sessionTimeout, idleTimeout = session, idle }(sessionTimeout, idleTimeout)
	w := new(forge).world(t, 0)

	sessionTimeout = time.Millisecond
	client, hangup := connect(t, w)
	_, _ = client.NewSession()
	_ = client.Wait()
	if hangup(); !strings.Contains(w.Limits(), "without a command") {
		t.Error("a session without a command was not ended")
	}

	sessionTimeout, idleTimeout = time.Second, time.Second
	client, hangup = connect(t, w)
	defer hangup()
	session := enforcetest.Must(client.NewSession())
	slow, sender := io.Pipe()
	time.AfterFunc(1500*time.Millisecond, func() { _ = sender.Close() })
	session.Stdin = slow
	if err := session.Run("git-upload-pack 'a/b'"); err != nil {
		t.Errorf("a command that took its time: %v", err)
	}
	if err := client.Wait(); err != io.EOF {
		t.Errorf("a connection without a session: %v", err)
	}
}

// FuzzSession has a guest make any two requests on a channel, and send anything on it.
func FuzzSession(f *testing.F) {
	run := func(command string) []byte { return ssh.Marshal(struct{ Command string }{command}) }
	version := ssh.Marshal(struct{ Name, Value string }{"GIT_PROTOCOL", "version=2"})
	f.Add("session", "env", version, "exec", run("git-upload-pack 'a/b'"), []byte("0014command=ls-refs\n0000"), true)
	f.Add("session", "pty-req", []byte{}, "exec", run("git-receive-pack '~/b.git'"), []byte(pushCommands+"PACK\x00\x00\x00\x02\x00\x00\x00\x00"), true)
	f.Add("session", "exec", run("git-receive-pack 'a'"), "exec", run("git upload-pack 'a'; id"), []byte(pushCommands), false)
	f.Add("session", "shell", []byte{}, "subsystem", run("sftp"), []byte{}, true)
	f.Add("direct-tcpip", "", version, "", []byte{}, []byte{}, false)
	far := new(forge)
	w := far.world(f, 0)
	f.Fuzz(func(t *testing.T, kind, first string, firstPayload []byte, second string, secondPayload, data []byte, waits bool) {
		client, hangup := connect(t, w)
		if channel, requests, err := client.OpenChannel(kind, firstPayload); err == nil {
			go ssh.DiscardRequests(requests)
			one, _ := channel.SendRequest(first, true, firstPayload)
			two, _ := channel.SendRequest(second, true, secondPayload)
			_, _ = channel.Write(data)
			if _ = channel.CloseWrite(); waits && (one && first != "env" || two && second != "env") {
				_, _ = io.Copy(io.Discard, channel)
			}
		}
		if hangup(); far.other.Load() != nil {
			t.Fatalf("the forge was asked to run %q", *far.other.Load())
		}
	})
}

// FuzzHandshake has a guest send anything in place of one.
func FuzzHandshake(f *testing.F) {
	f.Add([]byte("SSH-2.0-guest\r\n\x00\x00\x00\x0c\x0a\x14\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"))
	w := new(forge).world(f, 0)
	f.Fuzz(func(t *testing.T, said []byte) {
		guest, hangup := w.Connect(t)
		defer hangup()
		_, _ = guest.Write(said)
		_ = guest.CloseWrite()
		_, _ = io.Copy(io.Discard, guest)
	})
}
