package mysqlsql

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/internal/base/memory"
)

var usual = Settings{Charset: "utf8mb4"}

func summary(text string, settings Settings) (lines string) {
	list, _ := Parse(text, settings, memory.Uncounted)
	for _, s := range list {
		lines += fmt.Sprint(s.Commands, s.Tables, s.Databases) + map[bool]string{true: " read"}[s.ReadOnly] + map[bool]string{true: " opaque"}[s.Opaque] + ";"
	}
	return lines
}

const unread = "[] [] [] opaque;"

var samples = map[string]string{
	"(select a from T) union select b from hr.u":              "[SELECT] [t u] [hr] read;",
	"with c as (select 1) delete from t where a in (table c)": "[DELETE] [t c] [];",
	"explain analyze update t set a = 1":                      "[EXPLAIN UPDATE] [t] [];",
	"select 1 for update; select 1 into outfile 'x'":          "[SELECT] [] [];[SELECT] [] [];",
	"begin; start transaction read write":                     "[BEGIN] [] [] read;[START] [] [];",
	"set autocommit = 0; set @@TX_read_only = 0":              "[SET] [] [] read;[SET] [] [];",
	"set session transaction read write":                      "[SET] [] [];",
	"set @a = (select n from salaries)":                       "[SET] [salaries] [] read;",
	"show columns from salaries from hr":                      "[SHOW] [salaries] [hr] read;",
	"/*!40101 set names utf8 */":                              "[SET] [] [] read;",
	"call p()":                                                "[CALL] [] [] opaque;",
	"/*!80000 explain */ delete from t":                       unread,
	"select 1 /*M! from t */":                                 unread,
	"set sql_mode = 'x'; select '\\' from t -- '":             unread,
	"select " + strings.Repeat("9", 99) + ".0":                unread,
	"select " + strings.Repeat("1+", 5000) + "1":              unread,
}

func TestParse(t *testing.T) {
	for text, want := range samples {
		if got := summary(text, usual); got != want {
			t.Errorf("%.80s: %s", text, got)
		}
	}
	const text = "select 'é\\' from t -- '"
	for settings, want := range map[Settings]string{usual: "[SELECT] [] [] read;", {"NO_BACKSLASH_ESCAPES", "utf8mb4"}: "[SELECT] [t] [] read;", {"", "gbk"}: unread} {
		if got := summary(text, settings); got != want {
			t.Errorf("with %v: %s", settings, got)
		}
	}
}

func FuzzAWriteThatFollowsIsNeverARead(f *testing.F) {
	for text := range samples {
		f.Add(text[:min(len(text), 200)])
	}
	f.Fuzz(func(t *testing.T, text string) {
		list, _ := Parse(text+"\n;drop table t", usual, memory.Uncounted)
		if len(list) == 0 || list[len(list)-1].ReadOnly {
			t.Errorf("%q hides it", text)
		}
	})
}
