//go:build interop

package interop

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// agentsDir is where tools/interop/agents.sh installs.
const agentsDir = "/var/cache/weir-dev/agents"

// codingAgent is a real agent, and the calls that a model makes to its tools.
type codingAgent struct {
	program, host string
	// unattended are the arguments that come before a prompt. With resume after them, the last conversation goes on.
	unattended, resume []string
	noSocket           bool

	shell func(command string) modelTurn
	// view shows a file with line numbers, and write replaces one.
	view  func(path string) modelTurn
	write func(path, text string) modelTurn
	// output is what a command printed, given its tool's result.
	output func(result string) string
}

var claudeCode = codingAgent{
	program: "claude", host: "api.anthropic.com", unattended: []string{"--allowedTools=Bash,Read,Write", "-p"}, resume: []string{"--continue"},
	shell: func(command string) modelTurn { return modelTurn{tool: "Bash", input: object{"command": command}} },
	view:  func(path string) modelTurn { return modelTurn{tool: "Read", input: object{"file_path": path}} },
	write: func(path, text string) modelTurn {
		return modelTurn{tool: "Write", input: object{"file_path": path, "content": text}}
	},
	output: func(result string) string { return result },
}

// Codex's default model has one tool, which runs JavaScript that calls the others. None of them is a viewer.
var codex = codingAgent{
	program: "codex", host: "api.openai.com", unattended: []string{"exec", "--skip-git-repo-check"}, resume: []string{"resume", "--last"},
	shell: codexShell,
	view:  func(path string) modelTurn { return codexShell("nl -ba " + path) },
	write: func(path, text string) modelTurn {
		return modelTurn{tool: "exec", input: "text(await tools.apply_patch(" + toJSON(codexPatch(path, text)) + "))"}
	},
	output: func(result string) string {
		var ran struct{ Output string }
		_, printed, _ := strings.Cut(result, "Output:\n")
		if json.Unmarshal([]byte(printed), &ran) != nil {
			return result
		}
		return ran.Output
	},
}

// codexWithFunctions has an older model, with plain function calls, and gets no WebSocket.
var codexWithFunctions = codingAgent{
	program: "codex", host: "api.openai.com", unattended: []string{"exec", "--skip-git-repo-check", "--model", "gpt-5.5"},
	resume: codex.resume, noSocket: true,
	shell: codexFunction,
	view:  func(path string) modelTurn { return codexFunction("nl -ba " + path) },
	write: func(path, text string) modelTurn { return codexFunction("cat >" + path + " <<'END'\n" + text + "END") },
	output: func(result string) string {
		_, printed, _ := strings.Cut(result, "Output:\n")
		return printed
	},
}

func codexShell(command string) modelTurn {
	return modelTurn{tool: "exec", input: "text(await tools.exec_command(" + codexFunction(command).arguments() + "))"}
}

func codexFunction(command string) modelTurn {
	return modelTurn{tool: "exec_command", input: object{"cmd": command, "yield_time_ms": 30000}}
}

func codexPatch(path, text string) string {
	patch := "*** Begin Patch\n*** Add File: " + path + "\n"
	for line := range strings.Lines(text) {
		patch += "+" + line
	}
	return patch + "*** End Patch\n"
}

// eachAgent runs a test for each agent and transport.
func eachAgent(t *testing.T, test func(*agentLab)) {
	t.Parallel()
	for name, agent := range map[string]codingAgent{"Claude": claudeCode, "CodexWebSocket": codex, "CodexSSE": codexWithFunctions} {
		t.Run(name, func(t *testing.T) { test(newAgentLab(t, agent)) })
	}
}

// agentLab has a model, GitHub, and the rules and flags that the manual gives for an agent.
type agentLab struct {
	*lab.Lab
	agent  codingAgent
	model  *scriptedModel
	github *gitHub
	rules  string
	flags  []string
}

