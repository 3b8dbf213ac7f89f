package pgproxy

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"slices"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

const (
	// MaxMessage bounds one message from a guest: a query, its parameters or a piece of a COPY.
	MaxMessage = 64 << 20
	// maxOpening bounds a message before the login, as the server does.
	maxOpening = 10_000

	headerLen = 5
	bufferLen = 16 << 10
)

// message is a whole message: its type, its length and its body.
type message []byte

func (m message) kind() byte   { return m[0] }
func (m message) body() []byte { return m[headerLen:] }

// peer is one side of the relay.
type peer struct {
	r *bufio.Reader
	w *bufio.Writer
}

func newPeer(c io.ReadWriter) peer {
	return peer{bufio.NewReaderSize(c, bufferLen), bufio.NewWriterSize(c, bufferLen)}
}

// header returns the type of the next message and its whole size, and consumes nothing.
func (p peer) header() (kind byte, size int, err error) {
	h, err := p.r.Peek(headerLen)
	if err != nil {
		return 0, 0, err
	}
	n := int32(binary.BigEndian.Uint32(h[1:]))
	if n < 4 {
		return 0, 0, errMalformed
	}
	return h[0], int(n) + 1, nil
}

// read returns the next message, which is valid until the next read.
func (p peer) read(limit int) (message, error) {
	_, size, err := p.header()
	if err != nil {
		return nil, err
	}
	if size > limit {
		return nil, refusal.New(api.ReasonTooLarge, "a message of %d bytes is past the limit of %d", size, limit)
	}
	return p.take(size)
}

// take consumes n bytes. Memory grows with what has arrived, not with what was announced.
func (p peer) take(n int) ([]byte, error) {
	if n <= p.r.Size() {
		b, err := p.r.Peek(n)
		_, _ = p.r.Discard(len(b))
		return b, err
	}
	var b []byte
	for len(b) < n {
		more := min(n-len(b), max(len(b), 4*bufferLen))
		b = slices.Grow(b, more)
		if _, err := io.ReadFull(p.r, b[len(b):len(b)+more]); err != nil {
			return nil, err
		}
		b = b[:len(b)+more]
	}
	return b, nil
}

// hasMessage reports whether the next message can be read without waiting.
func (p peer) hasMessage() bool {
	if p.r.Buffered() < headerLen {
		return false
	}
	_, size, _ := p.header()
	return p.r.Buffered() >= size
}

// send writes messages at once.
func (p peer) send(messages ...pgproto3.Message) error {
	for _, m := range messages {
		_, _ = p.w.Write(encode(m)) // Flush reports it
	}
	return p.w.Flush()
}

// encode is for Weir's own messages, which are far too short to fail.
func encode(m pgproto3.Message) message {
	b, _ := m.Encode(nil)
	return b
}

var errMalformed = refusal.New(api.ReasonProtocol, "a message of the PostgreSQL protocol is malformed")

// twoStrings returns the strings with which Parse and Bind begin, and the rest.
func twoStrings(body []byte) (first, second string, rest []byte, err error) {
	parts := bytes.SplitN(body, []byte{0}, 3)
	if len(parts) < 3 {
		return "", "", nil, errMalformed
	}
	return string(parts[0]), string(parts[1]), parts[2], nil
}

// sqlStates gives the SQLSTATE of a refusal. The default is insufficient_privilege.
var sqlStates = map[api.Reason]string{
	api.ReasonBadSignature:      "28P01", // invalid_password
	api.ReasonForeignCredential: "28000", // invalid_authorization_specification
	api.ReasonCredentialScope:   "28000",
	api.ReasonRevoked:           "28000",
	api.ReasonBudget:            "53400", // configuration_limit_exceeded
	api.ReasonLimit:             "53400",
	api.ReasonTooLarge:          "54000", // program_limit_exceeded
	api.ReasonProtocol:          "08P01", // protocol_violation
	api.ReasonUpstream:          "08006", // connection_failure
}

// errorResponse words a refusal as the server would. id is the flow's.
func errorResponse(severity string, r *refusal.Error, id string) *pgproto3.ErrorResponse {
	e := &pgproto3.ErrorResponse{
		Severity: severity, SeverityUnlocalized: severity, Code: "42501",
		Message: "refused by Weir: " + r.Detail, Detail: "reason: " + string(r.Reason),
	}
	if state, ok := sqlStates[r.Reason]; ok {
		e.Code = state
	}
	if r.Reason == api.ReasonUpstream {
		e.Message = r.Detail
	}
	if r.Rule != "" {
		e.Detail += ", rule: " + r.Rule
	}
	if id != "" {
		e.Detail += ", flow: " + id
	}
	e.Message = string(bytes.ReplaceAll([]byte(e.Message), []byte{0}, nil))
	return e
}
