//go:build interop

package interop

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/test/internal/lab"
)

const (
	// e2bDir is where tools/interop/e2b.sh installs.
	e2bDir    = "/var/cache/weir-dev/e2b"
	e2bKey    = "made-up-Hq4Zr8Wn2Kc6Vb1Tx9Lm3Pd7Js5Fy0Ga"
	e2bDomain = "e2b.corp.example"
	e2bURL    = "http://127.0.0.1:8300"
)

const e2bRules = `
credential "token" "api" {
  env    = "API_KEY"
  hosts  = ["api.example.com"]
  secret = env("REAL_KEY")
}
policy "secret" {}
policy "agent" {
  credentials = ["api"]
  allow "web" { hosts = ["api.example.com", "**.docs.example.com", "example.net"] }
  ask "held" {
    hosts = ["api.example.com"]
    paths = ["/held/*"]
  }
}`

const e2bTemplates = `
  template "base" {}
  template "secret" { policy = "secret" }
  template "small" {
    policy = "agent"
    dir    = "/tmp"
    memory = "128MiB"
  }`

// e2bLab is a daemon that serves the SDKs, and the environment that points them at it.
type e2bLab struct {
	*lab.Lab
	daemon *lab.Daemon
	origin *lab.Origin
	env    []string
}

func newE2BLab(t *testing.T) *e2bLab {
	l := &e2bLab{Lab: lab.New(t), env: []string{"E2B_API_URL=" + e2bURL, "E2B_SANDBOX_URL=" + e2bURL}}
	l.Setenv("REAL_KEY", e2bKey)
	l.Rules(e2bRules)
	l.origin = l.Origin("api.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `{"sent": %q}`, r.Header.Get("Authorization"))
	}))
	for _, host := range []string{"a.docs.example.com", "example.net"} {
		l.Origin(host, nil)
	}
	// The lab's resolver stands in for systemd-resolved, and for a company's.
	for _, name := range []string{"*.localhost", "*." + e2bDomain} {
		l.DNS.Set(name, netip.MustParseAddr("127.0.0.1"))
	}
	l.Write("resolv.conf", "nameserver "+lab.DNSAddress.String()+"\n")
	l.Install(lab.Binary(t, "weir"))
	return l
}

func (l *e2bLab) serve(block string) {
	l.Settings(fmt.Sprintf("driver = %q\n%s", lab.Driver, block))
	l.daemon = l.Serve()
	for variable, name := range map[string]string{"E2B_API_KEY": "app", "OTHER_KEY": "other"} {
		token := l.Weir("token", "add", name, "--role", "developer", "--policy", "agent", "--max-sandboxes", "2").OK()
		l.env = append(l.env, variable+"="+strings.TrimSpace(token))
	}
}

// command runs a script of testdata/e2b, or one that the test wrote, with one of the installed SDKs.
func (l *e2bLab) command(sdk, script string) *exec.Cmd {
	program := "python"
	if sdk == "node" {
		program = "node"
		_ = os.Symlink(e2bDir+"/node/node_modules", l.Path("node_modules"))
	}
	if err := os.CopyFS(l.Dir, os.DirFS("testdata/e2b")); err != nil && !os.IsExist(err) {
		l.T.Fatal(err)
	}
	cmd := l.Host.Command("unshare", "--mount", "sh", "-c", `mount --bind resolv.conf /etc/resolv.conf && exec "$@"`, "sh",
		lab.Need(l.T, filepath.Join(e2bDir, sdk, "bin", program)), l.Path(script))
	cmd.Env = append(cmd.Env, l.env...)
	return cmd
}

// answerHeld approves each held request for /held/yes, and denies the others.
func (l *e2bLab) answerHeld(ctx context.Context) {
	c, _ := client.New(client.Options{Address: l.Socket()})
	defer c.Close()
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		held, _ := c.Approvals(ctx)
		for _, h := range held {
			if h.Path == "/held/yes" {
				_ = c.Approve(ctx, h.ID)
			} else {
				_ = c.Deny(ctx, h.ID)
			}
		}
	}
}

// expectJudged checks that a sandbox used the real key without seeing it, and was held, refused and logged.
func (l *e2bLab) expectJudged(id, seenInside string) {
	l.T.Helper()
	var got []string
	for _, r := range l.origin.Requests() {
		got = append(got, r.URI+" "+r.Header.Get("Authorization"))
	}
	if !slices.Contains(got, "/keyed Bearer "+e2bKey) || !slices.Contains(got, "/held/yes ") || slices.Contains(got, "/held/no ") {
		l.T.Errorf("the origin got %q", got)
	}
	if !strings.Contains(seenInside, "API_KEY=") || strings.Contains(seenInside, e2bKey) {
		l.T.Errorf("the sandbox saw %s", seenInside)
	}
	for _, like := range []api.Event{
		{Actor: "token:app", Action: "create"}, {Actor: "token:app", Action: "exec"},
		{Path: "/keyed", Verdict: api.VerdictAllow, Credentials: []string{"api"}},
		{DstHost: "other.example.org", Kind: api.KindHTTP, Reason: api.ReasonNoRule},
		{Path: "/held/yes", Verdict: api.VerdictHold}, {Path: "/held/no", Reason: api.ReasonApprovalDenied},
	} {
		like.Sandbox = id
		l.WaitFlow(like)
	}
	l.NoLeak(e2bKey)
}

