package pgproxy

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/wire/pgsql"
)

const (
	// maxCounted is how many of one query's statements count against the sandbox's
	// limit of flows. The others count against its memory.
	maxCounted = 256
	// maxShadowed is how many names of SQL's own PREPARE are told apart.
	maxShadowed = 4096
)

// unknown stands for a prepared statement that Weir cannot vouch for.
var unknown = &prepared{text: "EXECUTE", statements: []*pgsql.Statement{
	{Command: "EXECUTE", Commands: []string{"EXECUTE"}, Text: "EXECUTE", Opaque: true, Unsettles: true},
}}

func (s *session) simpleQuery(m message) error {
	text, ok := bytes.CutSuffix(m.body(), []byte{0})
	if !ok || bytes.IndexByte(text, 0) >= 0 {
		return errMalformed
	}
	lease := s.flow.Memory().Part()
	defer lease.Close()
	p, why, err := s.read(string(text), &lease)
	if err != nil {
		return err
	}
	c := &call{kind: 'Q'}
	if why == nil {
		c.flows, why = s.admit(p, m, func() string { return p.text })
	}
	if why != nil {
		return s.refuse('Q', why)
	}
	c.mayCopy = slices.ContainsFunc(p.statements, func(st *pgsql.Statement) bool { return st.CopyIn })
	return s.forward(m, c)
}

// parse keeps back what could never run. The rest is judged in full at each Bind.
func (s *session) parse(m message) error {
	name, text, _, err := twoStrings(m.body())
	if err != nil {
		return err
	}
	lease := s.flow.Memory().Part()
	defer lease.Close()
	p, why, err := s.read(text, &lease)
	if err != nil {
		return err
	}
	if why == nil {
		if len(s.fresh) >= maxBound {
			s.forgetFresh()
		}
		if err = s.flow.ScanText(m.body()); err == nil {
			err = s.unsynced.Take(p.size)
		}
		if err == nil {
			err = s.flow.Send(len(m))
		}
		why = s.logRefusal(err)
	}
	if s.open = true; why != nil {
		return s.refuse('P', why)
	}
	if s.fresh == nil {
		s.fresh = map[string]*prepared{}
	}
	name = statementName(name)
	if old := s.fresh[name]; old != nil {
		s.unsynced.Give(old.size)
	}
	s.fresh[name] = p
	return s.forward(m, &call{kind: 'P', name: name, prepared: p})
}

func (s *session) forgetFresh() {
	s.fresh = nil
	_ = s.unsynced.Set(0) // less is never refused
}

func (s *session) bind(m message) error {
	var b pgproto3.Bind
	if b.Decode(m.body()) != nil {
		return errMalformed
	}
	p, err := s.prepared(statementName(b.PreparedStatement))
	if err != nil {
		return err
	}
	s.open = true
	flows, why := s.admit(p, m, func() string { return p.text + showParameters(&b) })
	if why != nil {
		return s.refuse('B', why)
	}
	c, name := &call{kind: 'B'}, portalName(b.DestinationPortal)
	if old, ok := s.bound[name]; ok {
		c.flows = append(c.flows, old.flow)
		delete(s.bound, name)
	}
	if len(flows) == 1 && len(s.bound) < maxBound {
		if s.bound == nil {
			s.bound = map[string]portal{}
		}
		s.bound[name] = portal{flows[0], p.statements[0].CopyIn}
	} else {
		c.flows = append(c.flows, flows...)
	}
	return s.forward(m, c)
}

