package checkout

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/workspace/tree"
)

// Limits on a guest's commits.
const (
	maxBranches = 64
	maxPacks    = 1000
	// maxChecked bounds the links and the files named HEAD, each of which is read.
	maxChecked = 100_000
	// gitTimeout bounds each of the three steps: reading a pack, checking the commits, and admitting them.
	gitTimeout = 10 * time.Minute
	// allocLimit bounds one object, however small it was when it came compressed.
	allocLimit = "GIT_ALLOC_LIMIT=1g"
)

// suffixLength is how much of its commit is in the name of a further branch.
const suffixLength = 8

// Branch is what became of one of the guest's branches.
type Branch struct {
	// Tip has the guest's own name for it, which is only shown.
	tree.Tip
	// Name is the user's branch that has it now. It is empty if none was needed.
	Name string
	// Commits counts those that are new here.
	Commits int
	// Problem says why it was left out.
	Problem error
}

// quarantine holds a guest's objects in a temporary folder, where the user's
// repository does not see them. No ref, index or setting of the guest's gets that far.
type quarantine struct {
	*Checkout
	// maxBytes bounds a pack, whose deltas may grow when git writes them out in full.
	maxBytes int64
	packs    int
	// raw is the repository with the objects as they came, and checked with those that have passed fsck.
	raw, checked       *repo
	rawDir, checkedDir string
	// problem is why an object could not be taken. It stops the commits, and not the files.
	problem error
}

func (q *quarantine) close() error {
	return errors.Join(os.RemoveAll(q.rawDir), os.RemoveAll(q.checkedDir))
}

func (q *quarantine) open() (err error) {
	if q.raw == nil {
		q.raw, q.rawDir, err = q.repo.scratch(allocLimit)
	}
	if q.checked == nil && err == nil {
		q.checked, q.checkedDir, err = q.repo.scratch(allocLimit)
	}
	return err
}

func withGitTimeout(ctx context.Context) (context.Context, func()) {
	return context.WithTimeoutCause(ctx, gitTimeout, fmt.Errorf("it took more than %v", gitTimeout))
}

// add takes a KindObject record.
func (q *quarantine) add(ctx context.Context, r tree.Record, content io.Reader) error {
	if !q.isTop || q.problem != nil {
		return nil
	}
	if err := q.open(); err != nil {
		return err
	}
	if r.Path == "" {
		if q.packs++; q.packs > maxPacks {
			q.problem = fmt.Errorf("the workspace has more than %d packs: run `git gc` in it", maxPacks)
			return nil
		}
		ctx, cancel := withGitTimeout(ctx)
		defer cancel()
		q.problem = q.raw.run(ctx, content, nil, "index-pack", "--stdin")
		return nil
	}
	dir, name, _ := strings.Cut(r.Path, "/")
	if len(dir) != 2 || !tree.IsHash(dir+name) {
		return tree.Unexpected(r)
	}
	// The name is only the guest's claim. An object gets its true one in transfer.
	folder, err := tree.OpenFolder(q.rawDir)
	if err != nil {
		return err
	}
	defer folder.Close()
	_, err = folder.Create(r.Path, content, 0o400, q.repo.user.owner())
	return err
}

// check reads the commits that are new here. It adds to notices the self-running files that they change.
func (q *quarantine) check(ctx context.Context, tips []tree.Tip, g *guard, notices *[]Notice) (branches []Branch) {
	ctx, cancel := withGitTimeout(ctx)
	defer cancel()
	noted := map[string]bool{}
	for _, n := range *notices {
		noted[n.Path] = true
	}
	note := func(name string) {
		if what := g.runsAs(name); what != "" && !noted[name] {
			*notices, noted[name] = append(*notices, Notice{name, what + ", in a commit"}), true
		}
	}
	for i, tip := range tips[:min(len(tips), maxBranches+1)] {
		b := Branch{Tip: tip}
		switch {
		case !q.isTop:
			b.Problem = fmt.Errorf("%s is not the top of a repository", q.Path)
		case i == maxBranches:
			b.Problem = fmt.Errorf("only %d branches come at a time", maxBranches)
		case !tree.IsHash(tip.Commit):
			b.Problem = errors.New("its commit is not named by a hash")
		default:
			if b.Problem = cmp.Or(q.problem, q.open()); b.Problem == nil {
				b.Commits, b.Problem = q.inspect(ctx, tip.Commit, g, note)
			}
		}
		branches = append(branches, b)
	}
	return branches
}

