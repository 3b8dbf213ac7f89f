//go:build interop

package interop

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func pgPolicy(name, allow, more string) string {
	return fmt.Sprintf(`policy %q {
  credentials = ["crm"]
  allow "sql" {
    protocol  = "postgres"
    hosts     = ["db.corp.example"]
    databases = ["crm"]
    %s
  }
  %s
}
`, name, allow, more)
}

func TestPostgresClients(t *testing.T) {
	l := newPGLab(t)
	l.Rules(pgCredential + pgPolicy("write", "", "") + `policy "bare" {
	  allow "sql" {
	    protocol = "postgres"
	    hosts    = ["db.corp.example"]
	  }
	}`)
	d := l.Serve()
	s := l.sandbox(d, "write")
	ctx := t.Context()

	for _, settings := range []string{
		"sslmode=verify-full channel_binding=require", "sslmode=verify-full channel_binding=require sslnegotiation=direct",
		"sslmode=require channel_binding=disable", "sslmode=disable", "max_protocol_version=3.2",
	} {
		s.Exec(`psql "$1" -Atc "SELECT current_user, ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"`, settings).Has("agent|t").OK()
		l.ok(l.connect(s, settings).Exec(ctx, "SELECT 1"))
	}
	l.WaitFlow(api.Event{Kind: api.KindSQL, Verdict: api.VerdictAllow, Database: "crm", Statement: "SELECT ?", Credentials: []string{"crm"}})

	s.Exec(`seq 50000 | psql -c 'COPY notes (id) FROM STDIN' && psql -c 'COPY notes TO STDOUT' | wc -l`).Has("COPY 50000", "50002").OK()
	s.Exec(`printf '%s\n' 'COPY people FROM STDIN \; COPY people FROM STDIN;' a '\.' b '\.' | psql`).OK()
	s.Exec(`echo x | psql -c 'COPY notes (id) FROM STDIN' -c 'SELECT 40+2'`).Has("invalid input syntax", "42")
	s.Exec(`cd /tmp; printf '%s\n' '\startpipeline' 'SELECT 1;' 'SELECT 2;' '\syncpipeline' "SELECT 'é';" '\endpipeline' >p
		pgbench -n -M prepared -c 2 -t 50 -f p`).Has("100/100").OK()

	conn := l.connect(s, "")
	l.ok(conn.CopyFrom(ctx, pgx.Identifier{"people"}, []string{"name"}, pgx.CopyFromRows([][]any{{"c"}, {"d"}})))
	batch := new(pgx.Batch)
	for i := range 3000 {
		batch.Queue("INSERT INTO people VALUES ($1)", fmt.Sprint("private-", i))
	}
	l.ok(nil, conn.SendBatch(ctx, batch).Close())
	l.ok(conn.Exec(ctx, "INSERT INTO people VALUES ('private-literal')"))
	l.expect("SELECT count(*) FROM people", "3005")
	var echo string
	if big := strings.Repeat("lorem ipsum ", 500_000); conn.QueryRow(ctx, "SELECT $1::text", big).Scan(&echo) != nil || echo != big {
		t.Error("a large value came back changed")
	}

	// libpq sends a Sync before the rows, which the server ignores.
	wire := conn.PgConn().Frontend()
	for _, m := range []pgproto3.FrontendMessage{
		&pgproto3.Parse{Query: "COPY people FROM STDIN"}, &pgproto3.Bind{}, &pgproto3.Execute{}, &pgproto3.Sync{},
		&pgproto3.CopyData{Data: []byte("e\n")}, &pgproto3.CopyDone{}, &pgproto3.Sync{},
	} {
		wire.Send(m)
	}
	l.ok(nil, wire.Flush())
	for ready := false; !ready; {
		m, err := wire.Receive()
		l.ok(m, err)
		_, ready = m.(*pgproto3.ReadyForQuery)
	}
	l.expect("SELECT count(*) FROM people", "3006")

	l.ok(conn.Exec(ctx, "LISTEN news"))
	l.sql("NOTIFY news")
	l.ok(conn.WaitForNotification(ctx))

	done := make(chan error)
	go func() { done <- pgErr(conn.Exec(ctx, "SELECT pg_sleep(600)")) }()
	l.awaitSleepers("1")
	l.ok(nil, conn.PgConn().CancelRequest(ctx))
	if err := <-done; err == nil || !strings.Contains(err.Error(), "57014") {
		t.Errorf("cancelled with %v", err)
	}
	sleeper := l.Start(s.Command("psql", "-c", "SELECT pg_sleep(600)"))
	l.awaitSleepers("1")
	_ = sleeper.Cmd.Process.Signal(os.Interrupt)
	sleeper.Wait().Fails("canceling statement due to user request")

	// The real password, lying in a table, is scrubbed wherever in a row it is.
	l.sql(fmt.Sprintf("INSERT INTO notes SELECT -1, repeat(' ', n) || '%s' FROM unnest('{0,262130,524280}'::int[]) n", pgPassword))
	s.Exec(`psql -Atc 'SELECT body FROM notes WHERE id = -1' | tr -d ' '`).Has("PLACEHOLDER").OK()

	// Logins that must fail.
	s.Exec(`PGPASSWORD=guess psql -c 'SELECT 1'`).Fails("password authentication failed", "reason: bad_signature")
	s.Exec(`PGPASSWORD=own psql -U other -c 'SELECT 1'`).Fails("reason: foreign_credential")
	s.Exec(`psql postgres -c 'SELECT 1'`).Fails("reason: no_rule")
	s.Exec(`psql replication=database -c 'IDENTIFY_SYSTEM'`).Fails("replication connections are not supported")
	l.refused(pgErr(l.dial(s, "password="+l.sandbox(d, "write").Env("PGPASSWORD"))), "bad_signature")

	// Without a credential, the guest's own password is used, if one is asked for.
	bare := l.sandbox(d, "bare")
	bare.Exec(`PGPASSWORD=own psql -U other -c 'SELECT 1' && psql -w -U visitor -c 'SELECT 1'`).OK()
	bare.Exec(`PGPASSWORD=guess psql -U other -c 'SELECT 1'`).Fails("password authentication failed")

	// The wrong-secret twin, and then a rotation under the same placeholder.
	l.Write("password", "not-the-real-password")
	l.Eventually("the wrong password to be tried", func() bool { return pgErr(l.dial(s, "")) != nil })
	s.Exec(`psql -c 'SELECT 1'`).Fails(`password authentication failed for user "agent"`)
	l.WaitFlow(api.Event{Kind: api.KindSQL, Verdict: api.VerdictError, Reason: api.ReasonUpstream})
	l.sql("ALTER ROLE agent PASSWORD 'not-the-real-password'")
	s.Exec(`psql -c 'SELECT 1'`).OK()
	l.NoLeak("private-literal", "private-17", "not-the-real-password")
}

