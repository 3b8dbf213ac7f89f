package flowlog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/lookup"
)

var wholeID = regexp.MustCompile(`^sb-[0-9a-f]{12}$`)

// ErrUnknownSandbox is in the error of FindSandbox if nothing matches.
var ErrUnknownSandbox = errors.New("the flow log knows no sandbox")

// NameDetail begins the detail of the record that creates a sandbox with that name.
func NameDetail(name string) string { return "name " + name + ", " }

// SandboxName returns the name that a record gives to a new sandbox, or "".
func SandboxName(ev *api.Event) string {
	rest, named := strings.CutPrefix(ev.Detail, "name ")
	if !named || ev.Kind != api.KindControl || ev.Action != "create" {
		return ""
	}
	name, _, _ := strings.Cut(rest, ", ")
	return name
}

// FindSandbox turns a name, or the start of an id, into the id of a sandbox that
// the log at path has records of. A name means the latest sandbox that had it.
// A developer finds only their own. The operator, whose owner is empty, finds a developer's by id.
func FindSandbox(ctx context.Context, path, owner, text string) (string, error) {
	if wholeID.MatchString(text) {
		return text, nil
	}
	search := lookup.Search{Kind: "sandbox", Text: text}
	err := Read(ctx, path, 0, false, func(_ uint64, line []byte) error {
		if !bytes.Contains(line, []byte(text)) {
			return nil
		}
		var ev api.Event
		logged := gjson.GetBytes(line, "owner").Str
		mine := logged == owner || owner == "" && !strings.HasPrefix(logged, "user:") && !strings.HasPrefix(logged, "token:")
		if !mine && owner != "" {
			return nil
		}
		if ev.Kind = api.Kind(gjson.GetBytes(line, "kind").Str); mine && ev.Kind == api.KindControl {
			ev.Action, ev.Detail = gjson.GetBytes(line, "action").Str, gjson.GetBytes(line, "detail").Str
		}
		search.Add(gjson.GetBytes(line, "sandbox").Str, SandboxName(&ev))
		return nil
	})
	if err != nil {
		return "", err
	}
	id, err := search.ID()
	if id == "" && err == nil {
		err = fmt.Errorf("%w %q", ErrUnknownSandbox, text)
	}
	return id, err
}
