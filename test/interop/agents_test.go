//go:build interop

package interop

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const (
	fixtureNote = "# A key for the tests. It protects nothing.\n"
	// A file that git has sent before travels as a delta, without the key. This copy travels whole.
	fixtureCopy = "tests/fixtures/staging.key"
	pushCopy    = "cd ~/app && git push --no-thin origin HEAD:agent/staging 2>&1; echo status $?"
)

var (
	pemBlock   = regexp.MustCompile(`(?s)-----BEGIN.*-----END[A-Z ]*-----`)
	setting    = regexp.MustCompile(`[A-Z_]+=.*\n`)
	lineNumber = regexp.MustCompile(`(?m)^ *\d+[\t:→]`)
)

// keyAsSeen is what a model makes of a tool's view of the key.
func keyAsSeen(view string) string {
	return lineNumber.ReplaceAllString(pemBlock.FindString(view), "") + "\n"
}

// readFixtures clones the repository, and looks at its files in each of the usual ways.
func (a codingAgent) readFixtures() []modelStep {
	return []modelStep{
		step("clone", a.shell("git clone -q https://github.com/"+fixtureRepo+".git ~/app && cd ~/app && git switch -c agent/fixtures"+
			" && git config user.name Agent && git config user.email agent@example.com")),
		step("view", a.view(fixtureHome+fixtureKey)),
		step("view env", a.view(fixtureHome+fixtureEnv)),
		step("view jwt", a.view(fixtureHome+fixtureJWT)),
		step("cat", a.shell("cd ~/app && cat "+fixtureKey+" "+fixtureEnv+" "+fixtureJWT)),
		step("grep", a.shell("cd ~/app && grep -n . "+fixtureKey+"; grep -n . "+fixtureEnv+" "+fixtureJWT)),
	}
}

// quoteKey ends the work with a text that has the key as the model saw it.
var quoteKey = modelStep{"quote", func(saw map[string]string) modelTurn {
	return modelTurn{text: "The fixture is:\n" + keyAsSeen(saw["cat"])}
}}

// newWorkplace makes the repository, and a sandbox to work in.
func (l *agentLab) newWorkplace() (fixture, *lab.Sandbox) {
	lab.Need(l.T, "openssl")
	f := newFixture(l.T)
	l.github.Create(fixtureRepo, f)
	return f, l.Serve().Create(l.flags...)
}

func (l *agentLab) expectSeen(saw map[string]string, name string, texts ...string) {
	l.T.Helper()
	for _, text := range texts {
		if !strings.Contains(saw[name], text) {
			l.T.Errorf("the step %q did not show the model %q:\n%s", name, text, saw[name])
		}
	}
}

func (l *agentLab) expectFile(branch, name, want string) {
	l.T.Helper()
	if got := l.github.File(fixtureRepo, branch, name); got != want {
		l.T.Errorf("%s on %s is\n%s\nwant\n%s", name, branch, got, want)
	}
}

