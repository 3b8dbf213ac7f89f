package flowlog

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/flowid"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/base/protocol"
)

// MaxLast is the most records that a query can ask for from the log's end.
const MaxLast = 100_000

// Filter is a checked api.FlowFilter.
type Filter struct {
	want  api.FlowFilter
	hosts *match.Hosts
	words []string
	// needles spare decoding most lines: one that passes has some of each list in it.
	needles [][][]byte
	pieces  [][]byte
}

// NewFilter refuses a value that no event can have, since it is surely a slip.
func NewFilter(want api.FlowFilter) (*Filter, error) {
	f := &Filter{want: want, words: strings.Fields(strings.ToLower(want.Text))}
	f.pieces = wordPiece.FindAll([]byte(strings.ToLower(want.Text)), -1)
	for key, values := range map[string][]string{
		`"sandbox":"`: want.Sandboxes, `"kind":"`: want.Kinds, `"verdict":"`: want.Verdicts, `"reason":"`: want.Reasons, `"rule":"`: want.Rules,
		`"owner":"`: {want.Owner}, `:"`: {want.ID}, `"`: want.Credentials, ``: want.Processes,
	} {
		var needles [][]byte
		for _, value := range values {
			needles = append(needles, []byte(key+value))
		}
		if needles != nil && !slices.ContainsFunc(values, func(v string) bool { return !plainText.MatchString(v) }) {
			f.needles = append(f.needles, needles)
		}
	}
	problems := []error{
		known("kind", want.Kinds, protocol.Kinds),
		known("verdict", want.Verdicts, api.Verdicts),
		known("reason", want.Reasons, api.Reasons),
	}
	if want.Severity != "" {
		problems = append(problems, known("severity", []string{want.Severity}, api.Severities))
	}
	if len(f.words) > maxWords {
		problems = append(problems, fmt.Errorf("a search has at most %d words", maxWords))
	}
	if len(want.Hosts) > 0 {
		var err error
		f.hosts, err = match.ParseHosts(want.Hosts)
		problems = append(problems, err)
	}
	return f, errors.Join(problems...)
}

func known[T ~string](what string, given []string, all []T) error {
	choices := make([]string, len(all))
	for i, choice := range all {
		choices[i] = string(choice)
	}
	for _, value := range given {
		if !slices.Contains(choices, value) {
			return fmt.Errorf("there is no %s %q%s", what, value, hclfile.Suggest(value, choices))
		}
	}
	return nil
}

// Match reports whether the event passes.
func (f *Filter) Match(ev *api.Event) bool {
	w := &f.want
	in := func(list []string, value string) bool { return len(list) == 0 || slices.Contains(list, value) }
	return (w.Owner == "" || w.Owner == ev.Owner) && in(w.Sandboxes, ev.Sandbox) && in(w.Kinds, string(ev.Kind)) && in(w.Verdicts, string(ev.Verdict)) &&
		in(w.Reasons, string(ev.Reason)) && in(w.Rules, ev.Rule) &&
		(f.hosts == nil || f.hosts.Match(ev.DstHost) || f.hosts.Match(ev.DstIP)) &&
		slices.Index(api.Severities, ev.Severity) >= slices.Index(api.Severities, api.Severity(w.Severity)) &&
		(strings.HasPrefix(ev.ID, w.ID) || strings.HasPrefix(ev.Flow, w.ID)) && !ev.Time.Before(w.Since) && (w.Until.IsZero() || ev.Time.Before(w.Until)) &&
		some(w.Credentials, func(name string) bool { return slices.Contains(ev.Credentials, name) }) &&
		some(w.Processes, func(name string) bool {
			return ev.Process != "" && (name == ev.Process || name == path.Base(ev.Process))
		}) &&
		some(w.Tags, func(tag string) bool {
			key, want, hasValue := strings.Cut(tag, "=")
			value, has := ev.Tags[key]
			return has && (!hasValue || value == want)
		}) && f.hasWords(ev)
}

func some(list []string, test func(string) bool) bool {
	return len(list) == 0 || slices.ContainsFunc(list, test)
}

func (f *Filter) hasWords(ev *api.Event) bool {
	if f.words == nil {
		return true
	}
	host := cmp.Or(ev.DstHost, ev.DstIP)
	text := strings.ToLower(strings.Join(slices.Concat([]string{
		host + ev.Path, fmt.Sprint(host, ":", ev.DstPort, ev.Path), ev.DstIP, ev.ID, ev.Sandbox, ev.Owner, ev.Policy, string(ev.Kind), ev.Protocol, ev.Method, strconv.Itoa(ev.Status),
		string(ev.Reason), ev.Rule, ev.Detail, ev.QType, ev.Detector, ev.Model, ev.Database, ev.Statement, ev.Syscall, ev.Process, ev.Command, ev.Actor, ev.Action,
	}, ev.Credentials, ev.Args, ev.ToolCalls, ev.Labels), "\n"))
	return !slices.ContainsFunc(f.words, func(word string) bool { return !strings.Contains(text, word) })
}

