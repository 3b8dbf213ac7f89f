// Package handover moves a running daemon to another binary. The process
// replaces itself with execve, so its id, its children and its supervisor stay.
// It must not know what the node passes on, only that it is data and descriptors.
//
// The new binary checks itself in a child (check.go), the old one passes its
// sockets on (exec.go), and the new one either takes over or, if it cannot,
// turns back into the old one (this file).
package handover

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

// remembered is how many upgrades a daemon can describe.
const remembered = 32

// manifest is what one binary tells the next. Both an older and a newer release
// read it, so fields may be added but not changed.
type manifest struct {
	Program string `json:"program"`
	// Upgrades ends with the one that is under way. If that has an error, the
	// reader is the old binary again.
	Upgrades []api.Upgrade   `json:"upgrades"`
	Settings Settings        `json:"settings"`
	Node     json.RawMessage `json:"node"`

	// These are descriptors.
	OldBinary int            `json:"old_binary"`
	Listeners map[string]int `json:"listeners"`
	NodeFiles map[string]int `json:"node_files"`
}

// Settings is the file that the old daemon had read, which may have changed since.
type Settings struct {
	Path string `json:"path"`
	Text []byte `json:"text"`
}

// Process is the daemon's process, across its binaries.
type Process struct {
	program  string
	version  string
	requests chan api.Upgrade
	// listeners holds a descriptor of each socket that Listen has returned.
	listeners map[string]int

	mu       sync.Mutex
	upgrades []api.Upgrade
	// inherited is set from an execve until Finish.
	inherited *manifest
	watchdog  *time.Timer
}

// Begin takes up what an earlier binary has left, if any. Call it before the
// process starts a child.
func Begin(version string) (*Process, error) {
	p := &Process{version: version, requests: make(chan api.Upgrade, 1), listeners: map[string]int{}}
	m, err := readManifest()
	if err != nil {
		return nil, fmt.Errorf("cannot read what the last binary handed over: %w", err)
	}
	if m == nil {
		p.program, err = ownPath()
		return p, err
	}
	p.program, p.upgrades, p.inherited = m.Program, m.Upgrades, m
	reapChildren()
	if u := p.upgrades[len(p.upgrades)-1]; u.Error == "" {
		p.watchdog = time.AfterFunc(time.Duration(u.Timeout), func() {
			_ = p.FallBack(fmt.Errorf("it was not ready within %v", time.Duration(u.Timeout)))
		})
	}
	return p, nil
}

// Inheritance is what a new binary starts from.
type Inheritance struct {
	// Upgrade has an Error if this is the old binary again.
	Upgrade  api.Upgrade
	Settings Settings
	Node     json.RawMessage
	// NodeFiles are the caller's to close.
	NodeFiles map[string]*os.File
}

// Inheritance returns nil at an ordinary start.
func (p *Process) Inheritance() (*Inheritance, error) {
	m := p.inherited
	if m == nil {
		return nil, nil
	}
	in := &Inheritance{Upgrade: m.Upgrades[len(m.Upgrades)-1], Settings: m.Settings, Node: m.Node, NodeFiles: map[string]*os.File{}}
	for name, fd := range m.NodeFiles {
		// The originals are kept for FallBack.
		copied, err := duplicate(fd)
		if err != nil {
			return nil, err
		}
		in.NodeFiles[name] = os.NewFile(uintptr(copied), name)
	}
	return in, nil
}

// FallBack turns a new binary that cannot start back into the old one. It
// returns why if there is nothing to go back to.
func (p *Process) FallBack(why error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.inherited == nil {
		return why
	}
	return fallBack(*p.inherited, why)
}

func fallBack(m manifest, why error) error {
	m.Upgrades = slices.Clone(m.Upgrades)
	u := &m.Upgrades[len(m.Upgrades)-1]
	if u.Error != "" {
		return fmt.Errorf("the old binary cannot start again either: %w (the new one: %s)", why, u.Error)
	}
	u.Error = fmt.Sprintf("%s did not start: %v", m.Program, why)
	return errors.Join(why, execute(fmt.Sprintf("/proc/self/fd/%d", m.OldBinary), m))
}

// Finish ends the upgrade that is under way, with the error of an attempt that
// stopped short of the execve. From here on there is no way back.
func (p *Process) Finish(failed error) api.Upgrade {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.watchdog != nil {
		p.watchdog.Stop()
	}
	if m := p.inherited; m != nil {
		for _, fd := range m.descriptors() {
			_ = unix.Close(fd)
		}
		p.inherited = nil
	}
	u := &p.upgrades[len(p.upgrades)-1]
	if failed != nil {
		u.Error = failed.Error()
	}
	if u.State = api.UpgradeDone; u.Error != "" {
		u.State = api.UpgradeFailed
	}
	return *u
}

// Start lists a new upgrade, which Requests then yields. It reports false, and
// the upgrade that is under way, if there is one.
func (p *Process) Start(actor string, spec api.UpgradeSpec) (api.Upgrade, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := len(p.upgrades); n > 0 && p.upgrades[n-1].State == api.UpgradeRunning {
		return p.upgrades[n-1], false
	}
	spec.Timeout = cmp.Or(spec.Timeout, api.Duration(api.DefaultUpgradeTimeout))
	u := api.Upgrade{
		UpgradeSpec: spec, ID: strings.ToLower(rand.Text()[:12]), State: api.UpgradeRunning,
		Actor: actor, Program: p.program, From: p.version,
	}
	p.upgrades = append(p.upgrades[max(0, len(p.upgrades)+1-remembered):], u)
	p.requests <- u
	return u, true
}

// Requests yields each upgrade that is asked for. The receiver calls Check, and
// then either Exec or Finish.
func (p *Process) Requests() <-chan api.Upgrade { return p.requests }

// Find returns a recent upgrade.
func (p *Process) Find(id string) (api.Upgrade, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, u := range p.upgrades {
		if u.ID == id {
			return u, true
		}
	}
	return api.Upgrade{}, false
}
