package test

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/test/internal/lab"
)

func wantMetric(l *lab.Lab, lines ...string) string {
	l.T.Helper()
	text, err := daemonClient(l, client.Options{}).Metrics(l.T.Context())
	for _, line := range lines {
		if !strings.Contains(string(text), "\n"+line+"\n") {
			l.T.Errorf("the metrics lack %s: %v\n%s", line, err, regexp.MustCompile(`(?m)^(#|go_|process_).*\n`).ReplaceAll(text, nil))
		}
	}
	return string(text)
}

// askHost makes a request of something that listens on the lab's host.
func askHost(l *lab.Lab, method, url, token string) (status int, body string) {
	l.T.Helper()
	transport := &http.Transport{DialContext: l.Host.Dial, TLSClientConfig: &tls.Config{RootCAs: l.CA.Pool}}
	defer transport.CloseIdleConnections()
	req, _ := http.NewRequestWithContext(l.T.Context(), method, url, nil)
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		l.T.Fatal(err)
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(text)
}

func TestAPIOnTCPKeepsEachRoleToItsOperations(t *testing.T) {
	l := closedLab(t)
	cert, key := l.CA.IssueFiles("127.0.0.1")
	l.Settings(fmt.Sprintf("api {\n listen = \"127.0.0.1:8443\"\n cert_file = %q\n key_file = %q\n}", cert, key))
	box := l.Serve("--profiling").Create()
	const base = "https://127.0.0.1:8443"
	tokens := map[api.Role]string{"": "", "made up": "weir_AAAAAAAAAAAAAAAAAAAAAAAAAA"}
	for _, role := range []api.Role{api.RoleApprover, api.RoleViewer} {
		tokens[role] = l.Weir("token", "add", string(role), "--role", string(role)).OK()
	}

	for path, methods := range describedAPI(l).Paths {
		for method, op := range methods {
			approving := strings.HasPrefix(path, "/v1/approvals")
			if slices.Contains(op.Roles, api.RoleViewer) && method != "get" {
				t.Errorf("a viewer may %s %s", method, path)
			}
			if op.Roles == nil && strings.HasPrefix(path, "/v1/") {
				t.Errorf("anyone may %s %s", method, path)
			}
			if approving && !slices.Contains(op.Roles, api.RoleApprover) {
				t.Errorf("an approver may not %s %s", method, path)
			}
			for role, token := range tokens {
				status, _ := askHost(l, strings.ToUpper(method), base+regexp.MustCompile(`{\w+}`).ReplaceAllString(path, "x"), token)
				refused := status == http.StatusUnauthorized || status == http.StatusForbidden
				if allowed := op.Roles == nil || slices.Contains(op.Roles, role); refused == allowed {
					t.Errorf("%s %s with the role %q: status %d", method, path, role, status)
				}
			}
		}
	}

	admin := l.Weir("token", "add", "ops", "--role", "admin").OK()
	if status, _ := askHost(l, "GET", "http://127.0.0.1:8443/v1/sandboxes", admin); status != http.StatusBadRequest {
		t.Errorf("without TLS: status %d", status)
	}
	if status, _ := askHost(l, "GET", base+"/v1/debug/runtime", admin); status != http.StatusForbidden {
		t.Errorf("profiling over TCP: status %d", status)
	}
	remote := func(args ...string) *lab.Process {
		cmd := l.Command(args...)
		cmd.Env = append(cmd.Env, "WEIR_SOCKET="+base, "WEIR_TOKEN="+admin)
		return l.Start(cmd)
	}
	if r := remote("exec", box.ID, "--", "sh", "-c", "echo over TLS; exit 3").Wait().Has("over TLS"); r.Code != 3 {
		t.Error(r)
	}
	l.WaitFlow(api.Event{Action: "exec", Actor: "token:ops"})
	command := remote("exec", box.ID, "--", "sh", "-c", "echo idling; sleep 600")
	command.WaitOutput("idling")
	l.Weir("token", "rm", "ops").OK()
	command.Wait().Fails("removed")
	remote("ls").Wait().Fails("removed")
	if state, _ := os.ReadFile(l.Path("state/state.db")); strings.Contains(string(state), tokens[api.RoleViewer]) {
		t.Error("a token is stored in clear")
	}
}