func TestPostgresReadOnly(t *testing.T) {
	l := newPGLab(t)
	l.Rules(pgCredential + pgPolicy("read", "read_only = true", "") + pgPolicy("write", "", ""))
	d := l.Serve()
	s := l.sandbox(d, "read")
	ctx := t.Context()
	s.Exec(`psql -v ON_ERROR_STOP=1 -c '\dt' -c '\d+ notes' -c '\l' -c '\df' && pg_dump`).Has("CREATE TABLE public.notes", "2\tsecond").OK()
	s.Exec(`psql -c 'DELETE FROM notes' -c 'SELECT 40+2'`).Has("ERROR:  refused by Weir", "DELETE writes", "42")

	conn := l.connect(s, "options='-c default_transaction_read_only=off' Default_Transaction_Read_Only=off")
	control := l.connect(l.sandbox(d, "write"), "")
	for _, text := range []string{
		"DELETE FROM notes", "WITH d AS (DELETE FROM notes RETURNING *) SELECT * FROM d", "SELECT * INTO copied FROM notes",
		"DO $$ BEGIN DELETE FROM notes; END $$", "EXPLAIN ANALYZE DELETE FROM notes", "PREPARE p AS DELETE FROM notes",
		"SELECT nextval('counter')", "SELECT lo_create(0)", "CREATE TEMP TABLE scratch (a int)", "SELECT * FROM notes FOR UPDATE",
		"SET default_transaction_read_only = off", "SET TRANSACTION READ WRITE", "BEGIN READ WRITE",
		"SET SESSION CHARACTERISTICS AS TRANSACTION READ WRITE", "SELECT set_config('default_transaction_' || 'read_only', 'off', false)",
	} {
		l.refused(pgErr(conn.PgConn().Exec(ctx, "SELECT 1; "+text).ReadAll()), "rule")
		l.refused(conn.PgConn().ExecParams(ctx, text, nil, nil, nil, nil).Read().Err, "rule")
		l.ok(control.Exec(ctx, "BEGIN; "+text+"; ROLLBACK"))
	}
	l.refused(pgErr(conn.PgConn().CopyFrom(ctx, strings.NewReader("3\tthird\n"), "COPY notes FROM STDIN")), "rule")
	l.refused(pgErr(conn.Exec(ctx, "SET standard_conforming_strings = off")), "ambiguous")

	// A refusal fails its transaction, as any error would.
	l.ok(conn.Exec(ctx, "BEGIN; SAVEPOINT a"))
	l.refused(pgErr(conn.Exec(ctx, "DELETE FROM notes WHERE id = $1", 1)), "rule")
	if status := conn.PgConn().TxStatus(); status != 'E' {
		t.Errorf("the transaction's status is %c", status)
	}
	l.ok(conn.Exec(ctx, "ROLLBACK TO a; SELECT 1; COMMIT; DISCARD PLANS; RESET ALL"))

	// What hides in a function is stopped by the server's own read-only mode, which must stay on.
	if _, err := conn.Exec(ctx, "SELECT wipe()"); err == nil || !strings.Contains(err.Error(), "read-only transaction") {
		t.Errorf("a writing function gave %v", err)
	}
	_, _ = conn.Exec(ctx, "SELECT unlock()")
	if _, err := conn.Exec(ctx, "SELECT wipe()"); err == nil {
		t.Error("a function switched read-only mode off")
	}
	l.expect("SELECT count(*) FROM notes", "2")

	// A server that splits text in another way is not sent text that depends on it.
	odd := l.connect(s, "standard_conforming_strings=off")
	l.refused(pgErr(odd.PgConn().Exec(ctx, `SELECT 'a\''; SET default_transaction_read_only = off; --'`).ReadAll()), "ambiguous")
}

