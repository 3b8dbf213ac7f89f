package main

import (
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// reaper collects every process that ends, orphans included.
type reaper struct {
	mu      sync.Mutex
	waiting map[int]chan syscall.WaitStatus
}

func newReaper() *reaper {
	r := &reaper{waiting: map[int]chan syscall.WaitStatus{}}
	// Catching every signal keeps a workload from ending process 1. Unlike
	// ignoring them, it is not handed down to commands.
	signal.Notify(make(chan os.Signal, 1))
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, syscall.SIGCHLD)
	go func() {
		for range ended {
			r.reap()
		}
	}()
	return r
}

func (r *reaper) reap() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if err == syscall.EINTR {
			continue
		}
		if pid <= 0 {
			return
		}
		// A child that asked to be traced also reports its stops here.
		if ended := r.waiting[pid]; ended != nil && !status.Stopped() {
			ended <- status
			delete(r.waiting, pid)
		}
	}
}

// spawn starts a launcher, and returns where its status will arrive.
func (r *reaper) spawn(attr *syscall.ProcAttr) (int, <-chan syscall.WaitStatus, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pid, err := syscall.ForkExec("/proc/self/exe", []string{launcher}, attr)
	if err != nil {
		return 0, nil, err
	}
	ended := make(chan syscall.WaitStatus, 1)
	r.waiting[pid] = ended
	return pid, ended, nil
}

// signal signals a child or its group, unless the pid may be another's by now.
func (r *reaper) signal(pid int, sig syscall.Signal, group bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting[pid] == nil {
		return
	}
	if group {
		pid = -pid
	}
	_ = syscall.Kill(pid, sig)
}