// inspect checks the commits that tip leads to and the user lacks, and counts them.
func (q *quarantine) inspect(ctx context.Context, tip string, g *guard, note func(name string)) (int, error) {
	if err := q.transfer(ctx, tip, q.raw, q.checked); err != nil {
		return 0, err
	}
	list, err := q.checked.output(ctx, nil, "rev-list", tip+"^{commit}", "--not", "--all")
	commits := strings.Fields(list)
	if err != nil || len(commits) == 0 {
		return 0, err
	} else if !slices.Contains(commits, tip) {
		return 0, errors.New("it is no commit")
	}
	out, err := q.checked.output(ctx, commits, strings.Fields("diff-tree --stdin --no-commit-id -z -r -c --raw --root --no-renames --no-abbrev --ignore-submodules=none")...)
	if err != nil {
		return 0, err
	}
	// Checking the branch out must do no more than apply would. Git overwrites ignored files without a word.
	var toRead []blob
	var head []string
	seen, ignored := map[string]bool{}, g.ignorer(g.RulesIn)
	for name := range fields(out) {
		// A change is the modes, the objects and a status, and then a path. The last mode and object are the new ones.
		if head == nil {
			head = strings.Fields(name)
			continue
		}
		mode, id := head[len(head)/2-1], head[len(head)-2]
		if head = nil; mode == "000000" {
			continue
		}
		if _, last := tree.Split(name); mode == "120000" || mode != "160000" && isNamed(last, "head") {
			toRead = append(toRead, blob{name, id, mode == "120000"})
		}
		if strings.Count(name, "/") > tree.MaxDepth || len(seen) > tree.MaxFiles || len(toRead) > maxChecked {
			return 0, errors.New("its commits change too many files, or lie too deep")
		}
		if st, _ := g.Lstat(name); st.Mode.Git() == tree.Dir && mode != "160000" && ignored(name+"/*") {
			return 0, fmt.Errorf("a commit has %s: %s", name, whyIgnored)
		}
		for at := name; at != "" && !seen[at]; at, _ = tree.Split(at) {
			why, err := g.forbids(at)
			if seen[at] = true; why != "" {
				err = fmt.Errorf("a commit has %s: %s", at, why)
			}
			if err = cmp.Or(err, context.Cause(ctx)); err != nil {
				return 0, err
			}
		}
		note(name)
	}
	return len(commits), q.inspectBlobs(ctx, toRead, g)
}

// blob is a link, or a file named HEAD, in a commit.
type blob struct {
	name, id string
	isLink   bool
}

func (q *quarantine) inspectBlobs(ctx context.Context, blobs []blob, g *guard) error {
	var ids []string
	for _, b := range blobs {
		ids = append(ids, b.id)
	}
	out, err := q.checked.output(ctx, ids, "cat-file", "--batch=%(objectsize)")
	if err != nil {
		return err
	}
	contents, links := make([]string, len(blobs)), map[string]string{}
	for i, b := range blobs {
		line, rest, _ := strings.Cut(out, "\n")
		size, err := strconv.Atoi(line)
		if err != nil || size >= len(rest) {
			return fmt.Errorf("a commit lacks the content of %s", b.name)
		}
		if contents[i], out = rest[:size], rest[size+1:]; b.isLink && links[b.name] == "" {
			links[b.name] = contents[i]
		}
	}
	linkAt := func(name string) string { return cmp.Or(links[name], g.linkNow(name)) }
	for i, b := range blobs {
		if _, last := tree.Split(b.name); isNamed(last, "head") && (b.isLink || isGitHead(contents[i])) {
			return fmt.Errorf("a commit has %s: %s", b.name, whyGit)
		} else if b.isLink && (len(contents[i]) > tree.MaxPath || strings.Contains(contents[i], "\x00") || !safeLink(b.name, contents[i], linkAt)) {
			return fmt.Errorf("a commit has %s: %s", b.name, whyLink)
		} else if err := context.Cause(ctx); err != nil {
			return err
		}
	}
	return nil
}

