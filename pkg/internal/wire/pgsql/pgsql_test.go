package pgsql

import (
	"slices"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/internal/base/memory"
)

func parse(t *testing.T, text string) []*Statement {
	t.Helper()
	all, err := Parse(text, memory.Uncounted)
	if err != nil || len(all) == 0 {
		t.Fatalf("%s: %d statements, %v", text, len(all), err)
	}
	return all
}

func writes(s *Statement) bool { return s.Writes != "" }

func TestWhatDriversSendIsReadOnly(t *testing.T) {
	for _, text := range []string{
		`select 1`, `(SELECT 1) UNION (SELECT 2)`, `VALUES (1)`, `TABLE t`, `SHOW ALL`, `WITH a AS MATERIALIZED (SELECT 1) SELECT * FROM a`,
		`BEGIN ISOLATION LEVEL SERIALIZABLE, READ ONLY; SAVEPOINT a; ROLLBACK TO a; RELEASE a; COMMIT`,
		`SET extra_float_digits = 3; SET TIME ZONE 'UTC'; SET client_encoding TO 'UTF8'; SET NAMES 'utf-8'; SET standard_conforming_strings = on`,
		`SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL READ COMMITTED`, `SET default_transaction_read_only = on`,
		`SELECT pg_advisory_unlock_all(); CLOSE ALL; UNLISTEN *; RESET ALL; DISCARD ALL; DEALLOCATE ALL`,
		`SELECT pg_catalog.set_config('search_path', '', false)`, `SELECT set_config('jit', $1, false)`,
		`SELECT set_config(name, 'view, foreign-table', false) FROM pg_settings WHERE name = 'restrict_nonsystem_relation_kind'`,
		`LOCK TABLE public.t IN ACCESS SHARE MODE`, `COPY public.t (a, b) TO stdout`, `COPY (SELECT 1) TO STDOUT WITH (FORMAT csv)`,
		`DECLARE c NO SCROLL CURSOR WITH HOLD FOR SELECT 1; FETCH 10 FROM c`, `PREPARE p(int) AS SELECT $1; EXECUTE p(1)`,
		`EXPLAIN (ANALYZE, FORMAT JSON) SELECT 1`, `SELECT update, delete FROM t`, `SELECT t.delete FROM t`, `SELECT 1 AS into`,
		`SELECT 'a;DELETE FROM t', $x$;DROP $$ TABLE t$x$, "; DELETE FROM t" /* /* ; */ DROP */ -- ; DROP`,
		`SELECT 1 WHERE a LIKE 'x' ESCAPE '\' AND b LIKE 'y' ESCAPE '\'`, `SELECT E'\';DROP TABLE t', 1.5e-3, .5, 0x1F, a[1:2]`,
	} {
		for _, s := range parse(t, text) {
			if writes(s) || s.Misleads != "" {
				t.Errorf("%s: %s%s", s.Text, s.Writes, s.Misleads)
			}
		}
	}
}

func TestWritesAreFound(t *testing.T) {
	for _, text := range []string{
		`INSERT INTO t VALUES (1)`, `update t set a = 1`, `TRUNCATE t`, `SELECT 1; DELETE FROM t`, `VACUUM`, `NOTIFY c`, `LOCK t`, `42`,
		`WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d`, `WITH a AS (SELECT 1) UPDATE t SET a = 1`,
		`WITH RECURSIVE a AS (SELECT 1) CYCLE x SET y USING z DELETE FROM t`, `(WITH i AS NOT MATERIALIZED (INSERT INTO t DEFAULT VALUES) SELECT 1)`,
		`SELECT * INTO u FROM t`, `SELECT 1. INTO u`, `SELECT 1into u`, `SELECT insert INTO u FROM t`, `SELECT 1 AS as INTO u`, `SELECT * FROM t FOR UPDATE`,
		`DO $$ BEGIN END $$`, `CALL p()`, `EXPLAIN ANALYZE DELETE FROM t`, `EXPLAIN (ANALYZE) CREATE TABLE u AS SELECT 1`, `PREPARE p AS DELETE FROM t`,
		`COPY t FROM STDIN`, `COPY t TO '/tmp/x'`, `COPY t TO PROGRAM 'x'`, `COPY (DELETE FROM t RETURNING *) TO STDOUT`,
		`BEGIN READ WRITE`, `SET TRANSACTION READ /**/ WRITE`, `SET SESSION CHARACTERISTICS AS TRANSACTION READ WRITE`, `PREPARE TRANSACTION 'x'`, `COMMIT PREPARED 'x'`,
		`SET default_transaction_read_only = off`, `SET LOCAL "Transaction_Read_Only" TO 0`, `RESET transaction_read_only`, `SET transaction_read_only TO DEFAULT`,
		`SET U&"transaction\005fread_only" = off`, `SET transaction_read_only FROM CURRENT`,
		`SELECT set_config('transaction_read_only', 'off', false)`, `SELECT "set_config"('transaction_' || 'read_only', 'off', false)`,
		"SELECT set_config('transaction_'\n'read_only', 'off', false)", `SELECT set_config(E'transaction\_read_only', 'off', false)`,
		`SELECT set_config('transaction_read_only', 'on' || 'x', false)`, `SELECT set_config($1, $2, false)`,
		`SELECT nextval('s')`, `SELECT (1::oid).lo_unlink`, `SELECT pg_terminate_backend(1)`, `SELECT query_to_xml('select 1', true, true, '')`,
		"SELECT 1 --\r; DELETE FROM t", "SELECT E'a' -- c\n'\\'';DELETE FROM t --'", `SELECT '\'; DELETE FROM t --'`,
		`SELECT 1 AS a$$; DELETE FROM t --$$`, `SELECT 1 AS ae'\'; DELETE FROM t --'`, `SELECT 'x`, `SELECT 1 /* /* */`,
	} {
		if !slices.ContainsFunc(parse(t, text), writes) {
			t.Errorf("%s passes for read-only", text)
		}
	}
}

