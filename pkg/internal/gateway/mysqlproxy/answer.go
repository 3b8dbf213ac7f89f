package mysqlproxy

import (
	"cmp"
	"io"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

// packet is the start of one of the server's, which tells its kind.
type packet struct {
	head [32]byte
	size int
}

func (p packet) failed() bool { return p.head[0] == mysql.ERR_HEADER }
func (p packet) last() bool   { return p.failed() || p.head[0] == mysql.EOF_HEADER && p.size < 9 }

// status is that of an OK or an EOF.
func (p packet) status() uint16 {
	c := cursor(p.head[1:])
	if p.failed() {
		return 0
	} else if p.head[0] == mysql.OK_HEADER {
		c.length()
		c.length()
	} else {
		c.take(2)
	}
	return uint16(c.fixed(2))
}

// relay passes one packet on, scrubbed, and in constant memory.
func (s *session) relay() (p packet, err error) {
	for first, size := true, mysql.MaxPayloadLen; size == mysql.MaxPayloadLen; first = false {
		if s.server.r.Buffered() < 4 {
			if err := s.guest.w.Flush(); err != nil {
				return p, err
			}
		}
		if size, err = s.server.header(); err != nil {
			return p, err
		}
		start, err := s.server.r.Peek(min(size, bufferLen))
		if first {
			p.size = size
			copy(p.head[:], start)
		}
		if err = cmp.Or(err, s.counted.Received(size)); err != nil {
			return p, err
		}
		s.torn = true
		s.guest.writeHeader(size)
		if scrubber := s.flow.Scrubber(); size <= bufferLen {
			_, err = s.guest.w.Write(scrubber.Bytes(start, s.flow.Scrubbed))
			_, _ = s.server.r.Discard(size)
		} else {
			_, err = io.Copy(s.guest.w, scrubber.Reader(io.LimitReader(s.server.r, int64(size)), s.flow.Scrubbed))
		}
		if err != nil {
			return p, err
		}
	}
	s.torn = false
	return p, nil
}

// one relays an answer of a single packet.
func (s *session) one() error {
	_, err := s.relay()
	return err
}

// list relays columns or rows, up to their EOF or an error.
func (s *session) list() (p packet, err error) {
	for p, err = s.relay(); err == nil && !p.last(); {
		p, err = s.relay()
	}
	return p, err
}

func (s *session) rows() error {
	_, err := s.list()
	return err
}

// results relays all that a query or an execution brings.
func (s *session) results() error {
	for {
		if start, _ := s.peekKind(); start == mysql.LocalInFile_HEADER {
			return refusal.New(api.ReasonUpstream, "the server asked for a file, which was not offered")
		}
		p, err := s.relay()
		if err == nil && !p.failed() && p.head[0] != mysql.OK_HEADER {
			if p, err = s.list(); err == nil && !p.failed() && p.status()&mysql.SERVER_STATUS_CURSOR_EXISTS == 0 {
				p, err = s.list()
			}
		}
		if err != nil || p.status()&mysql.SERVER_MORE_RESULTS_EXISTS == 0 {
			return err
		}
	}
}

func (s *session) peekKind() (byte, error) {
	if err := s.guest.w.Flush(); err != nil {
		return 0, err
	}
	start, err := s.server.r.Peek(5)
	if err != nil {
		return 0, err
	}
	return start[4], nil
}

// ask runs a statement of Weir's own, and returns its last row.
func (s *session) ask(query string) (row cursor, err error) {
	lease := s.flow.Memory().Part()
	defer lease.Close()
	s.server.sequence = 0
	if err := s.server.send(append([]byte{mysql.COM_QUERY}, query...)); err != nil {
		return nil, err
	}
	for n, ends := 0, 0; ends < 2; n++ {
		payload, err := s.server.read(&lease)
		switch {
		case err != nil:
			return nil, err
		case len(payload) == 0 || payload[0] == mysql.ERR_HEADER:
			return nil, refusal.New(api.ReasonUpstream, "the database refused Weir's own %q", query)
		case n == 0 && payload[0] == mysql.OK_HEADER:
			return nil, nil
		case payload[0] == mysql.EOF_HEADER && len(payload) < 9:
			ends++
		case ends == 1:
			row = payload
		}
	}
	return row, nil
}

// restrict puts a session that may only read into the server's read-only mode.
func (s *session) restrict() (err error) {
	if s.readOnly {
		_, err = s.ask("SET SESSION TRANSACTION READ ONLY")
	}
	return err
}

// settle asks the server what a statement may have changed.
func (s *session) settle() error {
	if !s.unsettled {
		return nil
	}
	row, err := s.ask("SELECT CAST(@@sql_mode AS BINARY), CAST(@@character_set_client AS BINARY), CAST(DATABASE() AS BINARY) LIMIT 1")
	s.settings.Mode, s.settings.Charset, s.query.Database, s.unsettled = row.text(), row.text(), row.text(), false
	return err
}
