package pgproxy

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/wire/pgsql"
)

const (
	// MaxPending is how many messages may await the server's answer. More have to wait.
	MaxPending = 1024
	// MaxPrepared is the memory for what a connection's prepared statements do.
	// Past it, or past the sandbox's quota, some are forgotten, and count as opaque from then on.
	MaxPrepared = 16 << 20
	// maxShown is more than an approver sees of a text, with any secret that its end cuts.
	maxShown = 2 * enforce.MaxPreview
	// entrySize is about what a call, a name or a prepared statement takes beside its text.
	entrySize = 256
)

// call is a message that the server has yet to finish with.
type call struct {
	kind byte
	// name and prepared are a Parse's. name is also that of a statement being closed.
	name     string
	prepared *prepared
	// flows are those of the statements that end with this message.
	flows []enforce.Admitted
	// refusal takes the place of the error with which the server answers.
	refusal atomic.Pointer[pgproto3.ErrorResponse]
	// mayCopy says that the sender waits to see whether the server asks for rows.
	mayCopy bool

	// The rest is guarded by the ledger's lock.
	copies int // how often the server has asked
	done   bool
}

// prepared is what a Parse holds: one statement, or none.
type prepared struct {
	statements []*pgsql.Statement
	// text is the start of what the guest wrote, for an approver.
	text string
	size int
}

func newPrepared(text string, statements []*pgsql.Statement) *prepared {
	if len(text) > maxShown {
		text = strings.Clone(text[:maxShown])
	}
	p := &prepared{statements: statements, text: text, size: entrySize + len(text)}
	for _, st := range statements {
		p.size += st.Size()
	}
	return p
}

func (c *call) size() int {
	if c.prepared == nil {
		return entrySize
	}
	return entrySize + c.prepared.size
}

// ledger follows the server through the messages that it was sent. A Bind names
// only a prepared statement, and a Parse may fail or be skipped, so nothing less
// tells which statement is about to run. Any answer out of turn ends the connection.
type ledger struct {
	mu       sync.Mutex
	calls    []*call
	skipping bool // after an error in the extended protocol, until Sync
	known    map[string]*prepared
	size     int
	changed  chan struct{} // made by whoever waits
	// pending is the memory of calls, and remembered that of known.
	pending, remembered memory.Lease
}

var errOutOfTurn = refusal.New(api.ReasonUpstream, "the database answered out of turn")

// ends has, for each kind of call, the answers that complete it.
var ends = map[byte]string{'P': "1", 'B': "2", 'C': "3", 'D': "Tn", 'E': "CIs", 'S': "Z", 'Q': "Z", 'F': "Z"}

// add notes a message before it is sent. It returns false if the server will ignore
// it, or there is no memory for it.
func (l *ledger) add(c *call) (heeded bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.skipping && c.kind != 'S' {
		c.done = true
		return false, nil
	}
	if err := l.pending.Take(c.size()); err != nil {
		return false, err
	}
	l.skipping = false
	l.calls = append(l.calls, c)
	return true, nil
}

// answer accounts for one message from the server. It returns the call that the
// message belongs to, if any, and appends to over the calls that it completes or voids.
func (l *ledger) answer(kind byte, over []*call) (current *call, _ []*call, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.calls) == 0 {
		if contains("NASE", kind) { // these may come at any time
			return nil, over, nil
		}
		return nil, over, errOutOfTurn
	}
	current, n := l.calls[0], 0
	switch {
	case contains(ends[current.kind], kind):
		n = 1
	case kind == 'E' && ends[current.kind] != "Z":
		for n < len(l.calls) && l.calls[n].kind != 'S' {
			n++
		}
		l.skipping = n == len(l.calls)
	case kind == 'G' && current.mayCopy:
		current.copies++
	case contains("123ZGW", kind):
		return nil, over, errOutOfTurn
	default:
		return current, over, nil
	}
	for i, c := range l.calls[:n] {
		c.done, l.calls[i], over = true, nil, append(over, c)
		l.pending.Give(c.size())
	}
	if kind == '1' || kind == '3' && current.prepared != nil {
		l.remember(current.name, current.prepared, kind == '1')
	}
	if l.calls = l.calls[n:]; l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
	return current, over, nil
}

func contains(kinds string, kind byte) bool { return strings.IndexByte(kinds, kind) >= 0 }

func (l *ledger) remember(name string, p *prepared, exists bool) {
	if old := l.known[name]; old != nil {
		l.size -= old.size
		delete(l.known, name)
	}
	if !exists {
		_ = l.remembered.Set(l.size) // less is never refused
		return
	}
	for other, old := range l.known {
		if l.size+p.size <= MaxPrepared && l.remembered.Set(l.size+p.size) == nil {
			break
		}
		l.size -= old.size
		delete(l.known, other)
	}
	if l.remembered.Set(l.size+p.size) != nil {
		_ = l.remembered.Set(l.size)
		return
	}
	if l.known == nil {
		l.known = map[string]*prepared{}
	}
	l.known[name], l.size = p, l.size+p.size
}

// holds evaluates a condition under the lock.
func (l *ledger) holds(condition func() bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return condition()
}

// wait returns once a condition, evaluated under the lock, holds.
func (l *ledger) wait(ctx context.Context, condition func() bool) error {
	for {
		l.mu.Lock()
		if condition() {
			l.mu.Unlock()
			return nil
		}
		if l.changed == nil {
			l.changed = make(chan struct{})
		}
		changed := l.changed
		l.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// abandon returns the calls that will never be answered.
func (l *ledger) abandon() (calls []*call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	calls, l.calls = l.calls, nil
	return calls
}
