package pgproxy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/scan"
)

// maxBound is how many portals may wait for their Execute at once.
const maxBound = 256

var (
	errGoodbye = errors.New("the connection was closed")
	errSkipped = errors.New("an earlier message had failed")
)

// session is one connection. One goroutine reads the guest, and another the server.
type session struct {
	sandbox *enforce.Sandbox
	query   policy.Query
	event   api.Event
	flow    enforce.Admitted
	guest   *guest
	server  *server
	ledger  ledger
	// readOnly says that the server was put in its read-only mode.
	readOnly bool
	// loginState is the SQLSTATE with which the server refused Weir's login.
	loginState string
	// torn says that the guest has been sent a part of a message.
	torn bool
	// misread says that the server has had a setting under which it splits text
	// in another way than Weir. A rollback could bring that back at any time.
	misread atomic.Bool
	// held is the statement that waits for an approver.
	held atomic.Pointer[enforce.Flow]

	// The rest belongs to the goroutine that reads the guest.
	view *enforce.View
	// fresh has the Parses since the last Sync: if one fails, so does its Bind.
	fresh map[string]*prepared
	// unsynced is their memory.
	unsynced memory.Lease
	// shadowed has the names that SQL's own PREPARE may have given to something else.
	shadowed map[string]bool
	bound    map[string]portal
	// unsettled says that a statement may have changed a setting since the
	// server last reported them, and open that no Sync has come since it was sent.
	unsettled, open bool
}

// portal is a statement that has been judged, and waits for its Execute.
type portal struct {
	flow   enforce.Admitted
	copyIn bool
}

// requests passes on the guest's messages.
func (s *session) requests() error {
	for {
		if err := s.next(s.request); err != nil {
			return err
		}
	}
}

// next reads a message, and counts it against the sandbox's memory while it is handled.
func (s *session) next(handle func(message) error) error {
	if !s.guest.hasMessage() {
		if err := s.server.w.Flush(); err != nil {
			return err
		}
	}
	_, size, err := s.guest.header()
	if err == nil && size > bufferLen && size <= MaxMessage {
		if err = s.sandbox.Reserve(int64(size)); err == nil {
			defer s.sandbox.Release(int64(size))
		}
	}
	var m message
	if err == nil {
		m, err = s.guest.read(MaxMessage)
	}
	if err == io.EOF {
		m, err = encode(&pgproto3.Terminate{}), nil
	}
	if err != nil {
		return err
	}
	return handle(m)
}

func (s *session) request(m message) error {
	if err := s.keepsItsRights(); err != nil {
		return err
	}
	switch m.kind() {
	case 'Q':
		return s.simpleQuery(m)
	case 'P':
		return s.parse(m)
	case 'B':
		return s.bind(m)
	case 'E':
		name, _, _ := bytes.Cut(m.body(), []byte{0})
		c := &call{kind: 'E'}
		portal := portalName(string(name))
		if p, ok := s.bound[portal]; ok {
			delete(s.bound, portal)
			c.flows, c.mayCopy = []enforce.Admitted{p.flow}, p.copyIn
		}
		return s.pass(m, c)
	case 'C':
		c := &call{kind: 'C'}
		if name, ok := bytes.CutPrefix(bytes.TrimSuffix(m.body(), []byte{0}), []byte("S")); ok {
			c.name, c.prepared = statementName(string(name)), &prepared{}
		}
		return s.pass(m, c)
	case 'D':
		return s.pass(m, &call{kind: 'D'})
	case 'S':
		s.forgetFresh()
		s.open = false
		return s.pass(m, &call{kind: 'S', flows: s.unbound()})
	case 'H':
		return s.server.send(&pgproto3.Flush{})
	case 'F':
		return s.refuse('Q', s.logRefusal(refusal.New(api.ReasonProtocol, "fast-path function calls cannot be judged; call the function in SQL")))
	case 'd', 'c', 'f':
		return nil // left over from a COPY that failed
	case 'X':
		if err := s.server.send(&pgproto3.Terminate{}); err != nil {
			return err
		}
		return errGoodbye
	}
	return errMalformed
}

// keepsItsRights ends a session that may write, once the rules let none be opened.
func (s *session) keepsItsRights() error {
	v := s.sandbox.View()
	if v == s.view || s.readOnly {
		return nil
	}
	s.view = v
	if d := v.Policy.Decide(&v.Sandbox, &s.query); d.Refusal == nil && d.ReadOnly {
		return &refusal.Error{Reason: api.ReasonRule, Rule: d.Rule.Name, RuleAt: d.Rule.At, Detail: "only reads are allowed now; connect again"}
	}
	return nil
}

