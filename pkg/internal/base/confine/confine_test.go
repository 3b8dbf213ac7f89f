package confine

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/elastic/go-seccomp-bpf/arch"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/dev/isolate"
)

const unconfined = "control"

func TestMain(m *testing.M) {
	for _, role := range []Role{Gateway, Front} {
		if role.Started() {
			helper(role)
		}
	}
	isolate.Main(m)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type attempt struct{ Do, With string }

// helper makes the attempts that it is sent, and answers each with its error.
func helper(role Role) {
	var link *os.File
	if os.Args[len(os.Args)-1] == unconfined {
		link = os.NewFile(firstFile, "link")
	} else {
		link = must(role.Enter())[0]
	}
	for in, out := json.NewDecoder(link), json.NewEncoder(link); ; {
		var a attempt
		if in.Decode(&a) != nil || out.Encode(fmt.Sprint(attempts[a.Do](a.With))) != nil {
			os.Exit(0)
		}
	}
}

func dialling(network string) func(string) error {
	return func(address string) error {
		conn, err := net.Dial(network, address)
		if err == nil {
			err = conn.Close()
		}
		return err
	}
}

var attempts = map[string]func(string) error{
	"read":   func(path string) error { _, err := os.ReadFile(path); return err },
	"list":   func(path string) error { _, err := os.ReadDir(path); return err },
	"write":  func(path string) error { return os.WriteFile(path, nil, 0o600) },
	"run":    func(path string) error { return exec.Command(path).Run() },
	"signal": func(pid string) error { return unix.Kill(must(strconv.Atoi(pid)), 0) },
	"use": func(fd string) error {
		_, err := unix.Pread(must(strconv.Atoi(fd)), make([]byte, 1), 0)
		return err
	},
	"listen": func(address string) error { _, err := net.Listen("tcp", address); return err },
	"pair":   func(string) error { _, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM, 0); return err },
	"unix":   dialling("unix"),
	"tcp":    dialling("tcp"),
	"udp":    dialling("udp"),
	"route":  func(ip string) error { _, err := netlink.RouteGet(net.ParseIP(ip)); return err },
	"verify": func(text string) error {
		block, _ := pem.Decode([]byte(text))
		_, err := must(x509.ParseCertificate(block.Bytes)).Verify(x509.VerifyOptions{})
		return err
	},
	"work": func(string) error {
		err := pprof.StartCPUProfile(io.Discard)
		defer pprof.StopCPUProfile()
		var threads sync.WaitGroup
		for range 32 {
			threads.Go(func() { runtime.LockOSThread(); time.Sleep(10 * time.Millisecond); runtime.GC() })
		}
		threads.Wait()
		return err
	},
}

// start returns a helper's process id, and a function that has it make an attempt.
func start(t *testing.T, role Role, extra ...string) (int, func(attempt) string) {
	t.Helper()
	if ids, _ := os.ReadFile("/proc/self/uid_map"); !strings.Contains(string(ids), "4294967295") && os.Getenv("CI") == "" {
		t.Skip("needs root")
	}
	pair := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	near, far := os.NewFile(uintptr(pair[0]), "near"), os.NewFile(uintptr(pair[1]), "far")
	defer far.Close()
	cmd := role.Command(far)
	cmd.Args = append(cmd.Args, extra...)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = near.Close(), cmd.Wait() })
	in := json.NewDecoder(near)
	return cmd.Process.Pid, func(a attempt) (result string) {
		t.Helper()
		_ = json.NewEncoder(near).Encode(a)
		if err := in.Decode(&result); err != nil {
			t.Fatalf("the helper died at %v: %v", a, err)
		}
		return result
	}
}

const succeeded = "<nil>"

