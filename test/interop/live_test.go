//go:build interop

package interop

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// lateSecret becomes a secret only once lateCredential is in a sandbox's policy.
const (
	lateSecret     = "plum orchard at dusk 4471"
	lateCredential = `
credential "token" "late" {
  env    = "LATE"
  hosts  = ["late.example.com"]
  secret = file("late")
}`
)

func crmRules(more string) string {
	return pgCredential + `policy "p" {
	  credentials = ["crm"]
	  allow "crm" {
	    protocol = "postgres"
	    hosts    = ["db.corp.example"]
	  }
	  ` + more + `
	}`
}

func reload(l *lab.Lab, rules string) {
	l.T.Helper()
	l.Rules(rules)
	l.Weir("rules", "reload").OK()
}

// approveUnder changes the rules while a flow is held, and then approves it.
func approveUnder(l *lab.Lab, rules string) {
	l.T.Helper()
	var held []api.Approval
	l.Eventually("a held flow", func() bool {
		return json.Unmarshal([]byte(l.Weir("approval", "ls", "--json").OK()), &held) == nil && len(held) == 1
	})
	reload(l, rules)
	l.Weir("approval", "approve", held[0].ID).OK()
}

func withdrawn(rules string) string {
	return strings.Replace(rules, lab.PrivateNetwork, "10.99.0.0/16", 1)
}

type onWrite func()

func (do onWrite) Write(p []byte) (int, error) {
	do()
	return len(p), nil
}

func TestPostgresFollowsItsUpstream(t *testing.T) {
	l := newPGLab(t)
	l.Rules(crmRules(""))
	s := l.sandbox(l.Serve(), "p")
	// A login is never held for approval, but its client can take its time.
	logInUnder := func(rules string) error {
		config, _ := pgconn.ParseConfig("sslmode=disable dbname=crm user=agent host=" + pgHost + " password=" + s.Env("PGPASSWORD"))
		config.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
		config.DialFunc = s.Dial
		challenged := sync.OnceFunc(func() { reload(l.Lab, rules) })
		config.BuildFrontend = teeFrontend(onWrite(challenged))
		conn, err := pgconn.ConnectConfig(t.Context(), config)
		if err == nil {
			_ = conn.Close(t.Context())
		}
		return err
	}
	l.ok(nil, logInUnder(crmRules("")))
	l.refused(logInUnder(withdrawn(crmRules(""))), "private_address")

	reload(l.Lab, crmRules(""))
	conn := l.connect(s, "")
	reload(l.Lab, crmRules(""))
	l.ok(conn.Exec(t.Context(), "SELECT 1"))
	reload(l.Lab, withdrawn(crmRules("")))
	if _, err := conn.Exec(t.Context(), "DELETE FROM notes"); err == nil {
		t.Error("a connection outlived its network")
	}
	l.expect("SELECT count(*) FROM notes", "2")
}

func TestAFailedPostgresLoginIsRefunded(t *testing.T) {
	l := newPGLab(t)
	l.Rules(crmRules(`budget "bytes" {
	  meter = "bytes"
	  limit = 100
	}`))
	s := l.sandbox(l.Serve(), "p")
	// Each of these logins is 60 to 100 bytes.
	const psql = `PGAPPNAME=an-application-with-a-long-name psql -c '\echo connected' -d `
	s.Exec(psql + "nowhere").Fails("does not exist")
	s.Exec(psql + "crm").Has("connected").OK()
	s.Exec(psql + "crm").Fails("budget")
}

func TestSQLThatNeverRanIsNotLoggedAsAllowed(t *testing.T) {
	l := newPGLab(t)
	l.Rules(crmRules(`budget "inserts" {
	  when  = sql.command == "INSERT"
	  limit = 300
	}`))
	conn := l.connect(l.sandbox(l.Serve(), "p"), "")
	run := func(statement string, n int) error {
		return pgErr(conn.PgConn().Exec(t.Context(), strings.Repeat(statement, n)).ReadAll())
	}
	const insert = "INSERT INTO people VALUES ('a');"
	l.refused(run(insert, 301), "budget")
	l.WaitFlow(api.Event{Method: "INSERT", Reason: api.ReasonBudget})
	for _, ev := range l.Flows(api.Event{Method: "INSERT", Verdict: api.VerdictAllow}) {
		if !ev.Open {
			t.Fatalf("a statement that never ran was logged as %+v", ev)
		}
	}
	l.ok(nil, run(insert, 300))
	l.expect("SELECT count(*) FROM people", "300")
	// One query may have more statements than a sandbox may have flows.
	l.ok(nil, run("SELECT 1;", 5000))
}

