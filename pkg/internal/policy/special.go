package policy

// Some things pass only where an allow names them: an upgrade that Weir cannot read,
// and Redis's scripts and administration.

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/wire/redis"
)

var (
	upgradeName = regexp.MustCompile(`^[A-Za-z][\w.+-]{0,19}(/[\w.]{1,10})?$`)
	// readOrOptional are those that Weir reads, and those that a client does without.
	readOrOptional = regexp.MustCompile(`(?i)^(websocket|h2c?|http|tls)(/|$)`)
	commandName    = regexp.MustCompile(`^[\w.-]+( [\w-]+)?$`)
)

// CheckUpgrade says why a protocol is not one that upgrades can name.
func CheckUpgrade(name string) error {
	if !upgradeName.MatchString(name) {
		return errors.New(`an upgrade is named as in the Upgrade header, such as "SPDY/3.1"`)
	} else if readOrOptional.MatchString(name) {
		return fmt.Errorf("%s needs no entry: WebSocket is read, and clients do without the others", name)
	}
	return nil
}

func specials(b *hclfile.Reader) (names []string) {
	b.Each("upgrades", func(s string) error {
		names = append(names, strings.ToUpper(s))
		return CheckUpgrade(s)
	})
	b.Each("commands", func(s string) error {
		words, _ := redis.Parse(s)
		if names = append(names, strings.ToUpper(s)); !commandName.MatchString(s) {
			return errors.New(`a command is named as "EVAL", or with its subcommand as "CONFIG GET"`)
		} else if c := redis.Describe(words); c.Class != redis.Restricted {
			return fmt.Errorf("commands is for scripts and administration, which %s is not: to narrow a rule, write when = redis.command == %[1]q", c.Name)
		}
		return nil
	})
	return names
}

// namesSpecial reports whether an allow covers what is special about a query. A command covers its subcommands.
func (r *Rule) namesSpecial(q *Query) bool {
	command, _, _ := strings.Cut(q.Special, " ")
	return q.Special == "" || slices.Contains(r.specials, q.Special) || slices.Contains(r.specials, command)
}

// SpecialAttribute is the attribute of an allow that would name the query's Special.
func (q *Query) SpecialAttribute() string {
	if q.Protocol == HTTP {
		return "upgrades"
	}
	return "commands"
}

// unnamed refuses a query that an allow would pass if it named what is special about it.
func unnamed(allows []*Rule, v *view) *refusal.Error {
	if v.query.Special == "" {
		return nil
	}
	plain, known := *v.query, *v.facts
	plain.Special, known.query = "", &plain
	for _, r := range allows {
		if !r.namesSpecial(v.query) && r.fits(&view{facts: &known, method: v.method, path: v.path}) {
			what := "scripts and administration pass only by name"
			if plain.Protocol == HTTP {
				what = "Weir cannot read the protocol that this upgrades to"
			}
			return refusal.New(api.ReasonNoRule, "%s; a rule such as %q can name it in %s", what, r.Name, plain.SpecialAttribute())
		}
	}
	return nil
}
