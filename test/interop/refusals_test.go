//go:build interop

package interop

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/net/websocket"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

//go:embed testdata/refusals/sdks.py
var refusedSDKs string

var shownFlow = regexp.MustCompile(`Weir: .* \((\w+), flow ([0-9a-f]{24})\)`)

// showsReason demands that a client printed texts, and the reason and id of a logged flow. It
// reads standard output, to which the client must write, since `weir exec` lists refusals too.
func showsReason(l *lab.Lab, r lab.Result, reason api.Reason, texts ...string) {
	l.T.Helper()
	shown := shownFlow.FindStringSubmatch(r.Stdout)
	if shown == nil || shown[1] != string(reason) {
		l.T.Errorf("the client did not show the reason %s: %s", reason, r)
		return
	}
	l.WaitFlow(api.Event{ID: shown[2], Verdict: api.VerdictDeny, Reason: reason})
	for _, text := range texts {
		if !strings.Contains(r.Stdout, text) {
			l.T.Errorf("the client did not print %q: %s", text, r)
		}
	}
}

// refusedClients returns a sandbox that has every client, none of which reports home.
func refusedClients(l *lab.Lab, flags ...string) *lab.Sandbox {
	node, mount := installed(l.T.(*testing.T), "node")
	const all = "/var/cache/weir-dev"
	flags = append(append(flags, mount...), "--syscalls", "off", "--mount", all+":"+all, "--mount", l.Write("sdks.py", refusedSDKs)+":/mnt/sdks.py")
	for _, variable := range []string{
		"PATH=" + githubDir + "/bin:" + node + ":/usr/bin:/bin:" + all + "/agents/node/bin:" + credentialsDir + "/conda/bin",
		"GH_NO_UPDATE_NOTIFIER=1", "GH_TELEMETRY=false", "AWS_EC2_METADATA_DISABLED=true", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1",
		"PIP_DISABLE_PIP_VERSION_CHECK=1", "npm_config_update_notifier=false", "AWS_ACCESS_KEY_ID=none", "AWS_SECRET_ACCESS_KEY=none",
	} {
		flags = append(flags, "--env", variable)
	}
	return l.Serve().Create(flags...)
}

const refusedPushRules = `
credential "ssh" "deploy" {
  hosts       = ["git.example.com"]
  private_key = file("key")
  host_keys   = [%q]
}
credential "token" "forge" {
  env    = "FORGE_TOKEN"
  hosts  = ["git.example.com"]
  secret = file("token")
}
policy "p" {
  credentials = ["deploy", "forge"]
  allow "forge" {
    protocol = %q
    hosts    = ["git.example.com"]
  }
  %s
}`

const refRules = `
  deny "private" { when = git.repo == "acme/private" }
  deny "main" { when = contains(git.refs, "refs/heads/main") }
  ask "release" { when = contains(git.refs, "refs/heads/release") }`

// inClone runs a script in a clone whose branch "large" has 8 MB of commits, and whose
// branch "leak" has a private key after 4 MB more, and before another 4.
func inClone(s *lab.Sandbox, base, script string) lab.Result {
	return s.Exec(`exec 2>&1; set -e; cd /tmp
		if [ ! -d app ]; then
			git clone -q ${1}acme/app.git; cd app; git config user.name B; git config user.email b@example.com
			git checkout -qb large; head -c 8000000 /dev/urandom >blob; git add .; git commit -qm large
			git checkout -qb leak main; for f in a z; do head -c 4000000 /dev/urandom >$f; done
			ssh-keygen -q -t ed25519 -N '' -f m; git add .; git commit -qm leak
		fi
		cd /tmp/app; `+script, base)
}

