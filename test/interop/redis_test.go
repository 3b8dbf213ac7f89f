//go:build interop

package interop

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const (
	// systemsDir is where tools/interop/systems.sh installs.
	systemsDir     = "/var/cache/weir-dev/systems"
	systemPassword = "c0rrect-horse-8attery-real"
)

// systemsLab has the rules of one section of the manual, and more.
func systemsLab(t *testing.T, section, more string) *lab.Lab {
	t.Parallel()
	page, err := os.ReadFile("../../docs/systems.md")
	if err != nil {
		t.Fatal(err)
	}
	_, rules, _ := strings.Cut(string(page), "## "+section+"\n\n```hcl\n")
	rules, _, _ = strings.Cut(rules, "```")
	rules, _, _ = strings.Cut(rules, "test \"")
	l := lab.New(t)
	l.Setenv("SHOP_PASSWORD", systemPassword)
	l.Setenv("CACHE_PASSWORD", systemPassword)
	l.Rules(rules + more + "\nupstream \"corp\" {\n hosts = [\"**.corp.example\"]\n networks = [\"10.20.0.0/16\"]\n}")
	t.Cleanup(func() { l.NoLeak(systemPassword) })
	return l
}

func systemsSandbox(d *lab.Daemon, policy string) *lab.Sandbox {
	return d.Create("--policy", policy, "--mount", systemsDir+":"+systemsDir, "--env", "PATH="+systemsDir+"/bin:"+systemsDir+"/usr/bin:/usr/bin:/bin")
}

// answerHold waits for a held request, checks what its approver is shown, and approves it.
func answerHold(l *lab.Lab, shown ...string) {
	l.T.Helper()
	id := l.WaitFlow(api.Event{Verdict: api.VerdictHold}).ID
	l.Weir("approval", "show", id).Has(shown...).OK()
	l.Weir("approval", "approve", id).OK()
}

