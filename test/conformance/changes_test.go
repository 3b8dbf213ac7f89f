package conformance

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/test/internal/lab"
)

// project is a user's folder, and a sandbox whose workspace came from it.
type project struct {
	*world
	dir string
}

func newProject(t *testing.T) *project {
	p := &project{world: &world{Lab: lab.New(t)}}
	p.Rules(`policy "closed" {}`)
	p.Settings(`disks { size = "256M" }`)
	p.Write(".gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n[init]\ndefaultBranch = main\n[protocol \"file\"]\nallow = always\n")
	p.Setenv("HOME", p.Dir)
	p.dir = p.Path("project")
	must(t, os.Mkdir(p.dir, 0o755))
	return p
}

// here runs a script in the user's folder.
func (p *project) here(script string) string {
	p.T.Helper()
	cmd := p.Host.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = p.dir, append(cmd.Env, "HOME="+p.Dir)
	return p.Do(cmd).OK()
}

// there runs a script in the workspace.
func (p *project) there(script string) string {
	p.T.Helper()
	return p.box.Exec("set -e; " + script).OK()
}

// agree demands that a script prints the same in both.
func (p *project) agree(script string) {
	p.T.Helper()
	if here, there := p.here(script), p.there(script); here != there || here == "" {
		p.T.Errorf("%s\nin the folder:\n%s\nin the workspace:\n%s", script, here, there)
	}
}

func (p *project) apply(flags ...string) lab.Result {
	p.T.Helper()
	return p.Weir(append([]string{"apply", p.box.ID}, flags...)...)
}

// onTerminal returns what a command shows on a terminal.
func (p *project) onTerminal(cmd *exec.Cmd) string {
	terminal, theirs, err := pty.Open()
	if err != nil {
		p.T.Fatal(err)
	}
	defer terminal.Close()
	cmd.Stdout, cmd.Stderr = theirs, theirs
	process := p.Start(cmd)
	theirs.Close()
	shown, _ := io.ReadAll(terminal) // it ends with EIO
	process.Wait().OK()
	return string(shown)
}

// files lists the project's files with their content, types, and whether they may be run.
const files = `find . \( -name .git -o -name .env -o -name node_modules -o -name '*.log' \) -prune -o \
	-type l -printf '%p -> %l\n' -o -type f \( -perm -100 -printf '%p runs\n' -o -true \) -exec md5sum {} + | LC_ALL=C sort`

const firstCommit = `git init -q; printf '.env\nnode_modules/\n*.log\n' >.gitignore; seq 30 >numbers; mkdir -p src old/deep
	for f in src/a src/b old/deep/c script becomes-folder becomes-link 'a space' "$(printf 'odd\n"\377\\')" ./-dash; do echo "$f" >"$f"; done
	head -c 3000 /dev/urandom >binary; ln -s src/a link; ln -s /etc/hostname outward; echo kept >tracked.log
	git add -A; git add -f tracked.log; git commit -qm first; echo KEY=hunter2 >.env; mkdir node_modules; echo x >node_modules/x
`

// TestChanges takes one workspace through a day's work.
func TestChanges(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	p.here(firstCommit + `git tag -am one v1; git branch other; git stash -qa; git stash apply -q
		git remote add origin https://ada:hunter2@example.com/app.git; git config http.extraheader 'Authorization: hunter2'
		git config credential.helper '!echo password=hunter2'; git config url.https://hunter2@example.com/.insteadOf x:
		git update-ref refs/remotes/origin/main HEAD; git branch -qu origin/main; echo 'exit 1 # hunter2' >.git/hooks/pre-push
		echo staged >>src/a; git add src/a; echo unstaged >>src/a; echo new >untracked; echo mine >>.git/info/exclude; rm src/b
		cp -a . ../twin; cp -a . ../second; echo x >mine`)
	p.daemon = p.Serve()
	p.box = p.daemon.Create("--workspace", p.dir, "--name", "day")
	p.here("rm mine")
	step := func(name string, f func(*testing.T, *project)) {
		p.step(name, func(t *testing.T, _ *world) { f(t, p) })
	}
	step("the copy", testFirstCopy)
	step("diff and apply", testDiffAndApply)
	step("merges and conflicts", testConflicts)
	if testing.Short() {
		return
	}
	step("commits", testCommits)
	step("sync", testSync)
	step("hostile work", testHostileWork)
	step("after the sandbox", testAfterTheSandbox)
}

