package pgsql

import (
	"regexp"
	"slices"
	"strings"
)

// The functions that a read-only transaction does not stop, or not in every
// version of the server, and those that take SQL or a table's name as text.
var (
	acting = regexp.MustCompile(`^(nextval|setval|lowrite|lo_(creat|create|import|export|unlink|put|from_bytea|truncate|truncate64)|` +
		`pg_(terminate_backend|cancel_backend|reload_conf|rotate_logfile.*|switch_wal|promote|notify|` +
		`(start|stop)_backup|backup_(start|stop)|wal_replay_(pause|resume)|(create|drop|copy|sync)_.*(slots?|point)|` +
		`replication_slot_advance|replication_origin_(create|drop|advance|session_.*|xact_.*)|logical_(emit_message|slot_get_.*)|` +
		`stat_reset.*|stat_statements_reset|(restore|clear)_.*_stats|file_(write|rename|unlink|sync)|log_.*|import_system_collations|truncate_visibility_map)|` +
		`brin_(de)?summarize_.*|gin_clean_pending_list|heap_force_.*)$`)
	evaluating = regexp.MustCompile(`^(dblink.*|(query|cursor)_to_xml.*|ts_stat|ts_rewrite|crosstab[234]?|connectby|xpath_table|pg_background_.*)$`)
	dumping    = regexp.MustCompile(`^((table|schema|database)_to_xml.*|pg_read_(binary_)?file.*)$`)

	// plainEncoding matches the encodings in which no character contains an ASCII byte.
	plainEncoding = regexp.MustCompile(`^(utf8|unicode|sqlascii|latin\d+|iso8859\d+|win(dows)?(125\d|866|874)|koi8[ru]?|euc[a-z0-9]+)$`)
)

// notFunctions are the keywords that are often followed by a parenthesis.
var notFunctions = []string{
	"all", "and", "any", "array", "as", "between", "by", "case", "cast", "check", "conflict", "copy", "distinct", "else", "except",
	"exists", "filter", "from", "group", "having", "in", "intersect", "join", "lateral", "limit", "not", "offset", "on", "or",
	"over", "returning", "row", "select", "set", "some", "then", "union", "unique", "using", "values", "when", "where", "with",
}

// dumpSetting is how pg_dump sets one harmless setting without naming it in the call.
const dumpSetting = "SELECT set_config(name, ?, false) FROM pg_settings WHERE name = ?"

// calls lists the functions, and judges the server's own. A function of one
// argument can also be called as if it were a field: (x).f
func (s *Statement) calls(ts tokens) {
	for i, t := range ts {
		called := ts.at(i + 1).is("(")
		if !t.isName() || !called && !ts.at(i-1).is(".") {
			continue
		}
		switch f := t.value; {
		case f == "set_config":
			if s.Text == dumpSetting && ts[len(ts)-1].value == "restrict_nonsystem_relation_kind" {
				break
			}
			if setting := ts.at(i + 2); setting.kind == literal && setting.value != "" && ts.at(i+3).is(",") {
				s.setting(setting.value, ts.at(i+4), ts.at(i+5).is(","))
			} else {
				s.Unsettles = true
				s.write("set_config is not given the setting's name as a plain string")
			}
		case acting.MatchString(f):
			s.write(f + " changes the server")
		case evaluating.MatchString(f):
			s.hide(f + " runs SQL that Weir cannot see")
		case dumping.MatchString(f):
			s.Opaque = true
		case !called, t.is(notFunctions...), ts.at(i-1).is("as", "into", "copy"), f == "materialized":
			continue
		}
		s.Functions = append(s.Functions, t.value)
	}
	if slices.Contains(s.Tables, "pg_settings") && s.Writes != "" {
		s.Unsettles = true
	}
}

func (s *Statement) transactionModes(ts tokens) {
	for i, t := range ts {
		if t.is("read") && ts.at(i+1).is("write") {
			s.write("it asks for a READ WRITE transaction")
		}
	}
}

// set reads SET and RESET.
func (s *Statement) set(ts tokens) {
	s.transactionModes(ts)
	rest := ts.from(1)
	if rest.at(0).is("session", "local") {
		rest = rest.from(1)
	}
	if rest.at(0).is("names") {
		if len(rest) > 1 {
			s.setting("client_encoding", rest[1], len(rest) == 2)
		}
		return
	}
	value := rest.at(2)
	if ts[0].is("reset") {
		value = token{kind: word, value: "default"}
	}
	s.setting(rest.at(0).value, value, len(rest) <= 3)
}

// setting judges a change of one setting. plain says that value is all of the new value.
func (s *Statement) setting(setting string, value token, plain bool) {
	setting = strings.ToLower(setting)
	// The defaults are those that the session was opened with.
	byDefault := plain && value.is("default")
	known := plain && value.kind != symbol && value.value != ""
	switch setting {
	case "transaction_read_only", "default_transaction_read_only":
		restored := byDefault && setting == "default_transaction_read_only"
		if !restored && (!known || !isOn(value.value)) {
			s.write("it would switch read-only mode off")
		}
	case "standard_conforming_strings", "client_encoding":
		if !known {
			s.Unsettles = true
		} else if !byDefault && !Readable(setting, value.value) {
			s.Misleads = strings.Clone(setting)
		}
	}
}

func isOn(value string) bool {
	return slices.Contains([]string{"on", "true", "t", "yes", "y", "1"}, strings.ToLower(value))
}

// Readable reports whether a server with this setting splits text into the same tokens as Parse.
func Readable(setting, value string) bool {
	switch setting {
	case "standard_conforming_strings":
		return isOn(value)
	case "client_encoding":
		return plainEncoding.MatchString(strings.NewReplacer("-", "", "_", "").Replace(strings.ToLower(value)))
	}
	return true
}