// transfer copies the objects that tip leads to and the user's refs do not. Each gets the name
// that its content gives it, must pass git's fsck, and may refer only to objects that are there.
func (q *quarantine) transfer(ctx context.Context, tip string, from, to *repo) error {
	known, err := from.output(ctx, nil, "rev-parse", "--not", "--all")
	if err != nil {
		return err
	}
	r, w := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		packed <- from.run(ctx, strings.NewReader(tip+"\n"+known), w, "pack-objects", "-q", "--revs", "--stdout", "--window=0", "--delta-base-offset")
		_ = w.Close()
	}()
	// An empty pack would only litter the repository.
	in := bufio.NewReader(r)
	if head, _ := in.Peek(12); len(head) == 12 && binary.BigEndian.Uint32(head[8:]) > 0 {
		err = to.run(ctx, in, nil, "index-pack", "--strict", "--stdin", fmt.Sprint("--max-input-size=", q.maxBytes))
	} else {
		_, err = io.Copy(io.Discard, in)
	}
	_ = r.Close()
	return errors.Join(err, <-packed)
}

// admit gives the user a branch for each of the guest's that needs one, and returns the commits that both now have.
func (q *quarantine) admit(ctx context.Context, branches []Branch, name string) (shared []string) {
	ctx, cancel := withGitTimeout(ctx)
	defer cancel()
	taken := map[string]bool{}
	for i := range branches {
		b := &branches[i]
		if b.Problem == nil && b.Commits > 0 {
			b.Name, b.Problem = q.admitOne(ctx, b.Commit, name, taken)
		}
		if taken[b.Name] = true; b.Problem == nil {
			shared = append(shared, b.Commit)
		}
	}
	return shared
}

// admitOne moves one of Weir's branches forward, or else makes a new one. So no commit is
// ever lost, be it one that the guest has rewritten or the user's own, and no checkout is disturbed.
func (q *quarantine) admitOne(ctx context.Context, tip, name string, taken map[string]bool) (string, error) {
	if fresh, err := q.checked.output(ctx, nil, "rev-list", "-n1", tip, "--not", "--all"); err != nil || fresh == "" {
		return "", err // it came with an earlier branch
	}
	if err := q.transfer(ctx, tip, q.checked, q.repo); err != nil {
		return "", err
	}
	ref := headsPrefix + name
	behind, err := q.repo.output(ctx, nil, "for-each-ref", "--merged="+tip, "--format=%(refname:strip=2) %(objectname) %(if)%(worktreepath)%(then)busy%(end)",
		ref, ref+"-"+strings.Repeat("[0-9a-f]", suffixLength))
	if err != nil {
		return "", err
	}
	var choices [][]string // a branch, and the commit that it must have: none if it is to be new
	for line := range strings.Lines(behind) {
		if choice := strings.Fields(line); len(choice) == 2 && !strings.HasPrefix(choice[0], name+"/") {
			choices = append(choices, choice)
		}
	}
	for _, choice := range append(choices, []string{name, ""}, []string{name + "-" + tip[:suffixLength], ""}) {
		if taken[choice[0]] {
			continue
		}
		if err = q.repo.run(ctx, nil, nil, "update-ref", "--no-deref", "-m", "weir apply", headsPrefix+choice[0], tip, choice[1]); err == nil {
			return choice[0], nil
		}
	}
	return "", hint.With(cmp.Or(err, errors.New("no name is free for it")), "name another branch with --branch")
}
