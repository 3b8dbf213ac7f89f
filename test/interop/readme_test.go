//go:build interop

package interop

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const (
	// The reader has no root, and is in the developers' group.
	reader, readersGroup = "nobody", "4242"
	detachKeys           = "\x10\x11"
	devServer            = `require("hello")
require("http").createServer((_, reply) => reply.end("served from the sandbox\n")).listen(3000, "127.0.0.1")
`
)

// readme hands out the commands of the README's first screen, in their order.
type readme struct {
	*lab.Lab
	left []string
	// agent is a flag that puts the agent where the README has it installed, if this host has it elsewhere.
	agent string
}

func openReadme(t *testing.T) *readme {
	page, err := os.ReadFile("../../README.md")
	if err != nil {
		t.Fatal(err)
	}
	r := &readme{Lab: lab.New(t)}
	// The first block sets the host up, which the lab does in its place.
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)\n```").FindAllStringSubmatch(string(page), 3)[1:] {
		text := regexp.MustCompile(` +&? *#.*`).ReplaceAllString(strings.ReplaceAll(block[1], "\\\n", ""), "")
		r.left = append(r.left, strings.Split(text, "\n")...)
	}
	if _, err := os.Stat("/usr/local/bin/claude"); err != nil {
		r.agent = " --mount " + lab.Need(t, agentsDir+"/node/bin/claude") + ":/usr/local/bin/claude"
	}
	return r
}

// shell returns a command for the reader's shell, in their checkout. The operator runs one that begins with sudo.
func (r *readme) shell(line string) *exec.Cmd {
	line, operator := strings.CutPrefix(line, "sudo ")
	cmd := r.Host.Command("sh", "-c", line)
	cmd.Dir = r.Path("home/app")
	cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(lab.Binary(r.T, "weir"))+":/usr/bin:/bin", "HOME="+r.Path("home"), "USER="+reader, "WEIR_SOCKET="+r.Socket())
	if operator {
		return cmd
	}
	return lab.As(reader+"+"+readersGroup, cmd)
}

// next returns the next command, which must begin so.
func (r *readme) next(start string) *exec.Cmd {
	r.T.Helper()
	if len(r.left) == 0 || !strings.HasPrefix(r.left[0], start) {
		r.T.Fatalf("expected %q, and the README goes on with %q", start, r.left)
	}
	line := strings.Replace(r.left[0], "weir run", "weir run"+r.agent, 1)
	r.left = r.left[1:]
	r.T.Log(time.Now().Format(time.TimeOnly), line)
	return r.shell(regexp.MustCompile(`^(sudo )?`).ReplaceAllString(line, "${1}exec "))
}

// ask gives the agent a task, which the model carries out in turns.
func (t *terminal) ask(model *scriptedModel, task, done string, turns ...modelTurn) {
	earlier := len(model.seen().results)
	model.follow(func(_ []byte, results []string) modelTurn {
		if next := len(results) - earlier; next >= 0 && next < len(turns) {
			return turns[next]
		}
		return modelTurn{text: done}
	})
	t.answer(claudeReady, task)
	t.answer(task, enter)
	t.answer(done, "")
	for _, result := range model.seen().results[earlier:] {
		if strings.HasPrefix(result, "Exit code") {
			model.t.Fatalf("a command of the agent's failed: %s", result)
		}
	}
}

