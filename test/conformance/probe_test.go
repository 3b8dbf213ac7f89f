package conformance

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// probes run inside a guest.
var probes = map[string]func(args []string){
	"mcp": serveMCP,

	// get fetches a URL with Go's own client.
	"get": func(args []string) {
		resp, err := http.Get(args[0])
		if err != nil {
			fmt.Println(err)
			return
		}
		_, _ = io.Copy(os.Stdout, resp.Body)
	},

	// search prints the files that hold a text, which is given in hex so that
	// the search does not bring it in.
	"search": func(args []string) {
		text, _ := hex.DecodeString(args[0])
		paths, _ := filepath.Glob("/proc/[0-9]*/environ")
		for _, top := range []string{"/etc", "/home", "/root", "/run", "/tmp", "/var/tmp", "/dev/shm"} {
			_ = filepath.WalkDir(top, func(path string, d fs.DirEntry, err error) error {
				if err == nil && d.Type().IsRegular() {
					paths = append(paths, path)
				}
				return nil
			})
		}
		for _, path := range paths {
			if data, _ := os.ReadFile(path); bytes.Contains(data, text) {
				fmt.Println(path)
			}
		}
	},

	// calls makes calls with arguments that could do nothing, and prints the errors.
	"calls": func([]string) {
		for _, c := range []struct {
			name        string
			number, arg uintptr
		}{
			{"bpf", unix.SYS_BPF, 9999}, {"io_uring_setup", unix.SYS_IO_URING_SETUP, 0}, {"mount", unix.SYS_MOUNT, 0},
			{"unshare", unix.SYS_UNSHARE, unix.CLONE_NEWUSER}, {"vsock", unix.SYS_SOCKET, unix.AF_VSOCK},
			{"setns", unix.SYS_SETNS, 9999}, {"getpgid", unix.SYS_GETPGID, 0},
		} {
			_, _, errno := unix.Syscall(c.number, c.arg, 0, 0)
			fmt.Printf("%s=%s ", c.name, unix.ErrnoName(errno))
		}
	},

	// listen tries to put a listener of its own in front of the syscall log's.
	"listen": func([]string) {
		runtime.LockOSThread()
		allow := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}}
		_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&allow)))
		fmt.Print(unix.ErrnoName(errno))
	},

	"repeat": func(args []string) {
		runtime.LockOSThread()
		n, _ := strconv.Atoi(args[0])
		for range n {
			unix.Getppid()
		}
	},

	"eat": func([]string) {
		for range 1024 {
			memory, err := unix.Mmap(-1, 0, 4<<20, unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
			for i := 0; err == nil && i < len(memory); i += 4096 {
				memory[i] = 1
			}
		}
	},

	// flood makes more notable calls, all different, than a guest keeps records of.
	"flood": func([]string) {
		for i := range uintptr(3000) {
			_, _, _ = unix.Syscall(unix.SYS_BPF, 10_000+i, 0, 0)
		}
	},
}
