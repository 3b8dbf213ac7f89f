package enforce

import (
	"fmt"

	"github.com/weirproject/weir/pkg/api"
)

// socketShare is how many times the pool of memory for traffic is larger than what
// all sockets may hold. By default that is a third of where the kernel's tcp_mem presses.
const socketShare = 12

func (sb *Sandbox) logResets(count int, limit int64) {
	sb.Log(&api.Event{
		Kind: api.KindConn, Verdict: api.VerdictDeny, Reason: api.ReasonLimit, Count: count,
		Detail: fmt.Sprintf("the sandbox's connections had more than %d MiB waiting in the kernel, so the fullest were reset", limit>>20),
	})
}