func (l gitLab) refusedPushes(s *lab.Sandbox, base string) {
	rejected := func(r lab.Result, reason api.Reason, refs ...string) {
		l.T.Helper()
		for i, ref := range refs {
			refs[i] = "-> " + ref + " ("
		}
		showsReason(l.Lab, r.Fails(), reason, append(refs, "[remote rejected]")...)
		if strings.Contains(r.Stdout, "up-to-date") || strings.Contains(r.Stdout, "hung up") {
			l.T.Error(r)
		}
	}
	showsReason(l.Lab, inClone(s, base, `git clone ${1}acme/private.git`).Fails(), api.ReasonRule)
	showsReason(l.Lab, inClone(s, base, `git fetch ${1}acme/private.git`).Fails(), api.ReasonRule)
	rejected(inClone(s, base, `git push origin large:main large:refs/heads/é%s`), api.ReasonRule, "main", "é%s")
	rejected(inClone(s, base, `git push origin leak`), api.ReasonSecret, "leak")
	showsReason(l.Lab, inClone(s, base, `git push origin :main`).Fails(), api.ReasonRule, "[remote rejected] main")

	pusher := l.Start(s.Command("sh", "-c", "git -C /tmp/app push origin large:refs/heads/release 2>&1"))
	var held []api.Approval
	pusher.Until("the push was held", func() bool {
		return json.Unmarshal([]byte(l.Weir("approval", "ls", "--json").OK()), &held) == nil && len(held) == 1
	})
	l.Weir("approval", "deny", held[0].ID).OK()
	rejected(pusher.Wait(), api.ReasonApprovalDenied, "release")
	l.expectRefs("app", "main=first")
}

func TestGitShowsRefusalsOverHTTPS(t *testing.T) {
	for _, version := range []string{"HTTP/2", "HTTP/1.1"} {
		t.Run(version, func(t *testing.T) {
			l := newGitLab(t)
			l.forge("git.example.com")
			rules := func(text string) { l.Rules(fmt.Sprintf(refusedPushRules, l.read("host_key.pub"), "http", text)) }
			rules(refRules)
			s := l.Serve().Create("--syscalls", "off")
			s.Exec(`git config --global http.version $1`, version).OK()
			const base = "https://git.example.com/"
			l.refusedPushes(s, base)

			// Here no rule reads the push's commands.
			for _, c := range []struct {
				rule, script, text string
				reason             api.Reason
			}{
				{"", "git push origin leak", "[remote rejected] leak", api.ReasonSecret},
				{`deny "posts" { methods = ["POST"] }`, "git push origin large", "[remote rejected] large", api.ReasonRule},
				{`deny "posts" { methods = ["POST"] }`, "git push origin $(seq -f large:refs/tags/%g 500)", "unpack failed", api.ReasonRule},
				{`deny "posts" { methods = ["POST"] }`, "git clone ${1}acme/lib.git", "remote error", api.ReasonRule},
			} {
				rules(c.rule)
				l.Weir("rules", "reload").OK()
				showsReason(l.Lab, inClone(s, base, c.script).Fails(), c.reason, c.text)
			}

			// The remedy that explain gives is the control.
			rules("")
			l.Weir("rules", "reload").OK()
			leak := l.WaitFlow(api.Event{Kind: api.KindFinding, Verdict: api.VerdictDeny})
			remedy := `inspect { except = ["` + leak.Fingerprint + `"] }`
			l.Weir("rules", "explain", l.Path("rules.hcl"), leak.Flow, "--log", l.LogPath()).Has("verdict  deny (secret)", remedy).OK()
			l.Rules(strings.Replace(l.read("rules.hcl"), `allow "forge" {`, "allow \"forge\" {\n"+remedy, 1))
			l.Weir("rules", "reload").OK()
			inClone(s, base, "git push origin leak").OK()
		})
	}
}

