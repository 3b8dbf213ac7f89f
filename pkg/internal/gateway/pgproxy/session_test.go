package pgproxy

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/dev/isolate"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce/enforcetest"
)

func TestMain(m *testing.M) { isolate.Main(m) }

const testRules = `
policy "p" {
  allow "database" {
    protocol = "postgres"
    hosts    = ["127.0.0.1"]
    ports    = [PORT]
  }
  deny "drop" {
    protocol = "postgres"
    hosts    = ["127.0.0.1"]
    ports    = [PORT]
    when     = sql.command == "DROP"
  }
}`

// database stands in for a server, which trusts every login.
type database struct {
	// silent has it answer nothing after the login. If noise is set, it sends that instead.
	silent bool
	noise  atomic.Pointer[[]byte]
	// messages counts what it has read, and dropped says that it was sent what the rules deny.
	messages atomic.Int64
	dropped  atomic.Bool
}

func (d *database) serve(conn net.Conn) {
	login := pgproto3.NewBackend(conn, conn)
	_, _ = login.ReceiveStartupMessage()
	_, _ = conn.Write([]byte("N"))
	if m, _ := login.ReceiveStartupMessage(); m == nil {
		return
	}
	p, noise, failed := newPeer(conn), d.noise.Load(), false
	ready := &pgproto3.ReadyForQuery{TxStatus: 'I'}
	_ = p.send(&pgproto3.AuthenticationOk{}, ready)
	for m, err := p.read(MaxMessage); err == nil && m.kind() != 'X'; m, err = p.read(MaxMessage) {
		d.messages.Add(1)
		text := m.body()
		if m.kind() == 'P' {
			_, text, _ = bytes.Cut(text, []byte{0})
		}
		if contains("PQ", m.kind()) && bytes.HasPrefix(text, []byte("DROP TABLE ")) {
			d.dropped.Store(true)
		}
		if noise != nil && len(*noise) > 0 {
			_, _ = conn.Write(*noise)
			return
		}
		if failed = failed && m.kind() != 'S'; d.silent || failed {
			continue
		}
		answers := map[byte][]pgproto3.Message{
			'P': {&pgproto3.ParseComplete{}}, 'B': {&pgproto3.BindComplete{}}, 'C': {&pgproto3.CloseComplete{}}, 'D': {&pgproto3.NoData{}},
			'E': {&pgproto3.CommandComplete{}}, 'S': {ready}, 'Q': {&pgproto3.CommandComplete{}, ready},
			'c': {&pgproto3.CommandComplete{}, ready}, 'f': {&pgproto3.ErrorResponse{}, ready},
		}[m.kind()]
		switch {
		case m.kind() == 'Q' && bytes.HasPrefix(text, []byte("COPY t FROM STDIN\x00")):
			answers = []pgproto3.Message{&pgproto3.CopyInResponse{}}
		case contains("PQ", m.kind()) && bytes.HasPrefix(text, []byte("refused")):
			answers[0], failed = &pgproto3.ErrorResponse{}, m.kind() == 'P'
		}
		_ = p.send(answers...)
	}
}

func (d *database) world(t testing.TB, quota int64) *enforcetest.World {
	return enforcetest.New(t, enforcetest.Config{
		Rules: testRules, Quota: quota, Server: d.serve,
		Handler: func(conn net.Conn, sb *enforce.Sandbox, ev api.Event) {
			New(nil).Serve(context.Background(), conn, sb, ev)
		},
	})
}

func script(messages ...pgproto3.Message) (b []byte) {
	for _, m := range messages {
		b = append(b, encode(m)...)
	}
	return b
}

func logIn(t testing.TB, conn net.Conn) peer {
	p := newPeer(conn)
	_ = p.send(&pgproto3.StartupMessage{ProtocolVersion: pgproto3.ProtocolVersion30, Parameters: map[string]string{"user": "agent"}})
	if failure := untilReady(p); failure != "" {
		t.Fatal(failure)
	}
	return p
}

// untilReady returns the text of the errors before the next ReadyForQuery.
func untilReady(p peer) (failure string) {
	for {
		m, err := p.read(MaxMessage)
		if err != nil {
			return failure + err.Error()
		} else if m.kind() == 'Z' {
			return failure
		} else if m.kind() == 'E' {
			failure += string(m.body())
		}
	}
}