// unbound takes the flows of the portals that were never executed.
func (s *session) unbound() (flows []enforce.Admitted) {
	for _, name := range slices.Sorted(maps.Keys(s.bound)) {
		flows = append(flows, s.bound[name].flow)
	}
	clear(s.bound)
	return flows
}

// pass sends a message that holds no statement, only names.
func (s *session) pass(m message, c *call) error {
	err := s.flow.ScanText(m.body())
	if err == nil {
		err = s.flow.Send(len(m))
	}
	if err != nil {
		c.drop(err)
		return err
	}
	return s.forward(m, c)
}

// forward sends a message that has been judged and counted.
func (s *session) forward(m message, c *call) error {
	if err := s.await(func() bool { return len(s.ledger.calls) < MaxPending }); err != nil {
		c.drop(err)
		return err
	}
	if heeded, err := s.ledger.add(c); !heeded {
		c.drop(cmp.Or(err, errSkipped))
		return err
	}
	if _, err := s.server.w.Write(m); err != nil || !c.mayCopy {
		return err
	}
	return s.copyIn(c)
}

// await returns once a condition on the ledger holds.
func (s *session) await(condition func() bool) error {
	if s.ledger.holds(condition) {
		return s.flow.Err()
	}
	if err := s.server.send(&pgproto3.Flush{}); err != nil {
		return err
	}
	return s.ledger.wait(s.flow.Context(), condition)
}

// refuse has the server fail where the refused message would have run. That
// fails the transaction and skips the rest of a pipeline, just as a client expects.
func (s *session) refuse(kind byte, why *pgproto3.ErrorResponse) error {
	const nonsense = "refused by Weir"
	c, m := &call{kind: 'Q'}, encode(&pgproto3.Query{String: nonsense})
	if kind != 'Q' {
		c.kind, m = 'P', encode(&pgproto3.Parse{Name: "weir", Query: nonsense})
	}
	c.refusal.Store(why)
	return s.forward(m, c)
}

// copyIn carries the rows of each COPY FROM STDIN in a call.
func (s *session) copyIn(c *call) error {
	for served := 0; ; served++ {
		if err := s.await(func() bool { return c.done || c.copies > served }); err != nil {
			return err
		}
		if s.ledger.holds(func() bool { return c.done }) {
			return nil
		}
		f := c.flows[len(c.flows)-1]
		rows := s.sandbox.Scanner().Stream(f.Watch(nil))
		for more := true; more; {
			err := s.next(func(m message) (err error) {
				if s.ledger.holds(func() bool { return c.done }) {
					more = false
					return s.request(m)
				}
				more, err = s.copyMessage(c, f, rows, m)
				return err
			})
			if err != nil {
				return err
			}
		}
	}
}

func (s *session) copyMessage(c *call, f enforce.Admitted, rows *scan.Stream, m message) (more bool, err error) {
	switch m.kind() {
	case 'S', 'H':
		return true, nil // as the server would
	case 'X':
		return false, io.ErrUnexpectedEOF
	case 'd', 'c', 'f':
	default:
		return false, errMalformed
	}
	if err = f.Scan(func(*scan.Scanner) error { return rows.Message(m.body()) }); err == nil {
		err = f.Send(len(m))
	}
	if refused := refusal.As(err); refused != nil {
		c.refusal.Store(errorResponse("ERROR", refused, f.ID()))
		f.OnEnd(nil)
		f.End(refused)
		return false, s.server.send(&pgproto3.CopyFail{Message: "refused by Weir"})
	}
	_, err = s.server.w.Write(m)
	return m.kind() == 'd', err
}

// cancel answers a guest's cancel request.
func (s *session) cancel() {
	if f := s.held.Load(); f != nil {
		f.End(errCancelled)
	} else {
		s.cancelQuery()
	}
}

var errCancelled = errors.New("its client cancelled it")

func (s *session) cancelQuery() {
	ctx, cancel := context.WithTimeout(context.Background(), lastWords)
	defer cancel()
	_ = s.server.cancel(ctx)
}

// drop logs and refunds the statements of a call that is not sent.
func (c *call) drop(why error) {
	for _, f := range c.flows {
		f.Refund()
	}
	c.finish(why)
}

// finish logs the statements that end with a call.
func (c *call) finish(err error) {
	for _, f := range c.flows {
		if ended := f.Err(); ended != nil && err == nil {
			f.Close(ended)
		} else {
			f.Close(err)
		}
	}
}
