//go:build interop

package interop

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// siemDir is where tools/interop/siem.sh installs.
const siemDir = "/var/cache/weir-dev/siem"

// startRsyslog writes each message that comes to a port to the file of that port's name.
func startRsyslog(l *lab.Lab, ip string) *lab.Process {
	program := lab.Need(l.T, siemDir+"/rsyslog/usr/sbin/rsyslogd")
	modules, _ := filepath.Glob(siemDir + "/rsyslog/usr/lib/*/rsyslog")
	cert, key := l.CA.IssueFiles(ip)
	conf := l.Write("rsyslog.conf", fmt.Sprintf(`global(maxMessageSize="256k" defaultNetstreamDriverCAFile=%q
			defaultNetstreamDriverCertFile=%q defaultNetstreamDriverKeyFile=%q)
		module(load="imtcp")
		module(load="imudp")
		input(type="imtcp" port="514" name="tcp")
		input(type="imtcp" port="515" name="lines")
		input(type="imtcp" port="6514" name="tls" streamDriver.name="ossl" streamDriver.mode="1" streamDriver.authMode="anon")
		input(type="imudp" port="514" name="udp" rcvBufSize="4m")
		template(name="message" type="string" string="%%msg%%\n")
		template(name="file" type="string" string="%s/got.%%inputname%%")
		if $app-name == "weir" then action(type="omfile" dynaFile="file" template="message")
	`, l.CA.File, cert, key, l.Dir))
	p := l.Start(l.Internet.Command(program, "-n", "-iNONE", "-M", modules[0], "-f", conf))
	p.WaitPort(l.Internet, ip+":514")
	return p
}

func linesOf(l *lab.Lab, name string) []string {
	text, _ := os.ReadFile(l.Path(name))
	return slices.Collect(strings.Lines(string(text)))
}

func TestEveryKindOfEventArrivesWhole(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	ip := l.Address("siem.example.com").String()
	startRsyslog(l, ip)
	l.Origin("api.example.com", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprint(w, `{"type":"message","content":[{"type":"tool_use","id":"t","name":"Bash","input":{}}],"usage":{"input_tokens":9,"output_tokens":2}}`)
	}))
	sinks, settings := map[string]string{"tcp": "ocsf", "tls": "ecs", "udp": "cef", "lines": "json"}, ""
	for input, format := range sinks {
		address := fmt.Sprintf("address = \"%s://%s\"", input, ip)
		if input == "lines" {
			address = fmt.Sprintf("address = \"tcp://%s:515\"\nframing = \"newline\"", ip)
		}
		settings += fmt.Sprintf("sink \"syslog\" %q {\nformat = %q\n%s\n}\n", input, format, address)
	}
	l.Settings(settings)
	l.Rules(`policy "p" {
	  allow "api" {
	    hosts       = ["api.example.com"]
	    description = "The one API"
	    owner       = "net"
	  }
	  budget "calls" { limit = 100 }
	}`)
	s := l.Serve().Create()
	s.Exec(`curl -s "https://api.example.com/$1"; curl -s -d "sk_live_$2" https://api.example.com/; ssh -T git@forge.test
		printf '\0\0\0\20\0\3\0\0user\0a\0\0' | curl -s telnet://db.test:5432; echo ping | curl -s telnet://mail.test:25; dig +tries=1 -p 123 @192.0.2.1 a; true`,
		`a|b=c\d"é`, strings.Repeat("4eC39HqLyjWDarjt", 2), "\x1b[2J\n<14>1 forged")
	s.Exec(`curl -s -H 'Content-Type: application/json' -d '{"model":"m","messages":[]}' https://api.example.com/v1/messages`).OK()
	l.WaitFlow(api.Event{Model: "m", InputTokens: 9, ToolCalls: []string{"Bash"}})
	for _, kind := range api.Kinds {
		l.WaitFlow(api.Event{Kind: kind})
	}
	l.Weir("rm", s.ID).OK()
	l.Weir("flows", "verify", "--key", l.Weir("flows", "key").OK()).Has("has signed").OK()

	for input, format := range sinks {
		want := slices.Collect(strings.Lines(l.Weir("flows", "--format", format).OK() + "\n"))
		l.Eventually(format+" over "+input, func() bool { return len(linesOf(l, "got."+input)) >= len(want) })
		for i, got := range linesOf(l, "got."+input) {
			if i >= len(want) || got != want[i] {
				t.Fatalf("record %d over %s arrived as\n%s", i+1, input, got)
			}
		}
	}

	listing := l.Internet.Command(lab.Need(t, "node"), "-p", `JSON.stringify(require("`+siemDir+`/node/node_modules/@elastic/ecs").EcsFlat)`)
	var fields ecsFields
	if err := json.Unmarshal([]byte(l.Do(listing).OK()), &fields); err != nil {
		t.Fatal(err)
	}
	for _, record := range linesOf(l, "got.tls") {
		var doc any
		_ = json.Unmarshal([]byte(record), &doc)
		if problems := fields.check("", doc); problems != nil {
			t.Errorf("%q in %s", problems, record)
		}
	}
	if len(fields.check("", map[string]any{"event": map[string]any{"kind": "odd", "sequence": "1", "mood": "good"}})) != 3 {
		t.Error("the check passes a wrong record")
	}
}

