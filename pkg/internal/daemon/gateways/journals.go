package gateways

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/gateway/journal"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
)

// recoveryPause is how often a recovery looks whether it can go on.
const recoveryPause = 100 * time.Millisecond

// Journals says where the gateways keep their intents. The zero value keeps none.
type Journals struct {
	Dir journal.Dir
	// Shared says that other nodes may have theirs there too, and Transient that the
	// log does not outlast this node.
	Shared, Transient bool
}

// KeepJournals comes before Inherit.
func (s *Set) KeepJournals(j Journals) { s.journals.Journals = j }

type journals struct {
	Journals
	mu sync.Mutex
	// of has those of the gateways that run, by process id.
	of map[int]journalFile
	// abandoned are those of gateways that died with an earlier daemon.
	abandoned []string
	// recovering keeps two recoveries from holding their journals in memory at once.
	recovering sync.Mutex
	running    sync.WaitGroup
}

// journalFile has no file if its gateway was inherited.
type journalFile struct {
	name string
	file *os.File
}

func (j *journals) put(pid int, f journalFile) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.of == nil {
		j.of = map[int]journalFile{}
	}
	j.of[pid] = f
}

func (j *journals) take(pid int) journalFile {
	j.mu.Lock()
	defer j.mu.Unlock()
	defer delete(j.of, pid)
	return j.of[pid]
}

// newJournal returns the files for a gateway's Setup.
func (s *Set) newJournal(c *Child) ([]*os.File, error) {
	if s.journals.Dir == "" {
		return nil, nil
	}
	f, name, err := s.journals.Dir.Create(c.pid)
	if err != nil {
		return nil, err
	}
	if s.journals.Transient {
		err, name = os.Remove(name), ""
	}
	s.journals.put(c.pid, journalFile{name, f})
	return []*os.File{f}, err
}

// findJournals assigns those that an earlier daemon has left to the inherited gateways.
func (s *Set) findJournals() {
	if s.journals.Dir == "" {
		return
	}
	for name, pid := range s.journals.Dir.List() {
		if slices.ContainsFunc(s.inherited, func(c *Child) bool { return c.pid == pid }) {
			s.journals.put(pid, journalFile{name: name})
		} else {
			s.journals.abandoned = append(s.journals.abandoned, name)
		}
	}
}

// recoverAbandoned is called once there is a current gateway. So a daemon that is
// killed always leaves a journal, and one that finds none knows that the host went down.
func (s *Set) recoverAbandoned() {
	for _, name := range s.journals.abandoned {
		s.recover(journalFile{name: name})
	}
}

// end closes a gateway, and logs the flows that it has not.
func (s *Set) end(c *Child) {
	c.Close()
	s.recover(s.journals.take(c.pid))
}

// recover returns when a journal's flows are logged, unless the log is failing or a
// process still has the journal. Then it goes on for as long as the Set runs, and
// after that the next daemon does.
func (s *Set) recover(j journalFile) {
	if j == (journalFile{}) {
		return
	}
	settled := make(chan struct{})
	settle := sync.OnceFunc(func() { close(settled) })
	// retry returns false if the Set has stopped.
	retry := func(try func() error) bool {
		for try() != nil {
			settle()
			select {
			case <-time.After(recoveryPause):
			case <-s.ctx.Done():
				return false
			}
		}
		return true
	}
	s.journals.running.Go(func() {
		defer settle()
		if j.file == nil {
			retry(func() (err error) {
				// The journal of a `weir run` that shares the log is that one's to recover.
				if j.file, err = journal.Claim(j.name); errors.Is(err, fs.ErrNotExist) || s.journals.Shared {
					return nil
				}
				return err
			})
		}
		if j.file == nil {
			return
		}
		defer j.file.Close()
		if s.closeFlows(j.file, retry) && j.name != "" {
			_ = os.Remove(j.name) // one that stays is recovered again, to no effect
		}
	})
	select {
	case <-settled:
	case <-time.After(flowlog.Patience):
	}
}

// closeFlows writes a closing record for each of a dead gateway's intents that has none.
func (s *Set) closeFlows(f *os.File, retry func(func() error) bool) (done bool) {
	log := s.cfg.Flows
	// All that the gateway did deliver must be where it can be found.
	if !retry(log.Flush) {
		return false
	}
	s.journals.recovering.Lock()
	defer s.journals.recovering.Unlock()
	remains, err := journal.Read(f, log.Seq())
	if err != nil {
		log.Record(flowlog.Gap(0, fmt.Sprintf("a gateway has ended, and what it was sending is not known: %v", err)))
		return retry(log.Flush)
	}
	flows, damaged := parseIntents(remains.Intents)
	remains.Intents = nil
	gap := flowlog.Gap(remains.Loose+remains.Damaged+damaged, "a gateway ended with records that the log had not confirmed, which may be missing")
	if path := log.Path(); path != "" && (len(flows) > 0 || remains.Resumed) {
		// If the log cannot be read, a record is better doubled than missing.
		_ = flowlog.Read(context.Background(), path, remains.After, false, func(_ uint64, line []byte) error {
			var ev api.Event
			if json.Unmarshal(line, &ev) == nil && !ev.Open && ev.Verdict != api.VerdictHold {
				if delete(flows, ev.ID); remains.Resumed && ev.Detail == gap.Detail && ev.Count == gap.Count {
					gap.Count = 0
				}
			}
			return nil
		})
	}
	for _, ev := range slices.SortedFunc(maps.Values(flows), func(a, b *api.Event) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.ID, b.ID)) }) {
		if log.Busy() && !retry(log.Flush) {
			return false
		}
		log.Record(interrupted(ev))
	}
	if gap.Count > 0 {
		log.Record(gap)
	}
	return retry(log.Flush)
}

// parseIntents returns one intent for each flow: that it was sent, if there is that one.
func parseIntents(intents [][]byte) (flows map[string]*api.Event, damaged int) {
	flows = map[string]*api.Event{}
	for _, text := range intents {
		var intent api.Event
		err := link.EachEvent(text, func(ev *api.Event) { intent = *ev })
		if err != nil || intent.ID == "" || intent.Kind == api.KindControl || intent.Actor != "" {
			damaged++
		} else if flows[intent.ID] == nil || intent.Verdict != api.VerdictHold {
			flows[intent.ID] = &intent
		}
	}
	return flows, damaged
}

func interrupted(ev *api.Event) *api.Event {
	ev.Reason, ev.Open = api.ReasonInterrupted, false
	if ev.Verdict == api.VerdictHold {
		ev.Verdict, ev.Detail = api.VerdictError, "Weir ended while this waited for approval, and it was never sent"
	} else {
		ev.Verdict, ev.Detail = api.VerdictAllow, "Weir ended before it had logged the outcome; this may have reached its server"
	}
	return ev
}
