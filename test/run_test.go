package test

import (
	"bytes"
	"crypto/rand"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const closedPolicy = `policy "closed" {}`

func closedLab(t *testing.T) *lab.Lab {
	t.Parallel()
	l := lab.New(t)
	l.Rules(closedPolicy)
	return l
}

// startIdler starts `weir run` of a command that waits, and returns once that runs.
func startIdler(l *lab.Lab, prelude string) *lab.Process {
	p := l.Start(l.RunCommand("--", "sh", "-c", prelude+"echo idling; sleep 600 & wait"))
	p.WaitOutput("idling")
	return p
}

func TestRunPassesStreamsAndStatus(t *testing.T) {
	l := closedLab(t)
	input := make([]byte, 3<<20) // several windows of frames
	_, _ = rand.Read(input)
	cmd := l.RunCommand("--env", "A=b c", "--", "sh", "-c", `cat; printf '%s|%s' "$A" "$1" >&2; exit 42`, "sh", "not\xffutf8")
	var out bytes.Buffer
	cmd.Stdin, cmd.Stdout = bytes.NewReader(input), &out
	r := l.Do(cmd)
	if r.Code != 42 || r.Stderr != "b c|not\xffutf8" || !bytes.Equal(out.Bytes(), input) {
		t.Errorf("status %d, stderr %q, %d of %d bytes back", r.Code, r.Stderr, out.Len(), len(input))
	}
	if r := l.Do(l.RunCommand("--", "no-such-program")); r.Code != 127 {
		t.Error(r)
	}
	nothingLeft(l)
}

func TestRunLeavesNothingHoweverItEnds(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*lab.Lab){
		"Ctrl-C": func(l *lab.Lab) {
			p := startIdler(l, `trap 'exit 7' INT; `)
			if found := traces(l); len(found) < 3 {
				l.T.Errorf("the search for traces misses a running sandbox: %v", found)
			}
			p.Signal(syscall.SIGINT)
			if r := p.Wait(); r.Code != 7 {
				l.T.Error(r)
			}
		},
		"Ctrl-C that the command ignores": func(l *lab.Lab) {
			p := startIdler(l, `trap '' INT; `)
			l.Eventually("insisting ended the command", func() bool { p.Signal(syscall.SIGINT); return p.Exited() })
		},
		"SIGTERM while it starts": func(l *lab.Lab) {
			p := l.Start(l.RunCommand("--", "sleep", "600"))
			p.Until("it had a folder", func() bool { return len(traces(l)) > 0 })
			p.Signal(syscall.SIGTERM)
			if r := p.Wait(); r.Code != 143 {
				l.T.Error(r)
			}
		},
		"a failed start": func(l *lab.Lab) {
			if r := l.Run("true", "--user", "no-such-user").Fails("no-such-user"); r.Code != 125 {
				l.T.Error(r)
			}
		},
		"a closed pipe": func(l *lab.Lab) {
			reader, writer, _ := os.Pipe()
			cmd := l.RunCommand("--", "yes")
			cmd.Stdout = writer
			p := l.Start(cmd)
			writer.Close()
			_, _ = io.CopyN(io.Discard, reader, 100)
			reader.Close()
			if r := p.Wait(); r.Code != 141 || r.Stderr != "" {
				l.T.Error(r)
			}
		},
		"SIGKILL and the next start": func(l *lab.Lab) {
			p := startIdler(l, "")
			p.Signal(syscall.SIGKILL)
			p.Wait()
			l.Run("true").OK()
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := closedLab(t)
			before := hostLinks(l)
			end(l)
			nothingLeft(l)
			if after := hostLinks(l); !slices.Equal(before, after) {
				t.Errorf("the host's links were %v and are %v", before, after)
			}
		})
	}
}

func TestSeveralWeirsShareAHost(t *testing.T) {
	l := closedLab(t)
	l.Origin("api.example.com", nil)
	l.Rules(`policy "p" {
	  allow "api" { hosts = ["api.example.com"] }
	}`)
	box := l.Serve().Create()
	const fetch = "curl -fsS https://api.example.com/"
	var runs []*lab.Process
	var inputs []io.Closer
	for _, name := range []string{"a", "b"} {
		reader, writer, _ := os.Pipe()
		cmd := l.RunCommand("--log", l.Path(name+".jsonl"), "--", "sh", "-c", "echo started; cat; "+fetch)
		cmd.Stdin = reader
		p := l.Start(cmd)
		reader.Close()
		p.WaitOutput("started")
		runs, inputs = append(runs, p), append(inputs, writer)
	}
	for i, p := range runs {
		inputs[i].Close()
		p.Wait().Has("ok").OK()
		box.Exec(fetch).OK()
	}
}

func TestRunThroughTheDaemon(t *testing.T) {
	l := closedLab(t)
	d := l.Serve()
	run := func(script string) *lab.Process {
		args := []string{"run", "--driver", lab.Driver, "--image", lab.Image, "--", "sh", "-c", script}
		return l.Start(l.Command(args...))
	}
	if r := run("exit 9").Wait(); r.Code != 9 || len(listed(l)) != 0 {
		t.Errorf("%v; sandboxes: %v", r, listed(l))
	}

	p := run("echo idling; sleep 600")
	p.WaitOutput("idling")
	p.Signal(syscall.SIGKILL)
	l.WaitFlow(api.Event{Action: "remove", Detail: "its client left"})

	l.Setenv("WEIR_RECONNECT", "0")
	p = run("echo idling; sleep 600")
	p.WaitOutput("idling")
	d.Kill()
	if r := p.Wait().Fails("lost the daemon"); r.Code != 125 {
		t.Error(r)
	}
	d.Start()
	d.Stop()
	nothingLeft(l)
}

func TestBadInputStopsARunBeforeAnythingStarts(t *testing.T) {
	l := closedLab(t)
	expect := func(r lab.Result, texts ...string) {
		t.Helper()
		if r.Fails(texts...); r.Code != 125 || r.Stdout != "" || strings.Count(r.Stderr, "weir: error:") != 1 {
			t.Error(r)
		}
		if events := l.Flows(api.Event{}); len(events) > 0 {
			t.Errorf("something started: %+v", events)
		}
		nothingLeft(l)
	}
	expect(l.Run("true", "--policy", "closd"), `did you mean "closed"`)
	expect(l.Run("true", "--driver", "namespaces"), `did you mean "namespace"`)
	expect(l.Run("true", "--mount", "missing:/m"), "missing", "no such file")
	expect(l.Run("true", "--memory", "1K"), "at least")
	expect(l.Run("true", "--image", "no-such-image"), "no-such-image")
	expect(l.Run("true", "--rules", "missing.hcl"), "missing.hcl", "\nweir: hint: ")

	l.Settings("firecracker {\n  program = \"missing\"\n}")
	expect(l.Run("true", "--driver", "firecracker"), "\nweir: hint: ")
	l.Settings("")

	l.Rules("policy \"p\" {\n  alow \"x\" {}\n}")
	expect(l.Run("true"), "rules.hcl:2", `did you mean "allow"`)
	l.Rules(`credential "token" "pay" {
	  env    = "KEY"
	  hosts  = ["api.example.com"]
	  secret = env("NEVER_SET")
	}
	policy "p" { credentials = ["pay"] }`)
	expect(l.Run("true"), `"pay"`, "NEVER_SET", "\nweir: hint: ")
}