func testFirstCopy(t *testing.T, p *project) {
	p.agree(files + `; git status --porcelain -b; git diff --cached; git log --format='%H %D'; git config user.email; cat tracked.log`)
	equal(t, "the remote", p.there(`git fsck --strict; git remote get-url origin`), "https://example.com/app.git")
	const secrets = `{ grep -rl hunter2 . || :; git cat-file --batch-all-objects --batch | grep -a hunter2 || :; } | wc -l`
	equal(t, "control: secrets in the folder", p.here(secrets), "4")
	equal(t, "secrets in the workspace", p.there(secrets+`; test ! -e node_modules; test ! -e .git/hooks`), "0")
	equal(t, "the diff", p.Weir("diff", "day").OK(), "")
	equal(t, "apply", p.apply().OK(), "nothing to apply")
	equal(t, "sync", p.Weir("sync", "day").OK(), "nothing to send")
}

func testDiffAndApply(t *testing.T, p *project) {
	p.there(`sed -i s/^3$/three/ numbers; chmod +x script; rm -r old becomes-folder becomes-link; mkdir -p becomes-folder new/deep node_modules
		echo x >becomes-folder/x; ln -s numbers becomes-link; ln -sf script link; echo file >old; : >new/empty; printf 'no end' >>'a space'
		for f in odd*; do echo more >>"$f"; done; head -c 9000 /dev/zero >>binary; printf '\0\1' >new/deep/größe; echo more >>tracked.log
		printf '\033]0;title\007\r\n' >new/escape; echo y >node_modules/y; echo x >new.log; echo x >mine; touch src/a; mkfifo pipe
		cp -p untracked /tmp/time; echo old >untracked; touch -r /tmp/time untracked`)
	stat := p.Weir("diff", "day", "--stat").Has("numbers", "| +1 -1", "(deleted)", "binary, 3000 -> 12000 bytes", "tracked.log", "untracked", "16 files changed").OK()
	equal(t, "what is ignored or only touched is a change", strings.Contains(stat, "node_modules") || strings.Contains(stat, "src/a") || strings.Contains(stat, "mine"), false)
	shown := p.onTerminal(p.Command("diff", "day"))
	equal(t, "on a terminal, the escape is spelled out", strings.Contains(shown, `+\x1b]0;title\x07\x0d`) && !strings.Contains(shown, "\x1b]"), true)
	want := p.there("rm pipe mine; " + files)
	p.Write("patch", p.Weir("diff", "day").Stdout)
	equal(t, "the files after git apply", p.here("cd ../twin; git apply ../patch; "+files), want)

	before := p.here(files)
	p.apply("--dry-run").Has("modified  numbers", "deleted   old/deep/c").OK()
	equal(t, "the files after a dry run", p.here(files), before)
	p.apply().Has("modified  numbers", "added     new/empty").OK()
	equal(t, "the files after apply", p.here(files), want)
	equal(t, "what is ignored", p.here("cat .env; ls node_modules *.log; git diff --cached --name-only"), "KEY=hunter2\ntracked.log\n\nnode_modules:\nx\nsrc/a")
	equal(t, "applying twice", p.apply().OK(), "nothing to apply")
	equal(t, "the diff afterwards", p.Weir("diff", "day").OK(), "")

	// Another folder gets all the work, however much the first has had.
	p.apply("--to", p.Path("second")).OK()
	p.there(`sed -i s/three/THREE/ numbers`)
	equal(t, "more work in another folder", p.apply("--to", p.Path("second")).OK(), "modified  numbers")
	equal(t, "and in the first", p.apply().OK(), "modified  numbers")
	equal(t, "the other folder", p.here("cd ../second; "+files), p.here(files))
}