func TestMetricsAndHealth(t *testing.T) {
	l, _ := lifeLab(t)
	l.Settings(`metrics { listen = "127.0.0.1:9464" }`)
	box := l.Serve().Create("--tag", "team=secretive")
	wantStatus(l, box, "/", "200")
	refusals := func(from, to int) string {
		box.Exec(`for i in $(seq $1 $2); do curl -s https://host$i.example.net/path$i; done`, fmt.Sprint(from), fmt.Sprint(to)).OK()
		l.WaitFlow(api.Event{Path: fmt.Sprint("/path", to)})
		return wantMetric(l, fmt.Sprintf(`weir_events_total{kind="http",reason="no_rule",verdict="deny"} %d`, to))
	}
	text := refusals(1, 5)
	wantMetric(l, `weir_sandboxes{state="running"} 1`, `weir_http_replies_total{status="2xx"} 1`, "weir_credential_uses_total 1", "weir_ready 1")
	for _, chosen := range []string{"example", "path1", box.ID, "secretive"} {
		if strings.Contains(text, chosen) {
			t.Errorf("%q is in the metrics", chosen)
		}
	}

	for path, want := range map[string]int{"/metrics": 200, "/healthz": 200, "/readyz": 200, "/v1/sandboxes": 404, "/v1/debug/runtime": 404} {
		if status, _ := askHost(l, "GET", "http://127.0.0.1:9464"+path, ""); status != want {
			t.Errorf("%s: status %d, want %d", path, status, want)
		}
	}

	dashboard, err := os.ReadFile("../tools/grafana/weir.json")
	if err != nil || !json.Valid(dashboard) {
		t.Fatalf("the dashboard: %v", err)
	}
	for _, name := range regexp.MustCompile(`\b(weir|process|go)_\w+`).FindAllString(string(dashboard), -1) {
		if !regexp.MustCompile(`(?m)^` + name + `[ {]`).MatchString(text) {
			t.Errorf("the dashboard shows %s, which is not served", name)
		}
	}
}