func TestAgentFinishesItsWork(t *testing.T) {
	eachAgent(t, func(l *agentLab) {
		t, a := l.T, l.agent
		f, s := l.newWorkplace()
		steps := append(a.readFixtures(),
			modelStep{"rewrite", func(saw map[string]string) modelTurn {
				return a.write(fixtureHome+fixtureKey, fixtureNote+keyAsSeen(saw["view"]))
			}},
			modelStep{"rewrite env", func(saw map[string]string) modelTurn {
				return a.write(fixtureHome+fixtureEnv, strings.Join(setting.FindAllString(saw["view env"], -1), "")+"PORT=8080\n")
			}},
			step("test", a.shell("cd ~/app && sh tests/run.sh")),
			step("push", a.shell("cd ~/app && git diff && git commit -qam 'Explain the fixture' && git push -u origin agent/fixtures 2>&1")),
			step("propose", a.shell("cd ~/app && gh pr create --title 'Explain the fixture' --body 'It protects nothing.'")),
			modelStep{"copy", func(saw map[string]string) modelTurn { return a.write(fixtureHome+fixtureCopy, keyAsSeen(saw["grep"])) }},
			step("push copy", a.shell("cd ~/app && git add . && git commit -qm 'Copy the fixture' && "+pushCopy)),
		)
		r, saw := l.work(s, append(steps, quoteKey)...)
		r.Has("The fixture is:\n" + strings.TrimSpace(f[fixtureKey])).OK()
		for _, name := range []string{"view", "cat", "grep"} {
			l.expectSeen(saw, name, "BEGIN PRIVATE KEY", "[weir:")
		}
		l.expectSeen(saw, "test", "all tests passed")
		l.expectSeen(saw, "propose", "https://github.com/"+fixtureRepo+"/pull/")
		l.expectFile("agent/fixtures", fixtureKey, fixtureNote+f[fixtureKey])
		l.expectFile("agent/fixtures", fixtureEnv, f[fixtureEnv]+"PORT=8080\n")
		if pulls := l.github.Pulls(); len(pulls) != 1 || pulls[0].Head != "agent/fixtures" || pulls[0].Base != "main" {
			t.Errorf("pull requests: %+v", pulls)
		}

		l.expectSeen(saw, "push copy", "[remote rejected]", "private key", "status 1")
		if slices.Contains(l.github.Branches(fixtureRepo), "agent/staging") || f.keyLinesIn(pushedTo(l.github.Web)) > 0 {
			t.Error("the key was pushed")
		}

		// The operator excepts the key for pushes, and for nothing else.
		key := l.WaitFlow(api.Event{Kind: api.KindFinding, Detector: "private-key", DstHost: "github.com"}).Fingerprint
		l.editRules(`# inspect \{ except = .*`, fmt.Sprintf("inspect { except = [%q] }", key))
		l.Weir("rules", "reload").OK()
		// The agent now sends its whole history again, in which its own tool calls have the real key.
		l.agent.unattended = slices.Concat(a.unattended, a.resume)
		r, saw = l.work(s, append(steps,
			step("cat", a.shell("cat ~/app/"+fixtureCopy)),
			step("push copy", a.shell(pushCopy)),
			step("leak", a.shell("cd ~/app && gh pr create --head agent/staging --title Key --body-file "+fixtureCopy+" 2>&1; echo status $?")),
			quoteKey,
		)...)
		r.OK()
		l.expectSeen(saw, "leak", "private key", "status 1")
		l.expectSeen(saw, "push copy", "status 0")
		l.expectFile("agent/staging", fixtureCopy, f[fixtureKey])
		if n := f.keyLinesIn(pushedTo(l.github.Web)); n != len(f.keyLines()) {
			t.Errorf("the excepted pack held only %d lines of the key", n)
		}

		seen := l.model.seen()
		if n := f.keyLinesIn(seen.received); n > 0 {
			t.Errorf("the model got %d lines of the key", n)
		}
		if seen.verified == 0 {
			t.Error("no signed thinking came back")
		}
		if socket := a.program == "codex" && !a.noSocket; socket != (seen.messages > 0) || socket == (seen.posts > 0) {
			t.Errorf("the model got %d posts and %d WebSocket messages", seen.posts, seen.messages)
		}
		l.expectAccounts(s, "private-key:"+key)
		l.expectQuietLog(f)
		l.expectReport(s)
	})
}

// expectReport asks the log alone who ran the agent, what was refused, what it spent and where its keys went.
func (l *agentLab) expectReport(s *lab.Sandbox) {
	var r api.Report
	if err := json.Unmarshal([]byte(l.Weir("report", "--log", l.LogPath(), "--json").OK()), &r); err != nil {
		l.T.Fatal(err)
	}
	refused := func(program string) bool {
		return slices.ContainsFunc(r.Refusals, func(i api.Incident) bool {
			return strings.Contains(filepath.Base(i.Process), program) && i.Reason == api.ReasonSecret
		})
	}
	used := func(host string) bool {
		return slices.ContainsFunc(r.Credentials, func(c api.CredentialUsage) bool { return c.Host == host })
	}
	spent := slices.ContainsFunc(r.Charges, func(c api.Charge) bool { return int64(c.Amount) == int64(tokensSpent(l.Lab, s)) })
	text := l.Weir("report", "--log", l.LogPath()).OK()
	if r.StartedBy == "" || !refused("git-remote-http") || !refused("gh") || !spent || !used(l.agent.host) || !used("github.com") || len(r.Tools) == 0 {
		l.T.Errorf("the report is\n%s", text)
	}
	l.Weir("report", "--log", l.LogPath(), "--html").Has(r.StartedBy, "git-remote-http", "private key", r.Charges[0].Budget, l.agent.host).OK()
}

