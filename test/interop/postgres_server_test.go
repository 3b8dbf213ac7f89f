//go:build interop

package interop

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/weirproject/weir/test/internal/lab"
)

const (
	// serversDir is where tools/interop/servers.sh installs.
	serversDir = "/var/cache/weir-dev/servers"
	nobodyID   = 65534

	pgHost     = "db.corp.example"
	pgPassword = "tr0ub4dor-and-3-real"
)

// pgCredential goes before the policies of each test.
const pgCredential = `
credential "postgres" "crm" {
  hosts           = ["db.corp.example"]
  user            = "agent"
  password        = file("password")
  channel_binding = "require"
}
upstream "corp" {
  hosts    = ["**.corp.example"]
  networks = ["10.20.0.0/16"]
}
`

// pgLab is a PostgreSQL server whose role "agent" may do anything in the database "crm".
type pgLab struct {
	*lab.Lab
	// admin is a connection that does not pass through Weir.
	admin *pgx.Conn
}

func newPGLab(t *testing.T) *pgLab {
	t.Parallel()
	server := lab.Need(t, serversDir+"/bin/postgres")
	l := &pgLab{Lab: lab.New(t)}
	ip := l.Address(pgHost, lab.Private).String()
	cert, key := l.CA.IssueFiles(pgHost)
	if err := errors.Join(os.Mkdir(l.Path("pg"), 0o700), os.Chown(l.Path("pg"), nobodyID, nobodyID), os.Chown(key, nobodyID, nobodyID)); err != nil {
		t.Fatal(err)
	}
	l.Do(lab.As("nobody", l.Internet.Command(serversDir+"/bin/initdb", "-N", "-E", "UTF8", "-U", "admin", "-D", "pg"))).OK()
	hba := l.Write("hba.conf", "host all admin all trust\nhost all visitor all trust\nhostssl all all all scram-sha-256\n")
	p := l.Start(lab.As("nobody", l.Internet.Command(server, "-D", "pg", "-h", ip, "-k", "", "-F", "-l", "--hba_file="+hba,
		"--ssl_cert_file="+cert, "--ssl_key_file="+key, "--shared_buffers=8MB", "--log_statement=all", "--jit=off")))
	t.Cleanup(func() {
		p.Signal(syscall.SIGQUIT)
		p.Wait()
	})
	connect := func(database string) (conn *pgx.Conn) {
		config, _ := pgx.ParseConfig("sslmode=disable user=admin port=5432 host=" + ip + " dbname=" + database)
		config.DialFunc = l.Internet.Dial
		p.Until("PostgreSQL took a connection", func() bool {
			conn, _ = pgx.ConnectConfig(t.Context(), config)
			return conn != nil
		})
		return conn
	}
	l.admin = connect("postgres")
	l.sql(fmt.Sprintf("CREATE ROLE agent LOGIN PASSWORD '%s'; CREATE ROLE visitor LOGIN; CREATE ROLE other LOGIN PASSWORD 'own'", pgPassword))
	l.sql("CREATE DATABASE crm OWNER agent")
	l.admin = connect("crm")
	l.sql(`SET ROLE agent;
		CREATE TABLE notes (id int, body text); INSERT INTO notes VALUES (1, 'first'), (2, 'second');
		CREATE TABLE people (name text); CREATE SEQUENCE counter;
		CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'DELETE FROM notes';
		CREATE FUNCTION unlock() RETURNS text LANGUAGE sql AS $$SELECT set_config('default_transaction_read_only', 'off', false)$$;
		RESET ROLE`)
	l.Write("password", pgPassword)
	t.Cleanup(func() { l.NoLeak(pgPassword) })
	return l
}

// sql runs statements past Weir, and returns the last one's first value.
func (l *pgLab) sql(text string) string {
	l.T.Helper()
	results, err := l.admin.PgConn().Exec(context.Background(), text).ReadAll()
	if err != nil {
		l.T.Fatal(err)
	}
	if rows := results[len(results)-1].Rows; len(rows) > 0 {
		return string(rows[0][0])
	}
	return ""
}

func (l *pgLab) expect(query, want string) {
	l.T.Helper()
	if got := l.sql(query); got != want {
		l.T.Errorf("%s gives %q, want %q", query, got, want)
	}
}

func (l *pgLab) awaitSleepers(n string) {
	l.T.Helper()
	l.Eventually(n+" sleeping queries", func() bool {
		return l.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == n
	})
}

// sandbox returns a guest that has PostgreSQL's own clients on its PATH.
func (l *pgLab) sandbox(d *lab.Daemon, policy string) *lab.Sandbox {
	return d.Create("--policy", policy, "--mount", serversDir+":"+serversDir,
		"--env", "PATH="+serversDir+"/bin:/usr/bin:/bin", "--env", "PGHOST="+pgHost, "--env", "PGDATABASE=crm")
}

// dial logs in with pgx from within a guest. What Weir sends is searched for the real password.
func (l *pgLab) dial(s *lab.Sandbox, settings string) (*pgx.Conn, error) {
	config, err := pgx.ParseConfig(fmt.Sprintf("host=%s port=5432 dbname=crm user=agent password=%s sslmode=require %s", pgHost, s.Env("PGPASSWORD"), settings))
	if err != nil {
		return nil, err
	}
	if config.TLSConfig != nil {
		config.TLSConfig = &tls.Config{ServerName: pgHost, RootCAs: s.Roots(), NextProtos: config.TLSConfig.NextProtos}
	}
	config.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		return s.Dial(ctx, network, address)
	}
	received := new(lab.Buffer)
	config.BuildFrontend = teeFrontend(received)
	conn, err := pgx.ConnectConfig(l.T.Context(), config)
	l.T.Cleanup(func() {
		if conn != nil {
			_ = conn.Close(context.Background())
		}
		if strings.Contains(received.String(), pgPassword) {
			l.T.Error("the guest received the real password")
		}
	})
	return conn, err
}

func teeFrontend(to io.Writer) pgconn.BuildFrontendFunc {
	return func(r io.Reader, w io.Writer) *pgproto3.Frontend { return pgproto3.NewFrontend(io.TeeReader(r, to), w) }
}

func (l *pgLab) connect(s *lab.Sandbox, settings string) *pgx.Conn {
	l.T.Helper()
	conn, err := l.dial(s, settings)
	if err != nil {
		l.T.Fatal(err)
	}
	return conn
}

// refused demands a SQL error that gives this reason.
func (l *pgLab) refused(err error, reason string) {
	l.T.Helper()
	if e, ok := errors.AsType[*pgconn.PgError](err); !ok || !strings.HasPrefix(e.Detail, "reason: "+reason) {
		l.T.Errorf("want a refusal for %s, got %#v", reason, err)
	}
}

func (l *pgLab) ok(_ any, err error) {
	l.T.Helper()
	if err != nil {
		l.T.Fatal(err)
	}
}

func pgErr(_ any, err error) error { return err }
