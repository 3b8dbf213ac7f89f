package backup

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
)

// since is what a flow log says was taken away after a backup.
type since struct {
	enforce.Replay
	removedTokens []string
	// regranted are the users whose allowance has changed.
	regranted []string
	rotated   bool
	// incomplete says why there may be more.
	incomplete error
}

func readSince(ctx context.Context, path string, m manifest) *since {
	s, next := &since{}, max(m.Seq, 1)
	first := next
	err := flowlog.Read(ctx, path, next-1, false, func(seq uint64, line []byte) error {
		switch {
		case seq != next:
			s.incomplete = fmt.Errorf("the records from %d to %d are not in %s", next, seq-1, path)
		case seq == m.Seq && !bytes.HasSuffix(line, []byte(m.Hash+`"}`)):
			return fmt.Errorf("%s is not the log of the node that was backed up", path)
		}
		if next = seq + 1; seq > m.Seq && !s.add(line) {
			s.incomplete = fmt.Errorf("record %d of %s does not say what was changed", seq, path)
		}
		return nil
	})
	if err == nil && next == first {
		err = fmt.Errorf("%s has no record %d", path, first)
	}
	s.incomplete = errors.Join(s.incomplete, err)
	return s
}

func (s *since) add(line []byte) (understood bool) {
	if !bytes.Contains(line, []byte(`"kind":"control"`)) {
		return true
	}
	var ev api.Event
	if json.Unmarshal(line, &ev) != nil {
		return false
	}
	switch ev.Action {
	case "log.gap":
		return false
	case "ca.rotate":
		s.rotated = true
	case "developer.set", "developer.remove":
		name, _, _ := strings.Cut(ev.Detail, ":")
		s.regranted = append(s.regranted, name)
		return !strings.Contains(name, " ")
	case "token.remove":
		s.removedTokens = append(s.removedTokens, ev.Detail)
		return !strings.Contains(ev.Detail, " ") // as a name does not
	}
	return s.Add(&ev)
}

// removeTokens removes those that were removed since, or all.
func (s *since) removeTokens(db *store.DB, all bool) (changes []string, err error) {
	tokens := db.Bucket("tokens")
	err = tokens.Each(func(key string, value []byte) error {
		var t api.Token
		if json.Unmarshal(value, &t) == nil && !all && !slices.Contains(s.removedTokens, t.ID) {
			return nil
		}
		changes = append(changes, "removed the token "+t.ID)
		return tokens.Delete(key)
	})
	return changes, err
}

// removeAllowances removes those that have changed since, which may have been narrowed, or all.
func (s *since) removeAllowances(db *store.DB, all bool) (changes []string, err error) {
	users := db.Bucket("developers")
	err = users.Each(func(name string, _ []byte) error {
		if !all && !slices.Contains(s.regranted, name) {
			return nil
		}
		changes = append(changes, "removed what was granted to the developer "+name)
		return users.Delete(name)
	})
	return changes, err
}
