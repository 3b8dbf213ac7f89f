package mysqlproxy

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/wire/mysqlsql"
)

// prepared is a statement that the server keeps. It is judged anew at each execution.
type prepared struct {
	text, database string
	statements     []*mysqlsql.Statement
	parameters     int
	// types are the parameters', which a client gives once. Long has the values that came ahead in pieces.
	types []byte
	long  map[int][]byte
	// size and longSize count against the session's memory.
	size, longSize int
}

// prepare keeps back what could never run.
func (s *session) prepare(payload []byte, lease *memory.Lease) error {
	p := &prepared{text: string(payload[1:]), size: 1024 + 4*len(payload)}
	var err error
	if p.statements, err = s.parse(p.text, lease); err != nil {
		return s.turnDown(err)
	}
	p.database = s.query.Database
	v := s.sandbox.View()
	for _, st := range p.statements {
		if refused := v.Policy.Decide(&v.Sandbox, s.queryFor(st, p.database)).Refusal; refused != nil {
			f, err := s.begin(st, p.database, nil)
			return s.refuse(f, cmp.Or[error](err, refused))
		}
	}
	if err := s.flow.ScanText(payload); err != nil {
		return s.turnDown(err)
	} else if err := s.flow.Memory().Take(p.size); err != nil {
		return s.turnDown(err)
	}
	return s.pass(payload, func() error {
		answer, err := s.relay()
		if err != nil || answer.failed() {
			s.flow.Memory().Give(p.size)
			return err
		}
		c := cursor(answer.head[1:])
		id, columns, parameters := uint32(c.fixed(4)), c.fixed(2), c.fixed(2)
		s.forget(id)
		s.prepared[id], p.parameters = p, int(parameters)
		for _, count := range []uint64{parameters, columns} {
			if count > 0 && err == nil {
				err = s.rows()
			}
		}
		return err
	})
}

func (s *session) forget(id uint32) {
	if p := s.prepared[id]; p != nil {
		s.flow.Memory().Give(p.size + p.longSize)
		delete(s.prepared, id)
	}
}

func (s *session) dropLong(p *prepared) {
	s.flow.Memory().Give(p.longSize)
	p.long, p.longSize = nil, 0
}

func (s *session) usePrepared(payload []byte) error {
	c := cursor(payload[1:])
	id := uint32(c.fixed(4))
	p := s.prepared[id]
	switch kind := payload[0]; {
	case p == nil && (kind == mysql.COM_STMT_CLOSE || kind == mysql.COM_STMT_SEND_LONG_DATA):
		return nil // they have no answer
	case p == nil || len(payload) < 5:
		return s.turnDown(refusal.New(api.ReasonProtocol, "there is no such prepared statement"))
	case kind == mysql.COM_STMT_CLOSE:
		s.forget(id)
		return s.pass(payload[:5], nil)
	case kind == mysql.COM_STMT_RESET:
		s.dropLong(p)
		return s.pass(payload[:5], s.one)
	case kind == mysql.COM_STMT_FETCH:
		return s.pass(payload[:min(len(payload), 9)], s.rows)
	case kind == mysql.COM_STMT_SEND_LONG_DATA:
		return s.keepLong(p, int(c.fixed(2)), c)
	}
	defer s.dropLong(p)
	return s.executePrepared(p, payload)
}

// keepLong holds a piece of a value back, so that none leaves before its statement is judged.
func (s *session) keepLong(p *prepared, parameter int, piece []byte) error {
	size := 64 + 2*len(piece)
	if p.longSize+size > 2*maxCommand {
		return refusal.New(api.ReasonTooLarge, "a statement's values have at most %d MiB", maxCommand>>20)
	} else if err := s.flow.Memory().Take(size); err != nil {
		return err
	}
	if p.longSize += size; p.long == nil {
		p.long = map[int][]byte{}
	}
	p.long[parameter] = append(p.long[parameter], piece...)
	return nil
}

func (s *session) executePrepared(p *prepared, payload []byte) error {
	c := cursor(payload[min(len(payload), 10):])
	nulls, types := c.take(uint64(p.parameters+7)/8), p.types
	if c.fixed(1) != 0 {
		types = bytes.Clone(c.take(2 * uint64(p.parameters)))
	}
	var ahead [][]byte
	for parameter, value := range p.long {
		ahead = append(ahead, slices.Concat([]byte{mysql.COM_STMT_SEND_LONG_DATA}, payload[1:5], []byte{byte(parameter), byte(parameter >> 8)}, value))
	}
	shown := func() string { return p.text + p.show(nulls, types, c) }
	return s.execute(p.statements, p.database, append(ahead, payload), shown, func() error {
		p.types = types
		return s.results()
	})
}

// show gives an approver the values of an execution.
func (p *prepared) show(nulls, types []byte, values cursor) string {
	var text strings.Builder
	for i := 0; i < len(types)/2 && i/8 < len(nulls) && text.Len() <= 2*enforce.MaxPreview; i++ {
		var value any
		long, isLong := p.long[i]
		size := map[byte]uint64{mysql.MYSQL_TYPE_TINY: 1, mysql.MYSQL_TYPE_SHORT: 2, mysql.MYSQL_TYPE_LONG: 4, mysql.MYSQL_TYPE_LONGLONG: 8}[types[2*i]]
		switch typ, unsigned := types[2*i], types[2*i+1]&0x80 != 0; {
		case isLong:
			value = string(long[:min(len(long), 2*enforce.MaxPreview)])
		case nulls[i/8]&(1<<(i%8)) != 0 || typ == mysql.MYSQL_TYPE_NULL:
			value = "NULL"
		case size > 0 && unsigned:
			value = values.fixed(size)
		case size > 0:
			value = int64(values.fixed(size)<<(64-8*size)) >> (64 - 8*size)
		case typ == mysql.MYSQL_TYPE_FLOAT:
			value = math.Float32frombits(uint32(values.fixed(4)))
		case typ == mysql.MYSQL_TYPE_DOUBLE:
			value = math.Float64frombits(values.fixed(8))
		case typ == mysql.MYSQL_TYPE_DATE || typ == mysql.MYSQL_TYPE_DATETIME || typ == mysql.MYSQL_TYPE_TIMESTAMP:
			t := cursor(values.text())
			value = fmt.Sprintf("%04d-%02d-%02d %02d:%02d:%02d", t.fixed(2), t.fixed(1), t.fixed(1), t.fixed(1), t.fixed(1), t.fixed(1))
		default:
			value = values.text()
		}
		fmt.Fprintf(&text, "\n?%d = %v", i+1, value)
	}
	return strings.ToValidUTF8(text.String(), "?")
}