const maxWords = 16

var (
	// plainText is written into a record as it stands.
	plainText = regexp.MustCompile(`^[ !#-\[\]-~]+$`)
	// wordPiece is a part of a word that lies within one field.
	wordPiece = regexp.MustCompile(`[a-z0-9._-]+`)
)

// Passes is Match for a line of the log.
func (f *Filter) Passes(line []byte) bool {
	for _, needles := range f.needles {
		if !slices.ContainsFunc(needles, func(needle []byte) bool { return bytes.Contains(line, needle) }) {
			return false
		}
	}
	if w := &f.want; !w.Since.IsZero() || !w.Until.IsZero() {
		if t := timeOf(line); !t.IsZero() && (t.Before(w.Since) || !w.Until.IsZero() && !t.Before(w.Until)) {
			return false
		}
	}
	if f.pieces != nil {
		lower := bytes.ToLower(line)
		if slices.ContainsFunc(f.pieces, func(piece []byte) bool { return !bytes.Contains(lower, piece) }) {
			return false
		}
	}
	var ev api.Event
	return json.Unmarshal(line, &ev) == nil && f.Match(&ev)
}

// Check reports what is wrong with a query.
func Check(q api.FlowQuery) error {
	if q.Last < 0 || q.Last > MaxLast {
		return fmt.Errorf("the number of last records must be from 1 to %d", MaxLast)
	}
	_, err := NewFilter(q.FlowFilter)
	return err
}

// Select calls each with the line of every record that the query asks for.
func Select(ctx context.Context, path string, q api.FlowQuery, each func(line []byte) error) error {
	if err := Check(q); err != nil {
		return err
	}
	filter, _ := NewFilter(q.FlowFilter)
	until := q.Before - 1
	if !q.Since.IsZero() || !q.Until.IsZero() || q.ID != "" || q.Last > 0 {
		if err := narrow(ctx, path, filter, &q, &until); err != nil && (!q.Follow || !errors.Is(err, fs.ErrNotExist)) {
			return err
		}
	}
	err := Read(ctx, path, q.After, q.Follow, func(seq uint64, line []byte) error {
		if seq > until {
			return errEnough
		} else if !filter.Passes(line) {
			return nil
		}
		return each(line)
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// narrow moves q.After and until, which is the last seq to read, as close to the records that pass as it can tell.
func narrow(ctx context.Context, path string, filter *Filter, q *api.FlowQuery, until *uint64) error {
	p, err := openPile(path)
	if err != nil {
		return err
	}
	defer p.close()
	if !q.Since.IsZero() {
		if from, _ := p.around(q.Since); from > 0 {
			q.After = max(q.After, p.seqAt(from))
		}
	}
	if !q.Until.IsZero() {
		_, to := p.around(q.Until)
		*until = min(*until, p.seqAt(to))
	}
	if began, whole := flowid.Time(q.ID); whole {
		after, last, found, err := p.flowBounds(ctx, path, q.ID, began)
		if err != nil {
			return err
		} else if found {
			if q.After = max(q.After, after); !q.Follow {
				*until = min(*until, last)
			}
		}
	}
	if q.Last == 0 {
		return nil
	}
	end, left, floor := p.size(), q.Last, q.After
	if *until < 1<<64-1 {
		end = min(end, seek(p, end, *until)+window+2*maxLine)
	}
	first := true
	return p.backward(ctx, end, func(seq uint64, line []byte) bool {
		if seq > *until {
			return true
		} else if seq <= floor {
			return false
		}
		if first {
			if q.After, first = seq, false; !q.Follow {
				*until = seq // what comes meanwhile would be more than was asked for
			}
		}
		if filter.Passes(line) {
			q.After, left = seq-1, left-1
		}
		return left > 0
	})
}

// SelectEvents is Select for a caller that wants the events.
func SelectEvents(ctx context.Context, path string, q api.FlowQuery, each func(*api.Event) error) error {
	return Select(ctx, path, q, func(line []byte) error {
		var ev api.Event
		if err := json.Unmarshal(line, &ev); err != nil {
			return err
		}
		return each(&ev)
	})
}
