package process

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/gateway/journal"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
)

const (
	// A sandbox is backlogged once ownBacklog bytes of its records are not yet in the
	// log, or leastBacklog while those of all come to nodeBacklog.
	ownBacklog, leastBacklog, nodeBacklog = 2 << 20, 8 << 10, 8 << 20
	// batchSize is where a batch ends, and is sent without waiting for more.
	batchSize = 256 << 10
	// retryPause is how long records wait after the log has failed to take them.
	retryPause = 100 * time.Millisecond
	// briefText is how much of a text stays in a record that has to be small.
	briefText = 200
)

var errJournalFull = refusal.New(api.ReasonLimit, "the sandbox has more requests under way than Weir has room to record")

// logLink is the daemon's log, as a recorder calls it.
type logLink interface {
	// offer returns false if the log is too busy for the batch. Send is never refused.
	offer(batch []byte) bool
	send(batch []byte)
	// written returns the log's seq once it has all that was delivered.
	written() (uint64, error)
}

// recorder takes a gateway's records to the daemon, and keeps the intents of flows
// in the journal until the log has their closing records. Only Intend and Conclude
// ever wait, and only for the sandbox's own records. It is safe for concurrent use.
type recorder struct {
	log logLink
	// sending keeps batches in order.
	sending sync.Mutex

	mu sync.Mutex
	// journal is nil if the node keeps no log.
	journal *journal.Writer
	scratch []byte
	intents map[string]journal.Intent // by flow
	shares  map[string]*share         // by sandbox
	// A record is in one of the batches, and then delivered, until the log has it.
	// Control records go beside them, so that no backlog holds them up.
	batches   []*batch
	delivered []entry
	control   []byte
	spare     *batch
	// backlog is the size of those records, and loose the number that close no intent.
	backlog, loose int
	seq            uint64
	// timer is set while a round is due or under way. Waiting says that it is due.
	timer   *time.Timer
	waiting bool
	// stuck says that the last round failed. Ended is closed when the next has ended.
	stuck bool
	ended chan struct{}
}

// share is what one sandbox has: bytes of backlog, and cells of the journal.
type share struct{ backlog, cells int }

type batch struct {
	text    []byte
	entries []entry
}

type entry struct {
	share  *share
	size   int
	intent journal.Intent
}

func newRecorder(log logLink) *recorder {
	return &recorder{log: log, intents: map[string]journal.Intent{}, shares: map[string]*share{}, ended: make(chan struct{})}
}

// open maps the journal, if the daemon has sent one.
func (r *recorder) open(s link.Setup) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.seq = s.LogSeq; len(s.Files) > 0 {
		defer s.Files[0].Close()
		r.journal, err = journal.Map(s.Files[0])
	}
	return err
}

func (r *recorder) share(sandbox string) *share {
	s := r.shares[sandbox]
	if s == nil {
		s = &share{}
		r.shares[sandbox] = s
	}
	return s
}

func (r *recorder) backlogged(s *share) bool {
	return s.backlog >= ownBacklog || s.backlog >= leastBacklog && r.backlog >= nodeBacklog
}

// Backlogged implements enforce.Journal.
func (r *recorder) Backlogged(sandbox string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.shares[sandbox]
	return s != nil && r.backlogged(s)
}