func TestGitShowsRefusalsOverSSH(t *testing.T) {
	l := newGitLab(t)
	sshd := lab.Need(t, serversDir+"/bin/sshd")
	address := l.Address("git.example.com").String() + ":22"
	l.Write("passwd", fmt.Sprintf("git:x:%d:%[1]d::%s:/bin/sh\n", nobodyID, l.Path("repos")))
	l.shell(fmt.Sprintf("chown -R %d repos host_key", nobodyID))
	l.Start(l.Internet.Command("unshare", "-m", "sh", "-c", `mount --bind passwd /etc/passwd && exec "$@"`, "sh",
		"setpriv", fmt.Sprint("--reuid=", nobodyID), fmt.Sprint("--regid=", nobodyID), "--clear-groups", "--pdeathsig=KILL",
		"--inh-caps=+net_bind_service", "--ambient-caps=+net_bind_service",
		sshd, "-De", "-f/dev/null", "-h"+l.Path("host_key"), "-oListenAddress="+address, "-oAuthorizedKeysFile="+l.Path("key.pub"),
		"-oStrictModes=no", "-oPidFile=none", "-oPerSourcePenalties=no")).WaitPort(l.Internet, address)
	l.Rules(fmt.Sprintf(refusedPushRules, l.read("host_key.pub"), "ssh", refRules))
	s := l.Serve().Create("--syscalls", "off")
	l.refusedPushes(s, "git@git.example.com:")
	inClone(s, "", "git push origin large").OK()
}

func TestToolsShowRefusals(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	for _, program := range []string{githubDir + "/bin/gh", clientPython, credentialsDir + "/conda/bin/aws"} {
		lab.Need(t, program)
	}
	l.Origin("index.example.com", servePackages(pipFiles("https://files.example.com")))
	l.Rules(`policy "p" {
	  allow "index" { hosts = ["index.example.com"] }
	}`)
	s := refusedClients(l, "--env", "GH_ENTERPRISE_TOKEN=none", "--env", "GH_HOST=git.example.com")
	for _, script := range []string{
		clientPython + " -m pip download -i https://api.example.com/simple hello",
		clientPython + " -m pip download -i https://index.example.com/simple hello",
		"npm install --registry https://api.example.com hello",
		"gh api repos/acme/app >/dev/null",
		"gh release view v1 -R acme/app",
		"gh pr list -R acme/app",
		"gh api graphql -f query='{viewer{login}}' >/dev/null",
		`git init -q lfs; cd lfs; git remote add origin https://git.example.com/acme/app.git; git lfs install --local; git lfs track f
			echo large >f; git add .; git -c user.name=B -c user.email=b@example.com commit -qm f; git lfs push origin HEAD`,
		"aws --endpoint-url https://api.example.com --region us-east-1 s3 ls s3://reports",
	} {
		showsReason(l, s.Exec("exec 2>&1; cd; "+script).Fails(), api.ReasonNoRule)
	}
}

// Each SDK has its default retries, so one refused flow means that it was told to stop.
func TestSDKsShowRefusalsAndDoNotRetry(t *testing.T) {
	const boto = credentialsDir + "/venv/bin/python"
	const quota = "(ServiceQuotaExceeded"
	calls := []struct{ python, name, denied, spent string }{
		{clientPython, "anthropic", "PermissionDeniedError permission_error", "RateLimitError rate_limit_error"},
		{clientPython, "openai", "PermissionDeniedError no_rule", "RateLimitError insufficient_quota"},
		{"/var/cache/weir-dev/agents/venv/bin/python", "gemini", "ClientError 403", "ClientError 429"},
		{boto, "bedrock", "(AccessDeniedException)", quota},
		{boto, "s3", "(AccessDenied)", quota},
		{boto, "dynamodb", "(AccessDeniedException)", ""},
		{boto, "sts", "(AccessDenied)", ""},
		{boto, "ec2", "(AccessDenied)", ""},
		{boto, "route53", "(AccessDenied)", ""},
		{boto, "cloudwatch", "(AccessDenied", ""},
		{boto, "lambda", "(AccessDeniedException)", ""},
	}
	forEachRefusal(t, func(l *lab.Lab, s *lab.Sandbox, reason api.Reason) {
		for _, c := range calls {
			want := map[api.Reason]string{api.ReasonNoRule: c.denied, api.ReasonBudget: c.spent}[reason]
			if want != "" {
				refusedOnce(l, reason, func() lab.Result { return s.Exec(`$1 /mnt/sdks.py $2`, lab.Need(l.T, c.python), c.name) }, want)
			}
		}
	})
}

