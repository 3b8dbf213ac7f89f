package redisproxy

import (
	"bufio"
	"bytes"
	"io"

	"github.com/weirproject/weir/pkg/internal/wire/redis"
)

// answers passes on the server's replies, scrubbed. It needs to know only where each value ends.
func (s *session) answers(server io.Reader) error {
	out := bufio.NewWriterSize(s.guest, bufferLen)
	in := bufio.NewReaderSize(flushing{server, out.Flush}, bufferLen)
	for f := s.flow; ; {
		line, err := in.ReadSlice('\n')
		if err != nil {
			return err
		}
		size := redis.BlobSize(line)
		s.torn = out.Buffered() > 0
		if err := f.Received(len(line) + int(size)); err != nil {
			return err
		}
		if line[0] == '-' && bytes.Contains(bytes.ToUpper(line), []byte(s.marker)) {
			line = s.nextRefusal(line)
		} else if line[0] == '-' || line[0] == '+' {
			line = f.Scrubber().Bytes(line, f.Scrubbed)
		}
		s.torn = true
		if _, err = out.Write(line); err == nil && size > 0 {
			err = s.blob(out, in, size)
		}
		if err != nil {
			return err
		}
		s.torn = false
	}
}

// blob passes on a value of any size in constant memory.
func (s *session) blob(out io.Writer, in *bufio.Reader, size int64) error {
	scrubber := s.flow.Scrubber()
	if size > bufferLen {
		_, err := io.Copy(struct{ io.Writer }{out}, // not its ReadFrom, within which a read would flush it
			scrubber.Reader(io.LimitReader(in, size), s.flow.Scrubbed))
		return err
	}
	value, err := in.Peek(int(size))
	if err == nil {
		_, err = out.Write(scrubber.Bytes(value, s.flow.Scrubbed))
	}
	_, _ = in.Discard(len(value))
	return err
}

func (s *session) nextRefusal(line []byte) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.refusals) > 0 {
		line, s.refusals = s.refusals[0], s.refusals[1:]
		s.flow.Memory().Give(len(line))
	}
	return line
}