// await gives up mu until the next round has ended.
func (r *recorder) await(ctx context.Context) error {
	r.hurry()
	ended := r.ended
	r.mu.Unlock()
	defer r.mu.Lock()
	select {
	case <-ended:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Intend implements enforce.Journal.
func (r *recorder) Intend(ctx context.Context, ev *api.Event) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.journal != nil {
		s := r.share(ev.Sandbox)
		if r.scratch = link.AppendEvent(r.scratch[:0], ev); len(r.scratch) > journal.MaxIntent {
			r.scratch = link.AppendEvent(r.scratch[:0], brief(ev))
		}
		// No sandbox gets more than it leaves free, so there is always room for another.
		cells := journal.Cells(len(r.scratch))
		switch fits := s.cells+2*cells <= r.journal.Free(); {
		case fits && !r.backlogged(s):
			return r.put(s, ev.ID, cells)
		case s.backlog == 0:
			return errJournalFull
		case r.stuck:
			return enforce.ErrUnlogged
		}
		if err := r.await(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (r *recorder) put(s *share, flow string, cells int) error {
	intent, err := r.journal.Put(r.scratch)
	if err != nil {
		return errJournalFull
	}
	if earlier := r.intents[flow]; earlier != 0 {
		cells -= r.journal.Release(earlier)
	}
	s.cells += cells
	r.intents[flow] = intent
	return nil
}

// Conclude implements enforce.Journal.
func (r *recorder) Conclude(ev *api.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.share(ev.Sandbox)
	for ; r.backlogged(s) && !r.stuck; s = r.share(ev.Sandbox) {
		_ = r.await(context.Background()) // a round ends within the daemon's patience
	}
	intent := r.intents[ev.ID]
	if intent != 0 {
		delete(r.intents, ev.ID)
		r.journal.Closing(intent, r.seq)
	}
	if r.backlogged(s) {
		ev = brief(ev) // so that the journal's size bounds the backlog
	}
	r.queue(s, ev, intent)
}

// brief returns a copy of a record without what can be long.
func brief(from *api.Event) *api.Event {
	ev := *from
	ev.Tags, ev.Labels, ev.ToolCalls, ev.Redacted, ev.Args = nil, nil, nil, nil, nil
	for _, text := range []*string{&ev.Method, &ev.Path, &ev.Detail, &ev.Database, &ev.Statement, &ev.Model} {
		if len(*text) > briefText {
			*text = fmt.Sprintf("%.*s…", briefText, *text)
		}
	}
	return &ev
}

// Record implements enforce.Log. Its callers keep to Backlogged.
func (r *recorder) Record(ev *api.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if ev.Kind == api.KindControl {
		r.control = link.AppendTimed(r.control, ev)
		r.schedule(link.Gather)
	} else {
		r.queue(r.share(ev.Sandbox), ev, 0)
	}
}

func (r *recorder) queue(s *share, ev *api.Event, intent journal.Intent) {
	if n := len(r.batches); n == 0 || len(r.batches[n-1].text) >= batchSize {
		r.batches, r.spare = append(r.batches, cmp.Or(r.spare, &batch{})), nil
	}
	b := r.batches[len(r.batches)-1]
	size := len(b.text)
	b.text = link.AppendTimed(b.text, ev)
	size = len(b.text) - size
	b.entries = append(b.entries, entry{s, size, intent})
	s.backlog += size
	r.backlog += size
	if intent == 0 {
		r.addLoose(1)
	}
	if r.schedule(link.Gather); len(r.batches) > 1 {
		r.hurry()
	}
}

func (r *recorder) addLoose(n int) {
	if r.loose += n; r.journal != nil {
		r.journal.SetLoose(r.loose)
	}
}

func (r *recorder) schedule(after time.Duration) {
	if r.timer == nil {
		r.timer, r.waiting = time.AfterFunc(after, r.round), true
	}
}

// hurry starts the round that is due now.
func (r *recorder) hurry() {
	if r.waiting && !r.stuck && r.timer.Stop() {
		r.waiting = false
		go r.round()
	}
}

// round delivers the records, and releases what the log then has. One runs at a time.
func (r *recorder) round() {
	r.Flush()
	r.mu.Lock()
	entries := r.delivered
	r.delivered, r.waiting = nil, false
	r.mu.Unlock()
	seq, err := r.log.written()

	r.mu.Lock()
	defer r.mu.Unlock()
	pause := link.Gather
	if r.stuck = err != nil; r.stuck {
		r.delivered, pause = append(entries, r.delivered...), retryPause
	} else {
		r.release(entries)
		r.seq = seq
	}
	if r.timer = nil; r.backlog > 0 || len(r.control) > 0 {
		if r.schedule(pause); len(r.batches) > 1 {
			r.hurry()
		}
	}
	close(r.ended)
	r.ended = make(chan struct{})
}

func (r *recorder) release(entries []entry) {
	loose := 0
	for _, e := range entries {
		e.share.backlog -= e.size
		r.backlog -= e.size
		if e.intent == 0 {
			loose++
		} else {
			e.share.cells -= r.journal.Release(e.intent)
		}
	}
	r.addLoose(-loose)
	for sandbox, s := range r.shares {
		if *s == (share{}) {
			delete(r.shares, sandbox)
		}
	}
}

// Flush returns when the daemon has the control records, and as many of the others
// as its log can take. It does not wait for the disk.
func (r *recorder) Flush() {
	r.mu.Lock()
	more := max(0, len(r.batches)-1)
	r.mu.Unlock()
	for r.deliver() && more > 0 {
		more--
	}
}

// deliver sends the oldest batch, if the log takes it, and then the control records.
// So an operator's change waits for little, however long a guest has made the backlog.
func (r *recorder) deliver() (taken bool) {
	r.sending.Lock()
	defer r.sending.Unlock()
	r.mu.Lock()
	var b *batch
	if len(r.batches) > 0 {
		b, r.batches = r.batches[0], r.batches[1:]
	}
	control := r.control
	r.control = nil
	r.mu.Unlock()
	taken = b != nil && r.log.offer(b.text)
	if len(control) > 0 {
		r.log.send(control)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if taken {
		r.delivered = append(r.delivered, b.entries...)
		b.text, b.entries, r.spare = b.text[:0], b.entries[:0], b
	} else if b != nil {
		r.batches = slices.Insert(r.batches, 0, b)
	}
	return taken
}

// settle returns when the log has every record, or has failed to take some. What
// is left is the journal's to account for.
func (r *recorder) settle() {
	r.Flush()
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.backlog > 0 && !r.stuck {
		_ = r.await(context.Background())
	}
}
