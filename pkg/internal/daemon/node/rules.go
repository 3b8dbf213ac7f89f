package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
	"github.com/weirproject/weir/pkg/internal/daemon/feed"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/policy/explain"
	"github.com/weirproject/weir/pkg/internal/policy/learn"
)

const (
	actionListUpdate = "list.update"
	// listRetry is the pause after a list's new entries could not be put in force.
	listRetry = 30 * time.Second
	// The rules' counts are stored this often, and when the node closes.
	hitsBucket, hitsKey, hitsPeriod = "hits", "all", 5 * time.Minute
)

func newKeeper(cfg *config.Config, ephemeral, readOnly bool) *feed.Keeper {
	settings := feed.Config{Resolvers: resolvers(cfg), ReadOnly: readOnly}
	if !ephemeral {
		settings.Dir = filepath.Join(cfg.StateDir, "lists")
	}
	return feed.New(settings)
}

// LoadRules compiles the rules at path as a daemon with those settings would at its start. It changes no state.
func LoadRules(ctx context.Context, cfg *config.Config, path string) (*policy.Rules, error) {
	return loadRules(path, newKeeper(cfg, false, true).Loader(ctx, feed.AtStart))
}

func loadRules(path string, lists policy.ListLoader) (*policy.Rules, error) {
	if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
		return nil, hint.With(fmt.Errorf("there are no rules at %s", path), "name a rule file, or a folder of *.hcl, with --rules")
	}
	return policy.LoadWith(path, lists)
}

// Reload reads the rules again. After an error, nothing has changed, unless it is gateways.ErrUnrecorded.
func (n *Node) Reload(ctx context.Context, actor string, force bool) (api.Node, error) {
	if force {
		return n.reload(ctx, actor, feed.Forced, true)
	}
	return n.reload(ctx, actor, feed.AtReload, false)
}

func (n *Node) reload(ctx context.Context, actor string, occasion feed.Occasion, mayStrand bool) (api.Node, error) {
	n.reloading.Lock()
	defer n.reloading.Unlock()
	rules, err := loadRules(n.cfg.Rules, n.lists.Loader(ctx, occasion))
	if err == nil && !n.ephemeral {
		err = CheckSecrets(ctx, rules)
	}
	var stranded []string
	if err == nil {
		stranded, err = n.gateways.Reload(actor, rules, mayStrand)
	}
	if n.staleRules.Store(err != nil); err != nil {
		n.log.Error("the rules were not reloaded; those in force stay", "actor", actor, "error", err)
		n.gateways.Note(failure(nil, actor, link.ActionReload, err))
		return api.Node{}, as(ErrConflict, err)
	}
	n.lists.Prune(rules)
	n.log.Info("the rules were reloaded", "actor", actor, "rules_hash", rules.Hash)
	if stranded != nil {
		n.log.Warn("sandboxes whose policy is gone are allowed nothing", "sandboxes", stranded)
	}
	about := n.Describe()
	about.Stranded = stranded
	return about, n.gateways.Recorded(nil)
}

// watchLists puts the lists' updates in force, and reports those that are not taken.
func (n *Node) watchLists() {
	var failed time.Time
	for tick := time.Tick(time.Second); ; {
		select {
		case <-n.ctx.Done():
			return
		case <-tick:
		}
		problems, outdated := n.lists.Poll(n.ctx, n.gateways.Rules(), n.background)
		if outdated && time.Since(failed) > listRetry {
			if err := n.updateLists(); err != nil {
				failed, problems = time.Now(), append(problems, fmt.Errorf("a list's new entries are not in force: %w", err))
			}
		}
		for _, err := range problems {
			n.log.Error("a list was not updated", "error", err)
			ev := failure(nil, selfActor, actionListUpdate, err)
			ev.Severity = api.SeverityHigh
			n.Record(ev)
		}
	}
}

