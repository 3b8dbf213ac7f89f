//go:build interop

package interop

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/cgi"
	"os"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// gitRules takes the host key, and then the protocol.
const gitRules = `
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
  allow "fetch" {
    protocol = %[2]q
    hosts    = ["git.example.com"]
    when     = git.operation == "fetch" && git.repo != "acme/private"
  }
  allow "push" {
    protocol = %[2]q
    hosts    = ["git.example.com"]
    when = (
      git.repo == "acme/app" && git.operation == "push"
      && alltrue([for ref in git.refs : startswith(ref, "refs/heads/agent/")])
    )
  }
  ask "deletes" { when = length(git.deletes) > 0 }
}`

const forgeToken = "forge_8Kq2vXn4Rt7Lm1Zp9Wc3Hd6Bs5Jf0Ya"

// gitLab has three repositories, each with a commit on main.
type gitLab struct{ *lab.Lab }

func newGitLab(t *testing.T) gitLab {
	t.Parallel()
	lab.Need(t, "git")
	l := gitLab{lab.New(t)}
	l.shell(`for key in key other_key host_key; do ssh-keygen -q -t ed25519 -N '' -f $key; done
		git init -q -b main seed; echo hello >seed/README; git -C seed add .
		git -C seed -c user.name=A -c user.email=a@example.com commit -qm first
		for repo in app lib private; do git clone -q --bare --no-hardlinks seed repos/acme/$repo.git; done`)
	l.Write("token", forgeToken)
	secrets := append(strings.Split(l.read("key"), "\n")[3:6], forgeToken)
	t.Cleanup(func() { l.NoLeak(secrets...) })
	return l
}

func (l gitLab) shell(script string) string {
	l.T.Helper()
	return l.Do(l.Internet.Command("sh", "-ec", script)).OK()
}

func (l gitLab) read(name string) string {
	text, err := os.ReadFile(l.Path(name))
	if err != nil {
		l.T.Fatal(err)
	}
	return strings.TrimSpace(string(text))
}

func (l gitLab) expectRefs(repo, want string) {
	l.T.Helper()
	got := l.shell(`git -c safe.directory='*' --git-dir repos/acme/` + repo + `.git for-each-ref --format='%(refname:short)=%(subject)' | xargs`)
	if got != want {
		l.T.Errorf("%s has %q, want %q", repo, got, want)
	}
}

// work is what an agent does, and tries, by either protocol. base comes before a repository's name.
func (l gitLab) work(s *lab.Sandbox, base string) {
	const prelude = `set -e; export GIT_TERMINAL_PROMPT=0; base=$1; cd /tmp; [ ! -d app ] || cd app; `
	run := func(script string) lab.Result { l.T.Helper(); return s.Exec(prelude+script, base) }
	run(`git clone -q ${base}acme/app.git; git -c protocol.version=0 clone -q --depth 1 ${base}acme/lib; cd app; cat README
		git config user.name B; git config user.email b@example.com
		head -c 3000000 /dev/urandom >blob; git add .; git commit -qm second
		git push origin HEAD:agent/one HEAD:refs/heads/agent/two; git fetch; git push origin HEAD:agent/one`).Has("hello", "up-to-date").OK()
	const pushed = "agent/one=second agent/two=second main=first"
	l.expectRefs("app", pushed)

	run(`git push origin HEAD:main`).Fails()
	run(`git push origin HEAD:agent/three HEAD:refs/tags/v1`).Fails()
	run(`git push ${base}acme/lib.git HEAD:agent/one`).Fails()
	run(`git ls-remote ${base}acme/private.git`).Fails()
	run(`git ls-remote ${base}acme/app.git/../private.git`).Fails()
	l.WaitFlow(api.Event{Verdict: api.VerdictDeny, Reason: api.ReasonNoRule})

	run(`git checkout -qb leak; ssh-keygen -q -t ed25519 -N '' -f id; git add id; git commit -qm leak; git push origin HEAD:agent/leak`).Fails()
	l.WaitFlow(api.Event{Verdict: api.VerdictDeny, Reason: api.ReasonSecret})
	l.expectRefs("app", pushed)
	l.expectRefs("lib", "main=first")

	deleter := l.Start(s.Command("git", "-C", "/tmp/app", "push", "origin", ":agent/two"))
	var held []api.Approval
	deleter.Until("the push was held", func() bool {
		return json.Unmarshal([]byte(l.Weir("approval", "ls", "--json").OK()), &held) == nil && len(held) == 1
	})
	l.expectRefs("app", pushed)
	l.Weir("approval", "approve", held[0].ID).OK()
	deleter.Wait().OK()
	l.expectRefs("app", "agent/one=second main=first")
}

