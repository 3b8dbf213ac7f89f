package mysqlproxy

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/wire/mysqlsql"
)

// lookEvery is how often an idle session sees whether its server has left.
const lookEvery = time.Second

// session is one connection. The protocol has one command under way at a time, so one goroutine serves it.
type session struct {
	threads       *sync.Map
	sandbox       *enforce.Sandbox
	query         policy.Query
	event         api.Event
	greeting      *greeting
	guest, server *peer
	serverConn    net.Conn
	// counted is the flow that the server's answer belongs to.
	flow, counted enforce.Admitted

	settings mysqlsql.Settings
	prepared map[uint32]*prepared
	// unsettled says that settings and the query's database may be out of date.
	unsettled bool
	// readOnly says that the server was put in its read-only mode.
	readOnly bool
	// running says that the server has a command, and torn that the guest has been sent a part of a packet.
	running, torn bool
}

// awaitCommand ends the session if the server leaves first, so that a pool of connections notices.
func (s *session) awaitCommand() error {
	guest := s.greeting.stream
	defer func() { _ = guest.SetReadDeadline(time.Time{}) }()
	for s.flow.Err() == nil {
		_ = guest.SetReadDeadline(time.Now().Add(lookEvery))
		if _, err := s.guest.r.Peek(1); !errors.Is(err, os.ErrDeadlineExceeded) {
			return cmp.Or(s.flow.Err(), err)
		}
		_ = s.serverConn.SetReadDeadline(time.Now().Add(time.Millisecond))
		if _, err := s.server.r.Peek(1); !errors.Is(err, os.ErrDeadlineExceeded) {
			return cmp.Or(s.flow.Err(), io.EOF)
		}
		_ = s.serverConn.SetReadDeadline(time.Time{})
	}
	return s.flow.Err()
}

func (s *session) command() error {
	lease := s.flow.Memory().Part()
	defer lease.Close()
	s.guest.sequence, s.counted = 0, s.flow
	if err := s.awaitCommand(); errors.Is(err, io.EOF) {
		return errGoodbye
	} else if err != nil {
		return err
	}
	payload, err := s.guest.read(&lease)
	if err != nil {
		return err
	} else if len(payload) == 0 {
		return errMalformed
	}
	switch rest := payload[1:]; payload[0] {
	case mysql.COM_QUERY:
		return s.text(string(rest), payload, &lease, s.results)
	case mysql.COM_INIT_DB:
		return s.text("USE "+quoted(string(rest)), payload, &lease, s.results)
	case mysql.COM_FIELD_LIST:
		table, _, _ := strings.Cut(string(rest), "\x00")
		return s.text("SHOW COLUMNS FROM "+quoted(table), payload, &lease, s.rows)
	case mysql.COM_STMT_PREPARE:
		return s.prepare(payload, &lease)
	case mysql.COM_STMT_EXECUTE, mysql.COM_STMT_SEND_LONG_DATA, mysql.COM_STMT_FETCH, mysql.COM_STMT_RESET, mysql.COM_STMT_CLOSE:
		return s.usePrepared(payload)
	case mysql.COM_PING, mysql.COM_STATISTICS, mysql.COM_SET_OPTION:
		return s.pass(payload[:min(len(payload), 3)], s.one)
	case mysql.COM_RESET_CONNECTION:
		for id := range s.prepared {
			s.forget(id)
		}
		s.unsettled = true
		return cmp.Or(s.pass(payload[:1], s.one), s.restrict())
	case mysql.COM_QUIT:
		return cmp.Or(s.pass(payload[:1], nil), errGoodbye)
	}
	return s.turnDown(refusal.New(api.ReasonProtocol, "the command %d of the protocol is not supported", payload[0]))
}

func quoted(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// turnDown logs and answers a command that got no flow of its own.
func (s *session) turnDown(err error) error {
	if why := refusal.As(err); why != nil {
		return s.guest.send(errorPacket(why, s.sandbox.Refuse(s.event, why)))
	}
	return err
}

// pass sends a command as a part of the session's own flow.
func (s *session) pass(payload []byte, answer func() error) error {
	if err := s.flow.Send(len(payload)); err != nil {
		return err
	}
	return s.forward(payload, answer)
}

// forward sends a command that has been judged and counted, and relays its answer if it has one.
func (s *session) forward(payload []byte, answer func() error) error {
	s.server.sequence = 0
	if err := s.server.send(payload); err != nil || answer == nil {
		return err
	}
	s.running = true
	if err := answer(); err != nil {
		return err
	}
	s.running = false
	return s.guest.w.Flush()
}

func (s *session) parse(text string, lease *memory.Lease) (list []*mysqlsql.Statement, err error) {
	if err := cmp.Or(s.settle(), lease.Take(2*len(text))); err != nil {
		return nil, err
	}
	err = s.sandbox.Compute(s.flow.Context(), func() (err error) {
		list, err = mysqlsql.Parse(text, s.settings, lease)
		return err
	})
	return list, err
}

// text serves a command that is, or stands for, a query.
func (s *session) text(text string, payload []byte, lease *memory.Lease, answer func() error) error {
	list, err := s.parse(text, lease)
	if err != nil {
		return s.turnDown(err)
	}
	// A client cancels its own query so.
	if len(list) == 1 && list[0].Kills != 0 {
		if thread, own := s.threads.Load(s.threadKey(list[0].Kills)); own {
			verb := "KILL "
			if strings.Contains(list[0].Text, "query") {
				verb = "KILL QUERY "
			}
			return s.pass(fmt.Append([]byte{mysql.COM_QUERY}, verb, thread), answer)
		}
	}
	return s.execute(list, s.query.Database, [][]byte{payload}, func() string { return text }, answer)
}
