package conformance

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/weirproject/weir/test/internal/lab"
)

// TestChangesInOtherFolders copies folders that are not the top of a plain repository.
func TestChangesInOtherFolders(t *testing.T) {
	long(t)
	t.Parallel()
	p := newProject(t)
	p.here(`mkdir app; cd app; ` + firstCommit + `git commit -qm second --allow-empty; git config uploadpack.allowFilter true; cd ..
		git init -q empty; git clone -q --depth 1 file://$PWD/app shallow; git clone -q --filter=blob:none file://$PWD/app partial
		git clone -q --shared app shared; git -C shared update-index --split-index; git clone -q --sparse app sparse
		git init -q --object-format=sha256 modern; git -C modern commit -qm x --allow-empty
		git init -q super; cd super; git submodule -q add ../app; git submodule -q add ../app absent; git commit -qm x; git submodule -q deinit absent
		echo edit >>app/numbers; echo x >app/.env; cd ..; git -C app worktree add -q ../linked; git clone -q --bare app ../bare
		echo '*.tmp' >.gitignore; echo x >a.tmp; echo x >b.tmp; echo x >plain; mkdir hollow; mkfifo pipe; echo x >app/src/.env`)
	p.daemon = p.Serve()
	top := p.dir

	p.step("no git, around all kinds of repositories", func(t *testing.T, _ *world) {
		p.box = p.daemon.Create("--workspace", top, "--include-ignored", "a.tmp", "--include-ignored", "node_modules")
		p.agree(`for d in empty shallow partial shared sparse modern linked super super/app; do git -C $d status --porcelain -b; git -C $d log --all --oneline; done
			git -C super submodule status; ls -d hollow a.tmp app/node_modules/x`)
		equal(t, "what is ignored", p.there(`find . -name .env -o -name b.tmp; echo more | tee -a plain a.tmp super/app/numbers >/dev/null; git init -q; git -c user.name=a -c user.email=a@b commit -qm x --allow-empty`), "")
		r := p.apply().Fails("is not the top of a repository")
		equal(t, "what was applied", r.Stdout, "modified  plain\nmodified  super/app/numbers\n")
	})
	p.step("a subfolder", func(t *testing.T, _ *world) {
		p.dir, p.box = top+"/app/src", p.daemon.Create("--workspace", top+"/app/src")
		equal(t, "the files", p.there(`ls -A; echo x >c; echo x >c.log`), "a\nb")
		equal(t, "apply", p.apply().OK(), "added     c")
	})
	p.step("a linked worktree", func(t *testing.T, _ *world) {
		p.dir, p.box = top+"/linked", p.daemon.Create("--workspace", top+"/linked")
		tip := p.there(`git commit -qm x --allow-empty; git rev-parse HEAD`)
		p.apply("--branch", "a..b").Fails(`no branch to be named "a..b"`)
		p.here(`git branch weir`)
		p.apply().Fails("'refs/heads/weir' exists", "--branch")
		p.apply("--branch", "agent").OK()
		equal(t, "the branch", p.here(`git -C ../app rev-parse agent; git branch -qd weir`), tip)
	})
	p.step("a name that is used again, and that no branch may have", func(t *testing.T, _ *world) {
		run := func(from string) lab.Result {
			return p.Weir("run", "--driver", lab.Driver, "--image", lab.Image, "--workspace", from, "--name", "v1.", "--", "git", "commit", "-qm", from, "--allow-empty")
		}
		for _, from := range []string{p.dir, "v1."} {
			r := run(from)
			r.OK()
			equal(t, "a notice for "+from, strings.Contains(r.Stderr, "earlier"), false)
		}
		all := listDisks(p.Lab, "workspace")
		earlier := all[len(all)-1].ID
		run(p.dir).Has("v1. now names a new workspace; the earlier one is kept as " + earlier).OK()
		p.Weir("apply", earlier).Has("weir/" + earlier + " has 2 commits").OK()
	})
	p.step("refusals", func(t *testing.T, _ *world) {
		p.Weir("create", "--workspace", p.Path("bare")).Fails("bare repository")
		p.Weir("create", "--workspace", top+"/plain").Fails("not a directory")
		p.Weir("create", "--workspace", "./missing").Fails("no such file")
		p.Weir("create", "--workspace", "missing").Fails("no folder and no workspace")
		p.Weir("diff", "missing").Fails("missing")
	})
	p.step("a copy that does not finish", func(t *testing.T, _ *world) {
		p.dir = top + "/empty"
		p.here(`truncate -s 100G large; mkdir ../../tmp`)
		all := func() string { return p.Weir("ls", "--json").OK() + p.Weir("workspace", "ls", "--json").OK() }
		count := strings.Count(all(), `"id"`)
		create := []string{"create", "--driver", lab.Driver, "--image", lab.Image, "--workspace", p.dir}
		p.Weir(append(create, "--workspace-size", "64M")...).Fails("--workspace-size")

		// A git that never ends holds the copy up.
		p.here(`rm large; mkdir ../../bin; printf '#!/bin/sh\ncase "$*" in *pack-objects*) exec sleep 1000; esac\nexec %s "$@"\n' $(command -v git) >../../bin/git; chmod +x ../../bin/git`)
		cmd := p.Command(create...)
		cmd.Env = append(cmd.Env, "PATH="+p.Path("bin")+":"+os.Getenv("PATH"), "TMPDIR="+p.Path("tmp"))
		copying := p.Start(cmd)
		copying.Until("the sandbox", func() bool { return strings.Count(all(), `"id"`) == count+2 })
		copying.Signal(syscall.SIGINT)
		equal(t, "the status", copying.Wait().Code, 130)
		p.Eventually("all to be gone", func() bool { return strings.Count(all(), `"id"`) == count })
		equal(t, "temporary files", p.here("ls -A ../../tmp"), "")
	})
}

// TestChangesUnderSudo needs no daemon, and starts from a repository with no commit.
func TestChangesUnderSudo(t *testing.T) {
	long(t)
	t.Parallel()
	p := newProject(t)
	dir, err := os.MkdirTemp("", "project") // where the user can reach it
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	p.dir = dir
	p.here(`git init -q; git config user.name Ada; git config user.email ada@example.com; echo x >edited; chown -R 4242:4243 .`)
	p.Setenv("SUDO_UID", "4242")
	p.Setenv("SUDO_GID", "4243")
	shown := p.onTerminal(p.RunCommand("--workspace", dir, "--name", "once", "--", "sh", "-ec",
		`mkdir -p a/b; echo x >a/b/c; ln -s a link; echo y >edited; git add -A; git commit -qm first`))
	for _, text := range []string{"copying the workspace", "`weir apply --config "} {
		equal(t, shown+" has "+text, strings.Contains(shown, text), true)
	}
	p.Weir("apply", "--config", p.Path("weir.hcl"), "once").Has("added     a/b/c", "weir/once has 1 commit").OK()

	p.daemon = p.Serve()
	p.box = p.daemon.Create("--workspace", "once")
	p.Weir("cp", p.box.ID+":/workspace", dir+"/copied").Has("the copy has .git").OK()
	equal(t, "the files that are not the user's", p.here(`cat copied/a/b/c link/b/c; find . ! -uid 4242 -o ! -gid 4243`), "x\nx")
}
