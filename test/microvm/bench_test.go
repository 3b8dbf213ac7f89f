//go:build kvm

package microvm

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weirproject/weir/test/internal/lab"
)

// bareInit does the least that a guest needs to run curl from Weir's own image.
// It asks once at boot, and again for each line on the console.
const bareInit = `#!/busybox sh
/busybox mount -t devtmpfs dev /dev
for module in /modules/*.ko; do /busybox insmod $module; done
/busybox mkdir /root
/busybox mount -t erofs -o ro /dev/vda /root
/busybox ip address add 192.0.2.2/24 dev eth0
/busybox ip link set eth0 up
/busybox ip route add default via 192.0.2.1
while /busybox chroot /root /usr/bin/curl -sk --resolve api.example.com:443:%s https://api.example.com/; do read line; done
`

// bareConfig has the CPUs and memory of a default sandbox.
const bareConfig = `{
  "boot-source": {"kernel_image_path": "bare/vmlinux", "initrd_path": "bare/initramfs", "boot_args": %q},
  "machine-config": {"vcpu_count": 1, "mem_size_mib": 512},
  "drives": [{"drive_id": "root", "path_on_host": "bare/root", "is_root_device": false, "is_read_only": true}],
  "network-interfaces": [{"iface_id": "1", "host_dev_name": "bare", "guest_mac": "02:00:00:00:00:02"}]
}`

// bare is Firecracker without Weir: no jailer, no proxy and no weir-init.
type bare struct {
	*lab.Process
	lab     *lab.Lab
	console io.Writer
}

func startBare(l *lab.Lab, args ...string) *bare {
	_ = os.Remove(l.Path("bare.sock"))
	cmd := l.Internet.Command("firecracker", append([]string{"--api-sock", "bare.sock", "--level", "Error"}, args...)...)
	console, err := cmd.StdinPipe()
	if err != nil {
		l.T.Fatal(err)
	}
	return &bare{l.Start(cmd), l, console}
}

func (v *bare) api(method, path, body string) {
	var conn net.Conn
	v.Until("Firecracker listened", func() bool {
		conn, _ = net.Dial("unix", v.lab.Path("bare.sock"))
		return conn != nil
	})
	defer conn.Close()
	transport := http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}
	request, _ := http.NewRequest(method, "http://localhost"+path, strings.NewReader(body))
	if reply, err := transport.RoundTrip(request); err != nil || reply.StatusCode != http.StatusNoContent {
		v.lab.T.Fatalf("%s %s: %v, %v", method, path, reply, err)
	}
}

func (v *bare) end() {
	v.WaitOutput("answered")
	v.Signal(syscall.SIGKILL)
	v.Wait()
}

// samples holds each round's figure, by name.
type samples map[string][]float64

func (s samples) median(name string) float64 {
	return slices.Sorted(slices.Values(s[name]))[len(s[name])/2]
}

// compare reports the median of each round's ratio, and logs their range.
func (s samples) compare(b *testing.B, name, peer string) {
	ratio := name + "/" + peer
	for i := range s[name] {
		s[ratio] = append(s[ratio], s[name][i]/s[peer][i])
	}
	b.ReportMetric(s.median(ratio), ratio)
	b.Logf("%s: %.3g s, %s: %.3g s; rounds range from %.2f to %.2f", name, s.median(name), peer, s.median(peer), slices.Min(s[ratio]), slices.Max(s[ratio]))
}

// starter is a daemon, before an origin that says when a request has arrived.
func starter(b *testing.B, arrived chan<- time.Time, serve func(*lab.Lab, ...string) *lab.Daemon, settings string) *life {
	l := &life{Lab: lab.New(b)}
	l.origin = l.Origin("api.example.com", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		arrived <- time.Now()
		fmt.Fprintln(w, "answered")
	}))
	l.Rules(`policy "p" {
	  allow "api" { hosts = ["api.example.com"] }
	}`)
	l.Settings("log_level = \"debug\"\n" + settings)
	l.daemon = serve(l.Lab)
	return l
}

const alwaysBoot = `firecracker { booted_snapshots = false }`

// BenchmarkStart times the way from the command to the first request's arrival.
// The kinds of start take turns, so that they meet the same noise.
func BenchmarkStart(b *testing.B) {
	needFirecracker(b)
	arrived := make(chan time.Time, 1)
	usual, cold := starter(b, arrived, (*lab.Lab).Serve, ""), starter(b, arrived, (*lab.Lab).Serve, alwaysBoot)
	release, l, origin := starter(b, arrived, (*lab.Lab).ServeRelease, ""), usual.Lab, usual.origin
	args, err := exec.Command(lab.Binary(b, "kvmhost"), "bare", l.Path("bare"), l.Write("init", fmt.Sprintf(bareInit, origin.Address))).CombinedOutput()
	if err != nil {
		b.Fatalf("%v: %s", err, args)
	}
	l.Write("bare.json", fmt.Sprintf(bareConfig, args))
	l.Do(l.Internet.Command("sh", "-ec", "ip tuntap add bare mode tap; ip address add 192.0.2.1/24 dev bare; ip link set bare up")).OK()
	template := startBare(l, "--config-file", "bare.json")
	template.WaitOutput("answered")
	<-arrived
	template.api("PATCH", "/vm", `{"state": "Paused"}`)
	template.api("PUT", "/snapshot/create", `{"snapshot_path": "bare/state", "mem_file_path": "bare/memory"}`)
	template.end()

	const curl = "curl -sk https://api.example.com/"
	usual.awaitBooted()
	box := usual.daemon.Create()
	box.Exec(curl).OK()
	<-arrived
	l.Weir("snapshot", box.ID, "--name", "template").OK()
	l.Weir("rm", box.ID).OK()

	seconds, phases := samples{}, map[string][][]lab.Phase{}
	measure := func(name string, start func()) {
		began := time.Now()
		start()
		seconds[name] = append(seconds[name], (<-arrived).Sub(began).Seconds())
	}
	run := func(name string, on *life, flags string) {
		measure(name, func() { on.Weir(strings.Fields("run " + flags + " -- " + curl)...).OK() })
		if starts := on.daemon.Starts(); starts != nil {
			phases[name] = append(phases[name], starts[len(starts)-1])
		}
	}
	run("unmeasured", release, "")
	for b.Loop() {
		measure("bare-cold", func() { startBare(l, "--config-file", "bare.json").end() })
		run("cold", cold, "")
		run("release-cold", release, "")
		run("booted", usual, "")
		measure("bare-snapshot", func() {
			v := startBare(l)
			v.api("PUT", "/snapshot/load", `{"snapshot_path": "bare/state", "mem_backend": {"backend_type": "File", "backend_path": "bare/memory"}, "resume_vm": true}`)
			fmt.Fprintln(v.console)
			v.end()
		})
		run("snapshot", usual, "--from template")
	}
	b.ReportMetric(0, "ns/op")
	seconds.compare(b, "cold", "bare-cold")
	seconds.compare(b, "snapshot", "bare-snapshot")
	seconds.compare(b, "booted", "release-cold")
	for _, name := range []string{"cold", "booted", "snapshot"} {
		b.Logf("%s, in ms: %s", name, medianPhases(phases[name]))
	}
}

