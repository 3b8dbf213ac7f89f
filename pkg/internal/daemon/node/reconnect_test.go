package node

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/host/driver"
)

// listingMachine is a guest that only says which commands run.
type listingMachine struct {
	driver.Machine
	running atomic.Pointer[[]string]
}

func (m *listingMachine) Dial(context.Context) (net.Conn, error) {
	host, guest := net.Pipe()
	go func() {
		defer guest.Close()
		_ = api.ReadMessage(guest, api.FrameRequest, new(api.GuestRequest))
		_ = api.WriteMessage(guest, api.FrameReply, api.GuestReply{Version: api.GuestProtocol, Attaches: true, Commands: *m.running.Load()})
	}()
	return host, nil
}

func TestAnAdoptedSandboxIsInUseWhileACommandAwaitsItsClient(t *testing.T) {
	for name, end := range map[string]func(*sandbox, *listingMachine){
		"its client is back":    func(sb *sandbox, _ *listingMachine) { sb.claim("b") },
		"it has ended":          func(_ *sandbox, m *listingMachine) { m.running.Store(&[]string{"a"}); time.Sleep(2 * pollEvery) },
		"the guest keeps lying": func(*sandbox, *listingMachine) { time.Sleep(api.MaxReconnect) },
	} {
		synctest.Test(t, func(t *testing.T) {
			n, m, sb := &Node{tasks: &tasks{ctx: t.Context()}}, &listingMachine{}, newSandbox(record{State: api.StateRunning})
			m.running.Store(&[]string{"a", "b"})
			sb.machine = m
			n.awaitClients(sb)
			time.Sleep(time.Minute)
			if sb.claim("a"); sb.checkUnused() == nil {
				t.Error("it could be saved")
			}
			end(sb, m)
			if err := sb.checkUnused(); err != nil {
				t.Errorf("when %s: %v", name, err)
			}
		})
	}
}
