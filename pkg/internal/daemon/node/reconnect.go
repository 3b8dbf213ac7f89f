package node

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

const (
	// pollEvery is how often a guest is asked about commands whose clients are away.
	pollEvery = time.Second
	// askTimeout bounds one such question.
	askTimeout = 5 * time.Second
)

// ErrStopping, as the cause with which a request's context ends, says that its
// client has not left: its command or lease waits for it to come back.
var ErrStopping = errors.New("the daemon is stopping")

// validKey is short enough for api.MaxCommands keys to fit a frame.
var validKey = regexp.MustCompile(`^[A-Za-z0-9_-]{16,48}$`)

func checkReconnect(key string, reconnect api.Duration) error {
	if !validKey.MatchString(key) {
		return errors.New("a key is 16 to 48 letters, digits, _ and -, chosen at random")
	}
	if reconnect <= 0 || time.Duration(reconnect) > api.MaxReconnect {
		return fmt.Errorf("the time to reconnect must be above 0, and at most %v", api.MaxReconnect)
	}
	return nil
}

func (n *Node) stopping(ctx context.Context) bool {
	return errors.Is(context.Cause(ctx), ErrStopping) || n.ctx.Err() != nil
}

// unlessStopping replaces an error that the node's stopping may have caused.
func (n *Node) unlessStopping(ctx context.Context, err error) error {
	if err != nil && n.stopping(ctx) {
		return ErrStopping
	}
	return err
}

// clients is what a node knows of those that use a sandbox. The sandbox's mu guards it.
type clients struct {
	// users counts the commands and copies under way. Those in awaited count as one.
	users int
	// awaited holds the keys of an earlier node's commands whose clients are not
	// back yet, and claimed those whose clients are. It is nil once none is awaited.
	awaited []string
	claimed map[string]bool
	// holders counts the requests that have held the lease. The latest one holds it.
	holders int
	// forwards counts the open connections to the guest's ports, and watches
	// those of its folders. They need no lock.
	forwards, watches atomic.Int32
}

// awaitClients is called for a sandbox that was adopted, before it is watched or any client is served.
func (n *Node) awaitClients(sb *sandbox) {
	rec := sb.record()
	if rec.Leased {
		n.background(func() { n.awaitHolder(sb, 0) })
	}
	if rec.Link != nil || sb.currentMachine() == nil {
		return
	}
	sb.set(func() { sb.claimed = map[string]bool{} })
	// Nothing may save the sandbox before its guest has said what runs in it.
	sb.lock <- struct{}{}
	go func() {
		ctx, cancel := n.during(sb, api.MaxReconnect+api.ReconnectGrace) // a guest may lie
		defer cancel()
		done := sb.askCommands(ctx)
		<-sb.lock
		for !done && sleepFor(ctx, pollEvery) == nil {
			done = sb.askCommands(ctx)
		}
		sb.set(func() { sb.await(nil); sb.claimed = nil })
	}()
}

// askCommands finds out which commands still wait for their clients, and says whether none does.
func (sb *sandbox) askCommands(ctx context.Context) (done bool) {
	machine := sb.currentMachine()
	if machine == nil || sb.record().State != api.StateRunning {
		return machine == nil
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	keys, err := initclient.New(machine.Dial).Commands(ctx)
	sb.set(func() {
		if err != nil {
			sb.lastUsed = time.Now().Add(pollEvery + askTimeout) // not idle before the next answer
			return
		}
		sb.await(keys)
		done = len(sb.awaited) == 0
	})
	return done
}

// await is called with mu held.
func (sb *sandbox) await(keys []string) {
	if len(sb.awaited) > 0 {
		sb.users, sb.lastUsed = sb.users-1, time.Now()
	}
	if sb.awaited = slices.DeleteFunc(keys, func(key string) bool { return sb.claimed[key] }); len(sb.awaited) > 0 {
		sb.users++
	}
}

// claim notes that a command has a client, which is counted as a user already.
func (sb *sandbox) claim(key string) {
	sb.set(func() {
		if sb.claimed != nil {
			sb.claimed[key] = true
			sb.await(sb.awaited)
		}
	})
}

// during returns a context that ends with the sandbox, with the node, or after limit.
func (n *Node) during(sb *sandbox, limit time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(sb.ctx, limit)
	stop := context.AfterFunc(n.ctx, cancel)
	return ctx, func() { stop(); cancel() }
}

func sleepFor(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
