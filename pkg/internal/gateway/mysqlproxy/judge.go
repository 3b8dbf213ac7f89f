package mysqlproxy

import (
	"cmp"
	"errors"

	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/wire/mysqlsql"
)

func (s *session) queryFor(st *mysqlsql.Statement, database string) *policy.Query {
	q := s.query
	q.SQL, q.Database = policy.DescribeMySQL(st), cmp.Or(st.Uses, database)
	// A function may write, unless the server stops it.
	q.SQL.ReadOnly = q.SQL.ReadOnly && (s.readOnly || !s.onlyReadsNow())
	return &q
}

// onlyReadsNow reports whether a new session would be a read-only one.
func (s *session) onlyReadsNow() bool {
	v := s.sandbox.View()
	return v != s.flow.View() && v.Policy.Decide(&v.Sandbox, &s.query).ReadOnly
}

func (s *session) begin(st *mysqlsql.Statement, database string, shown func() string) (*enforce.Flow, error) {
	q, ev := s.queryFor(st, database), s.event
	q.SQL.Shown = shown
	ev.Method, ev.Statement, ev.Database = st.Command, st.Text, q.Database
	return s.flow.OpenChild(q, ev)
}

// execute takes each statement of a command through its rules, approvals and budgets,
// and sends its payloads, of which the last is answered. They pass together or not at all.
func (s *session) execute(list []*mysqlsql.Statement, database string, payloads [][]byte, shown func() string, answer func() error) (err error) {
	if len(list) == 0 {
		list = []*mysqlsql.Statement{{ReadOnly: true}} // only comments
	}
	size := 0
	for _, payload := range payloads {
		size += len(payload)
	}
	var flows []enforce.Admitted
	defer func() {
		for _, f := range flows {
			f.Close(err)
		}
	}()
	for i, st := range list {
		judged, err := s.begin(st, database, shown)
		var f enforce.Admitted
		if err == nil {
			f, err = judged.Admit(s.event.Credentials, func() error {
				for _, payload := range payloads {
					if i > 0 {
						break
					} else if err := judged.ScanText(payload); err != nil {
						return err
					}
				}
				return nil
			})
		}
		if err == nil && i == len(list)-1 {
			err = f.Send(size)
		}
		if err != nil {
			for _, f := range flows {
				f.Close(errors.New("another statement of its query was refused"))
			}
			return s.refuse(judged, err)
		}
		f.CountAsMemory()
		f.OnEnd(func() { s.flow.End(f.Err()) }) // a running statement can only be stopped with its connection
		flows, database = append(flows, f), cmp.Or(st.Uses, database)
	}
	for i, f := range flows {
		_ = f.Send(0) // they leave in the last one's bytes, and if one has ended, so has the connection
		s.counted, s.unsettled = f, s.unsettled || list[i].Unsettles || list[i].Uses != ""
	}
	last := len(payloads) - 1
	for _, payload := range payloads[:last] {
		if err := s.forward(payload, nil); err != nil {
			return err
		}
	}
	return s.forward(payloads[last], answer)
}

func (s *session) refuse(f *enforce.Flow, err error) error {
	if why := f.Close(err); why != nil && s.flow.Err() == nil {
		return s.guest.send(errorPacket(why, f.ID()))
	}
	return err
}