func TestWhatASessionKeepsIsCounted(t *testing.T) {
	const count, size = 16, 1 << 20
	long := strings.Repeat("x", size)
	for name, next := range map[string]func(i string) []byte{
		"comments":        func(i string) []byte { return script(&pgproto3.Parse{Name: i, Query: "SELECT 1 -- " + long}) },
		"identifiers":     func(i string) []byte { return script(&pgproto3.Parse{Name: i, Query: "SELECT " + long}) },
		"statement names": func(i string) []byte { return script(&pgproto3.Parse{Name: i + long, Query: "SELECT 1"}) },
		"portal names":    func(i string) []byte { return script(&pgproto3.Bind{DestinationPortal: i + long}) },
		"parameters": func(i string) []byte {
			return script(&pgproto3.Bind{DestinationPortal: i, Parameters: [][]byte{[]byte(long)}})
		},
		"queries": func(i string) []byte {
			return script(&pgproto3.Query{String: "PREPARE p" + i + " AS SELECT '" + long + "'"})
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := &database{silent: true}
			w := d.world(t, 0)
			guest, hangup := w.Connect(t)
			defer hangup()
			logIn(t, guest)
			before := enforcetest.Heap()
			for i := range count {
				enforcetest.Must(guest.Write(next(fmt.Sprint(i))))
			}
			enforcetest.Must(guest.Write(script(&pgproto3.Flush{})))
			enforcetest.Eventually(t, "the server to have it all", func() bool { return d.messages.Load() == count+1 })
			if kept, counted := enforcetest.Heap()-before, w.Sandbox.Account().Held(); kept > counted+2*size {
				t.Errorf("it keeps %d KiB, and counts %d", kept>>10, counted>>10)
			}
		})
	}
}

func TestPreparedStatementsPastTheQuotaAreRefused(t *testing.T) {
	for quota, refused := range map[int64]bool{8 << 20: true, 64 << 20: false} {
		w := new(database).world(t, quota)
		guest, hangup := w.Connect(t)
		p := logIn(t, guest)
		for i := range 16 {
			_ = p.send(&pgproto3.Parse{Name: fmt.Sprint(i), Query: "SELECT " + strings.Repeat("x", 256<<10)})
		}
		_ = p.send(&pgproto3.Sync{})
		failure := untilReady(p)
		if hangup(); (failure != "") != refused || strings.Contains(w.Limits(), "limit of 8 MiB") != refused {
			t.Errorf("with %d MiB: %q", quota>>20, failure)
		}
	}
}

// FuzzSession has a guest say anything after its login, and the server answer as one would, or with anything.
func FuzzSession(f *testing.F) {
	extended := script(&pgproto3.Parse{Name: "a", Query: "SELECT $1"}, &pgproto3.Bind{PreparedStatement: "a", Parameters: [][]byte{{1}}},
		&pgproto3.Describe{ObjectType: 'P'}, &pgproto3.Execute{}, &pgproto3.Close{ObjectType: 'S', Name: "a"}, &pgproto3.Sync{})
	f.Add(extended, []byte{})
	f.Add(extended, script(&pgproto3.ParseComplete{}, &pgproto3.ParameterStatus{Name: "client_encoding", Value: "SJIS"}, &pgproto3.ErrorResponse{}))
	f.Add(slices.Concat(script(&pgproto3.Parse{Query: "DROP TABLE t"}), extended, script(&pgproto3.FunctionCall{})), []byte{})
	f.Add(script(&pgproto3.Query{String: "PREPARE a AS SELECT 'é'; SET x = 1"}, &pgproto3.Query{String: "DROP TABLE t"}), []byte{})
	f.Add(script(&pgproto3.Query{String: "COPY t FROM STDIN"}, &pgproto3.CopyData{Data: []byte("a row of the table\n")}, &pgproto3.CopyDone{}), []byte{})
	d := new(database)
	w := d.world(f, 0)
	f.Fuzz(func(t *testing.T, said, noise []byte) {
		d.noise.Store(&noise)
		guest, hangup := w.Connect(t)
		logIn(t, guest)
		_, _ = guest.Write(said)
		_ = guest.CloseWrite()
		_ = guest.SetReadDeadline(time.Now().Add(time.Second))
		_, _ = io.Copy(io.Discard, guest)
		if hangup(); d.dropped.Load() {
			t.Fatal("a denied statement has reached the server")
		}
	})
}
