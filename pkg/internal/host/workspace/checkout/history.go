package checkout

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/host/workspace/tree"
)

// history is a repository as it goes into a workspace. It is built anew, and not copied: so it has
// no hooks, credentials, reflogs or stash, and no object that only those or nothing lead to.
type history struct {
	// dir is a temporary folder that holds the packs.
	dir string
	// texts and copies are the other files of .git: their content, or the path to read.
	texts, copies map[string]string
	// commits are those of HEAD and the refs.
	commits []string
}

func (h *history) close() { _ = os.RemoveAll(h.dir) }

// pack writes the objects that revs lead to, as `git rev-list` reads those. Call close.
func (r *repo) pack(ctx context.Context, revs []string, flags ...string) (*history, error) {
	view, dir, err := r.scratch()
	if err != nil {
		return nil, err
	}
	h := &history{dir: dir, texts: map[string]string{}, copies: map[string]string{}}
	// It reuses what is packed already, and spends no time on packing the rest well.
	args := append(strings.Fields("pack-objects -q --revs --non-empty --window=0 --compression=1 --delta-base-offset"), flags...)
	promised, _ := fs.Glob(os.DirFS(r.commonDir), "objects/pack/*.promisor")
	if len(promised) > 0 {
		args = append(args, "--missing=allow-promisor")
	}
	out, err := view.output(ctx, revs, append(args, dir+"/pack/pack")...)
	if err != nil {
		h.close()
		return nil, err
	}
	for id := range strings.FieldsSeq(out) {
		name := "pack/pack-" + id
		// The guest's git leaves a kept pack alone, so its objects are never sent back.
		h.texts["objects/"+name+".keep"] = tree.KeepNote
		if len(promised) > 0 {
			h.texts["objects/"+name+".promisor"] = ""
		}
		for _, suffix := range []string{".pack", ".idx"} {
			h.copies["objects/"+name+suffix] = filepath.Join(dir, name+suffix)
		}
	}
	return h, nil
}

// history prepares the whole repository. Call close.
func (r *repo) history(ctx context.Context) (*history, error) {
	refs, refsErr := r.refs(ctx)
	settings, settingsErr := r.settings(ctx)
	if err := errors.Join(refsErr, settingsErr); err != nil {
		return nil, err
	}
	head := r.head(ctx)
	texts := map[string]string{"HEAD": head.Commit + "\n", "info/exclude": r.excludes(settings)}
	if head.Branch != "" {
		texts["HEAD"] = "ref: " + headsPrefix + head.Branch + "\n"
	}
	merging, _ := os.ReadFile(r.gitDir + "/MERGE_HEAD")
	commits := strings.Fields(head.Commit + " " + string(merging))
	var packed strings.Builder
	for _, ref := range refs {
		if ref.target != "" {
			texts[ref.name] = "ref: " + ref.target + "\n"
			continue
		}
		commits = append(commits, ref.id)
		fmt.Fprintln(&packed, ref.id, ref.name)
	}
	texts["packed-refs"], texts["config"] = packed.String(), guestConfig(settings)

	h, err := r.pack(ctx, commits, "--indexed-objects")
	if err != nil {
		return nil, err
	}
	h.commits = commits
	for name, text := range texts {
		h.texts[name] = text
	}
	shared, _ := fs.Glob(os.DirFS(r.gitDir), "sharedindex.*")
	for _, name := range append(shared, "index", "info/sparse-checkout", "MERGE_HEAD", "MERGE_MSG", "MERGE_MODE") {
		h.copies[name] = filepath.Join(r.gitDir, name)
	}
	h.copies["shallow"] = r.commonDir + "/shallow"
	return h, nil
}

// send writes the history's files below a .git folder. A pack's index follows the pack, as git needs.
func (h *history) send(out *tree.Writer, gitDir string, count func(io.Reader) io.Reader) error {
	var names []string
	for _, files := range []map[string]string{h.texts, h.copies} {
		for name := range files {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	for _, name := range slices.Backward(names) {
		record := tree.Record{Kind: tree.KindExtra, Path: gitDir + "/" + name, Mode: tree.Plain}
		if text, ok := h.texts[name]; ok {
			record.Size = int64(len(text))
			if err := out.Put(record, strings.NewReader(text)); err != nil {
				return err
			}
			continue
		}
		file, err := os.Open(h.copies[name])
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		info, err := file.Stat()
		if err == nil {
			record.Size, record.Modified = info.Size(), info.ModTime().UnixNano()
			err = out.Put(record, count(io.LimitReader(file, record.Size)))
		}
		if err = errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// passedSettings are the settings that go in. None of them holds a secret or names a program.
var passedSettings = regexp.MustCompile(`^(?:user\.(?:name|email)|core\.(?:autocrlf|eol|filemode|symlinks|sparsecheckout|sparsecheckoutcone)|` +
	`index\.sparse|extensions\.(?:objectformat|partialclone)|init\.defaultbranch|pull\.(?:rebase|ff)|push\.default|` +
	`remote\.[^:@]+\.(?:url|pushurl|fetch|promisor|partialclonefilter)|branch\.[^:]+\.(?:remote|pushremote|merge|rebase)|submodule\.(?:[^:@]+\.)?(?:url|active))$`)

func guestConfig(settings []setting) string {
	var text strings.Builder
	version := 0
	for _, s := range settings {
		if !passedSettings.MatchString(s.key) {
			continue
		}
		section, rest, _ := strings.Cut(s.key, ".")
		dot := strings.LastIndex(rest, ".")
		name, value, ok := rest[dot+1:], s.value, true
		if strings.HasSuffix(name, "url") || strings.HasSuffix(name, "remote") || name == "partialclone" {
			value, ok = plainURL(value)
		}
		if section == "extensions" {
			version = 1
		} else if dot >= 0 {
			section += " " + quoteC(rest[:dot])
		}
		if ok {
			fmt.Fprintf(&text, "[%s]\n\t%s = %s\n", section, name, quoteC(value))
		}
	}
	return fmt.Sprintf("[core]\n\trepositoryformatversion = %d\n\tbare = false\n%s", version, &text)
}

// plainURL takes the credentials out of a remote's address. It refuses one that it cannot be sure of.
func plainURL(address string) (string, bool) {
	scheme, _, isURL := strings.Cut(address, "://")
	if !isURL { // a path, a remote's name, or USER@HOST:PATH
		user, _, hasUser := strings.Cut(address, "@")
		return address, !strings.Contains(address, "::") && (!hasUser || !strings.Contains(user, ":"))
	}
	u, err := url.Parse(address)
	// A password with a slash in it would be read as a port and a path.
	if err != nil || u.Opaque != "" || u.User == nil && u.Port() != "" && strings.Contains(address, "@") {
		return "", false
	}
	if strings.Contains(scheme, "ssh") && u.User != nil {
		u.User = url.User(u.User.Username())
	} else {
		u.User = nil
	}
	u.RawQuery, u.Fragment = "", ""
	return u.String(), true
}
