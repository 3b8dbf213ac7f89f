package enforce

// Whatever reads a guest's or a server's bytes runs under the functions of this
// file, so that a panic ends one flow or connection and not the gateway.

import (
	"runtime"
	"runtime/debug"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

// ErrFault is what a panic turns into.
var ErrFault = refusal.New(api.ReasonUpstream, "Weir met a fault of its own, which its operator's log describes")

// Protect runs work. If that panics, it tells the operator and returns ErrFault.
func (sb *Sandbox) Protect(work func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = sb.reportFault(value)
		}
	}()
	return work()
}

func (sb *Sandbox) reportFault(value any) error {
	logger := sb.registry.cfg.Logger
	if logger == nil {
		logger = hclog.Default()
	}
	// Any other value may quote a request, and so a secret.
	what, _ := value.(runtime.Error)
	logger.Error("a connection met a fault in Weir", "sandbox", sb.ID, "error", what, "stack", string(debug.Stack()))
	return ErrFault
}

// Go runs work on a goroutine of group, which may be nil, and then done, with
// ErrFault if work panicked and otherwise nil.
func (sb *Sandbox) Go(group *sync.WaitGroup, work func(), done func(fault error)) {
	run := func() {
		fault := sb.Protect(func() error { work(); return nil })
		_ = sb.Protect(func() error { done(fault); return nil })
	}
	if group == nil {
		go run()
	} else {
		group.Go(run)
	}
}

// Protect is the sandbox's, but a panic also ends the flow.
func (f *Flow) Protect(work func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = f.Fault(value)
		}
	}()
	return work()
}

// Fault ends the flow for a panic that has been recovered, and returns ErrFault.
func (f *Flow) Fault(value any) error {
	err := f.sandbox.reportFault(value)
	f.faulted.Store(true)
	f.End(err)
	return err
}

// Go runs work under Protect, on a new goroutine. The channel yields its result,
// and need not be read.
func (f *Flow) Go(work func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f.Protect(work) }()
	return result
}

// EndAfter is Go for work whose result ends the flow. The channel is then closed.
func (f *Flow) EndAfter(work func() error) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f.End(f.Protect(work))
	}()
	return done
}

// closeOrphans logs the child flows whose owner a panic has unwound.
func (f *Flow) closeOrphans() {
	for _, child := range f.sandbox.running() {
		if child.parent == f {
			child.Close(ErrFault)
		}
	}
}
