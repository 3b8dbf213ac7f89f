package policy

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/agext/levenshtein"
	"golang.org/x/net/publicsuffix"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/policy/expr"
)

// This file finds the values that are valid, and that no real request has.
// Each function returns what is wrong with one, or "".

const neverMatches hclfile.Code = "never-matches"

// knownMethods are those of IANA's registry, and those that caches take.
var knownMethods = strings.Fields(`ACL BAN BASELINE-CONTROL BIND CHECKIN CHECKOUT CONNECT COPY DELETE GET HEAD LABEL LINK LIST LOCK MERGE
	MKACTIVITY MKCALENDAR MKCOL MKREDIRECTREF MKWORKSPACE MOVE OPTIONS ORDERPATCH PATCH POST PROPFIND PROPPATCH PURGE PUT QUERY REBIND REPORT
	SEARCH TRACE UNBIND UNCHECKOUT UNLINK UNLOCK UPDATE UPDATEREDIRECTREF VERSION-CONTROL`)

var (
	anyWords = strings.Fields("any all anything everything everywhere internet default none")
	// unlistedEndings are last labels that are in use, and near a common one.
	unlistedEndings = strings.Fields("corp home")
	notAPath        = regexp.MustCompile(`[\^\\|\[\]<>]|/\.[*+](/|$)|\.\+|\$$|, */|/:[a-zA-Z_]+(/|$)|^//|.//.`)
	mcpMethods      = strings.Fields("initialize ping tools/call tools/list resources/read resources/list prompts/get prompts/list")
	sqlVerbs        = strings.Fields(`ABORT ALTER ANALYZE BEGIN CALL CHECKPOINT CLOSE CLUSTER COMMENT COMMIT COPY CREATE DEALLOCATE DECLARE DELETE
		DISCARD DO DROP END EXECUTE EXPLAIN FETCH GRANT IMPORT INSERT LISTEN LOAD LOCK MERGE MOVE NOTIFY PREPARE REASSIGN REFRESH REINDEX RELEASE RESET
		REVOKE ROLLBACK SAVEPOINT SELECT SET SHOW START TABLE TRUNCATE UNLISTEN UPDATE VACUUM VALUES WITH USE RENAME REPLACE`)
)

// strayCharacters finds what a paste brings along.
func strayCharacters(s string) string {
	switch odd := hclfile.NameOdd(s); {
	case odd != "":
		return "it holds " + odd
	case s != strings.TrimSpace(s):
		return "it begins or ends with a space"
	case len(s) > 2 && strings.ContainsRune("\"'`", rune(s[0])) && s[0] == s[len(s)-1]:
		return "its inner quotes are a part of it"
	}
	return ""
}

func wrongMethod(s string) string {
	switch upper := strings.ToUpper(s); {
	case slices.Contains(anyWords, strings.ToLower(s)):
		return "for any method, leave the methods out"
	case !slices.Contains(knownMethods, upper):
		return "it is no known HTTP method" + nearest(upper, knownMethods)
	}
	return ""
}

// nearest is hclfile.Suggest without the list of all choices.
func nearest(word string, choices []string) string {
	if text := hclfile.Suggest(word, choices); strings.Contains(text, "did you mean") {
		return text
	}
	return ""
}

func wrongPath(s string) string {
	if odd := notAPath.FindString(s); odd != "" && !strings.HasSuffix(s, "**/.*") {
		return fmt.Sprintf("%q is matched as it stands: a pattern knows only * and **, and each path is an element of its own", odd)
	}
	if strings.Contains(s, " /") || strings.Contains(s, "/ ") {
		return "it has a space beside a slash"
	}
	return ""
}

// wrongHost is about a pattern. Only one that restricts is odd for having one label.
func wrongHost(s string, restricts bool) string {
	s = strings.TrimSpace(s)
	hosts, _ := match.ParseHosts([]string{s})
	if odd := hclfile.NameOdd(s); odd != "" && !strings.Contains(odd, "invisible") {
		return "it holds " + odd
	} else if hosts == nil {
		return ""
	}
	host := hosts.Patterns()[0]
	name := host.String()
	last := name[strings.LastIndexByte(name, '.')+1:]
	if prefix, isAddress := host.Prefix(); isAddress {
		if prefix.IsSingleIP() && prefix.Addr().IsUnspecified() {
			return `it is one address; "**" is any host`
		}
		return ""
	}
	switch _, listed := publicsuffix.PublicSuffix("x." + last); {
	case name == "*":
		return `the wildcard "*" is one label, so it matches no name with a dot: "**" is any host`
	case slices.Contains(anyWords, name):
		return `it is the name of one host; "**" is any host`
	case restricts && s[0] != '.' && name == last && !host.Wildcard() && name != "localhost":
		return fmt.Sprintf("it is one name without a dot; %q is a whole top-level domain", "."+name)
	case !listed && name != last && !strings.Contains(last, "*") && !slices.Contains(unlistedEndings, last):
		for _, common := range []string{"com", "net", "org"} {
			if levenshtein.Distance(last, common, nil) == 1 || sorted(last) == sorted(common) {
				return fmt.Sprintf("no name ends in %q; did you mean %q?", "."+last, "."+common)
			}
		}
	}
	return ""
}

func sorted(s string) string { return string(slices.Sorted(slices.Values([]byte(s)))) }

