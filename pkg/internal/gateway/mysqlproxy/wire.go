package mysqlproxy

import (
	"bufio"
	"encoding/binary"
	"io"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

const (
	// maxCommand bounds one command from a guest, as MySQL does by default.
	maxCommand = 64 << 20
	bufferLen  = 16 << 10
)

var errMalformed = refusal.New(api.ReasonProtocol, "a packet of MySQL's protocol is malformed")

// peer is one leg once it has logged in. The library's would hold each row whole, and count nothing.
type peer struct {
	r        *bufio.Reader
	w        *bufio.Writer
	sequence uint8
}

func newPeer(c io.ReadWriter) *peer {
	return &peer{r: bufio.NewReaderSize(c, bufferLen), w: bufio.NewWriterSize(c, bufferLen)}
}

// header reads the size of the next packet. One of mysql.MaxPayloadLen is continued by another.
func (p *peer) header() (int, error) {
	var h [4]byte
	if _, err := io.ReadFull(p.r, h[:]); err != nil {
		return 0, err
	} else if h[3] != p.sequence {
		return 0, errMalformed
	}
	p.sequence++
	return int(binary.LittleEndian.Uint32(h[:])) & mysql.MaxPayloadLen, nil
}

// read returns a whole payload, which counts against the lease.
func (p *peer) read(lease *memory.Lease) (payload []byte, err error) {
	for size := mysql.MaxPayloadLen; size == mysql.MaxPayloadLen; {
		if size, err = p.header(); err != nil {
			return nil, err
		} else if len(payload)+size > maxCommand {
			return nil, refusal.New(api.ReasonTooLarge, "a command has at most %d MiB", maxCommand>>20)
		}
		if payload, err = lease.Grow(payload, size); err != nil {
			return nil, err
		}
		payload = payload[:len(payload)+size]
		if _, err := io.ReadFull(p.r, payload[len(payload)-size:]); err != nil {
			return nil, err
		}
	}
	return payload, nil
}

func (p *peer) writeHeader(size int) {
	_, _ = p.w.Write(binary.LittleEndian.AppendUint32(p.w.AvailableBuffer(), uint32(size)|uint32(p.sequence)<<24)) // Flush reports it
	p.sequence++
}

func (p *peer) send(payload []byte) error {
	for size := mysql.MaxPayloadLen; size == mysql.MaxPayloadLen; payload = payload[size:] {
		size = min(len(payload), mysql.MaxPayloadLen)
		p.writeHeader(size)
		_, _ = p.w.Write(payload[:size])
	}
	return p.w.Flush()
}

// myError words a refusal as the server would.
func myError(why *refusal.Error, id string) *mysql.MyError {
	code, known := map[api.Reason]uint16{
		api.ReasonForeignCredential: mysql.ER_ACCESS_DENIED_ERROR, api.ReasonCredentialScope: mysql.ER_ACCESS_DENIED_ERROR, api.ReasonRevoked: mysql.ER_ACCESS_DENIED_ERROR,
		api.ReasonBudget: mysql.ER_USER_LIMIT_REACHED, api.ReasonLimit: mysql.ER_USER_LIMIT_REACHED, api.ReasonTooLarge: mysql.ER_NET_PACKET_TOO_LARGE,
		api.ReasonProtocol: mysql.ER_UNKNOWN_COM_ERROR, api.ReasonUpstream: mysql.ER_UNKNOWN_ERROR,
	}[why.Reason]
	if !known {
		code = mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR
	}
	return mysql.NewError(code, why.Line(id))
}

func errorPacket(why *refusal.Error, id string) []byte {
	e := myError(why, id)
	return append(binary.LittleEndian.AppendUint16([]byte{mysql.ERR_HEADER}, e.Code), "#"+e.State+e.Message...)
}

// cursor reads a payload's fields. Past its end, it gives zeros.
type cursor []byte

func (c *cursor) take(n uint64) []byte {
	taken := (*c)[:min(n, uint64(len(*c)))]
	*c = (*c)[len(taken):]
	return taken
}

func (c *cursor) fixed(n uint64) uint64 {
	var wide [8]byte
	copy(wide[:], c.take(n))
	return binary.LittleEndian.Uint64(wide[:])
}

// length reads an integer of variable length. NULL is zero.
func (c *cursor) length() uint64 {
	first := c.fixed(1)
	if first < 0xfb {
		return first
	}
	return c.fixed(map[uint64]uint64{0xfc: 2, 0xfd: 3, 0xfe: 8}[first])
}

func (c *cursor) text() string { return string(c.take(c.length())) }
