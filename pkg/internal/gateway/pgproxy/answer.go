package pgproxy

import (
	"io"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/wire/pgsql"
)

// answers passes on the server's messages, scrubbed.
func (s *session) answers() error {
	var over []*call
	for {
		if !s.server.hasMessage() {
			if err := s.guest.w.Flush(); err != nil {
				return err
			}
		}
		kind, size, err := s.server.header()
		if err == io.EOF {
			return errGoodbye
		} else if err != nil {
			return err
		}
		var current *call
		if current, over, err = s.ledger.answer(kind, over[:0]); err == nil {
			err = s.answer(current, kind, size)
		}
		for _, c := range over {
			c.finish(err)
		}
		if err != nil {
			return err
		}
	}
}

func (s *session) answer(current *call, kind byte, size int) error {
	counted := s.flow
	if current != nil && len(current.flows) > 0 {
		counted = current.flows[len(current.flows)-1]
	}
	// A statement that was refused in the middle of its COPY still gets its error.
	_ = counted.Received(size)
	if err := s.flow.Err(); err != nil {
		return err
	}
	if size > bufferLen {
		return s.streamAnswer(size)
	}
	b, err := s.server.take(size)
	if err != nil {
		return err
	}
	m := message(b)
	var setting pgproto3.ParameterStatus
	if kind == 'S' && setting.Decode(m.body()) == nil {
		if err := s.noteSetting(setting.Name, setting.Value); err != nil {
			return err
		}
	}
	if kind == 'E' && current != nil {
		if own := current.refusal.Swap(nil); own != nil {
			m = encode(own)
		}
	}
	_, _ = s.guest.w.Write(m[:headerLen])
	_, err = s.guest.w.Write(s.scrub(m.body()))
	return err
}

// streamAnswer passes on a row of any size in constant memory.
func (s *session) streamAnswer(size int) error {
	head, err := s.server.take(headerLen)
	if err != nil {
		return err
	}
	s.torn = true
	_, _ = s.guest.w.Write(head)
	body := s.flow.Scrubber().Reader(io.LimitReader(s.server.r, int64(size-headerLen)), s.flow.Scrubbed)
	if _, err := io.CopyN(s.guest.w, body, int64(size-headerLen)); err != nil {
		return err
	}
	s.torn = false
	// The scrubber may still be reading, to learn that the row is over.
	_, err = io.Copy(io.Discard, body)
	return err
}

func (s *session) scrub(b []byte) []byte { return s.flow.Scrubber().Bytes(b, s.flow.Scrubbed) }

// noteSetting follows what the server reports of its settings.
func (s *session) noteSetting(name, value string) error {
	if !pgsql.Readable(name, value) {
		s.misread.Store(true)
	}
	if s.readOnly && name == readOnlySetting && value != "on" {
		return refusal.New(api.ReasonRule, "only reads are allowed, and something has switched the server's read-only mode off")
	}
	return nil
}