func TestAgentsShowRefusalsAndDoNotRetry(t *testing.T) {
	lab.Need(t, "/var/cache/weir-dev/agents/node/bin/codex")
	settings, _ := filepath.Abs("../../rules/examples/codex.toml")
	forEachRefusal(t, func(l *lab.Lab, s *lab.Sandbox, reason api.Reason) {
		claude := func() lab.Result {
			return s.Exec(`cd; ANTHROPIC_BASE_URL=https://api.example.com ANTHROPIC_API_KEY=none claude -p hello 2>&1 </dev/null`).Fails()
		}
		if refusedOnce(l, reason, func() lab.Result { return s.Exec(refusedCodex).Fails() }); reason == api.ReasonBudget {
			refusedOnce(l, reason, claude)
		} else {
			showsReason(l, claude(), reason) // after a 403 it makes two more requests, whatever it is told
		}
	}, "--mount", settings+":/etc/codex/config.toml")
}

const refusedCodex = `cd; codex exec --skip-git-repo-check -c model_provider=lab \
	-c 'model_providers.lab={name="lab", base_url="https://api.example.com/v1", supports_websockets=true}' hello 2>&1 </dev/null`

func TestCodexShowsARefusalOnItsWebSocket(t *testing.T) {
	t.Parallel()
	lab.Need(t, "/var/cache/weir-dev/agents/node/bin/codex")
	l := lab.New(t)
	l.Origin("api.example.com", websocket.Server{Handler: func(c *websocket.Conn) { _, _ = io.Copy(io.Discard, c) }}, lab.HTTP1)
	l.Rules(`policy "p" {
	  allow "api" { hosts = ["api.example.com"] }
	  deny "other-models" { when = llm.model != "approved" }
	}`)
	settings, _ := filepath.Abs("../../rules/examples/codex.toml")
	r := refusedClients(l, "--mount", settings+":/etc/codex/config.toml").Exec(refusedCodex).Fails()
	showsReason(l, r, api.ReasonRule, "other-models")
	l.WaitFlow(api.Event{Status: 101, Reason: api.ReasonRule})
	if strings.Contains(r.Stdout, "Reconnecting") || len(l.Flows(api.Event{Method: "POST"})) > 0 {
		t.Error("it tried again:", r)
	}
}

// forEachRefusal calls try for a host that no rule allows, and for one whose budget is spent.
func forEachRefusal(t *testing.T, try func(*lab.Lab, *lab.Sandbox, api.Reason), flags ...string) {
	t.Parallel()
	for reason, rules := range map[api.Reason]string{
		api.ReasonNoRule: "",
		api.ReasonBudget: `allow "api" { hosts = ["api.example.com"] }
			budget "calls" { limit = 1 }`,
	} {
		t.Run(string(reason), func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			l.Origin("api.example.com", nil)
			l.Rules("policy \"p\" {\n" + rules + "\n}")
			s := refusedClients(l, flags...)
			s.Exec("curl -s https://api.example.com/").OK()
			try(l, s, reason)
		})
	}
}

// refusedOnce demands that a client shows a refusal, and makes no more than one call with a body.
func refusedOnce(l *lab.Lab, reason api.Reason, client func() lab.Result, texts ...string) {
	l.T.Helper()
	calls := func() int {
		return len(l.Flows(api.Event{Kind: api.KindHTTP, DstHost: "api.example.com", Method: "POST"})) + len(l.Flows(api.Event{Method: "PUT"}))
	}
	before := calls()
	r := client()
	if showsReason(l, r, reason, texts...); calls() > before+1 {
		l.T.Errorf("%d requests: %s", calls()-before, r)
	}
}
