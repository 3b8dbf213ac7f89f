package inside

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/weirproject/weir/pkg/internal/host/workspace/tree"
)

// export sends the changes and the new commits. The host answers with those that it has
// taken, which become the base: as they were sent, whatever has happened to them since.
func (c *Command) export() error {
	in, out := tree.NewReader(c.Stdin, math.MaxInt64), tree.NewWriter(c.Stdout)
	// Tips are read before objects, so that a commit made meanwhile cannot lack its own.
	tips := c.newTips()
	changed, _, err := c.scan(c.Stderr, "")
	if err != nil {
		return err
	}
	sent := map[string]entry{}
	for _, name := range changed {
		if sent[name], err = c.sendChange(out, name); err != nil {
			return err
		}
	}
	if len(tips) > 0 {
		if err := c.sendObjects(out); err != nil {
			return err
		}
	}
	if err := out.End(tree.State{Branches: tips}); err != nil {
		return err
	}
	settled := 0
	answer, err := in.Each(func(r tree.Record) error {
		e, ok := sent[r.Path]
		if !ok || r.Kind != tree.KindSettled {
			return tree.Unexpected(r)
		}
		c.base.set(e)
		settled++
		return nil
	})
	if err != nil || settled+len(answer.Shared) == 0 {
		return err
	}
	c.share(answer.Shared)
	return c.base.save(true)
}

func (c *Command) share(commits []string) {
	shared := slices.Concat(c.base.state.Shared, commits)
	slices.Sort(shared)
	c.base.state.Shared = slices.Compact(shared)
}

func (c *Command) sendChange(out *tree.Writer, name string) (entry, error) {
	file, err := c.open(name)
	if err != nil {
		return entry{}, err
	}
	defer file.Close()
	old := c.base.find(name)
	version, err := c.base.version(old)
	var text []byte
	if err == nil && old.Mode.IsRegular() && file.Mode.IsRegular() {
		text, err = c.base.text(old)
	}
	if err == nil && old.Mode != 0 {
		err = out.Put(tree.Record{Kind: tree.KindBase, Path: name, Mode: version.Mode, Sum: version.Sum, Size: int64(len(text))}, bytes.NewReader(text))
	}
	if err != nil {
		return entry{}, err
	}
	content, e := c.base.keep(name, file.Mode, file.Size, file)
	return e, out.Put(tree.Record{Kind: tree.KindFile, Path: name, Mode: file.Mode, Size: file.Size}, content)
}

// sync lists the base, takes what the host has changed since, and reports what became of that.
func (c *Command) sync() error {
	in, out := tree.NewReader(c.Stdin, math.MaxInt64), tree.NewWriter(c.Stdout)
	if err := c.listBase(out); err != nil {
		return err
	}
	// Only a sync that was killed leaves one, since this has the lock.
	stale, _ := filepath.Glob(filepath.Join(c.Tree, tree.StagePrefix+"*"))
	for _, dir := range stale {
		_ = os.RemoveAll(dir)
	}
	update, files := tree.NewUpdate(c.folder, nil), newCreator(c.folder)
	defer update.Close()
	defer files.close()
	var next []entry
	host, err := in.Each(func(r tree.Record) error {
		switch r.Kind {
		case tree.KindExtra:
			return c.takePack(files, r, in)
		case tree.KindFile:
			old := c.base.find(r.Path)
			content, e := c.base.keep(r.Path, r.Mode, r.Size, in)
			change, err := update.Add(r, content)
			if err != nil {
				return err
			}
			next, change.BaseText = append(next, e), func() ([]byte, error) { return c.base.text(old) }
			change.Base, err = c.base.version(old)
			return err
		}
		return tree.Unexpected(r)
	})
	if err != nil {
		return err
	}
	if err := cmp.Or(c.base.out.Flush(), update.Plan(context.Background(), host.Choices), update.CheckRoom()); err != nil {
		return err
	}
	answer := tree.State{Report: update.Report()}
	if host.Choices.DryRun || tree.Conflicts(answer.Report) > 0 {
		return out.End(answer)
	}
	if err := update.Commit(); err != nil {
		return err
	}
	for _, e := range next {
		c.base.set(e)
	}
	c.base.state.Ignore = host.Ignore
	if answer.Moved, err = c.takeBranches(host); err != nil {
		fmt.Fprintln(c.Stderr, "the commits were left out:", err)
	}
	if err := c.base.save(true); err != nil {
		return err
	}
	return out.End(answer)
}

func (c *Command) listBase(out *tree.Writer) error {
	for _, e := range c.base.entries {
		version, err := c.base.version(e)
		if err == nil {
			err = out.Put(tree.Record{Kind: tree.KindBase, Path: e.path, Mode: version.Mode, Sum: version.Sum}, nil)
		}
		if err != nil {
			return err
		}
	}
	return out.End(tree.State{Shared: c.base.state.Shared, Head: c.head(c.branches())})
}

// takePack puts one of a pack's files in place, once it is whole.
func (c *Command) takePack(files *creator, r tree.Record, content io.Reader) error {
	path := filepath.Join(c.Tree, r.Path)
	r.Path += ".part"
	if err := os.Remove(path + ".part"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	defer os.Remove(path + ".part")
	if _, err := files.create(r, content); err != nil {
		return err
	}
	return os.Rename(path+".part", path)
}