// statementName is a name as the server keeps it. Those that it might convert
// or cut in another way all become one, which is never trusted.
func statementName(name string) string {
	if pgsql.Sensitive(name) {
		return `\`
	}
	return strings.Clone(name[:min(len(name), maxName)])
}

// portalName stands for a portal's name, which may be as long as a message.
func portalName(name string) string {
	if len(name) <= maxName {
		return name
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
}

// prepared says what a Bind of this name would run.
func (s *session) prepared(name string) (p *prepared, err error) {
	if name == `\` || s.shadowed[name] || len(s.shadowed) > maxShadowed && name != "" {
		return unknown, nil
	}
	if p = s.fresh[name]; p != nil {
		return p, nil
	}
	err = s.await(func() bool {
		p = s.ledger.known[name]
		return !slices.ContainsFunc(s.ledger.calls, func(c *call) bool { return c.prepared != nil && c.name == name })
	})
	return cmp.Or(p, unknown), err
}

// read splits a text into statements, which count against the lease. Why is set
// if one of them can be refused already.
func (s *session) read(text string, lease *memory.Lease) (p *prepared, why *pgproto3.ErrorResponse, err error) {
	var statements []*pgsql.Statement
	var tooLarge error
	err = s.sandbox.Compute(s.flow.Context(), func() error {
		// The text is a copy of the message, and its literals are copied once more.
		if tooLarge = lease.Take(2 * len(text)); tooLarge == nil {
			statements, tooLarge = pgsql.Parse(text, lease)
		}
		return nil
	})
	if err != nil {
		return nil, nil, err
	}
	if tooLarge != nil {
		return nil, s.logRefusal(cmp.Or(refusal.As(tooLarge), refusal.New(api.ReasonTooLarge, "%v", tooLarge))), nil
	}
	p = newPrepared(text, statements)
	if pgsql.Sensitive(text) {
		if s.unsettled && !s.open {
			if err := s.await(func() bool { return len(s.ledger.calls) == 0 }); err != nil {
				return nil, nil, err
			}
			s.unsettled = false
		}
		if s.unsettled || s.misread.Load() {
			return nil, s.logRefusal(refusal.New(api.ReasonAmbiguous,
				"the server's settings may have it read this text in another way than Weir; keep client_encoding and standard_conforming_strings at their defaults")), nil
		}
	}
	v := s.sandbox.View()
	for _, st := range p.statements {
		if st.Misleads != "" {
			return nil, s.logRefusal(refusal.New(api.ReasonAmbiguous, "with this value of %s, the server would read statements in another way than Weir", st.Misleads)), nil
		}
		if v.Policy.Decide(&v.Sandbox, s.queryFor(st, nil)).Refusal == nil {
			continue
		}
		f, err := s.begin(st, nil)
		return nil, s.turnDown(f, cmp.Or(err, errChanged), st), nil
	}
	return p, s.logRefusal(lease.Set(p.size)), nil
}

var errChanged error = refusal.New(api.ReasonRule, "the rules changed while this was being judged; try again")

func (s *session) queryFor(st *pgsql.Statement, shown func() string) *policy.Query {
	q := s.query
	q.SQL = policy.DescribeSQL(st)
	// What was prepared earlier is known not to write only where nothing may.
	q.SQL.ReadOnly, q.SQL.Shown = q.SQL.ReadOnly && (!st.Opaque || s.readOnly), shown
	return &q
}

func (s *session) begin(st *pgsql.Statement, shown func() string) (*enforce.Flow, error) {
	ev := s.event
	ev.Method, ev.Statement = st.Command, st.Text
	return s.flow.OpenChild(s.queryFor(st, shown), ev)
}

// admit takes each statement of a message through its rules, approvals and
// budgets. They pass together or not at all, and none is logged before that is known.
func (s *session) admit(p *prepared, m message, shown func() string) (flows []enforce.Admitted, why *pgproto3.ErrorResponse) {
	if len(p.statements) == 0 {
		return nil, s.logRefusal(cmp.Or(s.flow.ScanText(m.body()), s.flow.Send(len(m))))
	}
	// The flows outlast the message, and must not keep it.
	show := func() string { return shown() }
	defer func() { shown = func() string { return "" } }()
	for i, st := range p.statements {
		var unscanned []byte
		if i == 0 {
			unscanned = m.body()
		}
		var f enforce.Admitted
		judged, err := s.begin(st, show)
		if err == nil {
			err = judged.Memory().Take(st.Size())
		}
		shadows := st.Prepares != "" && len(s.shadowed) <= maxShadowed && !s.shadowed[statementName(st.Prepares)]
		if err == nil && shadows {
			err = s.flow.Memory().Take(entrySize)
		}
		if err == nil {
			f, err = s.admitOne(judged, unscanned)
		}
		if err == nil && i >= maxCounted {
			f.CountAsMemory()
		}
		if err == nil && i == len(p.statements)-1 {
			err = f.Send(len(m))
		}
		if err != nil {
			(&call{flows: flows}).drop(errors.New("another statement of its query was refused"))
			return nil, s.turnDown(judged, err, st)
		}
		// A running statement can only be stopped with its connection.
		f.OnEnd(func() { s.flow.End(f.Err()) })
		flows = append(flows, f)
		s.unsettled = s.unsettled || st.Unsettles
		if shadows {
			if s.shadowed == nil {
				s.shadowed = map[string]bool{}
			}
			s.shadowed[statementName(st.Prepares)] = true
		}
	}
	for _, f := range flows[:len(flows)-1] {
		_ = f.Send(0) // they leave in the last one's bytes, and if one has ended, so has the connection
	}
	return flows, nil
}

func (s *session) admitOne(f *enforce.Flow, unscanned []byte) (enforce.Admitted, error) {
	defer s.held.Store(nil)
	return f.Admit(s.event.Credentials, func() error {
		if err := f.ScanText(unscanned); err != nil || len(f.Decision().Asks) == 0 {
			return err
		}
		s.held.Store(f)
		return s.server.w.Flush()
	})
}

// turnDown logs a statement that is not to run, and words the error for its client.
func (s *session) turnDown(f *enforce.Flow, err error, st *pgsql.Statement) *pgproto3.ErrorResponse {
	refused := f.Close(err)
	if refused == nil {
		const queryCanceled = "57014"
		return &pgproto3.ErrorResponse{Severity: "ERROR", SeverityUnlocalized: "ERROR", Code: queryCanceled, Message: "canceling statement due to user request"}
	}
	e := errorResponse("ERROR", refused, f.ID())
	if f.Decision().ReadOnly && st.Writes != "" {
		e.Message += ", and " + st.Writes
	}
	return e
}

// logRefusal is turnDown for a message that got no flow of its own. It passes nil on.
func (s *session) logRefusal(err error) *pgproto3.ErrorResponse {
	if err == nil {
		return nil
	}
	refused := cmp.Or(refusal.As(err), refusal.New(api.ReasonProtocol, "the connection has ended"))
	return errorResponse("ERROR", refused, s.sandbox.Refuse(s.event, refused))
}

// showParameters knows no types, so it gives a short binary value both as a number and in hex.
func showParameters(b *pgproto3.Bind) string {
	var text strings.Builder
	for i, value := range b.Parameters {
		codes := b.ParameterFormatCodes
		isBinary := len(codes) > 0 && codes[min(i, len(codes)-1)] != 0
		fmt.Fprintf(&text, "\n$%d = ", i+1)
		switch {
		case value == nil:
			text.WriteString("NULL")
		case !isBinary || utf8.Valid(value) && !slices.ContainsFunc(value, func(c byte) bool { return c < ' ' }):
			text.Write(bytes.ToValidUTF8(value, []byte("?")))
		case len(value) == 2 || len(value) == 4 || len(value) == 8:
			wide := binary.BigEndian.Uint64(append(slices.Clone(value), make([]byte, 8-len(value))...))
			fmt.Fprintf(&text, `%d (binary \x%x)`, int64(wide)>>(64-8*len(value)), value)
		default:
			fmt.Fprintf(&text, `\x%x`, value[:min(len(value), enforce.MaxPreview)])
		}
	}
	return text.String()
}
