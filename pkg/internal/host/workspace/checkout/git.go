package checkout

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/workspace/ignore"
	"github.com/weirproject/weir/pkg/internal/host/workspace/tree"
)

// maxGitOutput bounds what is kept of git's answer.
const maxGitOutput = 256 << 20

// gitFlags keep git from running any other program, from fetching, and from taking a folder for a bare repository.
var gitFlags = strings.Fields(`--no-pager --no-replace-objects --no-optional-locks -c core.hooksPath=/dev/null
	-c core.fsmonitor=false -c protocol.allow=never -c safe.bareRepository=explicit`)

// repo is one of the user's repositories.
type repo struct {
	// gitDir is the worktree's own, and commonDir has the objects and the refs.
	top, gitDir, commonDir string
	user                   *User
	env                    []string
}

// findRepo returns the repository that holds a folder, or nil.
func findRepo(ctx context.Context, dir string, user *User) (*repo, error) {
	top := dir
	for ; !hasGit(top); top = filepath.Dir(top) {
		if top == "/" {
			return nil, nil
		}
	}
	// Git refuses another user's repository, so root's own stays root's.
	if info, err := os.Stat(top + "/.git"); err == nil && info.Sys().(*syscall.Stat_t).Uid == 0 {
		user = nil
	}
	r := &repo{top: top, user: user}
	r.env = slices.DeleteFunc(os.Environ(), func(pair string) bool {
		return strings.HasPrefix(pair, "GIT_") && !strings.HasPrefix(pair, "GIT_CONFIG_")
	})
	if r.env = append(r.env, "LC_ALL=C", "GIT_NO_LAZY_FETCH=1"); user != nil {
		r.env = append(r.env, "HOME="+user.Home, "USER="+user.Name, "LOGNAME="+user.Name)
	}
	var err error
	if r.gitDir, err = r.line(ctx, "rev-parse", "--absolute-git-dir"); err == nil {
		r.commonDir, err = r.line(ctx, "rev-parse", "--path-format=absolute", "--git-common-dir")
	}
	if errors.Is(err, exec.ErrNotFound) {
		err = hint.With(fmt.Errorf("%s is a repository, and git is not installed", top), "install git")
	}
	return r, err
}

// run runs git, and writes its output to out.
func (r *repo) run(ctx context.Context, in io.Reader, out io.Writer, args ...string) error {
	cmd := exec.CommandContext(ctx, "git", slices.Concat(gitFlags, args)...)
	stderr := &boundedBuffer{limit: 2 << 10, lossy: true}
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = r.top, r.env, in, out, stderr
	if r.user != nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(r.user.UID), Gid: uint32(r.user.GID), Groups: r.user.Groups}}
	}
	err := cmd.Run()
	if _, ran := errors.AsType[*exec.ExitError](err); ran && stderr.data.Len() > 0 {
		err = errors.New(strings.TrimSpace(stderr.data.String()))
	}
	if err != nil {
		return fmt.Errorf("git in %s: %w", r.top, cmp.Or(context.Cause(ctx), err))
	}
	return nil
}

// output runs git with lines as its input.
func (r *repo) output(ctx context.Context, lines []string, args ...string) (string, error) {
	out := &boundedBuffer{limit: maxGitOutput}
	err := r.run(ctx, linesReader(lines), out, args...)
	return out.data.String(), cmp.Or(out.err, err)
}

func (r *repo) line(ctx context.Context, args ...string) (string, error) {
	out, err := r.output(ctx, nil, args...)
	return strings.TrimSuffix(out, "\n"), err
}

func linesReader(lines []string) io.Reader {
	if len(lines) == 0 {
		return nil
	}
	return strings.NewReader(strings.Join(lines, "\n") + "\n")
}

// fields yields the parts of an output of -z.
func fields(out string) iter.Seq[string] {
	return strings.FieldsFuncSeq(out, func(r rune) bool { return r == 0 })
}

// boundedBuffer keeps limit bytes. More is an error, unless it is lossy.
type boundedBuffer struct {
	data  bytes.Buffer
	limit int
	lossy bool
	err   error
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	room := b.limit - b.data.Len()
	if b.data.Write(p[:min(len(p), room)]); len(p) > room && !b.lossy {
		b.err = fmt.Errorf("git's answer is past the limit of %d MiB", b.limit>>20)
	}
	return len(p), b.err
}