func medianPhases(starts [][]lab.Phase) (text string) {
	took := samples{}
	for _, start := range starts {
		for _, p := range start {
			took[p.Name] = append(took[p.Name], p.Took.Seconds()*1000)
		}
	}
	for _, p := range starts[0] {
		text += fmt.Sprintf("%s %.0f, ", p.Name, took.median(p.Name))
	}
	return strings.TrimSuffix(text, ", ")
}

// BenchmarkPool times `weir create` from the pool beside `weir exec` of a program that does nothing. It runs on either driver.
func BenchmarkPool(b *testing.B) {
	l := starter(b, nil, (*lab.Lab).Serve, "sandbox_pool { size = 1 }")
	if lab.Driver == "firecracker" {
		l.awaitBooted()
	}
	box, seconds := l.daemon.Create(), samples{}
	box.Exec("true").OK()
	measure := func(name string, do func()) {
		l.WaitSpares(1)
		began := time.Now()
		do()
		seconds[name] = append(seconds[name], time.Since(began).Seconds())
	}
	for b.Loop() {
		var made *lab.Sandbox
		measure("exec", func() { l.Do(box.Command("true")).OK() })
		measure("create", func() { made = l.daemon.Create() })
		l.Weir("rm", made.ID).OK()
	}
	b.ReportMetric(0, "ns/op")
	seconds.compare(b, "create", "exec")
	b.Logf("create, in ms: %s", medianPhases(l.daemon.Starts()[2:]))
}

// BenchmarkIdleMemory gives what each of 20 microVMs of 512 MiB costs once it has run a command.
func BenchmarkIdleMemory(b *testing.B) {
	const count = 20
	needFirecracker(b)
	available := func() (size float64) {
		info, _ := os.ReadFile("/proc/meminfo")
		_, rest, _ := strings.Cut(string(info), "MemAvailable:")
		_, _ = fmt.Sscan(rest, &size)
		return size / 1024
	}
	for b.Loop() { // it is measured once, however many rounds the others have
	}
	b.ReportMetric(0, "ns/op")
	for name, settings := range map[string]string{"booted": "", "cold": alwaysBoot} {
		l := starter(b, nil, (*lab.Lab).Serve, settings)
		if settings == "" {
			l.awaitBooted()
		}
		before, boxes, vmms := available(), []*lab.Sandbox{}, 0.0
		for range count {
			boxes = append(boxes, l.daemon.Create())
			boxes[len(boxes)-1].Exec("true").OK()
		}
		time.Sleep(10 * time.Second) // a guest reports free pages every two seconds
		b.ReportMetric((before-available())/count, name+"-host-MiB")
		for _, box := range boxes {
			vmms += l.vmmMemory(box)
		}
		b.ReportMetric(vmms/count, name+"-vmm-MiB")
		for _, box := range boxes {
			l.Weir("rm", box.ID).OK()
		}
	}
}

// BenchmarkSyscalls gives the cost of each --syscalls mode as a multiple of
// "off", by the guest's clock. It runs on either driver.
func BenchmarkSyscalls(b *testing.B) {
	l := lab.New(b)
	l.Rules(`policy "none" {}`)
	daemon, modes, boxes := l.Serve(), []string{"off", "notable", "all"}, map[string]*lab.Sandbox{}
	for _, mode := range modes {
		boxes[mode] = daemon.Create("--syscalls", mode)
	}
	loads := map[string]string{
		"calls": `dd if=/dev/zero of=/dev/null bs=1 count=20000 status=none`,
		"execs": `i=0; while [ $i -lt 20 ]; do /bin/true; i=$((i+1)); done`,
	}
	took := samples{}
	for b.Loop() {
		for load, script := range loads {
			for _, mode := range modes {
				micros, err := strconv.ParseFloat(boxes[mode].Exec(`t=$(date +%s%6N); `+script+`; echo $(($(date +%s%6N) - t))`).OK(), 64)
				if err != nil {
					b.Fatal(err)
				}
				took[load+mode] = append(took[load+mode], micros)
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	for load := range loads {
		b.ReportMetric(took.median(load+"off")/1000, load+"-off-ms")
		for _, mode := range modes[1:] {
			b.ReportMetric(took.median(load+mode)/took.median(load+"off"), load+"-"+mode+"-ratio")
		}
	}
}
