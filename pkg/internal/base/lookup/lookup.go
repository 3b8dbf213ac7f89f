// Package lookup finds the one thing that a user means by an id, a name or the
// start of an id. It must not know what the things are.
package lookup

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/base/hint"
)

const (
	// minDigits is the shortest prefix that may leave out an id's "sb-". With fewer,
	// a name such as "db" would often match a stranger once its sandbox was gone.
	minDigits = 3
	// maxListed bounds the candidates that an error lists.
	maxListed = 10
)

var (
	validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)
	likeAnID  = regexp.MustCompile(`^(sb|ws|snap|grant)-[0-9a-f]*$`)
)

// CheckName says why a name cannot be given to a sandbox. No name at all is fine.
func CheckName(name string) error {
	switch {
	case name != "" && !validName.MatchString(name):
		return fmt.Errorf("the name %.80q: a name is up to 63 letters, digits, and . _ -, and begins with a letter or a digit", name)
	case likeAnID.MatchString(name):
		return fmt.Errorf("the name %q could be taken for an id", name)
	}
	return nil
}

// Search is shown the things of one kind with Add. A whole id beats a name, and a name beats a prefix.
type Search struct {
	// Kind is what errors call the things, and Text is what the user gave.
	Kind, Text string

	exact, named string
	// prefixed holds the names of the first things whose ids begin with Text.
	prefixed map[string]string
	more     bool
}

// Add offers a thing, whose name may be empty, and says whether it could be meant. Of those with one name, the last counts.
func (s *Search) Add(id, name string) bool {
	_, digits, _ := strings.Cut(id, "-")
	switch {
	case s.Text == "":
		return false
	case id == s.Text:
		s.exact = id
	case name == s.Text:
		s.named = id
	case strings.HasPrefix(id, s.Text), len(s.Text) >= minDigits && strings.HasPrefix(digits, s.Text):
		if s.prefixed == nil {
			s.prefixed = map[string]string{}
		}
		if known, seen := s.prefixed[id]; !seen && len(s.prefixed) == maxListed {
			s.more = true
			return false
		} else if known == "" {
			s.prefixed[id] = name
		}
	default:
		return false
	}
	return true
}

// ID returns the id that was meant, or "" if nothing matches. It is an error if several do.
func (s *Search) ID() (string, error) {
	if s.exact != "" {
		return s.exact, nil
	}
	if s.named != "" || len(s.prefixed) == 0 {
		return s.named, nil
	}
	var candidates []string
	for id, name := range s.prefixed {
		// "sb-" alone is what an unset variable leaves, and names nothing.
		if kind, _, ok := strings.Cut(id, "-"); len(s.prefixed) == 1 && (!ok || !strings.HasPrefix(kind+"-", s.Text)) {
			return id, nil
		}
		if name != "" {
			id += " (" + name + ")"
		}
		candidates = append(candidates, id)
	}
	if slices.Sort(candidates); s.more {
		candidates = append(candidates, "and more")
	}
	return "", hint.With(fmt.Errorf("%q is ambiguous: it could be the %s %s", s.Text, s.Kind, strings.Join(candidates, ", ")), "give more of the id")
}
