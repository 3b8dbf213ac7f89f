package soak

import (
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
	"golang.org/x/crypto/ssh"

	"github.com/weirproject/weir/test/internal/lab"
)

const neighbourURL = "https://quiet.example.com/neighbour"

// street has sandboxes that will misbehave, and their neighbour.
type street struct {
	*rig
	origins   []*http.Server
	pests     []*lab.Sandbox
	neighbour *lab.Sandbox
}

const streetRules = `
credential "token" "key" {
  env    = "KEY"
  hosts  = ["api.example.com", "quiet.example.com"]
  secret = env("STREET_KEY")
}
credential "postgres" "db" {
  hosts           = ["db.example.com"]
  user            = "agent"
  password        = env("STREET_PASSWORD")
  allow_plaintext = true
}
credential "ssh" "forge" {
  hosts       = ["git.example.com"]
  private_key = file(%q)
  host_keys   = [%q]
}
policy "p" {
  credentials = ["key", "db", "forge"]
  allow "api" { hosts = ["api.example.com", "quiet.example.com"] }
  allow "db" {
    protocol = "postgres"
    hosts    = ["db.example.com"]
  }
  allow "forge" {
    protocol = "ssh"
    hosts    = ["git.example.com"]
  }
  ask "held" { paths = ["/held"] }
  deny "large" {
    paths = ["/json"]
    when  = request.json.amount > 100
  }
  inspect { unscannable = "deny" }
}`

// newStreet makes one pest and its neighbour, with flags for each.
func newStreet(t *testing.T, flags ...string) *street {
	l := lab.New(t)
	page := strings.Repeat("word ", 200)
	var turn sync.Mutex
	piece := []byte(strings.Repeat(page, 16))
	serveWeb := func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/upload":
			_, _ = io.Copy(io.Discard, r.Body)
		case r.URL.Path == endless:
			for i, err := 0, error(nil); i < 4096 && err == nil; i++ {
				// Real origins do not share a run queue with the probes, so one reply goes on in each pass through it.
				turn.Lock()
				runtime.Gosched()
				turn.Unlock()
				_, err = w.Write(piece)
			}
		case r.Method == http.MethodPost:
			t.Errorf("the origin got %s", r.URL.Path)
		}
		_, _ = io.WriteString(w, page)
	}
	// Real origins keep their unsent replies on machines of their own.
	narrow := func(conn net.Conn, state http.ConnState) {
		if secured, ok := conn.(interface{ NetConn() net.Conn }); ok {
			conn = secured.NetConn()
		}
		if state == http.StateNew {
			_ = conn.(*net.TCPConn).SetWriteBuffer(8 << 10)
		}
	}
	s := &street{}
	for _, name := range []string{pestHost, "quiet.example.com"} {
		server := &http.Server{Handler: http.HandlerFunc(serveWeb), ConnState: narrow, ErrorLog: log.New(io.Discard, "", 0)}
		address := serveTLS(l, name, server)
		plain := l.Internet.Listen(netip.AddrPortFrom(address, 80).String())
		go func() { _ = server.Serve(yielding{plain}) }()
		s.origins = append(s.origins, server)
	}
	l.TCP(databaseHost, 5432, swallowStatements)
	l.Address(forgeHost)

	public, private, _ := ed25519.GenerateKey(nil)
	keyFile := l.Write("forge.key", string(pem.EncodeToMemory(must(ssh.MarshalPrivateKey(private, ""))(t))))
	l.Setenv("STREET_KEY", "made-up-key-for-the-street-0123456789")
	l.Setenv("STREET_PASSWORD", "made-up-password-for-the-street")
	l.Rules(fmt.Sprintf(streetRules, keyFile, strings.TrimSpace(string(ssh.MarshalAuthorizedKey(must(ssh.NewPublicKey(public))(t))))))
	s.rig = serve(l)
	s.addPest(flags...)
	s.neighbour = s.daemon.Create(append([]string{"--ttl", "0"}, flags...)...)
	return s
}

func (s *street) addPest(flags ...string) {
	flags = append([]string{"--ttl", "0", "--cpus", "1", "--mount", must(os.Executable())(s.T) + ":" + pestPath}, flags...)
	s.pests = append(s.pests, s.daemon.Create(flags...))
}

// swallowStatements is a database that lets anyone in, and answers nothing more.
func swallowStatements(conn net.Conn) {
	backend := pgproto3.NewBackend(conn, conn)
	first, err := backend.ReceiveStartupMessage()
	if _, secure := first.(*pgproto3.SSLRequest); secure {
		_, _ = io.WriteString(conn, "N")
		_, err = backend.ReceiveStartupMessage()
	}
	if err != nil {
		return
	}
	backend.Send(&pgproto3.AuthenticationOk{})
	for name, value := range map[string]string{"client_encoding": "UTF8", "standard_conforming_strings": "on"} {
		backend.Send(&pgproto3.ParameterStatus{Name: name, Value: value})
	}
	backend.Send(&pgproto3.BackendKeyData{ProcessID: 1, SecretKey: []byte("abcd")})
	backend.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
	_ = backend.Flush()
	_, _ = io.Copy(io.Discard, conn)
}

// misbehave runs an abuse in every pest, for as long as meanwhile takes.
func (s *street) misbehave(name, speed string, meanwhile func(running []*lab.Process)) {
	s.T.Helper()
	var running []*lab.Process
	var inputs []io.WriteCloser
	for _, pest := range s.pests {
		cmd := s.Command("exec", "-i", pest.ID, "--", pestPath, pestCommand, name, speed)
		stdin := must(cmd.StdinPipe())(s.T)
		running, inputs = append(running, s.Start(cmd)), append(inputs, stdin)
	}
	for _, p := range running {
		p.WaitOutput(ready)
	}
	for _, stdin := range inputs {
		_, _ = io.WriteString(stdin, "\n")
	}
	meanwhile(running)
	for _, stdin := range inputs {
		_ = stdin.Close()
	}
	for _, p := range running {
		// At full speed, a pest may run into its own sandbox's limit on memory.
		if result := p.Wait(); speed == paced || result.Code != 137 {
			result.OK()
		}
	}
}

// recover waits for the daemon to let go of all that the pests made it hold.
func (s *street) recover(before usage) {
	s.T.Helper()
	for _, pest := range s.pests {
		client := pest.Client()
		s.waitToPass(client, neighbourURL, "")
		client.CloseIdleConnections()
	}
	for _, origin := range s.origins {
		origin.SetKeepAlivesEnabled(false)
		defer origin.SetKeepAlivesEnabled(true)
	}
	s.settle(usage{before.heap + 16<<20, before.goroutines + 8, before.descriptors + 8})
}

// yielding lets all else that is ready run before each new connection, for the same reason as the turns of replies.
type yielding struct{ net.Listener }

func (l yielding) Accept() (net.Conn, error) {
	runtime.Gosched()
	return l.Listener.Accept()
}