func testConflicts(t *testing.T, p *project) {
	p.here(`sed -i s/^10$/mine/ numbers; echo mine >>script; chmod 750 script; echo mine >only-mine`)
	p.there(`sed -i s/^20$/theirs/ numbers; chmod -x script`)
	p.apply().Has("merged    numbers", "merged    script").OK()
	equal(t, "the merge", p.here(`grep -e mine -e theirs numbers script only-mine -h; stat -c %a script`), "mine\ntheirs\nmine\nmine\n640")

	p.here(`sed -i s/^15$/mine/ numbers; echo mine >both; echo mine >>untracked; echo mine >>binary; echo mine >place`)
	p.there(`sed -i s/^15$/theirs/ numbers; echo theirs >both; rm untracked; echo theirs >>binary; echo fine >fine; mkdir place; echo x >place/x`)
	before := p.here(files)
	p.apply().Fails("conflict in numbers", "conflict in both", "conflict in untracked", "conflict in binary", "conflict in place/x", "nothing was changed")
	p.Weir("sync", "day").Fails("conflict in numbers", "nothing was changed")
	equal(t, "the files after a conflict", p.here(files), before)
	p.apply("--keep", "numbers", "--keep", "place", "--overwrite", ".").OK()
	equal(t, "the choices", p.here(`sed -n 15p numbers; cat both fine place; test ! -e untracked`), "mine\ntheirs\nfine\nmine")
	p.Weir("sync", "day").Has("modified  numbers", "added     only-mine").OK()
	p.agree(files)
}

func testCommits(t *testing.T, p *project) {
	p.here(`printf '#!/bin/sh\ntouch ../hook-ran\n' >.git/hooks/reference-transaction; chmod +x .git/hooks/*; cp .git/config ../config`)
	const refs = `git for-each-ref --format='%(refname)' | grep -v weir/; git rev-parse HEAD; md5sum .git/index; ls .git/hooks; cat .git/config`
	before := p.here(refs)
	tip := p.there(`git add -A; git commit -qm work; git gc -q; echo 2 >>fine; git commit -qam more; git tag planted; git branch planted
		git config core.fsmonitor planted; git config --unset core.fsmonitor; git config alias.st '!planted'; mkdir -p .git/hooks; echo : >.git/hooks/planted; git rev-parse HEAD`)
	p.Weir("diff", "day", "--stat").Has("new commits on main").OK()
	p.apply().Has("weir/day has 2 commits").OK()
	equal(t, "the branch", p.here(`git fsck --strict --no-dangling; git rev-parse weir/day; test ! -e ../hook-ran; rm .git/hooks/reference-transaction`), tip)
	equal(t, "all else in the repository", p.here("touch .git/hooks/reference-transaction; "+refs), before)
	equal(t, "applying twice", p.apply().OK(), "nothing to apply")

	tip = p.there(`git commit -qm third --allow-empty; git rev-parse HEAD`)
	p.apply().Has("weir/day has 1 commit").OK()
	// Neither a rewritten commit nor one on another branch is lost.
	tips := strings.Fields(p.there(`git commit -qm again --amend --allow-empty; git branch side $(git commit-tree -m side -p HEAD~ HEAD^{tree}); git rev-parse HEAD side`))
	p.apply().Has("weir/day-"+tips[0][:8], "weir/day-"+tips[1][:8]).OK()
	equal(t, "the first branch", p.here(`git rev-parse weir/day; git reset -q `+tips[0]+`; git status --porcelain`), tip)
}

func testSync(t *testing.T, p *project) {
	p.there(`sed -i s/^25$/theirs/ numbers; echo theirs >staged; git add staged`)
	p.here(`sed -i s/^6$/mine/ numbers; git rm -q both; chmod +x fine; mkdir later; echo x >later/x; git add -A; git commit -qm later; echo x >later/.env`)
	p.Weir("sync", "day").Has("merged    numbers", "deleted   both", "added     later/x", "at your latest commit").OK()
	p.agree(`git rev-parse HEAD`)
	equal(t, "the workspace", p.there(`git fsck --no-dangling; git status --porcelain; sed -n '6p;25p' numbers; ls -A later; test -x fine`), "M numbers\nA  staged\nmine\ntheirs\nx")
	p.Weir("diff", "day", "--stat").Has("2 files changed, 2 insertions(+), 1 deletion(-)").OK()
	equal(t, "syncing twice", p.Weir("sync", "day").OK(), "nothing to send")

	// With commits on both sides, the workspace's branch stays.
	tip := p.there(`git commit -qam theirs; git rev-parse HEAD`)
	mine := p.here(`git commit -qm mine --allow-empty; git rev-parse HEAD`)
	p.Weir("sync", "day").Has("host/NAME").OK()
	equal(t, "the two branches", p.there(`git rev-parse HEAD host/main`), tip+"\n"+mine)
	p.apply().OK()
	p.agree(files)
}

