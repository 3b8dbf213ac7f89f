package e2b

import (
	"context"
	"crypto/rand"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

// Limits on the watchers that an SDK polls, which hold their events here.
const (
	// maxWatchers is for one sandbox, and counts those that have ended and not been asked since.
	maxWatchers = 2 * api.MaxWatches
	// maxUnpolled bounds the bytes of one's events, of which each has eventCost besides its names.
	maxUnpolled = 1 << 20
	eventCost   = 64
	// keepEnded is how long one that has ended waits to say why.
	keepEnded = 10 * time.Minute
)

func (s *server) routeWatches() {
	streaming(s, fileService+"WatchDir", watchMessage{KeepAlive: &empty{}},
		func(ctx context.Context, g *guest, in *watchRequest, send func(watchMessage) error) error {
			return s.watch(ctx, g, in, func() { _ = send(watchMessage{Start: &empty{}}) }, func(e fileEvent) error { return send(watchMessage{Filesystem: &e}) })
		})
	unary(s, fileService+"CreateWatcher", s.createWatcher)
	unary(s, fileService+"GetWatcherEvents", s.watchers.poll)
	unary(s, fileService+"RemoveWatcher", s.watchers.remove)
}

type watchRequest struct {
	pathRequest
	Recursive    bool `json:"recursive"`
	IncludeEntry bool `json:"includeEntry"`
	// AllowNetworkMounts lifts a refusal that Weir does not make.
	AllowNetworkMounts bool `json:"allowNetworkMounts"`
}

type fileEvent struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Entry *entry `json:"entry,omitempty"`
}

type watchMessage struct {
	Start      *empty     `json:"start,omitempty"`
	Filesystem *fileEvent `json:"filesystem,omitempty"`
	KeepAlive  *empty     `json:"keepalive,omitempty"`
}

// watch returns only with an error. It is not begun again after a break, which may have hidden changes.
func (s *server) watch(ctx context.Context, g *guest, in *watchRequest, begun func(), each func(fileEvent) error) error {
	q := g.file(in.Path)
	q.Recursive = in.Recursive
	return s.streams.with(ctx, g.id, func(ctx context.Context) error {
		return g.WatchFiles(ctx, g.id, q, begun, func(e api.FileEvent) error {
			out := fileEvent{Name: e.Name, Type: "EVENT_TYPE_" + strings.ToUpper(string(e.Change))}
			if in.IncludeEntry && e.Change != api.FileRemoved && e.Change != api.FileRenamed {
				if info, err := g.StatFile(ctx, g.id, g.file(path.Join(q.Path, e.Name))); err == nil { // or it has gone since
					out.Entry = entryOf(info)
				}
			}
			return each(out)
		})
	})
}

// watchers are those that are polled, by sandbox and id.
type watchers struct {
	mu        sync.Mutex
	bySandbox map[string]map[string]*watcher
}

// watcher is guarded by the mu of watchers.
type watcher struct {
	stop   context.CancelFunc
	events []fileEvent
	cost   int
	ended  error
}

type watcherID struct {
	WatcherID string `json:"watcherId"`
}

func (s *server) createWatcher(ctx context.Context, g *guest, in *watchRequest) (watcherID, error) {
	all, id := &s.watchers, rand.Text()
	lasting, stop := context.WithCancel(context.Background())
	w := &watcher{stop: stop}
	if err := all.add(g.id, id, w); err != nil {
		stop()
		return watcherID{}, err
	}
	defer context.AfterFunc(ctx, stop)()
	outcome := make(chan error, 2)
	go func() {
		defer g.Close()
		err := s.watch(lasting, g, in, func() { outcome <- nil }, func(e fileEvent) error { return all.keep(w, e) })
		outcome <- err
		all.mu.Lock()
		defer all.mu.Unlock()
		w.ended = err
		time.AfterFunc(keepEnded, func() { all.drop(g.id, id) })
	}()
	err := <-outcome
	if err != nil {
		all.drop(g.id, id)
	}
	return watcherID{id}, err
}

func (all *watchers) add(sandbox, id string, w *watcher) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.bySandbox == nil {
		all.bySandbox = map[string]map[string]*watcher{}
	}
	if all.bySandbox[sandbox] == nil {
		all.bySandbox[sandbox] = map[string]*watcher{}
	}
	if len(all.bySandbox[sandbox]) >= maxWatchers {
		return failure(http.StatusTooManyRequests, "the sandbox has %d watchers that were not stopped, which is the limit", maxWatchers)
	}
	all.bySandbox[sandbox][id] = w
	return nil
}

func (all *watchers) keep(w *watcher, e fileEvent) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if w.cost += eventCost + len(e.Name); e.Entry != nil {
		w.cost += 3*eventCost + len(e.Entry.Name) + len(e.Entry.Path) + len(e.Entry.SymlinkTarget) + len(e.Entry.Owner) + len(e.Entry.Group)
	}
	if w.cost > maxUnpolled {
		return failure(http.StatusGone, "the watcher has ended: more than %d MiB of events were waiting to be fetched", maxUnpolled>>20)
	}
	w.events = append(w.events, e)
	return nil
}

func (all *watchers) drop(sandbox, id string) (found bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	w := all.bySandbox[sandbox][id]
	if w != nil {
		w.stop()
	}
	if delete(all.bySandbox[sandbox], id); len(all.bySandbox[sandbox]) == 0 {
		delete(all.bySandbox, sandbox)
	}
	return w != nil
}

var errNoWatcher = failure(http.StatusNotFound, "there is no such watcher: it was stopped, or Weir has been restarted")

type polled struct {
	Events []fileEvent `json:"events,omitempty"`
}

// poll says why a watcher has ended once its events have been fetched.
func (all *watchers) poll(_ context.Context, g *guest, in *watcherID) (out polled, _ error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	w := all.bySandbox[g.id][in.WatcherID]
	switch {
	case w == nil:
		return out, errNoWatcher
	case len(w.events) == 0:
		return out, w.ended
	}
	out.Events, w.events, w.cost = w.events, nil, 0
	return out, nil
}

func (all *watchers) remove(_ context.Context, g *guest, in *watcherID) (empty, error) {
	if !all.drop(g.id, in.WatcherID) {
		return empty{}, errNoWatcher
	}
	return empty{}, nil
}