func TestANewSecretIsFoundInACopyUnderWay(t *testing.T) {
	l := newPGLab(t)
	l.Rules(crmRules(""))
	conn := l.connect(l.sandbox(l.Serve(), "p"), "")
	rows, sender := io.Pipe()
	done := make(chan error, 1)
	go func() { done <- pgErr(conn.PgConn().CopyFrom(t.Context(), rows, "COPY people FROM STDIN")) }()
	_, _ = io.WriteString(sender, lateSecret+"\n"+strings.Repeat("filler\n", 50_000))
	l.Eventually("the control to arrive", func() bool {
		return l.sql("SELECT count(*) FROM pg_stat_progress_copy WHERE tuples_processed > 0") == "1"
	})
	l.Write("late", lateSecret)
	reload(l.Lab, strings.Replace(crmRules(""), `["crm"]`, `["crm", "late"]`, 1)+lateCredential)
	_, _ = io.WriteString(sender, lateSecret+"\n")
	_ = sender.Close()
	l.refused(<-done, "secret")
	l.expect("SELECT count(*) FROM people", "0")
}

func TestSSHFollowsItsUpstream(t *testing.T) {
	l := newGitLab(t)
	l.sshd(lab.Private)
	rules := fmt.Sprintf(gitRules+`
upstream "forge" {
  hosts    = ["git.example.com"]
  networks = [%[3]q]
}`, l.read("host_key.pub"), "ssh", lab.PrivateNetwork)
	asking := strings.Replace(rules, "length(git.deletes) > 0", `git.operation == "fetch"`, 1)
	l.Rules(asking)
	s := l.Serve().Create()
	list := l.Start(s.Command("git", "ls-remote", "git@git.example.com:acme/app.git"))
	approveUnder(l.Lab, asking)
	list.Wait().Has("refs/heads/main").OK()
	list = l.Start(s.Command("git", "ls-remote", "git@git.example.com:acme/app.git"))
	approveUnder(l.Lab, withdrawn(asking))
	if r := list.Wait(); !strings.Contains(r.Stderr, "private_address") {
		t.Errorf("a held fetch reached a withdrawn network: %s", r)
	}

	reload(l.Lab, rules)
	open := l.Start(s.Command("sh", "-c", `sleep 600 | { ssh git@git.example.com "git-upload-pack 'acme/app.git'"; echo ended; }`))
	open.WaitOutput("refs/heads/main")
	reload(l.Lab, withdrawn(rules))
	open.WaitOutput("private_address")
}

func TestANewSecretIsFoundInAnSSHStreamUnderWay(t *testing.T) {
	l := newGitLab(t)
	l.sshd()
	rules := fmt.Sprintf(gitRules, l.read("host_key.pub"), "ssh")
	l.Rules(rules)
	s := l.Serve().Create()
	fetch := func(between func()) lab.Result {
		s.Exec("rm -f /tmp/go").OK()
		open := l.Start(s.Command("sh", "-c", `{ until [ -e /tmp/go ]; do sleep 0.05; done; printf '%04x%s' $((4 + ${#0})) "$0"; } |
			ssh git@git.example.com "git-upload-pack 'acme/app.git'"`, lateSecret))
		open.WaitOutput("refs/heads/main")
		between()
		s.Exec("touch /tmp/go").OK()
		return open.Wait()
	}
	fetch(func() {}).Fails(lateSecret) // git quotes what it did not expect
	fetch(func() {
		l.Write("late", lateSecret)
		reload(l.Lab, strings.Replace(rules, `"forge"]`, `"forge", "late"]`, 1)+lateCredential)
	}).Fails("refused by Weir", "secret")
}
