//go:build interop

package interop

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// githubStart says who commits, which git demands with or without Weir.
const githubStart = "set -e; cd\n" + githubEnv + "git config --global user.name agent; git config --global user.email agent@example.com\n"

func githubLab(t *testing.T) (*lab.Lab, *gitHub) {
	t.Parallel()
	l := lab.New(t)
	g := newGitHub(l)
	g.Create("acme/app", map[string]string{"README": "hello\n"})
	return l, g
}

// useGitHub writes a policy of presets that may also push branches under agent/.
func useGitHub(l *lab.Lab, presets ...string) {
	l.Rules(fmt.Sprintf(`credential "token" "github" {
	  env    = "GITHUB_TOKEN"
	  hosts  = ["github.com", "api.github.com"]
	  secret = env("GITHUB_TOKEN")
	}
	policy "p" {
	  use         = ["%s"]
	  credentials = ["github"]
	  allow "push" {
	    hosts = ["github.com"]
	    when  = git.operation == "push" && alltrue([for ref in git.refs : startswith(ref, "refs/heads/agent/")])
	  }
	}`, strings.Join(presets, `", "`)))
}

func noRefusals(l *lab.Lab) {
	l.T.Helper()
	for _, ev := range l.Flows(api.Event{Kind: api.KindHTTP, Verdict: api.VerdictDeny}) {
		l.T.Errorf("%s %s%s: %s: %s", ev.Method, ev.DstHost, ev.Path, ev.Reason, ev.Detail)
	}
}

const proposeScript = `
	git clone -q https://github.com/acme/app; cd app
	git checkout -qb agent/fix; echo fixed >README; git commit -qam Fix
	git push -qu origin agent/fix
	gh pr create --title Fix --body 'It is fixed.'
`

func TestGitFindsEachHostsToken(t *testing.T) {
	l, g := githubLab(t)
	l.Setenv("KEY", clientKey)
	l.Rules(`credential "token" "github" {
	  env    = "GITHUB_TOKEN"
	  hosts  = ["github.com"]
	  secret = env("GITHUB_TOKEN")
	}
	credential "token" "forge" {
	  env    = "KEY"
	  hosts  = ["*.forge.example.com"]
	  secret = env("KEY")
	}
	policy "p" {
	  credentials = ["github", "forge"]
	  allow "all" { hosts = ["github.com", "git.forge.example.com", "other.example.com"] }
	}`)
	l.Origin("git.forge.example.com", gitServer(l))
	other := l.Origin("other.example.com", gitServer(l))
	own := []string{"--env", "GIT_CONFIG_COUNT=1", "--env", "GIT_CONFIG_KEY_0=clone.defaultRemoteName", "--env", "GIT_CONFIG_VALUE_0=mine"}
	l.Run(githubStart+`
		git clone -q https://github.com/acme/app one
		git clone -q https://git.forge.example.com/github/acme/app.git two
		echo "remote $(git -C two remote)"
		git clone https://other.example.com/github/acme/app.git three
	`, append(own, g.Flags...)...).Fails("remote mine", "could not read Username for 'https://other.example.com'")
	for _, r := range other.Requests() {
		if r.Header.Get("Authorization") != "" {
			t.Error("a host without a credential was sent one")
		}
	}
	noRefusals(l)
	l.NoLeak(clientKey, githubToken)
	l.Run("cd; git clone https://github.com/acme/app", "--env", "GIT_ASKPASS=false").Fails("could not read Username")
}

func TestGhPresets(t *testing.T) {
	l, g := githubLab(t)
	useGitHub(l, "github-read", "gh-propose")
	l.Run(githubStart+proposeScript+`
		gh pr comment 1 --body Done
		gh pr edit 1 --title Better
		gh issue create --title Later --body 'To do.'
	`, g.Flags...).OK()
	noRefusals(l)
	l.Run(githubStart+"gh pr merge 1 -R acme/app --merge", g.Flags...).Fails()
	l.WaitFlow(api.Event{Path: "/graphql", Verdict: api.VerdictDeny})

	useGitHub(l, "gh-read")
	l.Run(githubStart+`
		gh pr list -R acme/app
		gh pr view 1 -R acme/app --json body
		gh api --paginate repos/acme/app/issues
		gh pr comment 1 -R acme/app --body Again
	`, g.Flags...).Fails("agent/fix", "It is fixed.", "issue on page 2")
	if got := g.Changes(); !slices.Equal(got, []string{"createPullRequest", "addComment", "updatePullRequest", "createIssue"}) {
		t.Errorf("GitHub got %q", got)
	}
	l.NoLeak(githubToken)
}

func TestLFSPresets(t *testing.T) {
	l, g := githubLab(t)
	const start = githubStart + "git lfs install --skip-repo\n"
	push := func(branch string) lab.Result {
		return l.Run(start+`
			git clone -q https://github.com/acme/app; cd app
			git lfs track '*.bin'; { seq 200000; echo `+branch+`; } >data.bin
			git add .; git commit -qm Data; git push origin HEAD:agent/`+branch, g.Flags...)
	}
	useGitHub(l, "github-read", "github-lfs")
	push("one").OK()
	if pointer := g.File("acme/app", "agent/one", "data.bin"); !strings.Contains(pointer, "oid sha256:") {
		t.Errorf("the file was pushed without LFS: %.40q", pointer)
	}

	useGitHub(l, "github-read", "github-lfs-read")
	l.Run(start+"git clone -qb agent/one https://github.com/acme/app; wc -l app/data.bin", g.Flags...).Has("200001 app/data.bin")
	noRefusals(l)
	push("two").Fails()
	l.WaitFlow(api.Event{Path: "/acme/app.git/info/lfs/objects/batch", Verdict: api.VerdictDeny})
	if got := g.Branches("acme/app"); !slices.Equal(got, []string{"agent/one", "main"}) {
		t.Errorf("the branches are %q", got)
	}
	l.NoLeak(githubToken)
}

func TestCodingExampleOnGitHub(t *testing.T) {
	l, g := githubLab(t)
	example, err := os.ReadFile("../../rules/examples/coding-agent.hcl")
	if err != nil {
		t.Fatal(err)
	}
	l.Rules(string(example))
	l.Setenv("ANTHROPIC_API_KEY", clientKey)
	d := l.Serve()
	s := d.Create(g.Flags...)
	s.Exec(githubStart+proposeScript+"gh api --paginate repos/acme/app/issues").Has("acme/app/pull/1", "issue on page 2").OK()
	noRefusals(l)
	want := pullRequest{Repo: "acme/app", Head: "agent/fix", Base: "main", Title: "Fix", Body: "It is fixed.", Number: 1}
	if got := g.Pulls(); !slices.Equal(got, []pullRequest{want}) || g.File("acme/app", "agent/fix", "README") != "fixed\n" {
		t.Errorf("the pull requests are %+v", got)
	}

	s.Exec(githubStart + "cd app; git push origin HEAD:main").Fails()
	merge := l.Start(s.Command("sh", "-c", githubStart+"cd app; gh pr merge 1 --merge"))
	held := l.WaitFlow(api.Event{Path: "/graphql", Verdict: api.VerdictHold})
	if got := g.Merges(); len(got) > 0 || g.File("acme/app", "main", "README") != "hello\n" {
		t.Fatalf("merged without approval: %q", got)
	}
	l.Weir("approval", "approve", held.ID).OK()
	merge.Wait().OK()
	if got := g.Merges(); !slices.Equal(got, []string{"mergePullRequest"}) {
		t.Errorf("after the approval, GitHub got %q", got)
	}
	l.NoLeak(githubToken)
}