func TestAHelperReachesNothingOfTheHosts(t *testing.T) {
	// All are world-readable, so that the user alone would not keep a helper out.
	dir := must(os.MkdirTemp("", "weir-confine-"))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	_ = os.Chmod(dir, 0o777)
	var forbidden []attempt
	for _, name := range []string{"ca/authority.pem", "flows.jsonl", "rules/main.hcl", "secrets/token"} {
		path := filepath.Join(dir, name)
		_ = os.MkdirAll(filepath.Dir(path), 0o755)
		_ = os.WriteFile(path, []byte("text"), 0o644)
		forbidden = append(forbidden, attempt{"read", path})
	}
	for _, address := range []string{filepath.Join(dir, "api.sock"), "@weir-confine-test"} {
		defer must(net.Listen("unix", address)).Close()
		_ = os.Chmod(address, 0o777)
		forbidden = append(forbidden, attempt{"unix", address})
	}
	leaked := must(unix.Open(filepath.Join(dir, "flows.jsonl"), unix.O_RDONLY, 0))
	stray := must(unix.FcntlInt(uintptr(leaked), unix.F_DUPFD, 100))
	defer func() { _, _ = unix.Close(leaked), unix.Close(stray) }()
	self := strconv.Itoa(os.Getpid())
	forbidden = append(forbidden,
		attempt{"list", filepath.Join(dir, "rules")}, attempt{"list", "/"}, attempt{"write", filepath.Join(dir, "new")},
		attempt{"read", "/proc/" + self + "/environ"}, attempt{"run", "/bin/true"}, attempt{"signal", self},
		attempt{"use", strconv.Itoa(stray)}, attempt{"listen", "127.0.0.1:0"}, attempt{"pair", ""},
	)
	for _, role := range []Role{Gateway, Front} {
		_, confined := start(t, role)
		_, control := start(t, role, unconfined)
		for _, a := range forbidden {
			if got := control(a); got != succeeded {
				t.Errorf("the control cannot %v: %s", a, got)
			}
			if confined(a) == succeeded {
				t.Errorf("%s can %v", role, a)
			}
		}
	}
}

func TestOnlyTheGatewayDials(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	root := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	path := filepath.Join(t.TempDir(), "root.pem")
	_ = os.WriteFile(path, root, 0o600)
	t.Setenv("SSL_CERT_FILE", path)
	_, gateway := start(t, Gateway)
	_, front := start(t, Front)
	address := server.Listener.Addr().String()
	for _, a := range []attempt{{"tcp", address}, {"udp", address}, {"route", "127.0.0.1"}, {"verify", string(root)}} {
		if got := gateway(a); got != succeeded {
			t.Errorf("the gateway cannot %s: %s", a.Do, got)
		}
		if front(a) == succeeded {
			t.Errorf("the front can %s", a.Do)
		}
	}
}

func TestEveryThreadIsConfined(t *testing.T) {
	for _, role := range []Role{Gateway, Front} {
		pid, try := start(t, role)
		if got := try(attempt{Do: "work"}); got != succeeded {
			t.Fatal(got)
		}
		proc := fmt.Sprint("/proc/", pid)
		uid, _ := role.User()
		for _, task := range must(filepath.Glob(proc + "/task/*/status")) {
			status, err := os.ReadFile(task)
			for _, want := range []string{
				fmt.Sprintf("Uid:\t%[1]d\t%[1]d\t%[1]d\t%[1]d", uid), "NoNewPrivs:\t1", "Seccomp:\t2", fmt.Sprint("NSpgid:\t", pid),
				"CapPrm:\t0000000000000000", "CapEff:\t0000000000000000", "CapBnd:\t0000000000000000", "CapAmb:\t0000000000000000",
			} {
				// A thread that has just ended has no group.
				if err == nil && !strings.Contains(string(status), want) && !strings.Contains(string(status), "NSpgid:\t0") {
					t.Errorf("%s lacks %q", task, want)
				}
			}
		}
		name, environment := must(os.ReadFile(proc+"/comm")), must(os.ReadFile(proc+"/environ"))
		if root := must(os.ReadDir(proc + "/root")); string(name) != role.String()+"\n" || len(environment)+len(root) > 0 {
			t.Errorf("%q has the environment %q and the root %v", name, environment, root)
		}
	}
}

func TestTheFilterNamesOnlyCallsOfBothArchitectures(t *testing.T) {
	for _, info := range []*arch.Info{arch.X86_64, arch.AARCH64} {
		for _, name := range append([]string{"clone3"}, allowed...) {
			if _, known := info.SyscallNames[name]; !known {
				t.Errorf("%s has no %s", info.Name, name)
			}
		}
	}
}
