package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

// guest is the state of process 1.
type guest struct {
	ownKernel bool
	children  *reaper
	log       *syscallLog
	commands  commandTable
	jobs      jobTable

	mu      sync.Mutex
	cgroups []*os.File
	oom     *os.File
	disks   []*disk
	config  *api.GuestConfig // nil until the host has configured the guest
	user    account
	env     []string
	askPass bool // whether api.GuestAskPass has been written
	calls   *callPolicy
	// written has the paths of the files that Weir wrote for this sandbox alone.
	written []string
}

func (g *guest) serve(accept func() (io.ReadWriteCloser, error)) error {
	for {
		conn, err := accept()
		if errors.Is(err, net.ErrClosed) || errors.Is(err, os.ErrClosed) {
			return err
		}
		if err != nil {
			// Running out of descriptors or memory passes. Ending would not.
			time.Sleep(10 * time.Millisecond)
			continue
		}
		go func() {
			defer conn.Close()
			g.handle(conn)
		}()
	}
}

func (g *guest) handle(conn io.ReadWriteCloser) {
	var req api.GuestRequest
	var answer api.GuestReply
	err := api.ReadMessage(conn, api.FrameRequest, &req)
	switch {
	case err != nil:
	case req.Version != api.GuestProtocol:
		err = fmt.Errorf("weir-init speaks protocol %d, not %d", api.GuestProtocol, req.Version)
	case req.Op == api.GuestPing:
	case req.Op == api.GuestWarm:
		err = g.warm()
	case req.Op == api.GuestConfigure && req.Config != nil:
		err = g.configure(req.Config)
	case req.Op == api.GuestRefresh && req.Identity != nil:
		err = g.refresh(req.Identity)
	case req.Op == api.GuestFlush || req.Op == api.GuestFreeze || req.Op == api.GuestThaw:
		err = g.onDisks(req.Op)
	case req.Op == api.GuestSyscalls:
		g.log.stream(conn, req.After)
		return
	case req.Op == api.GuestExec && req.Command != nil:
		if err = g.connect(conn, nil, g.starter(req.Command)); err == nil {
			return
		}
	case req.Op == api.GuestAttach && req.Attachment != nil:
		if err = g.connect(conn, req.Attachment, g.starter(req.Command)); err == nil {
			return
		}
	case req.Op == api.GuestHangUp && req.Attachment != nil:
		g.commands.hangUp(*req.Attachment)
	case req.Op == api.GuestCommands:
		answer.Commands = g.commands.running()
	case orders[req.Op] != nil:
		if err = orders[req.Op](g, conn, req); err == nil {
			return
		}
	default:
		err = fmt.Errorf("unknown or incomplete operation %q", req.Op)
	}
	_ = reply(conn, answer, err)
}

func reply(w io.Writer, r api.GuestReply, err error) error {
	r.Version, r.Attaches = api.GuestProtocol, true
	if err != nil {
		r.Error, r.Missing = fmt.Sprintf("%.2000s", err), errors.Is(err, errUnlisted)
	}
	return api.WriteMessage(w, api.FrameReply, r)
}