func TestE2BSDKs(t *testing.T) {
	for sdk, script := range map[string]string{"python": "sdk.py", "node": "sdk.mjs"} {
		for _, way := range []string{"urls", "domain"} {
			t.Run(sdk+"/"+way, func(t *testing.T) {
				t.Parallel()
				l, listen := newE2BLab(t), `listen = "127.0.0.1:8300"`
				if way == "domain" {
					cert, key := l.CA.IssueFiles("*." + e2bDomain)
					listen = fmt.Sprintf("listen = \"127.0.0.1:443\"\ncert_file = %q\nkey_file = %q", cert, key)
					l.env = []string{"E2B_DOMAIN=" + e2bDomain, "SSL_CERT_FILE=" + l.CA.File, "NODE_EXTRA_CA_CERTS=" + l.CA.File}
				}
				l.serve("e2b {\n" + listen + e2bTemplates + "\n}")
				go l.answerHeld(t.Context())
				seen, id, _ := strings.Cut(l.Do(l.command(sdk, script)).Has("all done in ").OK(), "all done in ")
				l.expectJudged(strings.TrimSpace(id), seen)
			})
		}
	}
}

// e2bManual returns the first block of docs/e2b.md in a language.
func e2bManual(t *testing.T, language string) string {
	page, err := os.ReadFile("../../docs/e2b.md")
	if err != nil {
		t.Fatal(err)
	}
	_, block, _ := strings.Cut(string(page), "```"+language+"\n")
	block, _, _ = strings.Cut(block, "```")
	return block
}

func TestE2BManual(t *testing.T) {
	t.Parallel()
	l := newE2BLab(t)
	l.serve(e2bManual(t, "hcl"))
	l.Write("manual.py", e2bManual(t, "python"))
	l.Write("manual.mjs", e2bManual(t, "js"))
	for i, cmd := range []*exec.Cmd{l.command("python", "manual.py"), l.command("node", "manual.mjs")} {
		l.Do(cmd).Has(`{"sent": "Bearer `, "no_rule").OK()
		if got := l.origin.Requests(); len(got) != i+1 || got[i].Header.Get("Authorization") != "Bearer "+e2bKey {
			t.Errorf("the origin got %v", got)
		}
	}
}

func TestE2BProviderOfTheOpenAIAgentsSDK(t *testing.T) {
	t.Parallel()
	l := newE2BLab(t)
	l.serve(e2bManual(t, "hcl"))
	go l.answerHeld(t.Context())
	shell := func(command string, terminal bool) modelTurn {
		return modelTurn{tool: "exec_command", input: object{"cmd": command, "tty": terminal, "yield_time_ms": 30_000}}
	}
	turns := []modelTurn{
		shell(`pwd; cat notes/task.txt; env; curl -sS -H "Authorization: Bearer $API_KEY" https://api.example.com/keyed`, false),
		shell("for to in other.example.org api.example.com/held/yes api.example.com/held/no; do curl -sS https://$to; done", false),
		{tool: "apply_patch", input: "*** Begin Patch\n*** Add File: notes/done.txt\n+patched\n*** End Patch\n"},
		shell("tty; cat notes/done.txt; exit", true),
		{text: "The task is done."},
	}
	model := &scriptedModel{t: t}
	model.follow(func(_ []byte, results []string) modelTurn { return turns[min(len(results), len(turns)-1)] })
	l.Origin("model.corp.example", model.openAI())
	l.env = append(l.env, "E2B_VALIDATE_API_KEY=false", "OPENAI_AGENTS_DISABLE_TRACING=1",
		"OPENAI_BASE_URL=http://model.corp.example/v1", "OPENAI_API_KEY="+openAIKey)

	l.Do(l.command("agents", "agent.py")).Has("The task is done.").OK()
	results := strings.Join(model.seen().results, "\n")
	for _, want := range []string{"/workspace\nthe task\n", "no_rule", "approval_denied", "/dev/pts/", "patched"} {
		if !strings.Contains(results, want) {
			t.Errorf("the model was not told %q: %s", want, results)
		}
	}
	id := l.WaitFlow(api.Event{Actor: "token:app", Action: "remove"}).Sandbox
	l.expectJudged(id, results)
}

func TestE2BOutlivesTheDaemon(t *testing.T) {
	t.Parallel()
	l := newE2BLab(t)
	l.serve(`e2b { listen = "127.0.0.1:8300" }`)
	cmd := l.command("python", "restart.py")
	input, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	program := l.Start(cmd)
	for _, step := range []struct {
		name string
		do   func()
	}{
		{"an upgrade", func() { l.Weir("upgrade").OK() }},
		{"a restart", func() { l.daemon.Stop(); l.daemon.Start() }},
		{"a kill", func() { l.daemon.Kill(); l.daemon.Start() }},
	} {
		_, _ = io.WriteString(input, step.name+"\n")
		program.WaitOutput("ready for " + step.name)
		old := l.daemon.E2B()
		step.do()
		_, _ = io.WriteString(input, "go on\n")
		program.WaitOutput("survived " + step.name)
		l.Eventually("the old process to be gone", func() bool {
			stat := lab.Stat(old[0]) // once its daemon has ended, it is another's to reap
			return stat == nil || stat[3] == "Z" && step.name != "an upgrade"
		})
	}

	old := l.daemon.E2B()[0]
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", old))
	root, _ := os.ReadDir(fmt.Sprintf("/proc/%d/root", old))
	if text := string(status); strings.Contains(text, "Uid:\t0") || !strings.Contains(text, "Seccomp:\t2") || len(root) != 1 {
		t.Errorf("the process has the root %v, and %s", root, text)
	}
	_ = syscall.Kill(old, syscall.SIGKILL)
	l.Eventually("another process", func() bool { now := l.daemon.E2B(); return len(now) == 1 && now[0] != old })
	l.Weir("token", "rm", "app").OK()
	_, _ = io.WriteString(input, "revoked\n")
	program.Wait().Has("all done").OK()
}