// updateLists compiles the text that is in force, since the files may be half edited.
func (n *Node) updateLists() error {
	n.reloading.Lock()
	defer n.reloading.Unlock()
	old := n.gateways.Rules()
	rules, err := old.Bundle.Compile(n.lists.Loader(n.ctx, feed.AsKept))
	if err == nil {
		_, err = n.gateways.Reload(selfActor, rules, false)
	}
	if err != nil {
		return err
	}
	for i, l := range rules.Lists() {
		if was := old.Lists()[i].Set; was.Digest != l.Set.Digest {
			detail := fmt.Sprintf("%s: %d entries, after %d", l.Name, l.Set.Len(), was.Len())
			if l.Set.Bad > 0 {
				detail += "; " + policy.DescribeBadLines(l.Set)
			}
			n.audit(nil, selfActor, actionListUpdate, detail)
		}
	}
	return nil
}

func (n *Node) addListGauges() {
	sum := func(of func(api.List) int) func() float64 {
		return func() (total float64) {
			for _, l := range n.lists.Status(n.gateways.Rules()) {
				total += float64(of(l))
			}
			return total
		}
	}
	n.meter.Gauge("weir_list_entries", "Entries of all lists in force.", sum(func(l api.List) int { return l.Entries }))
	n.meter.Gauge("weir_list_bad_lines", "Lines of those lists that are no entry.", sum(func(l api.List) int { return l.BadLines }))
	n.meter.Gauge("weir_lists_stale", "Lists whose last update was not taken.", sum(func(l api.List) int { return min(1, len(l.Problem)) }))
	n.meter.Counter("weir_list_update_failures_total", "Updates of a list that failed, were empty or had shrunk.", func() float64 { return float64(n.lists.Failures()) })
}

// keepHits takes up the stored counts, and stores them from then on. Counts that are lost stop nothing.
func (n *Node) keepHits() {
	if n.ephemeral {
		return
	}
	var stored learn.Tally
	if found, err := n.db.Bucket(hitsBucket).GetJSON(hitsKey, &stored); found && err == nil && stored.Counts != nil {
		n.hits.Resume(stored)
	}
	save := func() error {
		if err := n.db.Bucket(hitsBucket).PutJSON(hitsKey, n.hits.Tally()); err != nil {
			n.log.Warn("cannot store the rules' counts", "error", err)
		}
		return nil
	}
	n.atClose(save)
	n.background(func() {
		for tick := time.Tick(hitsPeriod); ; _ = save() {
			select {
			case <-n.ctx.Done():
				return
			case <-tick:
			}
		}
	})
}

// RuleHits returns the rules in force with their counts. A developer gets their own policies', and no count.
func (n *Node) RuleHits(who Caller) api.RuleHits {
	if n.gateways.Flush(); who.Developer() {
		return new(learn.Hits).Report(n.gateways.Rules(), n.DescribeFor(who).Policies)
	}
	rules := n.gateways.Rules()
	return n.hits.Report(rules, rules.Names())
}

// FindFlow finds one of an owner's flows, or anybody's, by its id or the start of that.
func (n *Node) FindFlow(ctx context.Context, owner, text string) (*explain.Finder, *api.Event, error) {
	path, err := n.ReadableFlowLog()
	if err != nil {
		return nil, nil, err
	}
	finder := explain.NewFinder(text)
	var found *api.Event
	for id := text; id != ""; id = found.Flow { // a finding, and then its flow
		err := flowlog.SelectEvents(ctx, path, api.FlowQuery{FlowFilter: api.FlowFilter{ID: id, Owner: owner}}, func(ev *api.Event) error {
			finder.Add(ev)
			return nil
		})
		if err != nil {
			return nil, nil, err
		} else if found != nil {
			break
		}
		if found, err = finder.Found(); err != nil {
			return nil, nil, as(ErrInvalid, err)
		} else if found == nil {
			return nil, nil, errorf(ErrNotFound, "there is no flow %q", text)
		}
	}
	return finder, found, nil
}

// Explain judges a logged flow by the rules in force.
func (n *Node) Explain(ctx context.Context, owner, text string) (api.Explanation, error) {
	finder, _, err := n.FindFlow(ctx, owner, text)
	if err != nil {
		return api.Explanation{}, err
	}
	e, err := finder.Explain(n.gateways.Rules(), "", time.Time{})
	return e, as(ErrConflict, err)
}
