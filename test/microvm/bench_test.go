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

// BenchmarkStart times the way from the command to the first request's arrival.
// The four kinds of start take turns, so that they meet the same noise.
func BenchmarkStart(b *testing.B) {
	if lab.Driver != "firecracker" {
		b.Skip("missing: Firecracker; run `make bench-kvm`")
	}
	l, arrived := lab.New(b), make(chan time.Time, 1)
	origin := l.Origin("api.example.com", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		arrived <- time.Now()
		fmt.Fprintln(w, "answered")
	}))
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
	l.Rules(`policy "p" {
	  allow "api" { hosts = ["api.example.com"] }
	}`)
	box := l.Serve().Create()
	box.Exec(curl).OK()
	<-arrived
	l.Weir("snapshot", box.ID, "--name", "template").OK()
	l.Weir("rm", box.ID).OK()

	seconds := samples{}
	measure := func(name string, start func()) {
		began := time.Now()
		start()
		seconds[name] = append(seconds[name], (<-arrived).Sub(began).Seconds())
	}
	for b.Loop() {
		measure("bare-cold", func() { startBare(l, "--config-file", "bare.json").end() })
		measure("weir-cold", func() { l.Weir(strings.Fields("run -- " + curl)...).OK() })
		measure("bare-snapshot", func() {
			v := startBare(l)
			v.api("PUT", "/snapshot/load", `{"snapshot_path": "bare/state", "mem_backend": {"backend_type": "File", "backend_path": "bare/memory"}, "resume_vm": true}`)
			fmt.Fprintln(v.console)
			v.end()
		})
		measure("weir-snapshot", func() { l.Weir(strings.Fields("run --from template -- " + curl)...).OK() })
	}
	b.ReportMetric(0, "ns/op")
	for _, kind := range []string{"cold", "snapshot"} {
		bare, weir := seconds.median("bare-"+kind), seconds.median("weir-"+kind)
		b.ReportMetric(bare, kind+"-bare-s")
		b.ReportMetric(weir, kind+"-weir-s")
		b.ReportMetric(weir/bare, kind+"-ratio")
	}
	b.Logf("seconds in each round: %.3v", map[string][]float64(seconds))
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
