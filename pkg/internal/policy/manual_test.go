package policy

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/policy/expr"
)

const manual = "../../../docs/rules.md"

// TestMatchTables tries each row of the manual's tables of hosts and paths.
func TestMatchTables(t *testing.T) {
	rows := regexp.MustCompile("(?m)^\\| `([^`]+)` \\| `([^`]+)` \\| (yes|no|ambiguous) \\| (yes|no|ambiguous) \\|$").
		FindAllStringSubmatch(string(must(os.ReadFile(manual))), -1)
	if len(rows) == 0 {
		t.Fatal("found no row")
	}
	for _, row := range rows {
		matcher, url := fmt.Sprintf("hosts = [%q]", row[1]), "https://"+row[2]+"/"
		if row[1][0] == '/' {
			matcher, url = fmt.Sprintf(`hosts = ["a.example"]; paths = [%q]`, row[1]), "https://a.example"+row[2]
		}
		for rules, want := range map[string]string{
			`allow "r" {; ` + matcher + `; }`:                                               row[3],
			`deny "r" {; ` + matcher + `; }; allow "all" {; hosts = ["**", "0.0.0.0/0"]; }`: row[4],
		} {
			d, got := compile(t, rules).Decide(nobody, must(Sample{Request: url}.Query())), ""
			if d.Refusal != nil && d.Refusal.Reason == api.ReasonAmbiguous {
				got = "ambiguous"
			} else if d.Rule != nil && d.Rule.Name == "r" {
				got = "yes"
			}
			if got = cmp.Or(got, "no"); got != want {
				t.Errorf("%s under %s: %s, but the manual says %s", url, rules, got, want)
			}
		}
	}
}

func TestManualNamesEverything(t *testing.T) {
	text := string(must(os.ReadFile(manual)))
	names := slices.Concat(expr.Functions(), Presets())
	for name := range amountFields {
		names = append(names, name)
	}
	for name := range fileFunctions {
		names = append(names, name)
	}
	for _, name := range names {
		if !strings.Contains(text, "`"+name+"`") {
			t.Errorf("the manual does not mention %s", name)
		}
	}
}