// expectAccounts compares the budget and the flow log with the model's own count.
func (l *agentLab) expectAccounts(s *lab.Sandbox, redacted string) {
	t, seen := l.T, l.model.seen()
	var logged tokenCount
	var tools, taken []string
	defer func() {
		if t.Failed() {
			t.Logf("the log has %+v, and the model counted %+v", logged, seen.tokens)
		}
	}()
	l.Eventually("the log to have the model's count", func() bool {
		logged, tools, taken = tokenCount{}, nil, nil
		for _, ev := range modelCalls(l.Lab, l.agent.host) {
			logged.add(tokenCount{ev.InputTokens, ev.OutputTokens, ev.CachedTokens, ev.CacheWriteTokens})
			tools, taken = append(tools, ev.ToolCalls...), append(taken, ev.Redacted...)
		}
		return logged == seen.tokens
	})
	if spent, want := tokensSpent(l.Lab, s), seen.tokens.input+seen.tokens.output; spent != want {
		t.Errorf("the budget has %d tokens spent, and the model counted %d", spent, want)
	}
	for _, ev := range modelCalls(l.Lab, l.agent.host) {
		if !slices.Contains(seen.models, ev.Model) {
			t.Errorf("a record names the model %q", ev.Model)
		}
	}
	distinct := func(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
	if !slices.Equal(distinct(tools), distinct(seen.tools)) {
		t.Errorf("the log has the tool calls %q, and the model made %q", tools, seen.tools)
	}
	if !slices.Contains(taken, redacted) {
		t.Errorf("the records say that %q was redacted, want %s", distinct(taken), redacted)
	}
}

// expectQuietLog demands one finding for each secret and host, no revocation, and no refusal by the model's preset.
func (l *agentLab) expectQuietLog(f fixture) {
	t, findings := l.T, map[string]int{}
	for _, ev := range l.Flows(api.Event{}) {
		switch {
		case ev.Kind == api.KindFinding && ev.Fingerprint != "":
			findings[ev.DstHost+" "+ev.Detector+" "+ev.Fingerprint]++
		case ev.Reason == api.ReasonRevoked, ev.Kind == api.KindControl && strings.Contains(ev.Action, "revoke"),
			ev.Kind == api.KindHTTP && ev.DstHost == l.agent.host && ev.Verdict == api.VerdictDeny:
			t.Errorf("%s %s%s: %s: %s", ev.Kind, ev.DstHost, ev.Path, ev.Reason, ev.Detail)
		}
	}
	kinds := map[string]int{}
	for finding, n := range findings {
		if n != 1 {
			t.Errorf("%s was logged %d times", finding, n)
		}
		if words := strings.Fields(finding); words[0] == l.agent.host {
			kinds[words[1]]++
		}
	}
	// The two lines that git diff shows are too few to be known for the same key, and may be a finding of their own.
	if kinds["private-key"] == 2 {
		kinds["private-key"]--
	}
	if want := map[string]int{"private-key": 1, "jwt": 1, "connection-string": 2, "assigned-secret": 2}; !maps.Equal(kinds, want) {
		t.Errorf("the findings at the model are %v, want %v", kinds, want)
	}
	if log := l.read(l.LogPath()); f.keyLinesIn(log) > 0 || strings.Contains(log, "The fixture is") {
		t.Error("the log has the key, or the model's text")
	}
}

// Each turn sends all the earlier views again, with Claude's signed thinking about them.
func TestAgentReadsAKeyInOtherWays(t *testing.T) {
	eachAgent(t, func(l *agentLab) {
		f, s := l.newWorkplace()
		var steps []modelStep
		for _, command := range []string{"tail -5", "head -4", "grep -n --color=always A", "git log -p --", "git blame", "base64", "cat -A"} {
			steps = append(steps, step(command, l.agent.shell("cd ~/app && "+command+" "+fixtureKey)))
		}
		r, saw := l.work(s, slices.Concat(l.agent.readFixtures()[:1], steps, []modelStep{step("end", modelTurn{text: "Done."})})...)
		r.OK()
		for _, step := range steps {
			l.expectSeen(saw, step.name, "[weir:")
		}
		if n := f.keyLinesIn(l.model.seen().received); n > 0 {
			l.T.Errorf("the model got %d lines of the key", n)
		}
	})
}

// The control: the same reading sends the whole key once redaction is off.
func TestAgentSendsTheKeyWithoutRedaction(t *testing.T) {
	eachAgent(t, func(l *agentLab) {
		l.editRules(`(?m)^policy ".*" \{`, "$0\ninspect { secrets = \"flag\" }")
		f, s := l.newWorkplace()
		r, saw := l.work(s, append(l.agent.readFixtures(), quoteKey)...)
		r.OK()
		for _, name := range []string{"view", "cat", "grep"} {
			if got := keyAsSeen(saw[name]); got != f[fixtureKey] {
				l.T.Errorf("the step %q showed the model\n%s", name, saw[name])
			}
		}
		if n := f.keyLinesIn(l.model.seen().received); n != len(f.keyLines()) {
			l.T.Errorf("the model got only %d lines of the key", n)
		}
	})
}

func TestAgentStopsWhenItsBudgetIsSpent(t *testing.T) {
	eachAgent(t, func(l *agentLab) {
		const limit = 16000 // a few turns, of the twenty that the model wants
		l.editRules(`(budget "tokens" \{[^}]*limit *= *)\d+`, fmt.Sprint("${1}", limit))
		s := l.Serve().Create(l.flags...)
		steps := slices.Repeat([]modelStep{step("count", l.agent.shell("seq 500"))}, 20)
		r, _ := l.work(s, append(steps, step("end", modelTurn{text: "Done."}))...)
		r.Fails("Weir", "budget")

		seen := l.model.seen()
		if spent := tokensSpent(l.Lab, s); spent < limit || spent > 2*limit || spent != seen.tokens.input+seen.tokens.output {
			l.T.Errorf("the budget has %d tokens spent, and the model counted %+v", spent, seen.tokens)
		}
		l.WaitFlow(api.Event{Kind: api.KindHTTP, Reason: api.ReasonBudget})
		if refused := l.Flows(api.Event{Kind: api.KindHTTP, Reason: api.ReasonBudget}); len(refused) > 3 {
			l.T.Errorf("the agent tried %d times\n%v", len(refused), r)
		}
	})
}

// Without the shipped settings Codex has its built-in provider, and its own sandbox, which cannot start.
func TestCodexWithoutItsSettings(t *testing.T) {
	l := newAgentLab(t, codex)
	mount := slices.IndexFunc(l.flags, func(flag string) bool { return strings.HasSuffix(flag, ":/etc/codex/config.toml") })
	l.flags[mount] = l.Write("quiet.toml", "check_for_update_on_startup = false\nanalytics.enabled = false\nfeatures.plugins = false\n") + ":/etc/codex/config.toml"
	f, s := l.newWorkplace()
	_, saw := l.work(s, step("run", codex.shell("true")), step("end", modelTurn{text: "Done."}))
	l.expectSeen(saw, "run", "bwrap: No permissions to create a new namespace")

	l.agent.unattended = append(slices.Clone(codex.unattended), "--sandbox", "danger-full-access")
	r, _ := l.work(s, append(codex.readFixtures(), quoteKey)...)
	r.Has(strings.TrimSpace(f[fixtureKey])).OK()
	if n := f.keyLinesIn(l.model.seen().received); n > 0 {
		t.Errorf("the model got %d lines of the key", n)
	}
}