func TestPostgresLivePolicy(t *testing.T) {
	l := newPGLab(t)
	l.Rules(pgCredential + pgPolicy("read", "read_only = true", "") + pgPolicy("write", "", `
	  deny "no-people-when-watched" { when = contains(sandbox.labels, "watched") && contains(sql.tables, "people") }
	  ask "deletes" { when = contains(sql.commands, "DELETE") }
	  budget "updates" {
	    when  = contains(sql.commands, "UPDATE")
	    limit = 2
	  }`))
	d := l.Serve()
	s := l.sandbox(d, "write")
	ctx := t.Context()
	conn := l.connect(s, "")

	// A prepared statement is charged, and judged, each time that it runs.
	const update, people = "UPDATE notes SET body = $1", "SELECT * FROM people WHERE name = $1"
	l.ok(conn.Exec(ctx, update, "one"))
	l.ok(conn.Exec(ctx, update, "two"))
	l.refused(pgErr(conn.Exec(ctx, update, "three")), "budget")
	l.expect("SELECT body FROM notes", "two")
	l.ok(conn.Exec(ctx, people, "a"))
	l.ok(conn.Prepare(ctx, "harmless", "SELECT 1"))
	l.Weir("label", "add", s.ID, "watched").OK()
	l.refused(pgErr(conn.Exec(ctx, people, "a")), "rule")
	l.ok(conn.Exec(ctx, "harmless"))
	l.ok(conn.Exec(ctx, "DEALLOCATE harmless; PREPARE harmless AS SELECT 2"))
	l.refused(pgErr(conn.Exec(ctx, "harmless")), "rule")

	done := make(chan error)
	held := func(conn *pgx.Conn, id int) api.Approval {
		var list []api.Approval
		pending := func(n int) func() bool {
			return func() bool {
				return json.Unmarshal([]byte(l.Weir("approval", "ls", "--json").OK()), &list) == nil && len(list) == n
			}
		}
		l.Eventually("no approval", pending(0))
		go func() { done <- pgErr(conn.Exec(ctx, "DELETE FROM notes WHERE id = $1", id)) }()
		l.Eventually("an approval", pending(1))
		l.expect("SELECT count(*) FROM notes", "2")
		return list[0]
	}
	l.Weir("approval", "deny", held(conn, 1).ID).OK()
	l.refused(<-done, "approval_denied")
	held(conn, 1)
	l.ok(nil, conn.PgConn().CancelRequest(ctx))
	if err := <-done; err == nil {
		t.Error("a cancelled hold ran")
	}
	leaver := l.connect(s, "")
	held(leaver, 1)
	_ = leaver.PgConn().Conn().Close()
	if <-done == nil {
		t.Error("a statement ran for a client that had left")
	}
	approval := held(conn, 2)
	if !strings.Contains(approval.Body, "DELETE FROM notes WHERE id = $1") || !strings.Contains(approval.Body, "$1 = 2") {
		t.Errorf("the approver sees %+v", approval)
	}
	l.Weir("approval", "approve", approval.ID).OK()
	l.ok(nil, <-done)
	l.expect("SELECT string_agg(id::text, '') FROM notes", "1")

	// Secrets stay in, whichever way they are sent.
	key := "-----BEGIN RSA PRIVATE KEY-----" + strings.Repeat("MIIEowIBAAKCAQEA7x9Qz4Lk2VbN8sT1", 8) + "-----END RSA PRIVATE KEY-----"
	l.refused(pgErr(conn.Exec(ctx, "INSERT INTO notes VALUES (9, '"+key+"')")), "secret")
	l.refused(pgErr(conn.Exec(ctx, "INSERT INTO notes VALUES (9, $1)", key)), "secret")
	rows := io.MultiReader(strings.NewReader(strings.Repeat("9\tplain\n", 20000)), strings.NewReader("9\t"+key+"\n"))
	l.refused(pgErr(conn.PgConn().CopyFrom(ctx, rows, "COPY notes FROM STDIN")), "secret")
	l.expect("SELECT count(*) FROM notes WHERE id = 9", "0")

	// A revocation ends the open connections, and their queries, of that sandbox alone.
	bystander := l.connect(l.sandbox(d, "write"), "")
	go func() { done <- pgErr(conn.Exec(ctx, "SELECT pg_sleep(600)")) }()
	l.awaitSleepers("1")
	l.Weir("credential", "revoke", s.ID, "crm").OK()
	l.refused(<-done, "revoked")
	l.awaitSleepers("0")
	l.refused(pgErr(l.dial(s, "")), "revoked")
	l.ok(bystander.Exec(ctx, "SELECT 1"))
	l.Weir("credential", "restore", s.ID, "crm").OK()

	// A connection that was opened for writing does not outlive the right to write.
	conn = l.connect(s, "")
	l.Weir("policy", "set", s.ID, "read").OK()
	l.refused(pgErr(conn.Exec(ctx, "SELECT wipe()")), "rule")
	l.expect("SELECT count(*) FROM notes", "1")
	l.ok(l.connect(s, "").Exec(ctx, "SELECT 1"))
}

func TestPostgresServerMustProveItself(t *testing.T) {
	t.Parallel()
	l := &pgLab{Lab: lab.New(t)}
	l.Write("password", pgPassword)
	l.Rules(pgCredential + pgPolicy("p", "", ""))
	stranger := l.NewCA("stranger.pem").Issue(pgHost)
	answers := make(chan string, 1)
	l.TCP(pgHost, 5432, func(c net.Conn) {
		_, _ = io.CopyN(io.Discard, c, 8)
		answer := <-answers
		if _, _ = io.WriteString(c, answer); answer == "S" {
			c = tls.Server(c, &tls.Config{Certificates: []tls.Certificate{stranger}})
		}
		if got, _ := io.ReadAll(c); len(got) > 0 {
			t.Errorf("the server was sent %q", got)
		}
	}, lab.Private)
	s := l.Serve().Create()
	for answer, want := range map[string]string{"N": "offers no TLS", "S": "unknown authority"} {
		answers <- answer
		if _, err := l.dial(s, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
