package process

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/base/rpc"
	"github.com/weirproject/weir/pkg/internal/gateway/budget"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
)

// daemon is the daemon as the gateway calls it. It is the registry's log, its
// state and, in a draining gateway, its successor.
type daemon struct {
	conn atomic.Pointer[rpc.Conn]
	// gate is read-locked by each call, and locked while the gateway is suspended.
	gate                sync.RWMutex
	suspended, draining atomic.Bool
	status              atomic.Pointer[link.Status]
	secretFailed        atomic.Bool
	*recorder
}

func newDaemon() *daemon {
	d := &daemon{}
	d.recorder = newRecorder(d)
	return d
}

func call[In, Out any](d *daemon, m rpc.Method[In, Out], in In) (Out, error) {
	d.gate.RLock()
	defer d.gate.RUnlock()
	return m.Call(context.Background(), d.conn.Load(), in)
}

func tell[In any](d *daemon, m rpc.Method[In, link.None], in In) error {
	_, err := call(d, m, in)
	return err
}

var _ enforce.Journal = (*daemon)(nil)

func (d *daemon) offer(batch []byte) bool {
	taken, _ := call(d, link.Offer, batch) // without a daemon the gateway exits
	return taken
}

func (d *daemon) send(batch []byte) { _ = tell(d, link.Records, batch) }

func (d *daemon) written() (uint64, error) { return call(d, link.Written, link.None{}) }

func (d *daemon) Sync() error {
	d.deliver()
	return tell(d, link.SyncLog, link.None{})
}

var errLogFailed = errors.New("the daemon cannot write the flow log")

func (d *daemon) Err() error {
	if d.status.Load().LogFailed {
		return errLogFailed
	}
	return nil
}

// admit makes no call unless a sink is full. While the gateway is suspended it waits.
func (d *daemon) admit(sandbox string) *refusal.Error {
	if !d.status.Load().AskAdmit && !d.suspended.Load() {
		return nil
	}
	err := tell(d, link.Admit, sandbox)
	if refused := refusal.As(err); refused != nil || err == nil {
		return refused
	}
	return refusal.New(api.ReasonUpstream, "Weir is stopping; try again later")
}

func (d *daemon) held(a api.Approval) {
	go func() { _ = tell(d, link.Held, a) }() // it can still be listed and answered
}

func (d *daemon) Get(bucket, key string) ([]byte, error) {
	return call(d, link.Get, link.Entry{Bucket: bucket, Key: key})
}

func (d *daemon) Put(bucket, key string, value []byte) error {
	return tell(d, link.Put, link.Entry{Bucket: bucket, Key: key, Value: value})
}

func (d *daemon) Keys(bucket string) ([]string, error) { return call(d, link.Keys, bucket) }

func (d *daemon) Apply(delta enforce.Delta) error { return tell(d, link.Apply, delta) }

func (d *daemon) Count(c enforce.Counts) (enforce.Counts, error) { return call(d, link.Count, c) }

// secret does not hold the gate while it waits, since a source that hangs must
// not hold up an upgrade. Reading is harmless to repeat with the next daemon.
func (d *daemon) secret(ctx context.Context, name string) (source.Value, error) {
	late := time.AfterFunc(slowSecret, func() { d.secretFailed.Store(true) })
	defer late.Stop()
	for {
		d.gate.RLock()
		conn := d.conn.Load()
		d.gate.RUnlock()
		value, err := link.Secret.Call(ctx, conn, name)
		if errors.Is(err, rpc.ErrClosed) && (d.suspended.Load() || conn != d.conn.Load()) {
			continue
		} else if err != nil {
			d.secretFailed.Store(true)
		}
		return value, err
	}
}

func (d *daemon) tempFile() (*os.File, error) { return oneFile(call(d, link.TempFile, link.None{})) }

func oneFile(reply rpc.Attached, err error) (*os.File, error) {
	if err != nil {
		return nil, err
	} else if len(reply.Files) != 1 {
		return nil, errors.New("the daemon sent no descriptor")
	}
	return reply.Files[0], nil
}

// budgets is the daemon's ledger.
type budgets struct{ d *daemon }

func (b budgets) Take(o budget.Order) (budget.Receipt, error) { return call(b.d, link.BudgetTake, o) }
func (b budgets) Add(o budget.Order) error                    { return tell(b.d, link.BudgetAdd, o) }
func (b budgets) Spent(r budget.Ref) (int64, error)           { return call(b.d, link.BudgetSpent, r) }
func (b budgets) Forget(lineage string) error                 { return tell(b.d, link.BudgetForget, lineage) }