func TestFacts(t *testing.T) {
	for text, want := range map[string]string{ // commands | tables | functions
		`SELECT count(*), extract(year FROM d) FROM public.A x, "B" JOIN c USING (id), LATERAL f(1) WHERE a IS DISTINCT FROM b ORDER BY a, b`: "SELECT|B a c|count extract f",
		`SELECT (SELECT 1 FROM a), 1 AS distinct FROM (b CROSS JOIN (TABLE c) x), ONLY d`:                                                     "SELECT|a b c d|",
		`SELECT 1 FROM a JOIN b ON x = ARRAY[1, y], (VALUES (1)) v, c`:                                                                        "SELECT|a b c|",
		`WITH d AS (DELETE FROM a USING b, c RETURNING *) INSERT INTO e (x) SELECT * FROM d ON CONFLICT (x) DO UPDATE SET x = 1, y = 2`:       "INSERT DELETE UPDATE|a b c d e|",
		`UPDATE ONLY s.a SET x = 1, y = 2 FROM b`:                                                                                             "UPDATE|a b|",
		`MERGE INTO a USING b ON true WHEN MATCHED THEN DELETE`:                                                                               "MERGE DELETE|a b|",
		`DROP TABLE IF EXISTS s.a, b`:      "DROP|a b|",
		`COPY s.a (x) FROM STDIN`:          "COPY INSERT|a|a",
		`COPY (SELECT * FROM a) TO STDOUT`: "COPY SELECT|a|",
	} {
		s := parse(t, text)[0]
		if got := strings.Join(s.Commands, " ") + "|" + strings.Join(s.Tables, " ") + "|" + strings.Join(s.Functions, " "); got != want {
			t.Errorf("%s\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestLiteralsAreLeftOut(t *testing.T) {
	s := parse(t, "SELECT a,'x''y', E'\\'', $q$z$q$,\n 4.2e1 /* c */ FROM \"T\" WHERE b = $1 AND c = 'open")[0]
	if want := `SELECT a,?, ?, ?, ? FROM "T" WHERE b = $1 AND c = ?`; s.Text != want {
		t.Errorf("got %s, want %s", s.Text, want)
	}
}

func TestSettingsThatChangeTokens(t *testing.T) {
	for _, text := range []string{`SET standard_conforming_strings = off`, `SET NAMES 'SJIS'`, `SELECT set_config('client_encoding', 'big5', false)`} {
		if parse(t, text)[0].Misleads == "" {
			t.Error(text)
		}
	}
}

func TestLimits(t *testing.T) {
	for _, text := range []string{strings.Repeat("(", MaxTokens+1), strings.Repeat("END;", MaxStatements+1)} {
		if _, err := Parse(text, memory.Uncounted); err == nil {
			t.Errorf("%.20s… passed", text)
		}
	}
}

// Nothing that comes before a statement on a line of its own may hide it, short of leaving a quote open.
func FuzzParse(f *testing.F) {
	f.Add(`WITH a AS (SELECT E'\'', $x$ $x$, "a""b") SELECT set_config('a', 1.e3) /* /* */ */`)
	f.Add(`EXPLAIN (a) COPY (SET NAMES) TO LOCK IN ACCESS SHARE MODE`)
	f.Fuzz(func(t *testing.T, text string) {
		if all, err := Parse(text+"\n;DROP TABLE t", memory.Uncounted); err == nil && !writes(all[len(all)-1]) {
			t.Fatalf("%q hides a DROP", text)
		}
	})
}