type ecsFields map[string]struct {
	Type    string
	Allowed []struct{ Name string } `json:"allowed_values"`
}

// check lets through Weir's own object, as ECS provides for.
func (fields ecsFields) check(path string, value any) (problems []string) {
	field, known := fields[path]
	switch v := value.(type) {
	case map[string]any:
		for name, inner := range v {
			if path != "weir" && field.Type != "object" {
				problems = append(problems, fields.check(strings.TrimPrefix(path+"."+name, "."), inner)...)
			}
		}
		return problems
	case []any:
		for _, item := range v {
			problems = append(problems, fields.check(path, item)...)
		}
		return problems
	}
	_, number := value.(float64)
	listed := slices.ContainsFunc(field.Allowed, func(a struct{ Name string }) bool { return a.Name == value })
	if !known || number != slices.Contains([]string{"long", "integer", "float"}, field.Type) || field.Allowed != nil && !listed {
		return []string{fmt.Sprint(path, "=", value)}
	}
	return nil
}

func TestNoEventIsLostThroughAKilledCollectorAndARestart(t *testing.T) {
	t.Parallel()
	const events = 100_000
	l := lab.New(t)
	ip := l.Address("siem.example.com").String()
	collector := startRsyslog(l, ip)
	l.Origin("api.example.com", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	l.Settings(fmt.Sprintf("sink \"syslog\" \"siem\" { address = \"tcp://%s\" }", ip))
	l.Rules(`policy "p" {
	  allow "api" { hosts = ["api.example.com"] }
	}`)
	d := l.Serve()
	s := d.Create()
	send := func(n int, midway func()) {
		var senders sync.WaitGroup
		for sender := range 8 {
			web := s.Client()
			senders.Go(func() {
				for i := range n / 8 {
					if resp, err := web.Get("http://api.example.com/"); err == nil {
						_ = resp.Body.Close()
					}
					if sender == 0 && i == n/16 {
						midway()
					}
				}
			})
		}
		senders.Wait()
	}
	send(events*2/5, func() { collector.Signal(syscall.SIGKILL) })
	d.Kill()
	d.Start()
	send(events/5, func() {})
	startRsyslog(l, ip)
	send(events/2, func() {})
	l.Weir("label", "add", s.ID, "done").OK()

	last := weirSeq(l.Weir("flows", "--format", "json", "--last", "1").OK())
	l.Eventually("the last event", func() bool {
		return l.Do(l.Internet.Command("grep", "-q", fmt.Sprintf(`"seq":%d,`, last), "got.tcp")).Code == 0
	})
	next, lines := uint64(1), linesOf(l, "got.tcp")
	for _, line := range lines {
		if seq := weirSeq(line); seq > next {
			t.Fatalf("seq %d came before %d", seq, next)
		} else if seq == next {
			next++
		}
	}
	if next <= last || last < events {
		t.Errorf("%d events of %d arrived", next-1, last)
	}
	t.Logf("%d events arrived, in %d records", next-1, len(lines))
}

// weirSeq is 0 for a line that a killed collector left unfinished.
func weirSeq(record string) uint64 {
	var ev struct{ Seq uint64 }
	_ = json.Unmarshal([]byte(record[max(0, strings.LastIndex(record, `{"schema"`)):]), &ev)
	return ev.Seq
}

func TestSigmaRulesParse(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	rules, _ := filepath.Abs("../../rules/sigma")
	l.Do(l.Internet.Command(lab.Need(t, siemDir+"/venv/bin/python"), "-c", `import sys
from sigma.collection import SigmaCollection
rules = SigmaCollection.load_ruleset([sys.argv[1]]).rules
print(len([condition.parsed for rule in rules for condition in rule.detection.parsed_condition]), "conditions")`, rules)).Has("7 conditions").OK()
}
