package gateways

import (
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
)

const (
	// maxSockets is how many of one guest's latest sockets are remembered, and maxPrograms how many of its programs' names.
	maxSockets, maxPrograms = 4096, 256
	// reportGrace is how old a record may get while it waits for the guest to say whose socket it is.
	reportGrace = 40 * time.Millisecond
)

// processes knows, from the guests' own reports, which process has each socket.
type processes struct {
	mu     sync.Mutex
	guests map[string]*guestSockets
}

type guestSockets struct {
	owners *simplelru.LRU[api.GuestSocket, socketOwner]
	masked *simplelru.LRU[string, string]
	// reported is closed at the next report.
	reported chan struct{}
}

type socketOwner struct {
	process, command string
	pid, commandID   int
}

// of is called with mu held.
func (p *processes) of(sandbox string) *guestSockets {
	if p.guests[sandbox] == nil {
		g := &guestSockets{reported: make(chan struct{})}
		g.owners, _ = simplelru.NewLRU[api.GuestSocket, socketOwner](maxSockets, nil) // it fails only for a size below one
		g.masked, _ = simplelru.NewLRU[string, string](maxPrograms, nil)
		if p.guests == nil {
			p.guests = map[string]*guestSockets{}
		}
		p.guests[sandbox] = g
	}
	return p.guests[sandbox]
}

func (p *processes) forget(sandbox string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.guests, sandbox)
}

// NoteProcess takes a guest's word for who made a call, and for whose a socket is if it names one.
func (s *Set) NoteProcess(sandbox string, call *api.GuestSyscall) {
	p := &s.processes
	owner := socketOwner{pid: call.PID, commandID: call.CommandID, command: s.maskName(sandbox, call.Command)}
	if call.Socket == nil {
		return
	}
	owner.process = s.maskName(sandbox, call.Process)
	p.mu.Lock()
	defer p.mu.Unlock()
	g := p.of(sandbox)
	g.owners.Add(*call.Socket, owner)
	close(g.reported)
	g.reported = make(chan struct{})
}

// maskName asks a gateway once for each name, since only that knows every secret.
func (s *Set) maskName(sandbox, name string) string {
	p := &s.processes
	p.mu.Lock()
	g := p.of(sandbox)
	masked, known := g.masked.Get(name)
	p.mu.Unlock()
	if !known {
		var err error
		if masked, err = ask(s.ctx, s, link.Mask, name); err == nil {
			p.mu.Lock()
			g.masked.Add(name, masked)
			p.mu.Unlock()
		}
	}
	return masked
}

// find waits until a deadline at the latest, and only for a guest that makes reports.
func (p *processes) find(sandbox string, socket api.GuestSocket, deadline time.Time) socketOwner {
	for {
		p.mu.Lock()
		g := p.guests[sandbox]
		if g == nil {
			p.mu.Unlock()
			return socketOwner{}
		}
		owner, found := g.owners.Get(socket)
		reported := g.reported
		p.mu.Unlock()
		if found || !time.Now().Before(deadline) {
			return owner
		}
		select {
		case <-reported:
		case <-time.After(time.Until(deadline)):
		}
	}
}

// attribute names a record's process. The traffic has been judged and has passed by now.
func (p *processes) attribute(ev *api.Event, arrived time.Time) {
	if ev.SrcPort == 0 || ev.Reason == api.ReasonSpoofed {
		return
	}
	made := arrived
	if ev.Time.Before(made) {
		made = ev.Time
	}
	// A socket that was connected long ago will not be reported now.
	deadline := made.Add(reportGrace - time.Duration(ev.DurationMS*float64(time.Millisecond)))
	if latest := arrived.Add(reportGrace); deadline.After(latest) {
		deadline = latest
	}
	owner := p.find(ev.Sandbox, api.GuestSocket{Datagram: ev.Protocol == "udp", Port: ev.SrcPort}, deadline)
	ev.Process, ev.PID, ev.Command, ev.CommandID = owner.process, owner.pid, owner.command, owner.commandID
}

func (p *processes) attributeHeld(a api.Approval) api.Approval {
	owner := p.find(a.Sandbox, api.GuestSocket{Datagram: a.Protocol == "udp", Port: a.SrcPort}, time.Time{})
	a.Process, a.Command = owner.process, owner.command
	return a
}
