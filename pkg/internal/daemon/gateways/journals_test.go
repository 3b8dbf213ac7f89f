package gateways

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/gateway/journal"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
)

func TestARecoveryClosesEachFlowOnceHoweverOftenItRuns(t *testing.T) {
	dir := t.TempDir()
	log, err := flowlog.Open(filepath.Join(dir, "log"), flowlog.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	f, _, err := journal.Dir(filepath.Join(dir, "journal")).Create(1)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	w, _ := journal.Map(f)
	put := func(ev api.Event) journal.Intent {
		intent, _ := w.Put(link.AppendEvent(nil, &ev))
		return intent
	}
	w.Closing(put(api.Event{ID: "logged"}), 0)
	w.Closing(put(api.Event{ID: "on its way"}), 0)
	put(api.Event{ID: "approved", Verdict: api.VerdictAllow})
	put(api.Event{ID: "approved", Verdict: api.VerdictHold})
	put(api.Event{ID: "held", Verdict: api.VerdictHold})
	put(api.Event{ID: "forged", Kind: api.KindControl, Actor: "ann"})
	log.Record(&api.Event{ID: "logged", Verdict: api.VerdictAllow})
	log.Record(&api.Event{ID: "on its way", Verdict: api.VerdictAllow, Open: true})

	s := New(Config{Log: hclog.NewNullLogger(), Rules: rulesReading(t, `env("A")`), Flows: log})
	for range 2 {
		s.closeFlows(f, func(try func() error) bool { return try() == nil })
	}
	var got []string
	_ = flowlog.Read(t.Context(), log.Path(), 2, false, func(_ uint64, line []byte) error {
		var ev api.Event
		_ = json.Unmarshal(line, &ev)
		if ev.Action != "" {
			ev.ID = ev.Action
		}
		got = append(got, fmt.Sprintf("%s %s %d", ev.ID, ev.Verdict, ev.Count))
		return nil
	})
	if !slices.Equal(got, []string{"approved allow 0", "held error 0", "on its way allow 0", "log.gap error 1"}) {
		t.Errorf("logged %q", got)
	}
}

func TestRefusedPacketsAreCountedRatherThanWaitedFor(t *testing.T) {
	counts, records := map[string]int{}, 0
	q := queue{Send: func(batch []byte) {
		_ = link.EachEvent(batch, func(ev *api.Event) { counts[ev.Sandbox] += max(1, ev.Count); records++ })
	}}
	const flood = 20_000
	q.sending.Lock() // as while the gateway does not answer
	for range flood {
		q.AddPacket(&api.Event{Sandbox: "loud", Detail: "a packet that no rule allows"})
	}
	q.AddPacket(&api.Event{Sandbox: "quiet"})
	q.sending.Unlock()
	if q.Flush(); counts["loud"] != flood || counts["quiet"] != 1 || records > flood/2 {
		t.Errorf("%d records count %v", records, counts)
	}
}
