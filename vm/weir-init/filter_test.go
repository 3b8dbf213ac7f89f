package main

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

func TestSyscallTableMatchesTheKernels(t *testing.T) {
	table := api.SyscallTable()
	for number, name := range map[int]string{
		unix.SYS_READ: "read", unix.SYS_EXECVE: "execve", unix.SYS_BPF: "bpf", unix.SYS_CLONE3: "clone3", unix.SYS_MSEAL: "mseal",
	} {
		if table[number] != name {
			t.Errorf("call %d is %s, not %s", number, table[number], name)
		}
	}
	for _, name := range slices.Concat(refusedCalls, notableCalls) {
		if !api.KnownSyscall(name) {
			t.Errorf("there is no call %s", name)
		}
	}
}

// The kernel's filter and process 1 must agree on every call.
func TestFilterAgreesWithJudge(t *testing.T) {
	const pass = 0x1122334455667788
	for _, mode := range []api.SyscallMode{api.SyscallsOff, api.SyscallsNotable, api.SyscallsAll} {
		for _, p := range []api.SyscallPolicy{{}, {Allow: []string{"clone", "socket", "bpf"}, Deny: []string{"ptrace", "bpf"}, Log: []string{"openat", "sendmsg"}}} {
			p.Mode = mode
			calls, err := newCallPolicy(p)
			if err != nil {
				t.Fatal(err)
			}
			filter, err := calls.compile(pass)
			if err != nil {
				t.Fatal(err)
			}
			var program []bpf.Instruction
			for _, f := range filter {
				program = append(program, bpf.RawInstruction{Op: f.Code, Jt: f.Jt, Jf: f.Jf, K: f.K}.Disassemble())
			}
			machine, err := bpf.NewVM(program)
			if err != nil {
				t.Fatal(err)
			}
			run := func(abi, number, first uint32, sixth uint64) uint32 {
				data := make([]byte, 64)
				for offset, word := range map[int]uint32{0: number, 4: abi, 16: first, 56: uint32(sixth), 60: uint32(sixth >> 32)} {
					binary.BigEndian.PutUint32(data[offset:], word) // this machine loads words as a network would
				}
				result, _ := machine.Run(data)
				return uint32(result)
			}
			for number := range uint32(600) {
				for _, first := range []uint32{0, unix.AF_INET, unix.AF_VSOCK, unix.AF_ALG, unix.CLONE_NEWUSER | unix.CLONE_VM} {
					for _, in := range [][2]uint32{{nativeABI, number}, {unix.AUDIT_ARCH_I386, number}, {nativeABI, number | 1<<30}} {
						name, a := calls.judge(in[0], in[1], uint64(first))
						if got := run(in[0], in[1], first, pass^1<<40); got != calls.result(a).Val && name != "rt_sigreturn" {
							t.Fatalf("%s: %s(%#x) gives %#x, not %#x", mode, name, first, got, calls.result(a).Val)
						}
					}
				}
			}
			if run(nativeABI, unix.SYS_SENDMSG, 3, pass) != unix.SECCOMP_RET_ALLOW {
				t.Errorf("%s: the launcher cannot hand over the listener", mode)
			}
		}
	}
}