func testHostileWork(t *testing.T, p *project) {
	p.here(`git config core.hooksPath tools/hooks; ln -s .. up; ln -s script .nvim.lua`)
	p.there(`mkdir -p .GIT sub/.git tools/hooks .github/workflows .vscode; echo x >.GIT/config; echo x >sub/.git/config; git init -q --bare bare
		ln -s /etc/passwd absolute; ln -s ../x above; ln -s up/x through; ln -s .git/config config; echo x >setuid; chmod 6777 setuid
		for f in tools/hooks/pre-commit .github/workflows/ci.yml .vscode/tasks.json .envrc package.json .gitattributes .mcp.json script; do echo '#' >$f; done
		echo theirs >.env; : >.gitignore; rm -r node_modules new.log`)
	p.apply().Fails("conflict in .gitignore: git would no longer ignore .env")
	r := p.apply("--overwrite", ".").Has("left out .GIT/config", "left out bare/config", "left out absolute", "left out above", "left out through", "left out config",
		"left out .env", "look at tools/hooks/pre-commit", "look at .github/workflows/ci.yml", "look at .vscode/tasks.json", "look at .envrc",
		"look at package.json", "look at .gitattributes", "look at .mcp.json", "editor settings, as .nvim.lua")
	r.OK()
	equal(t, "what arrived", p.here(`cat .env; stat -c %a setuid; ls -d .GIT sub bare absolute above through config 2>/dev/null || :`), "KEY=hunter2\n755")
	p.Weir("sync", "day").Has("stays out until git tracks it: .env").OK()
	equal(t, "the secret stays out, though nothing ignores it now", p.there(`cat .env; ls -A later`), "theirs\nx")

	branches := p.here(`git for-each-ref`)
	p.there(`git add absolute; git commit -qm link`)
	p.apply().Fails("commits on the workspace's main were left out", "absolute")
	equal(t, "the branches", p.here(`git for-each-ref`), branches)
	p.there(`git reset -q HEAD~; rm -rf .GIT bare absolute above through config .env; truncate -s 20M large`)
	p.apply("--max-size", "1M").Fails("--max-size")
	equal(t, "what a refusal left", p.here(`ls -A | grep -c -e large -e weir || :`), "0")
}

func testAfterTheSandbox(t *testing.T, p *project) {
	// Work comes out of a full disk too. The lock waits for the refused apply to give its space back.
	p.there(`flock ` + api.WorkspaceMetaDir + `/content rm large; seq 100000 >rescued; mkdir -p .git/x; sync -f .
		fallocate -l 1G .git/x/a || :; cat /dev/zero >.git/x/b || :; sync -f .; cat /dev/zero >>.git/x/b || :`)
	p.apply().Fails("added     rescued", "the work is applied", "the workspace is full")
	p.there(`rm -r .git/x; echo last >last`)
	c, err := client.New(client.Options{Address: p.Socket()})
	must(t, err)
	defer c.Close()
	diff, err := c.SandboxDiff(t.Context(), "day", false)
	must(t, err)
	patch, err := io.ReadAll(diff)
	must(t, err, diff.Close())
	equal(t, "the sandbox's diff has the work", strings.Contains(string(patch), "+last"), true)
	p.Weir("rm", "day").OK()
	p.Weir("diff", "day").Has("+last").OK()
	changes, err := c.WorkspaceChanges(t.Context(), "day")
	must(t, err)
	equal(t, "the count", changes, api.WorkspaceChanges{Files: 2})
	moved := p.Path("moved")
	must(t, os.Rename(p.dir, moved))
	p.apply().Fails("is gone", "--to")
	equal(t, "apply", p.apply("--to", moved).OK(), "added     last")
}
