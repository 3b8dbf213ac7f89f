package command

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestLeaveKeys(t *testing.T) {
	const pause = ""
	for want, reads := range map[string][]string{
		"a<leave>b":        {"a\x10\x11b"},
		"c<leave>":         {"c\x10", "\x11"},
		"\x10<leave>":      {"\x10", pause, "\x11"},
		"\x10x\x11":        {"\x10", "x", "\x11"},
		"d\x10<leave>\x11": {"d\x10\x10", "\x11\x11"},
		"e\x10":            {"e\x10"},
	} {
		synctest.Test(t, func(t *testing.T) {
			read, got := make(chan []byte), ""
			go func() {
				defer close(read)
				for _, keys := range reads {
					if keys == pause {
						time.Sleep(2 * leavePause)
					} else {
						read <- []byte(keys)
					}
				}
			}()
			findLeaveKeys(read, func(keys []byte) { got += string(keys) }, func() { got += "<leave>" })
			if got != want {
				t.Errorf("%q gave %q, want %q", reads, got, want)
			}
		})
	}
}

func TestLogsOnATerminalAreTextAndColour(t *testing.T) {
	for output, want := range map[string]string{
		"\x1b[1;31mré\x1b[m\td\r\n": "\x1b[1;31mré\x1b[m\td\r\n",
		"a\x1b]52;c;eA==\ab":        "ab",
		"\x1b[2J\x1b[6n\x1b[>4;2m.": ".",
		"\x1b\x1b[H[2J\u009b2J\a":   "[2J2J",
		"end\x1b":                   "end",
	} {
		if got := string(textAndColour([]byte(output))); got != want {
			t.Errorf("%q gave %q, want %q", output, got, want)
		}
	}
}
