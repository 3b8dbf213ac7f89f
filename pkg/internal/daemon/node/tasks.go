package node

import (
	"context"
	"sync"
)

// tasks counts the operations and watchers that a node waits for before it closes.
type tasks struct {
	// ctx ends when the node begins to close.
	ctx    context.Context
	cancel context.CancelFunc

	entering sync.Mutex
	running  sync.WaitGroup
}

func newTasks() *tasks {
	t := &tasks{}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t
}

// enter counts an operation. The caller calls leave.
func (t *tasks) enter() error {
	t.entering.Lock()
	defer t.entering.Unlock()
	if t.ctx.Err() != nil {
		return errClosing
	}
	t.running.Add(1)
	return nil
}

func (t *tasks) leave() { t.running.Done() }

// background runs f, which must end with ctx, unless the node is closing.
func (t *tasks) background(f func()) {
	if t.enter() == nil {
		go func() {
			defer t.leave()
			f()
		}()
	}
}

// stop lets no more begin, and waits for the rest.
func (t *tasks) stop() {
	t.entering.Lock()
	t.cancel()
	t.entering.Unlock()
	t.running.Wait()
}
