// Package redis reads the commands of Redis and Valkey, and says what each does.
// It must not know the rules or the connections.
package redis

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/weirproject/weir/pkg/internal/base/memory"
)

const (
	// MaxCommand and MaxArguments bound one command.
	MaxCommand, MaxArguments = 64 << 20, 1 << 20
	// argumentSize is what an argument takes beside its bytes.
	argumentSize = 96
)

var (
	// ErrMalformed is what a server calls a protocol error.
	ErrMalformed = errors.New("this is not a command of the Redis protocol")
	// ErrTooLarge is a command past the limits.
	ErrTooLarge = fmt.Errorf("a command has at most %d MiB and %d arguments", MaxCommand>>20, MaxArguments)
)

// Read returns the words of the next command, which count against the lease. An empty command has none.
func Read(r *bufio.Reader, lease *memory.Lease) (args [][]byte, err error) {
	line, err := readLine(r)
	if err != nil {
		return nil, err
	} else if !bytes.HasPrefix(line, []byte("*")) {
		return inline(line)
	}
	count, err := strconv.Atoi(string(line[1:]))
	if err != nil {
		return nil, ErrMalformed
	} else if count > MaxArguments {
		return nil, ErrTooLarge
	}
	for left := MaxCommand; len(args) < count; {
		if line, err = readLine(r); err != nil {
			return nil, err
		}
		digits, marked := bytes.CutPrefix(line, []byte("$"))
		size, err := strconv.Atoi(string(digits))
		if !marked || err != nil || size < 0 {
			return nil, ErrMalformed
		} else if left -= size; left < 0 {
			return nil, ErrTooLarge
		}
		// Encode copies it once more.
		if err := lease.Take(2*size + argumentSize); err != nil {
			return nil, err
		}
		arg := make([]byte, size+2)
		if _, err := io.ReadFull(r, arg); err != nil {
			return nil, err
		} else if string(arg[size:]) != "\r\n" {
			return nil, ErrMalformed
		}
		args = append(args, arg[:size])
	}
	return args, nil
}

func readLine(r *bufio.Reader) ([]byte, error) {
	line, err := r.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		return nil, ErrMalformed
	}
	return bytes.TrimRight(line, "\r\n"), err
}

// inline splits a command as a person types it, with quotes.
func inline(line []byte) (args [][]byte, err error) {
	for text := string(line); ; {
		start := 0
		for start < len(text) && (text[start] == ' ' || text[start] == '\t') {
			start++
		}
		if text = text[start:]; text == "" {
			return args, nil
		}
		word, length := text, len(text)
		switch text[0] {
		case '"':
			quoted, err := strconv.QuotedPrefix(text)
			if err != nil {
				return nil, ErrMalformed
			}
			word, _ = strconv.Unquote(quoted) // it has just been checked
			length = len(quoted)
		case '\'':
			inner, _, closed := strings.Cut(text[1:], "'")
			if !closed {
				return nil, ErrMalformed
			}
			word, length = inner, len(inner)+2
		default:
			if end := strings.IndexAny(text, " \t"); end >= 0 {
				word, length = text[:end], end
			}
		}
		args, text = append(args, []byte(word)), text[length:]
	}
}

// Parse splits one typed command.
func Parse(text string) ([][]byte, error) {
	args, err := inline([]byte(text))
	if err == nil && args == nil {
		err = ErrMalformed
	}
	return args, err
}

// Encode writes a command in the one form that every server reads alike.
func Encode(args [][]byte) []byte {
	size := 16
	for _, arg := range args {
		size += len(arg) + 16
	}
	b := fmt.Appendf(make([]byte, 0, size), "*%d\r\n", len(args))
	for _, arg := range args {
		b = append(append(fmt.Appendf(b, "$%d\r\n", len(arg)), arg...), "\r\n"...)
	}
	return b
}

// BlobSize returns how many bytes follow a line of a reply before the next line.
func BlobSize(line []byte) int64 {
	if len(line) > 0 && (line[0] == '$' || line[0] == '=' || line[0] == '!') {
		if size, err := strconv.ParseUint(string(bytes.TrimSpace(line[1:])), 10, 40); err == nil {
			return int64(size) + 2
		}
	}
	return 0
}