func TestTheReadmeTakesADeveloperFromCheckoutToAppliedWork(t *testing.T) {
	t.Parallel()
	lab.Need(t, "npm")
	r, model := openReadme(t), &scriptedModel{t: t}
	provider := r.Origin("api.anthropic.com", model.anthropic())
	r.Origin("platform.claude.com", model.anthropic())
	r.Origin(npmHost, servePackages(npmFiles()))
	r.Settings(`driver = "` + lab.Driver + `"` + "\ndevelopers { group = " + `"` + readersGroup + `" }`)
	rules := r.Path("etc/rules")
	r.Write("etc/rules/default.hcl", r.read(r.Rules(`policy "default" {}`)))
	daemon := r.Serve("--rules", rules)
	t.Cleanup(func() { r.NoLeak(anthropicKey, githubToken) })

	r.Write("home/app/package.json", `{"name": "app", "version": "1.0.0", "scripts": {"dev": "node server.js"}}`)
	r.Write("home/app/package-lock.json", `{"name": "app", "lockfileVersion": 3, "packages": {}}`)
	r.Write("home/app/.gitignore", "node_modules\n")
	// By default the provider vets each command, which its stand-in cannot.
	r.Write("home/app/.claude/settings.json", `{"permissions": {"defaultMode": "acceptEdits", "allow": ["Bash"]}}`)
	r.Write("home/app/old.js", "// unused\n")
	r.Do(r.Host.Command("chown", "-R", reader, "home")).OK()
	r.Do(r.shell(`git init -q && git remote add origin https://github.com/acme/app.git && git add . &&
		git -c user.name=R -c user.email=r@example.com commit -qm first`)).OK()

	r.Do(r.next("weir init")).Has("weir rules install").OK()
	r.Do(r.shell("weir run -- true")).Fails("is granted no policy")
	operator := inTerminal(r.Lab, r.next("sudo weir rules install"))
	operator.Until("it said where the key goes", func() bool {
		return strings.Contains(operator.screen.String(), `env("ANTHROPIC_API_KEY") to api.anthropic.com`)
	})
	operator.answer("Install it?", "y\n")
	operator.answer("ANTHROPIC_API_KEY (not shown", anthropicKey+"\n")
	operator.answer("GITHUB_TOKEN (not shown", githubToken+"\n")
	operator.Wait().OK()

	agent := inTerminal(r.Lab, r.next("weir run --workspace ."))
	for _, dialog := range claudeFirstRun {
		agent.answer(dialog[0], dialog[1])
	}
	agent.ask(model, "Serve a greeting.", "It is being served.",
		claudeCode.write("/workspace/server.js", devServer),
		modelTurn{tool: "Bash", input: object{"command": "npm install hello && rm old.js", "timeout": 600000}},
		modelTurn{tool: "Bash", input: object{"command": "npm run dev", "run_in_background": true}},
	)
	agent.answer("", detachKeys)
	agent.Wait().OK()
	if got := provider.Last().Header.Get("X-Api-Key"); got != anthropicKey {
		t.Errorf("the provider got the key %q", got)
	}

	forward := r.Start(r.next("weir forward"))
	forward.WaitPort(r.Host, "127.0.0.1:8080")
	curl := r.next("curl")
	r.Eventually("the dev server", func() bool {
		again := r.shell(curl.Args[len(curl.Args)-1])
		return r.Do(again).Stdout == "served from the sandbox\n"
	})
	agent = inTerminal(r.Lab, r.next("weir join"))
	agent.answer("It is being served.", detachKeys)
	agent.Wait().OK()

	r.Do(r.shell("weir extend fix --ttl 1s")).OK() // in place of the hour
	r.WaitFlow(api.Event{Action: "remove", Detail: "its time to live ran out", Owner: "user:" + reader})
	r.Eventually("the workspace to be free", func() bool { return strings.Contains(r.Do(r.shell("weir workspace ls")).OK(), "kept") })
	forward.Stop()
	daemon.Stop().OK()
	daemon.Start()

	agent = inTerminal(r.Lab, r.next("weir run --workspace fix"))
	agent.answer("use this API key?", up) // a new sandbox has a new placeholder
	agent.answer("Yes", enter)
	agent.ask(model, "Now write it up.", "It is written up.",
		modelTurn{tool: "Bash", input: object{"command": `node -e 'require("hello")' >NOTES`, "timeout": 600000}})
	agent.answer("", "/exit")
	agent.answer("/exit", enter)
	agent.Wait().OK()

	r.Do(r.next("weir diff")).Has("+hello from npm", "server.js").OK()
	r.Do(r.shell("git status --short; test -e old.js -a ! -e server.js")).OK()
	r.Do(r.next("weir apply")).Has("package.json").OK()
	got := r.Do(r.shell(`cat server.js NOTES; grep -c hello package.json; ls; find . ! -user "$USER"`)).OK()
	if want := devServer + "hello from npm\n1\nNOTES\npackage-lock.json\npackage.json\nserver.js\nweir-rules.hcl"; got != want || len(r.left) > 0 {
		t.Errorf("the checkout has\n%s\nand these commands were not run: %q", got, r.left)
	}
	r.WaitFlow(api.Event{Action: "create", Actor: "user:" + reader, Policy: "app"})
}

func (r *readme) read(path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		r.T.Fatal(err)
	}
	return string(text)
}