// forge serves the repositories over HTTPS to whoever has forgeToken.
func (l gitLab) forge(host string) {
	backend := &cgi.Handler{
		Path: lab.Need(l.T, "git"), Args: []string{"http-backend"},
		Env: []string{"GIT_PROJECT_ROOT=" + l.Path("repos"), "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=agent"},
	}
	l.Origin(host, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, token, _ := r.BasicAuth(); token != forgeToken {
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		r.TransferEncoding = nil // the backend reads to the end
		backend.ServeHTTP(w, r)
	}))
}

func TestGitOverHTTPS(t *testing.T) {
	l := newGitLab(t)
	l.forge("git.example.com")
	l.Rules(fmt.Sprintf(gitRules, l.read("host_key.pub"), "http"))
	s := l.Serve().Create()
	base := "https://agent:" + s.Env("FORGE_TOKEN") + "@git.example.com/"
	l.work(s, base)

	l.Write("token", "forge_not1the2real3token4at5all6xyz7ab")
	l.Eventually("the wrong token to fail", func() bool {
		return strings.Contains(s.Exec(`git ls-remote $1`, base+"acme/app.git").Stderr, "Authentication failed")
	})
}

// sshd serves the repositories over SSH, as git.example.com.
func (l gitLab) sshd(options ...lab.Option) *lab.Process {
	sshd := lab.Need(l.T, serversDir+"/bin/sshd")
	address := l.Address("git.example.com", options...).String() + ":22"
	l.Write("passwd", fmt.Sprintf("git:x:%d:%[1]d::%s:/bin/sh\n", nobodyID, l.Path("repos")))
	l.Write("sshd.conf", fmt.Sprintf("ListenAddress %s\nHostKey %s\nAuthorizedKeysFile %s\nStrictModes no\nPidFile none\nAcceptEnv *\nPerSourcePenalties no\n",
		address, l.Path("host_key"), l.Path("key.pub")))
	l.shell(fmt.Sprintf("chown -R %d repos host_key", nobodyID))
	// The account exists only in the server's own mount namespace. It has a full shell.
	server := l.Start(l.Internet.Command("unshare", "-m", "sh", "-c", fmt.Sprintf(`mount --bind passwd /etc/passwd && exec setpriv --reuid %d --regid %[1]d \
		--clear-groups --pdeathsig KILL --inh-caps +net_bind_service --ambient-caps +net_bind_service %s -D -e -f %s`, nobodyID, sshd, l.Path("sshd.conf"))))
	server.WaitPort(l.Internet, address)
	return server
}

func TestGitOverSSH(t *testing.T) {
	l := newGitLab(t)
	server := l.sshd()
	l.Rules(fmt.Sprintf(gitRules, l.read("host_key.pub"), "ssh"))
	s := l.Serve().Create()

	s.Exec(`git ls-remote git@git.example.com:acme/private.git`).Fails("refused by Weir")
	if strings.Contains(server.Stderr.String(), "Accepted") {
		t.Error("Weir logged in for a fetch that it refused")
	}
	l.work(s, "git@git.example.com:")
	l.WaitFlow(api.Event{
		Kind: api.KindSSH, Verdict: api.VerdictAllow, Method: "push", Path: "acme/app", Rule: "push",
		Args: []string{"refs/heads/agent/one", "refs/heads/agent/two"}, Credentials: []string{"deploy"},
	})
	s.Exec(`git -C /tmp/app push origin HEAD:main`).Fails("[remote rejected]", "no_rule")

	for _, arguments := range []string{
		`touch owned`, `"git-upload-pack 'acme/app.git'; touch owned"`, `"git-upload-pack '\$(touch owned)'"`, `"git-upload-archive 'acme/app.git'"`,
		`"git-lfs-authenticate acme/app.git upload"`, `-T`, `-s sftp`, `-W git.example.com:22`,
	} {
		s.Exec(`ssh git@git.example.com ` + arguments + ` </dev/null`).Fails()
	}
	if _, err := os.Stat(l.Path("repos/owned")); err == nil {
		t.Error("a command ran on the server")
	}
	const list = `git ls-remote git@git.example.com:acme/app.git`
	s.Exec(`git ls-remote root@git.example.com:acme/app.git`).Fails("foreign_credential")

	open := l.Start(s.Command("sh", "-c", `sleep 600 | { ssh git@git.example.com "git-upload-pack 'acme/app.git'"; echo ended; }`))
	open.WaitOutput("refs/heads/main")
	l.Weir("credential", "revoke", s.ID, "deploy").OK()
	open.WaitOutput("ended")
	s.Exec(list).Fails("revoked")
	l.Weir("credential", "restore", s.ID, "deploy").OK()
	s.Exec(list).OK()

	l.Rules(fmt.Sprintf(gitRules, l.read("other_key.pub"), "ssh"))
	l.Weir("rules", "reload").OK()
	s.Exec(list).Fails("host key")
	l.Rules(strings.Replace(fmt.Sprintf(gitRules, l.read("host_key.pub"), "ssh"), `file("key")`, `file("other_key")`, 1))
	l.Weir("rules", "reload").OK()
	s.Exec(list).Fails("does not accept the key")
}