// scratch returns a view of the repository in which new objects go to a temporary
// folder, and that folder, which the caller removes.
func (r *repo) scratch(env ...string) (*repo, string, error) {
	dir, err := os.MkdirTemp("", "weir-objects-")
	if err != nil {
		return nil, "", err
	}
	view := *r
	view.env = append(slices.Concat(r.env, env), "GIT_OBJECT_DIRECTORY="+dir, "GIT_ALTERNATE_OBJECT_DIRECTORIES="+quoteC(r.commonDir+"/objects"))
	if err := errors.Join(r.give(dir), os.Mkdir(dir+"/pack", 0o700), r.give(dir+"/pack")); err != nil {
		return nil, "", errors.Join(err, os.RemoveAll(dir))
	}
	return &view, dir, nil
}

// give hands a file to the user that git runs as.
func (r *repo) give(path string) error {
	if r.user == nil {
		return nil
	}
	return os.Lchown(path, r.user.UID, r.user.GID)
}

// quoteC quotes a value of git's settings, or a path in its environment.
func quoteC(s string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(s) + `"`
}

// setting is one value of the settings in force, and the file that has it.
type setting struct{ file, key, value string }

func (r *repo) settings(ctx context.Context) (all []setting, err error) {
	out, err := r.output(ctx, nil, "config", "-z", "--list", "--show-origin")
	parts := slices.Collect(fields(out))
	for i := 0; i+1 < len(parts); i += 2 {
		file, inFile := strings.CutPrefix(parts[i], "file:")
		key, value, hasValue := strings.Cut(parts[i+1], "\n")
		if !hasValue {
			value = strconv.FormatBool(true)
		}
		if inFile {
			all = append(all, setting{r.resolve(r.top, file), key, value})
		}
	}
	return all, err
}

func (r *repo) getenv(name string) (value string) {
	for _, pair := range r.env {
		if v, ok := strings.CutPrefix(pair, name+"="); ok {
			value = v
		}
	}
	return value
}

// resolve turns a path from the settings into an absolute one, with no links if it exists.
func (r *repo) resolve(dir, path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		dir, path = r.getenv("HOME"), rest
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	return realPath(path)
}

func realPath(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil {
		return real
	}
	return filepath.Clean(path)
}

// excludes returns the user's and the repository's ignore rules.
func (r *repo) excludes(settings []setting) string {
	global := filepath.Join(cmp.Or(r.getenv("XDG_CONFIG_HOME"), r.getenv("HOME")+"/.config"), "git/ignore")
	for _, s := range settings {
		if s.key == "core.excludesfile" {
			global = r.resolve(r.top, s.value)
		}
	}
	return readRules(global) + readRules(r.commonDir+"/info/exclude")
}

// readRules returns a file's patterns without its comments.
func readRules(path string) string {
	var rules strings.Builder
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() <= tree.MaxRules {
		text, _ := os.ReadFile(path)
		for line := range strings.SplitSeq(string(text), "\n") {
			if line != "" && line[0] != '#' {
				rules.WriteString(line + "\n")
			}
		}
	}
	return rules.String()
}

// outerRules returns the ignore rules from outside a folder of the repository.
func (r *repo) outerRules(ctx context.Context, dir string) (ignore.Outer, error) {
	settings, err := r.settings(ctx)
	outer := ignore.Outer{Sources: []ignore.Source{{Text: r.excludes(settings)}}}
	for name := range strings.FieldsFuncSeq(strings.TrimPrefix(dir, r.top), func(r rune) bool { return r == '/' }) {
		above := strings.TrimSuffix(outer.Prefix, "/")
		outer.Sources = append(outer.Sources, ignore.Source{Dir: above, Text: readRules(filepath.Join(r.top, above, ignore.FileName))})
		outer.Prefix += name + "/"
	}
	return outer, err
}

// ref is a ref's full name and its object. Target is set if it is symbolic.
type ref struct{ name, id, target string }

// refs returns the refs that go into a workspace. The stash does not, since it may hold ignored files.
func (r *repo) refs(ctx context.Context) (refs []ref, err error) {
	out, err := r.output(ctx, nil, "for-each-ref", "--format=%(refname) %(objectname) %(symref)", "refs/heads", "refs/tags", "refs/remotes", "refs/notes")
	for line := range strings.Lines(out) {
		if parts := append(strings.Fields(line), ""); len(parts) > 2 {
			refs = append(refs, ref{parts[0], parts[1], parts[2]})
		}
	}
	return refs, err
}

// head has no Branch if it is detached, and no Commit before the first.
func (r *repo) head(ctx context.Context) (tip tree.Tip) {
	name, _ := r.line(ctx, "symbolic-ref", "-q", "HEAD")
	tip.Branch = strings.TrimPrefix(name, headsPrefix)
	tip.Commit, _ = r.line(ctx, "rev-parse", "-q", "--verify", "HEAD^{commit}")
	return tip
}

const headsPrefix = "refs/heads/"