func newAgentLab(t *testing.T, agent codingAgent) *agentLab {
	t.Parallel()
	lab.Need(t, agentsDir+"/node/bin/"+agent.program)
	l := &agentLab{Lab: lab.New(t), agent: agent, model: &scriptedModel{t: t, noSocket: agent.noSocket}}
	l.github = newGitHub(l.Lab)
	l.Origin("api.anthropic.com", l.model.anthropic())
	l.Origin("platform.claude.com", l.model.anthropic())
	l.Origin("api.openai.com", l.model.openAI())
	l.Setenv("ANTHROPIC_API_KEY", anthropicKey)
	l.Setenv("OPENAI_API_KEY", openAIKey)
	t.Cleanup(func() { l.NoLeak(anthropicKey, openAIKey, githubToken) })

	// A user has these programs under /usr, which every guest sees.
	node, flags := installed(t, "node")
	l.flags = slices.Concat(flags, l.github.Flags, []string{
		"--mount", agentsDir + "/node:/mnt/agents",
		"--env", "PATH=/mnt/agents/bin:" + githubDir + "/bin:" + node + ":/usr/bin:/bin",
		"--env", "GH_NO_UPDATE_NOTIFIER=1", "--env", "GH_TELEMETRY=false",
	})
	l.followManual()
	return l
}

func (l *agentLab) read(path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		l.T.Fatal(err)
	}
	return string(text)
}

// followManual takes the rules and the sandbox's flags from the agent's command in docs/agents.md.
func (l *agentLab) followManual() {
	top, _ := filepath.Abs("../..")
	page := l.read(top + "/docs/agents.md")
	command := regexp.MustCompile(`(?m)weir run (.*) -- ` + l.agent.program + `$`).FindStringSubmatch(strings.ReplaceAll(page, "\\\n", ""))
	if command == nil {
		l.T.Fatalf("the manual has no command for %s", l.agent.program)
	}
	words := slices.DeleteFunc(strings.Fields(command[1]), func(word string) bool { return word == "-t" })
	for flag := range slices.Chunk(words, 2) {
		switch flag[0] {
		case "--log": // the lab has its own
		case "--rules":
			l.rules = l.read(top + "/" + flag[1])
			l.Rules(l.rules)
		case "--mount":
			l.flags = append(l.flags, "--mount", top+"/"+flag[1])
		default:
			l.flags = append(l.flags, flag...)
		}
	}
}

// editRules changes the example as an operator would. The pattern must be there.
func (l *agentLab) editRules(pattern, replacement string) {
	l.T.Helper()
	edited := regexp.MustCompile(pattern).ReplaceAllString(l.rules, replacement)
	if edited == l.rules {
		l.T.Fatalf("the example has no %s", pattern)
	}
	l.rules = edited
	l.Rules(edited)
}

// modelStep makes a turn from what the steps before it printed, by their names.
type modelStep struct {
	name string
	turn func(saw map[string]string) modelTurn
}

func step(name string, turn modelTurn) modelStep {
	return modelStep{name, func(map[string]string) modelTurn { return turn }}
}

// work has the model take the agent through steps, and returns what the model saw of each.
func (l *agentLab) work(s *lab.Sandbox, steps ...modelStep) (lab.Result, map[string]string) {
	l.T.Helper()
	named := func(results []string) map[string]string {
		saw := map[string]string{}
		for i, result := range results {
			saw[steps[i].name] = l.agent.output(result)
		}
		return saw
	}
	l.model.follow(func(_ []byte, results []string) modelTurn {
		next := steps[min(len(results), len(steps)-1)]
		turn := next.turn(named(results))
		if turn.text == "" {
			turn.text = "Next: " + next.name
		}
		return turn
	})
	r := l.Do(s.Command(slices.Concat([]string{l.agent.program}, l.agent.unattended, []string{"Tidy the fixtures of acme/app."})...))
	return r, named(l.model.seen().results)
}

// modelCalls returns the finished records of the calls that reached the model.
func modelCalls(l *lab.Lab, host string) []api.Event {
	return slices.DeleteFunc(l.Flows(api.Event{Kind: api.KindHTTP, DstHost: host}), func(ev api.Event) bool {
		return ev.Open || ev.InputTokens == 0
	})
}

func tokensSpent(l *lab.Lab, s *lab.Sandbox) int64 {
	l.T.Helper()
	var budgets []api.Budget
	if err := json.Unmarshal([]byte(l.Weir("budget", "ls", s.ID, "--json").OK()), &budgets); err != nil || len(budgets) != 1 {
		l.T.Fatalf("budgets: %v, %v", budgets, err)
	}
	return int64(budgets[0].Spent)
}