func TestRedis(t *testing.T) {
	const host = "redis.corp.example"
	policy := func(name, allow, more string) string {
		return fmt.Sprintf("policy %q {\n credentials = [\"cache\"]\n allow \"all\" {\n protocol = \"redis\"\n hosts = [%q]\n %s\n }\n %s\n}\n", name, host, allow, more)
	}
	l := systemsLab(t, "Redis and Valkey", policy("reader", "read_only = true", "")+policy("writer", `commands = ["EVAL", "CONFIG"]`,
		`ask "deletions" { when = redis.command == "DEL" }
		budget "counting" {
		  when  = redis.command == "INCR"
		  limit = 2
		}`))
	ip := l.Address(host, lab.Private).String()
	cert, key := l.CA.IssueFiles(host)
	l.Start(l.Internet.Command(lab.Need(t, systemsDir+"/bin/redis-server"), "--bind", ip, "--port", "0", "--tls-port", "6379", "--tls-cert-file", cert, "--tls-key-file", key,
		"--tls-auth-clients", "no", "--requirepass", systemPassword, "--save", "")).WaitPort(l.Internet, ip+":6379")
	d, ctx := l.Serve(), t.Context()
	writer, reader, worker := systemsSandbox(d, "writer"), systemsSandbox(d, "reader"), systemsSandbox(d, "worker")
	const cli = "redis-cli -h " + host + " "

	writer.Exec(cli + "SET greeting hello-value; " + cli + "--tls -3 GET greeting").Has("OK\nhello-value").OK()
	writer.Exec(`for i in $(seq 2000); do echo "SET jobs:$i 'a b'"; done | ` + cli + "--pipe").Has("errors: 0, replies: 2000").OK()
	writer.Exec(cli+`EVAL 'return 40+2' 0; `+cli+"FLUSHALL").Has("42", "NOPERM", "name it in commands")
	writer.Exec(cli+"-r 3 INCR n").Has("1\n2\nNOPERM", "budget")
	writer.Exec(cli+`SET leak "$1"`, "sk_live_"+strings.Repeat("4eC39HqLyjWDarjt", 2)).Has("NOPERM", "secret")
	writer.Exec(cli+"-a another-password PING").Has("WRONGPASS", "foreign_credential")
	if r := writer.Exec(cli + "CONFIG GET requirepass").Has("PLACEHOLDER"); strings.Contains(r.Stdout, systemPassword) {
		t.Error("the guest has read the real password")
	}
	reader.Exec(cli+"GET greeting; "+cli+"SET greeting bye").Has("hello-value", "NOPERM Weir: the rule allows only reads")
	worker.Exec(cli+"MGET jobs:1 jobs:2; "+cli+"MGET jobs:1 greeting; "+cli+"CONFIG GET maxmemory").Has("a b\na b\nNOPERM", "maxmemory")
	held := l.Start(writer.Command("sh", "-c", cli+"DEL jobs:7"))
	answerHold(l, "DEL", "jobs:7")
	held.Wait().Has("1").OK()
	if ev := l.WaitFlow(api.Event{Protocol: "redis", Method: "SET", Verdict: api.VerdictAllow}); !strings.HasPrefix(ev.Statement, "SET jobs:") || strings.Contains(ev.Statement, "a b") {
		t.Errorf("the log has %q", ev.Statement)
	}
	l.Weir("rules", "learn", l.LogPath()).Has(`protocol = "redis"`, `"EVAL"`).OK()
	l.Weir("rules", "explain", l.Path("rules.hcl"), "redis://"+host, "--policy", "reader", "--command", "SET a b").Has("only reads")

	connect := func(s *lab.Sandbox) *redis.Client {
		c := redis.NewClient(&redis.Options{Addr: host + ":6379", Password: s.Env("REDISCLI_AUTH"), MaxRetries: -1, ReadTimeout: lab.Patience,
			Dialer: func(ctx context.Context, network, address string) (net.Conn, error) {
				conn, err := s.Dial(ctx, network, address)
				return tls.Client(conn, &tls.Config{ServerName: host, RootCAs: s.Roots()}), err
			}})
		t.Cleanup(func() { _ = c.Close() })
		return c
	}
	w, r, big := connect(writer), connect(reader), strings.Repeat("lorem ipsum ", 500_000)
	if err := w.Set(ctx, "big", big, 0).Err(); err != nil || r.Get(ctx, "big").Val() != big {
		t.Errorf("a large value came back changed: %v", err)
	}
	mixed, _ := r.Pipelined(ctx, func(p redis.Pipeliner) error {
		p.Get(ctx, "greeting")
		p.Del(ctx, "greeting")
		return p.StrLen(ctx, "greeting").Err()
	})
	if got := fmt.Sprint(mixed); mixed[0].Err() != nil || !strings.Contains(got, "NOPERM") || mixed[2].(*redis.IntCmd).Val() != 11 {
		t.Errorf("the pipeline gave %s", got)
	}
	for command, want := range map[string]string{"FLUSHALL": "hello-value", "DBSIZE": "changed"} {
		_ = w.Set(ctx, "greeting", "hello-value", 0)
		_, _ = w.TxPipelined(ctx, func(p redis.Pipeliner) error {
			p.Set(ctx, "greeting", "changed", 0)
			return p.Do(ctx, command).Err()
		})
		if got := r.Get(ctx, "greeting").Val(); got != want {
			t.Errorf("after a transaction with %s, the value is %q", command, got)
		}
	}

	subscriber := l.Start(reader.Command("sh", "-c", cli+"SUBSCRIBE news"))
	l.Eventually("a subscriber", func() bool { return w.Publish(ctx, "news", "first-item").Val() == 1 })
	subscriber.WaitOutput("first-item")
	l.Weir("credential", "revoke", reader.ID, "cache").OK()
	subscriber.Wait().Has("revoked")
	l.Eventually("the subscription to end", func() bool { return w.Publish(ctx, "news", "second").Val() == 0 })
}
