package flowlog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/api"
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
}

// NewFilter refuses a value that no event can have, since it is surely a slip.
func NewFilter(want api.FlowFilter) (*Filter, error) {
	f := &Filter{want: want}
	problems := []error{
		known("kind", want.Kinds, protocol.Kinds),
		known("verdict", want.Verdicts, api.Verdicts),
		known("reason", want.Reasons, api.Reasons),
	}
	if want.Severity != "" {
		problems = append(problems, known("severity", []string{want.Severity}, api.Severities))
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
		(strings.HasPrefix(ev.ID, w.ID) || strings.HasPrefix(ev.Flow, w.ID)) && !ev.Time.Before(w.Since)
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
	passes := func(line []byte) bool {
		var ev api.Event
		return json.Unmarshal(line, &ev) == nil && filter.Match(&ev)
	}
	if q.Last > 0 {
		// A first pass finds where the last records begin, so that none need be kept.
		var seqs []uint64
		err := Read(ctx, path, q.After, false, func(seq uint64, line []byte) error {
			if passes(line) {
				seqs = append(seqs, seq)
				seqs = seqs[max(0, len(seqs)-q.Last):]
			}
			return nil
		})
		if err != nil {
			return err
		}
		if len(seqs) > 0 {
			q.After = seqs[0] - 1
		}
	}
	return Read(ctx, path, q.After, q.Follow, func(_ uint64, line []byte) error {
		if !passes(line) {
			return nil
		}
		return each(line)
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
