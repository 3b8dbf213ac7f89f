// Package mysqlsql says what a statement of MySQL or MariaDB does. Where a server could
// read it otherwise than the parser, it says so. It must not know the wire protocol or
// the rules, and it cannot see into views, triggers or stored programs.
package mysqlsql

import (
	"regexp"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser"
	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/mysql"
	_ "github.com/pingcap/tidb/pkg/parser/test_driver" // the parser's literals, for use outside TiDB

	"github.com/weirproject/weir/pkg/internal/base/memory"
)

const (
	// maxParse is the most memory that a text's tree may take. A larger one is unparsed.
	maxParse = 96 << 20
	// signSize is about what the tree takes for each sign or blank in the text.
	signSize = 400
	maxDepth = 2000
)

// Statement is what one statement does.
type Statement struct {
	// Command is the verb in upper case. Commands has it first, then those that it runs.
	Command  string
	Commands []string
	// Tables and Functions are in lower case, and without their Databases.
	Tables, Functions, Databases []string
	// Text has ? for each literal.
	Text     string
	ReadOnly bool
	// Opaque says that the lists are incomplete, and Anywhere that it may name any database.
	Opaque, Anywhere bool
	// Uses is the database that a USE selects, and Kills the connection that a KILL names.
	Uses  string
	Kills uint64
	// Unsettles says that the session's Settings must be asked for again after it.
	Unsettles bool
}

// Settings are those by which a server splits a text into tokens.
type Settings struct{ Mode, Charset string }

// plainCharsets have no character whose second byte is a quote or a backslash.
var plainCharsets = []string{"utf8mb4", "utf8mb3", "utf8", "latin1", "ascii", "binary"}

// doubtful finds what the parser and a server take differently: comments that only some
// versions run, TiDB's own, and odd ends of a comment.
var doubtful = regexp.MustCompile(`/\*[MT]!|/\*!(?:\d{1,4}(?:\D|$)|\d{6}|[6-9]\d{4}|5[1-9]\d{3}|50[7-9]\d\d)|--[^\x00-\x7f]|(?s:(?:#|--|/\*).*\x00)`)

func unparsed() []*Statement {
	return []*Statement{{Text: "(a statement that Weir cannot read)", Opaque: true, Anywhere: true, Unsettles: true}}
}

// Parse splits a text into statements. Its only errors are the lease's.
func Parse(text string, settings Settings, lease *memory.Lease) ([]*Statement, error) {
	size := 6 * len(text)
	for i := range len(text) {
		if c := text[i] | 0x20; (c < 'a' || c > 'z') && (text[i] < '0' || text[i] > '9') {
			size += signSize
		}
	}
	modes := strings.Split(settings.Mode, ",")
	wide := strings.ContainsFunc(text, func(c rune) bool { return c > '~' })
	if size > maxParse || doubtful.MatchString(text) || slices.Contains(modes, "ORACLE") || slices.Contains(modes, "MSSQL") ||
		wide && !slices.Contains(plainCharsets, settings.Charset) {
		return unparsed(), nil
	}
	if err := lease.Take(size); err != nil {
		return nil, err
	}
	defer lease.Give(size)
	var mode mysql.SQLMode
	for _, name := range modes {
		mode |= mysql.Str2SQLMode[name] & (mysql.ModeANSIQuotes | mysql.ModeNoBackslashEscapes | mysql.ModePipesAsConcat | mysql.ModeIgnoreSpace)
	}
	list := parse(text, mode)
	// A setting holds from the next statement on, also within one text.
	if (wide || strings.ContainsAny(text, `\"`)) && len(list) > 1 && slices.ContainsFunc(list[:len(list)-1], func(s *Statement) bool { return s.Unsettles }) {
		return unparsed(), nil
	}
	return list, nil
}

func parse(text string, mode mysql.SQLMode) (list []*Statement) {
	defer func() {
		if recover() != nil { // its literals panic at a decimal of more than 81 digits
			list = unparsed()
		}
	}()
	p := parser.New()
	p.SetSQLMode(mode)
	nodes, _, err := p.ParseSQL(text)
	if err != nil {
		return unparsed()
	}
	for _, node := range nodes {
		w := walker{Statement: &Statement{ReadOnly: true}}
		if node.Accept(&w); w.tooDeep {
			return unparsed()
		}
		// The normaliser knows only the default mode, and would take parts of literals for names.
		if w.Text = parser.Normalize(node.OriginalText(), "ON"); mode&mysql.ModeNoBackslashEscapes != 0 && strings.Contains(text, `\`) {
			w.Text = ""
		}
		w.name(node)
		list = append(list, w.Statement)
	}
	return list
}

// name settles the verb, once the tree has been walked.
func (w *walker) name(node ast.StmtNode) {
	if w.Command = verbOf(node); w.Command == "" {
		word, _, _ := strings.Cut(w.Text, " ")
		w.Command = strings.ToUpper(strings.Trim(word, "`"))
	}
	w.Commands = append([]string{w.Command}, slices.DeleteFunc(w.Commands, func(c string) bool { return c == w.Command })...)
	// The tree does not keep this.
	if _, begins := node.(*ast.BeginStmt); begins && (w.Text == "" || strings.Contains(w.Text, "write")) {
		w.ReadOnly = false
	}
	if w.Text == "" {
		w.Text = w.Command
	}
}
