//go:build interop

package interop

import (
	"crypto/tls"
	"database/sql"
	"errors"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func TestMariaDB(t *testing.T) {
	const host = "mysql.corp.example"
	l := systemsLab(t, "MySQL and MariaDB", `policy "writer" {
	  credentials = ["shop"]
	  allow "all" {
	    protocol = "mysql"
	    hosts    = ["mysql.corp.example"]
	  }
	  ask "updates" { when = sql.command == "UPDATE" }
	}`)
	ip := l.Address(host, lab.Private).String()
	cert, key := l.CA.IssueFiles(host)
	common := []string{"--no-defaults", "--basedir=" + systemsDir + "/usr", "--datadir=" + l.Path("data"), "--user=root", "--innodb-log-file-size=8M", "--innodb-buffer-pool-size=16M", "--innodb-use-native-aio=0"}
	l.Do(l.Internet.Command(lab.Need(t, systemsDir+"/usr/bin/mariadb-install-db"), append(common, "--skip-test-db", "--force")...)).OK()
	server := l.Start(l.Internet.Command(systemsDir+"/usr/sbin/mariadbd", append(common, "--bind-address="+ip, "--socket="+l.Path("my.sock"), "--skip-name-resolve", "--max-allowed-packet=64M",
		"--ssl-cert="+cert, "--ssl-key="+key, "--require-secure-transport")...))
	server.WaitPort(l.Internet, ip+":3306")
	admin := func(query string) string {
		return l.Do(l.Internet.Command(systemsDir+"/usr/bin/mariadb", "--no-defaults", "-S", l.Path("my.sock"), "-Ne", query)).OK()
	}
	admin(`CREATE USER agent IDENTIFIED BY '` + systemPassword + `'; CREATE DATABASE shop; CREATE DATABASE hr; GRANT ALL ON shop.* TO agent; GRANT ALL ON hr.* TO agent;
		CREATE TABLE hr.people (n int); USE shop; CREATE TABLE salaries (n int); CREATE TABLE notes (id int, body longtext);
		INSERT INTO notes VALUES (1, 'first'), (2, '` + systemPassword + `'); CREATE PROCEDURE report() SELECT 'called';
		CREATE SEQUENCE counter; CREATE FUNCTION bump() RETURNS int RETURN nextval(counter)`)
	d := l.Serve()
	reader, writer := systemsSandbox(d, "analyst"), systemsSandbox(d, "writer")
	const cli = `mariadb -h ` + host + ` -u agent -N --comments shop -e "$1" $2`

	reader.Exec(cli, "SELECT body FROM notes", "--ssl-verify-server-cert --ssl-ca=/etc/ssl/weir-ca.crt").Has("first\nPLACEHOLDER").OK()
	reader.Exec(cli, `SHOW TABLES; SELECT 'O\'Brien'; SHOW STATUS LIKE 'Ssl_version'`, "--skip-ssl").Has("notes", "O'Brien", "TLSv1").OK()
	reader.Exec(cli, "DELETE FROM notes").Fails("ERROR 1227", "Weir: the rule allows only reads")
	for _, query := range []string{
		"SELECT * FROM salaries", "SELECT * FROM hr.people", "USE hr", "SELECT 1 /*M! FROM salaries */", "/*!99999 EXPLAIN */ DELETE FROM notes",
		"SET tx_read_only = 0", "START TRANSACTION READ WRITE", "EXECUTE IMMEDIATE 'DELETE FROM notes'", "SELECT 1 INTO OUTFILE '/tmp/x'",
		"SET sql_mode = 'NO_BACKSLASH_ESCAPES'; SELECT 'a\\' FROM salaries -- '",
	} {
		reader.Exec(cli, query).Fails("Weir:")
	}
	reader.Exec(cli, "SELECT bump()").Fails("READ ONLY")
	reader.Exec("MYSQL_PWD=wrong "+cli, "SELECT 1").Fails("Access denied")
	writer.Exec(cli, "SELECT bump(), count(*) FROM salaries, hr.people; CALL report(); INSERT INTO notes VALUES (3, 'private-literal')").Has("called").OK()
	writer.Exec(cli, "INSERT INTO notes VALUES (4, 'sk_live_"+strings.Repeat("4eC39HqLyjWDarjt", 2)+"')").Fails("secret")
	if ev := l.WaitFlow(api.Event{Protocol: "mysql", Method: "INSERT", Verdict: api.VerdictAllow, Database: "shop"}); strings.Contains(ev.Statement, "private") {
		t.Errorf("the log has %q", ev.Statement)
	}

	open := func(s *lab.Sandbox) *sql.DB {
		config := mysql.NewConfig()
		config.Net, config.Addr, config.User, config.Passwd, config.DBName, config.MultiStatements = "tcp", host+":3306", "agent", s.Env("MYSQL_PWD"), "shop", true
		config.DialFunc, config.TLS = s.Dial, &tls.Config{ServerName: host, RootCAs: s.Roots()}
		connector, err := mysql.NewConnector(config)
		if err != nil {
			t.Fatal(err)
		}
		db := sql.OpenDB(connector)
		t.Cleanup(func() { _ = db.Close() })
		return db
	}
	w, r := open(writer), open(reader)
	// It is sent ahead of its statement, and in more than one packet.
	big, echo := strings.Repeat("loremipsum", 1_700_000), ""
	_, err := w.Exec("INSERT INTO notes VALUES (?, ?), (?, NULL)", 5, big, 6)
	if err = errors.Join(err, r.QueryRow("SELECT body FROM notes WHERE id = ?", 5).Scan(&echo)); err != nil || echo != big {
		t.Errorf("a large value came back changed: %v", err)
	}
	for query, args := range map[string][]any{"DELETE FROM notes WHERE id = ?": {1}, "SELECT 1; DELETE FROM notes": nil} {
		_, err := r.Exec(query, args...)
		if e, ok := errors.AsType[*mysql.MySQLError](err); !ok || e.Number != 1227 {
			t.Errorf("%s: %v", query, err)
		}
	}
	updated := make(chan error)
	go func() {
		_, err := w.Exec("UPDATE notes SET body = ? WHERE id = ?", "approved", -7)
		updated <- err
	}()
	answerHold(l, "?1 = approved", "?2 = -7")
	if err := <-updated; err != nil || admin("SELECT count(*) FROM shop.notes") != "5" {
		t.Errorf("%v, with %s notes", err, admin("SELECT count(*) FROM shop.notes"))
	}

	sleepers := func(n string) {
		l.Eventually(n+" sleeping queries", func() bool {
			return admin("SELECT count(*) FROM information_schema.processlist WHERE state = 'User sleep'") == n
		})
	}
	sleeper := l.Start(reader.Command("sh", "-c", cli, "sh", "SELECT sleep(600)"))
	sleepers("1")
	l.Weir("credential", "revoke", reader.ID, "shop").OK()
	sleeper.Wait().Fails("revoked")
	sleepers("0")
}
