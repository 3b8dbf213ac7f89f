package command

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"regexp"
	"syscall"
	"time"
	"unicode"

	"golang.org/x/term"

	"github.com/weirproject/weir/pkg/api"
)

const (
	ctrlC, ctrlP, ctrlQ = 0x03, 0x10, 0x11
	// typeahead is how many reads of a terminal are kept while the command takes none.
	typeahead = 1024
	// leavePause is how long a Ctrl-P is held back for the Ctrl-Q that would leave. That may
	// still come later, but a shell's history does not have to wait for the next key.
	leavePause = 400 * time.Millisecond
)

// notice prints a line of Weir's own beside a command's output.
func notice(format string, args ...any) {
	end := "\n"
	if term.IsTerminal(syscall.Stderr) {
		end = "\r\n" // it may be in raw mode
	}
	fmt.Fprint(os.Stderr, "weir: ", printable(fmt.Sprintf(format, args...)), end)
}

func warnOfExpiry(e api.Expiry) {
	remedy := fmt.Sprintf("for more time, run `weir extend %s 1h`", e.Sandbox)
	if e.Fixed {
		remedy = "next time, give it longer with --ttl"
	}
	notice("warning: sandbox %s and this command end in %s; %s", e.Sandbox, roughly(time.Duration(e.Left)), remedy)
}

func noteCut(bytes uint64) {
	notice("%d bytes of output were cut here: only the latest are kept", bytes)
}

// watchKeys reads ahead of a command, and calls giveUp if Ctrl-C is typed three times while the
// daemon is away: a terminal in raw mode makes no signal of that key. Unless leaving is nil, it
// is told of Ctrl-P Ctrl-Q, once the command has been sent what came before.
func watchKeys(terminal io.Reader, giveUp func(), leaving chan<- struct{}) io.ReadCloser {
	r, w := io.Pipe()
	read, typed := make(chan []byte), make(chan func() error, typeahead)
	go func() {
		defer close(read)
		var recent interrupts
		for buf := make([]byte, 4096); ; {
			n, err := terminal.Read(buf)
			for range bytes.Count(buf[:n], []byte{ctrlC}) {
				if daemonAway.Load() && recent.add() {
					giveUp()
				}
			}
			if read <- bytes.Clone(buf[:n]); err != nil {
				return
			}
		}
	}()
	pass := func(keys []byte) {
		typed <- func() error { _, err := w.Write(keys); return err }
	}
	leave := func() {
		// An empty write returns when the reader has dealt with the write before it.
		taken := make(chan struct{})
		typed <- func() error { defer close(taken); _, err := w.Write(nil); return err }
		select {
		case <-taken:
		case <-time.After(time.Second): // the command is not reading
		}
		select {
		case leaving <- struct{}{}:
		default:
		}
	}
	go func() {
		defer close(typed)
		if leaving != nil {
			findLeaveKeys(read, pass, leave)
		}
		for keys := range read {
			pass(keys)
		}
	}()
	go func() {
		defer w.Close()
		for write := range typed {
			if write() != nil {
				return
			}
		}
	}()
	return r
}

// findLeaveKeys calls leave for each Ctrl-P Ctrl-Q, and passes all else on.
func findLeaveKeys(read <-chan []byte, pass func([]byte), leave func()) {
	var held []byte
	var last byte
	flush := func() {
		if len(held) > 0 {
			pass(held)
		}
		held = nil
	}
	for {
		var waited <-chan time.Time
		if len(held) > 0 {
			waited = time.After(leavePause)
		}
		select {
		case <-waited:
			flush()
		case keys, open := <-read:
			for _, key := range keys {
				if last == ctrlP && key == ctrlQ {
					held = bytes.TrimSuffix(held, []byte{ctrlP})
					flush()
					leave()
				} else {
					held = append(held, key)
				}
				last = key
			}
			if !open {
				flush()
				return
			}
			rest, waits := bytes.CutSuffix(held, []byte{ctrlP})
			held = rest
			if flush(); waits {
				held = []byte{ctrlP}
			}
		}
	}
}

// screen passes a command's output to the terminal, and can put that back in order when
// the command has had no chance to.
type screen struct {
	out io.Writer
	// used says that there has been output, and other that it has switched to the other screen.
	used, other bool
}

const (
	toOtherScreen, toMainScreen = "\x1b[?1049h", "\x1b[?1049l"
	// plainModes resets colours, cursor keys, the cursor, the mouse, focus reports and bracketed paste.
	plainModes = "\x1b[m\x1b[?1l\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l\x1b[?2004l"
)

func (s *screen) Write(p []byte) (int, error) {
	if to, from := bytes.LastIndex(p, []byte(toOtherScreen)), bytes.LastIndex(p, []byte(toMainScreen)); to != from {
		s.other = to > from
	}
	s.used = true
	return s.out.Write(p)
}

func (s *screen) reset() {
	if !s.used || !term.IsTerminal(syscall.Stdout) {
		return
	}
	if s.other {
		fmt.Fprint(s.out, toMainScreen)
	}
	fmt.Fprint(s.out, plainModes, "\r\n")
}

var (
	escapes = regexp.MustCompile(`\x1b(\[[ -?]*[@-~]|\][^\a\x1b\n]*(\a|\x1b\\)|[()][0-9A-Z])?`)
	colour  = regexp.MustCompile(`^\x1b\[[0-9;:]*m$`)
)

// textAndColour leaves of a guest's output nothing that acts on a terminal, but for its colours.
func textAndColour(output []byte) []byte {
	output = escapes.ReplaceAllFunc(output, func(sequence []byte) []byte {
		if colour.Match(sequence) {
			return sequence
		}
		return nil
	})
	return bytes.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\x1b' && r != '\t' && r != '\n' && r != '\r' {
			return -1
		}
		return r
	}, output)
}