func TestPolicyAdjustsRefusals(t *testing.T) {
	adjusted := api.SyscallPolicy{Allow: []string{"keyctl", "unshare", "socket", "bpf"}, Deny: []string{"ptrace", "bpf"}}
	for _, c := range []struct {
		number, first  uint32
		usual, changed unix.Errno
	}{
		{unix.SYS_KEYCTL, 0, unix.EPERM, 0},
		{unix.SYS_UNSHARE, unix.CLONE_NEWUSER, unix.EPERM, 0},
		{unix.SYS_UNSHARE, unix.CLONE_FS, 0, 0},
		{unix.SYS_SOCKET, unix.AF_ALG, unix.EPERM, 0},
		{unix.SYS_SOCKET, unix.AF_VSOCK, unix.EPERM, unix.EPERM},
		{unix.SYS_PTRACE, 0, 0, unix.EPERM},
		{unix.SYS_BPF, 0, unix.EPERM, unix.EPERM},
		{unix.SYS_CLONE3, 0, unix.ENOSYS, unix.ENOSYS},
	} {
		for i, p := range []api.SyscallPolicy{{}, adjusted} {
			calls, _ := newCallPolicy(p)
			if name, a := calls.judge(nativeABI, c.number, uint64(c.first)); a.errno != []unix.Errno{c.usual, c.changed}[i] {
				t.Errorf("policy %d: %s(%#x) gives %d", i, name, c.first, a.errno)
			}
		}
	}
	if _, err := newCallPolicy(api.SyscallPolicy{Deny: []string{"moutn"}}); err == nil {
		t.Error("a misspelt call was accepted")
	}
}

// FuzzDescribe reads arguments from memory that the workload has chosen.
func FuzzDescribe(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x00\x00\x00\x00\x00\x18\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00ls\x00"), uint64(24), uint64(8), uint64(16))
	f.Add(bytes.Repeat([]byte{1}, 3*maxArgBytes), uint64(1), uint64(1), uint64(1))
	f.Add(bytes.Repeat([]byte{8, 0, 0, 0, 0, 0, 0, 0}, 400), uint64(0), uint64(8), uint64(1<<63))
	f.Fuzz(func(t *testing.T, memory []byte, a, b, c uint64) {
		for name := range shapes {
			args := describe(name, &notification{args: [6]uint64{a, b, c}}, bytes.NewReader(memory))
			if frame, _ := json.Marshal(api.GuestSyscall{Name: name, Args: args}); len(frame) > api.MaxFrame || len(args) > maxArgs+1 {
				t.Errorf("%s: %d arguments in %d bytes", name, len(args), len(frame))
			}
		}
	})
}

func TestSyscallLogFoldsWaitsAndResumes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := newSyscallLog()
		connect := func(wantAfter uint64) (net.Conn, func() api.GuestSyscall) {
			host, guest := net.Pipe()
			go log.stream(guest, 0)
			var hello api.GuestReply
			if err := api.ReadMessage(host, api.FrameReply, &hello); err != nil || hello.After != wantAfter {
				t.Fatalf("%+v, %v", hello, err)
			}
			return host, func() (call api.GuestSyscall) {
				if err := api.ReadMessage(host, api.FrameSyscall, &call); err != nil {
					t.Fatal(err)
				}
				return call
			}
		}
		host, next := connect(0)
		for range 100 {
			log.add(api.GuestSyscall{Name: "read"})
		}
		if first, rest := next(), next(); first.Count != 0 || rest.Count != 99 {
			t.Errorf("100 calls became %+v and %+v", first, rest)
		}
		_ = api.WriteMessage(host, api.FrameLogged, 1)

		flooded := make(chan struct{})
		go func() {
			defer close(flooded)
			for pid := range 2 * backlog {
				log.add(api.GuestSyscall{Name: "write", PID: pid})
			}
		}()
		synctest.Wait()
		select {
		case <-flooded:
			t.Error("a flood has pushed out records while the host was listening")
		default:
		}
		_ = host.Close()
		<-flooded

		host, next = connect(1)
		defer host.Close()
		if call := next(); call.Seq != backlog+3 {
			t.Errorf("the log goes on at %d", call.Seq)
		}
	})
}

func TestSocketAddress(t *testing.T) {
	var got []string
	for _, raw := range []string{"\x02\x00\x01\xbb\xc0\x00\x02\x01", "\x01\x00/run/a\x00junk", "\x01\x00\x00name", "\x02\x00"} {
		got = append(got, socketAddress([]byte(raw)))
	}
	if want := "192.0.2.1:443,unix:/run/a,unix:@name,family 2"; strings.Join(got, ",") != want {
		t.Errorf("got %v", got)
	}
}
