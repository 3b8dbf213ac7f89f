package initclient

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/weirproject/weir/pkg/api"
)

// maxFileLine bounds a line of api.GuestFiles: a few paths, with every byte escaped.
const maxFileLine = 128 << 10

var errnoName = regexp.MustCompile(`^E[A-Z0-9]{2,16}$`)

// FileError is a guest's answer that an operation on a file has failed.
type FileError struct {
	text string
	// Code is the errno's name, if there was one.
	Code string
}

func (e *FileError) Error() string { return e.text }

// Files carries out an operation of api.GuestFiles, and copies what it prints to out.
// It returns only once it no longer reads content, which is nil but for api.FileWrite.
func (c *Client) Files(ctx context.Context, op api.FileOp, q api.FileQuery, content io.Reader, out io.Writer) error {
	cmd := api.GuestCommand{Args: []string{api.GuestFiles, string(op), q.Path, q.To, q.Mode, strconv.Itoa(q.Depth), strconv.FormatBool(q.Recursive)}, User: q.User}
	if !isRelative(q.Path) && !isRelative(q.To) {
		cmd.Dir = "/" // the usual folder may have been removed
	}
	conn, _, err := c.order(ctx, api.GuestRequest{Op: api.GuestExec, Command: &cmd})
	if err != nil {
		return err
	}
	stream := &Stream{conn: conn}
	defer stream.Close()

	window, ended := make(chan struct{}, api.StdinWindow), make(chan struct{})
	var complaint []byte
	var exit api.GuestExit
	go func() {
		defer close(ended)
		exit, err = stream.Relay(ctx, func(kind api.FrameKind, payload []byte) (err error) {
			switch kind {
			case api.FrameStdout:
				_, err = out.Write(payload)
			case api.FrameStderr:
				complaint = append(complaint, payload[:min(len(payload), 8*maxErrorText-len(complaint))]...)
			default:
				select {
				case <-window:
				default:
				}
			}
			return err
		})
	}()
	unread := stream.upload(content, window, ended)
	if unread != nil {
		stream.Close()
	}
	<-ended
	switch {
	case unread != nil:
		return unread
	case err != nil || exit.Code == 0:
		return err
	case exit.Code == 127:
		return ErrTooOld
	}
	failure := api.Error{Detail: fmt.Sprintf("it ended with status %d in the sandbox: %s", exit.Code, bytes.TrimSpace(complaint))}
	if json.Unmarshal(complaint, &failure) != nil || !errnoName.MatchString(failure.Code) {
		failure.Code = ""
	}
	return &FileError{fmt.Sprintf("%s %q: %s", op, q.Path, Printable(failure.Detail, maxErrorText)), failure.Code}
}

func isRelative(path string) bool {
	return path != "" && path != "~" && !strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "~/")
}

// upload sends content as api.FileWrite reads it, until the command has ended. Its error is that of content.
func (s *Stream) upload(content io.Reader, window chan<- struct{}, ended <-chan struct{}) error {
	if content == nil {
		return nil
	}
	var frame bytes.Buffer
	for buf, whole := make([]byte, api.MaxFrame-16), false; !whole; { // with room for the inner frame's head
		n, err := content.Read(buf)
		if whole = err == io.EOF; err != nil && !whole {
			return err
		}
		if frame.Reset(); n > 0 {
			_ = api.WriteFrame(&frame, api.FrameStdin, buf[:n])
		}
		if whole {
			_ = api.WriteFrame(&frame, api.FrameStdin, nil)
		} else if n == 0 {
			continue
		}
		select {
		case window <- struct{}{}:
			_ = s.Send(api.FrameStdin, frame.Bytes()) // Relay sees that the guest has gone
		case <-ended:
			return nil
		}
	}
	return nil
}

// Lines returns a writer that decodes each line of a guest's as a T, and passes it to each with its length.
func Lines[T any](each func(T, int) error) io.Writer { return &lines[T]{each: each} }

type lines[T any] struct {
	each    func(T, int) error
	partial []byte
}

func (l *lines[T]) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		l.partial = append(l.partial, piece...)
		if len(l.partial) <= maxFileLine && !bytes.HasSuffix(piece, []byte("\n")) {
			break
		}
		var v T
		if len(l.partial) > maxFileLine || json.Unmarshal(l.partial, &v) != nil {
			return 0, &Refusal{text: "the guest sent a line that weir-init would not have sent"}
		}
		if err := l.each(v, len(l.partial)); err != nil {
			return 0, err
		}
		l.partial = l.partial[:0]
	}
	return len(p), nil
}
