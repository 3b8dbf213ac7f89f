package main

import (
	"io"
	"path/filepath"
	"runtime/debug"
)

// commonFiles are what nearly every first command reads, and maxWarmed bounds each.
var commonFiles = []string{
	"/bin/sh", "/bin/bash", "/usr/bin/env", "/etc/ld.so.cache", "/lib64/ld-linux-x86-64.so.2", "/lib/ld-musl-x86_64.so.1",
	"/lib/x86_64-linux-gnu/lib[cmz].so.?", "/lib/x86_64-linux-gnu/libssl.so.?", "/lib/x86_64-linux-gnu/libcrypto.so.?", "/lib64/lib[cmz].so.?",
}

const maxWarmed = 8 << 20

// warm does the part of a start that is the same for every sandbox of an image,
// so that a snapshot has it done.
func (g *guest) warm() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, pattern := range commonFiles {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			if f, err := openRegular(path); err == nil {
				_, _ = io.CopyN(io.Discard, f, maxWarmed)
				_ = f.Close()
			}
		}
	}
	imageRoots()
	err := writeEtc()
	debug.FreeOSMemory()
	return err
}
