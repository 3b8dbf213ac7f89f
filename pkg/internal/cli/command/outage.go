package command

import (
	"fmt"
	"os"
	"sync/atomic"
	"time"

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
		if change == client.OutageBegan {
			notice("lost the daemon; trying to reconnect for %v (interrupt three times to give up)", patience)
		} else {
			notice("reconnected")
		}
	}
	return nil
}
