package websocket

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
)

func unlimited(int) error { return nil }

func TestFragmentsAreJoinedAroundAPing(t *testing.T) {
	r := NewReader(strings.NewReader("\x01\x03Hel"+"\x89\x01!"+"\x80\x02lo"), false, unlimited)
	for _, want := range []struct {
		kind Kind
		text string
	}{{Ping, "!"}, {Text, "Hello"}} {
		if kind, message, err := r.Next(); kind != want.kind || string(message) != want.text || err != nil {
			t.Errorf("got %d %q, %v", kind, message, err)
		}
	}
	if _, _, err := r.Next(); err != io.EOF {
		t.Error(err)
	}
}

func TestBadFrames(t *testing.T) {
	for frames, want := range map[string]error{
		"\xc1\x00": ErrFraming, "\x83\x00": ErrFraming, "\x80\x00": ErrFraming, "\x01\x00\x01\x00": ErrFraming, "\x09\x00": ErrFraming,
		"\x81\x80\x00\x00\x00\x00": ErrFraming, "\x82\x7f\xff\xff\xff\xff\xff\xff\xff\xff": ErrTooLarge, "\x81\x05": io.ErrUnexpectedEOF,
	} {
		if _, _, err := NewReader(strings.NewReader(frames), false, unlimited).Next(); !errors.Is(err, want) {
			t.Errorf("%q: %v", frames, err)
		}
	}
}

// What is read, and then written, is read the same again.
func FuzzReader(f *testing.F) {
	f.Add(Frame(Binary, bytes.Repeat([]byte("abc"), 50), true), true)
	f.Add([]byte("\x01\x03Hel\x89\x01!\x80\x02lo"), false)
	f.Fuzz(func(t *testing.T, frames []byte, fromClient bool) {
		r := NewReader(bytes.NewReader(frames), fromClient, unlimited)
		for kind, message, err := r.Next(); err == nil; kind, message, err = r.Next() {
			again, copied, err := NewReader(bytes.NewReader(Frame(kind, message, true)), true, unlimited).Next()
			if again != kind || !bytes.Equal(copied, message) || err != nil {
				t.Fatalf("%d %q became %d %q, %v", kind, message, again, copied, err)
			}
		}
	})
}