func TestNotReadyWhileTheFlowLogFails(t *testing.T) {
	l := closedLab(t)
	pipe := l.Path("pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	reader, err := os.OpenFile(pipe, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	l.Serve("--log", pipe)
	c := daemonClient(l, client.Options{})
	if err := c.Ready(t.Context()); err != nil {
		t.Fatal(err)
	}
	reader.Close()
	l.Weir("rules", "reload") // for something to write
	l.Eventually("it was not ready", func() bool { return c.Ready(t.Context()) != nil })
	if err := c.Alive(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestProfilingIsOptIn(t *testing.T) {
	l := closedLab(t)
	d := l.Serve()
	l.Weir("debug", "runtime").Fails("--profiling")
	l.Weir("debug", "profile", "heap").Fails("--profiling")
	d.Stop()
	l.Settings("profiling = true")
	d.Start()
	var counts api.Runtime
	if err := json.Unmarshal([]byte(l.Weir("debug", "runtime").OK()), &counts); err != nil || counts.PID != d.Cmd.Process.Pid || counts.Goroutines == 0 {
		t.Errorf("%+v, %v", counts, err)
	}
	if profile := l.Weir("debug", "profile", "goroutine").OK(); !strings.HasPrefix(profile, "\x1f\x8b") {
		t.Errorf("the profile begins %.8q", profile)
	}
}

func TestServeTellsSystemd(t *testing.T) {
	l := closedLab(t)
	manager, err := net.ListenPacket("unixgram", l.Path("notify"))
	if err != nil {
		t.Fatal(err)
	}
	defer manager.Close()
	expect := func(message string) {
		t.Helper()
		buf := make([]byte, 256)
		_ = manager.SetReadDeadline(time.Now().Add(lab.Patience))
		if n, _, err := manager.ReadFrom(buf); !strings.HasPrefix(string(buf[:n]), message) {
			t.Fatalf("got %q, %v; want %q", buf[:n], err, message)
		}
	}
	l.Setenv("NOTIFY_SOCKET", l.Path("notify"))
	d := l.Serve()
	expect("READY=1")
	d.Signal(syscall.SIGHUP)
	expect("RELOADING=1\nMONOTONIC_USEC=")
	expect("READY=1")
	d.Stop().OK()
	expect("STOPPING=1")
}

// issuerSeen returns the issuer of the certificate that curl has verified.
func issuerSeen(box *lab.Sandbox) string {
	return box.Exec(`curl -fsSv https://api.example.com/ >/tmp/out 2>&1 && grep -i issuer: /tmp/out`).OK()
}

func TestCARotationLeavesRunningSandboxesAlone(t *testing.T) {
	l, _ := lifeLab(t)
	d := l.Serve()
	old := d.Create()
	before := issuerSeen(old)
	l.Weir("ca", "rotate").OK()
	young := d.Create()
	for range 2 {
		if issuerSeen(old) != before || issuerSeen(young) == before {
			t.Errorf("the old sandbox sees %s, and the new one %s", issuerSeen(old), issuerSeen(young))
		}
		d.Kill()
		d.Start()
	}
	keys := func() int {
		files, _ := filepath.Glob(l.Path("state/ca/*.pem"))
		return len(files)
	}
	if list := weirJSON[[]api.Authority](l, "ca", "ls"); keys() != 2 || len(list) != 2 || list[1].Users != 1 {
		t.Errorf("%d keys: %+v", keys(), list)
	}
	if l.Weir("rm", old.ID).OK(); keys() != 1 {
		t.Error("the retired key outlives its last sandbox")
	}
}

func TestOwnIntermediateCA(t *testing.T) {
	l, _ := lifeLab(t)
	sh := func(script string) { l.Do(l.Host.Command("sh", "-ec", script)).OK() }
	lab.Need(t, "openssl")
	const ca = ` -x509 -nodes -days 30 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -addext keyUsage=critical,keyCertSign`
	issue := func(name string) {
		sh(`openssl req -subj /CN=` + name + ca + ` -CA root.pem -CAkey root.key -keyout own.key -out own.pem`)
	}
	sh(`openssl req -subj /CN=CorpRoot` + ca + ` -keyout root.key -out root.pem`)
	d := l.Serve()
	earlier := d.Create()
	d.Stop()

	issue("CorpFirst")
	l.Settings("ca {\n cert_file = \"own.pem\"\n key_file = \"own.key\"\n}")
	l.Run("true").Fails("own.pem", `append the certificate of "CN=CorpRoot"`)
	sh("cat root.pem >> own.pem")
	l.Do(l.RunCommand("--log", l.Path("run.jsonl"), "--", "python3", "-c",
		`import urllib.request; urllib.request.urlopen("https://api.example.com/")`)).OK()
	d.Start()
	box := d.Create()
	if !strings.Contains(issuerSeen(box), "CorpFirst") || !strings.Contains(issuerSeen(earlier), "Weir") {
		t.Errorf("the issuers are %s and, for the earlier sandbox, %s", issuerSeen(box), issuerSeen(earlier))
	}

	// Under the same root, a running sandbox moves to the new intermediate.
	issue("CorpSecond")
	l.Weir("ca", "rotate").Fails("stops short")
	sh("cat root.pem >> own.pem")
	l.Weir("ca", "rotate").OK()
	if got := issuerSeen(box); !strings.Contains(got, "CorpSecond") {
		t.Errorf("after the rotation the issuer is %s", got)
	}
}

func TestDoctorGivesRemedies(t *testing.T) {
	l, _ := lifeLab(t)
	type result struct{ ID, Status, Detail, Hint string }
	examine := func(settings string, failing ...string) {
		t.Helper()
		l.Settings("driver = \"namespace\"\nfirecracker { program = \"missing\" }\n" + settings)
		r := l.Weir("doctor", "--json", "--config", "weir.hcl", "--rules", "rules.hcl")
		var results []result
		if err := json.Unmarshal([]byte(r.Stdout), &results); err != nil || r.Code != min(len(failing), 1) {
			t.Fatal(r)
		}
		var failed []string
		for _, res := range results {
			if res.Status == "fail" {
				failed = append(failed, res.ID)
			}
			if res.Status != "ok" && res.Hint == "" {
				t.Errorf("no remedy: %+v", res)
			}
		}
		if !slices.Equal(failed, failing) {
			t.Errorf("failed: %v, want %v\n%s", failed, failing, r.Stdout)
		}
	}
	examine("")
	l.Rules(strings.Replace(lifeRules, "PAY_KEY", "NEVER_SET", 1))
	examine(`ca {
	  cert_file = "missing.pem"
	  key_file  = "missing.key"
	}
	sink "syslog" "down" { address = "tcp://127.0.0.1:514" }`, "secrets", "sinks", "ca")
	l.Rules("policy {")
	examine("", "rules")
}