func lintHosts(b *hclfile.Reader, r *Rule) {
	for at, s := range b.Items("hosts", b.Strings("hosts")) {
		if why := wrongHost(s, r.Kind != KindAllow); why != "" {
			b.Source().Warnf(at, neverMatches, "the host %q will not match what was meant: %s", s, why)
		}
		domain, oneLabel := strings.CutPrefix(strings.TrimSpace(s), "*.")
		if below, err := match.ParseHost("**." + domain); oneLabel && r.Kind != KindAllow && err == nil && !r.hosts.Includes(below) && !strings.Contains(domain, "*") {
			b.Source().Warnf(at, "shallow-wildcard", "%s misses deeper names such as a.b.%s, and %[2]s itself: %q covers them all", s, domain, "."+domain)
		}
	}
}

func lintAttributes(b *hclfile.Reader) {
	for name, wrong := range map[string]func(string) string{"methods": wrongMethod, "paths": wrongPath, "databases": wrongDatabase} {
		for at, s := range b.Items(name, b.Strings(name)) {
			why := strayCharacters(s)
			if why == "" {
				why = wrong(s)
			}
			if why != "" {
				b.Source().Warnf(at, neverMatches, "%q will not match what was meant: %s", s, why)
			}
		}
	}
}

func wrongDatabase(s string) string {
	if slices.Contains(anyWords[:2], strings.ToLower(s)) || strings.ContainsAny(s, ",%") {
		return `each database is an element of its own, and the only wildcard is "*"`
	}
	return ""
}

// wrongComparison knows the form in which each field has its values.
func (rs *Rules) wrongComparison(c expr.Comparison) string {
	whole, text := c.Part == expr.Whole, c.Text
	lower, upper := text == strings.ToLower(text), text == strings.ToUpper(text)
	switch {
	case c.Cased == "lower" && !lower || c.Cased == "upper" && !upper:
		return fmt.Sprintf("%s() never gives letters of the other case", c.Cased)
	case c.Field == "" || c.Field == "request.body" || c.Field == "sql.text":
		// Any text may be there, but hardly one in smart quotes.
		if strings.HasPrefix(text, "“") || whole && strayCharacters(text) != "" {
			return strayCharacters(text)
		}
		return ""
	case strayCharacters(text) != "":
		return strayCharacters(text)
	case c.Part != expr.Pattern && strings.Contains(text, "*") && c.Field != "request.json":
		return "a star is a wildcard only in glob()"
	}
	cased := func(right bool, form string) string {
		if right || c.Cased != "" {
			return ""
		}
		return fmt.Sprintf("%s is in %s case", c.Field, form)
	}
	oneOf := func(choices ...string) string {
		if !whole || slices.Contains(choices, text) || c.Cased != "" && slices.ContainsFunc(choices, func(s string) bool { return strings.EqualFold(s, text) }) {
			return ""
		}
		return c.Field + " is never that" + hclfile.Suggest(text, choices)
	}
	atStart := whole || c.Part == expr.Start
	switch c.Field {
	case "request.method":
		if why := wrongMethod(text); whole && why != "" {
			return why
		}
		return cased(upper, "upper")
	case "request.host":
		if normal, err := match.NormalHost(text); whole && c.Cased == "" && (err != nil || normal != text) || strings.Contains(text, "/") {
			return "request.host is a bare name or address, in lower-case ASCII and without a final dot"
		} else if why := wrongHost(text, false); whole && why != "" {
			return why
		}
		return cased(lower, "lower")
	case "request.path":
		if atStart && !strings.HasPrefix(text, "/") || strings.ContainsAny(text, "?# ") {
			return "request.path begins with a slash, is escaped, and has no query"
		}
	case "request.port":
		if port, err := strconv.ParseUint(text, 10, 16); whole && (err != nil || port == 0) {
			return "a port is a number from 1 to 65535"
		}
	case "request.tls", "sql.read_only":
		return c.Field + " is true or false, without quotes"
	case "sandbox.policy":
		return oneOf(rs.Names()...)
	case "git.operation":
		return oneOf("fetch", "push")
	case "graphql.operation":
		return oneOf("query", "mutation", "subscription")
	case "git.repo":
		if whole && (strings.HasSuffix(text, ".git") || strings.HasPrefix(text, "/")) || strings.Contains(text, ":") {
			return `git.repo is written as "acme/app"`
		}
		return cased(lower, "lower")
	case "git.refs", "git.deletes":
		if whole && !strings.HasPrefix(text, "refs/") && c.Cased == "" {
			return fmt.Sprintf("a ref has its full name, such as %q", "refs/heads/"+text)
		}
	case "sql.command", "sql.commands":
		if verb := strings.ToUpper(text); whole && !slices.Contains(sqlVerbs, verb) && (strings.Contains(verb, " ") || nearest(verb, sqlVerbs) != "") {
			return c.Field + " has a statement's first word" + nearest(verb, sqlVerbs)
		}
		return cased(upper, "upper")
	case "sql.tables", "sql.functions":
		if strings.ContainsAny(text, ".()") {
			return c.Field + " has bare names, without a schema"
		}
	case "aws.service", "aws.region", "aws.bucket":
		return cased(lower, "lower")
	case "aws.action":
		if strings.Contains(text, ":") {
			return "aws.action has no service before it: that is aws.service"
		}
	case "mcp.method":
		if near := nearest(text, mcpMethods); whole && near != "" && !slices.Contains(mcpMethods, text) {
			return "MCP has no such method" + near
		}
	}
	return ""
}
