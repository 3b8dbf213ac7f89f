package command

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
)

// daemonAway is set while this process's command waits for the daemon to come back.
var daemonAway atomic.Bool

// reconnectOptions reads $WEIR_RECONNECT, and has outages told on standard error.
func reconnectOptions(o *client.Options) error {
	o.Reconnect = api.DefaultReconnect
	if text := os.Getenv("WEIR_RECONNECT"); text != "" {
		d, err := time.ParseDuration(text)
		if err != nil || d < 0 || d > api.MaxReconnect {
			return fmt.Errorf("WEIR_RECONNECT is %q, and must be a duration such as 90s, from 0 to %v", text, api.MaxReconnect)
		}
		if o.Reconnect = d; d == 0 {
			o.Reconnect = client.NoReconnect
		}
	}
	patience := o.Reconnect
	o.OnOutage = func(change client.Outage) {
		daemonAway.Store(change == client.OutageBegan)
		text, end := "reconnected", "\n"
		if change == client.OutageBegan {
			text = fmt.Sprintf("lost the daemon; trying to reconnect for %v (interrupt three times to give up)", patience)
		}
		if term.IsTerminal(syscall.Stderr) {
			end = "\r\n" // it may be in raw mode
		}
		fmt.Fprint(os.Stderr, "weir: ", text, end)
	}
	return nil
}

// typeahead is how many reads of a terminal are kept while the command takes none.
const typeahead = 1024

// watchKeys reads ahead of a command, and calls giveUp if Ctrl-C is typed three times
// while the daemon is away. A terminal in raw mode makes no signal of that key.
func watchKeys(terminal io.Reader, giveUp func()) io.ReadCloser {
	const ctrlC = 3
	r, w := io.Pipe()
	typed := make(chan []byte, typeahead)
	go func() {
		defer close(typed)
		var recent interrupts
		for buf := make([]byte, 4096); ; {
			n, err := terminal.Read(buf)
			for range bytes.Count(buf[:n], []byte{ctrlC}) {
				if daemonAway.Load() && recent.add() {
					giveUp()
				}
			}
			if typed <- bytes.Clone(buf[:n]); err != nil {
				return
			}
		}
	}()
	go func() {
		defer w.Close()
		for keys := range typed {
			if _, err := w.Write(keys); err != nil {
				return
			}
		}
	}()
	return r
}
