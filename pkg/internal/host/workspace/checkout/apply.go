package checkout

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/workspace/tree"
)

// ApplyOptions are for Apply.
type ApplyOptions struct {
	tree.Choices
	// Branch is the name for the guest's commits.
	Branch string
	// MaxBytes bounds what the guest may send.
	MaxBytes int64
}

// Applied is what an apply did, or after a conflict or in a dry run what it would do.
type Applied struct {
	Report   []tree.Result
	Branches []Branch
	// SelfRunning lists the changed files that something may run without being asked to.
	SelfRunning []Notice
	// Written says that the changes were made, even if Apply has failed since.
	Written bool
}

// Apply brings a workspace's changes and commits into the folder. After a conflict, nothing is changed.
func (c *Checkout) Apply(ctx context.Context, guest Guest, o ApplyOptions) (a Applied, err error) {
	if c.isTop && c.repo.run(ctx, nil, nil, "check-ref-format", headsPrefix+o.Branch) != nil {
		return a, cmp.Or(ctx.Err(), fmt.Errorf("git allows no branch to be named %q", o.Branch))
	}
	update := tree.NewUpdate(c.Folder, c.User.owner())
	commits := &quarantine{Checkout: c, maxBytes: o.MaxBytes}
	defer func() { err = errors.Join(err, update.Close(), commits.close()) }()

	err = guest(ctx, api.WorkspaceExport, func(from io.Reader, to io.Writer) error {
		theirs, err := receive(ctx, tree.NewReader(from, o.MaxBytes), update, commits)
		if errors.Is(err, tree.ErrTooLarge) {
			return hint.With(fmt.Errorf("the sandbox sent more than %d bytes", o.MaxBytes), "raise --max-size if that is right")
		} else if err != nil {
			return err
		}
		g, err := c.newGuard(ctx, update)
		if err != nil {
			return err
		}
		if err := g.plan(ctx, o.Choices); err != nil {
			return err
		}
		a.Report, a.SelfRunning = update.Report(), g.selfRunning()
		a.Branches = commits.check(ctx, theirs.Branches, g, &a.SelfRunning)
		out := tree.NewWriter(to)
		if err := ctx.Err(); err != nil || o.DryRun || tree.Conflicts(a.Report) > 0 {
			return cmp.Or(err, out.End(tree.State{}))
		}
		if err := update.Commit(); err != nil {
			return err
		}
		a.Written = true
		shared := commits.admit(ctx, a.Branches, o.Branch)
		for _, r := range a.Report {
			if r.Outcome == tree.LeftOut {
				continue
			}
			if err := out.Put(tree.Record{Kind: tree.KindSettled, Path: r.Path}, nil); err != nil {
				return err
			}
		}
		return out.End(tree.State{Shared: shared})
	})
	return a, err
}

// receive stages the guest's changes, and puts its objects in quarantine.
func receive(ctx context.Context, in *tree.Reader, update *tree.Update, commits *quarantine) (tree.State, error) {
	// base is of the KindFile that comes next.
	var base tree.Record
	var baseText func() ([]byte, error)
	return in.Each(func(r tree.Record) error {
		switch {
		case r.Kind == tree.KindObject:
			return commits.add(ctx, r, in)
		case r.Kind == tree.KindBase && base.Path == "" && r.Size <= tree.MaxText:
			if base, baseText = r, nil; r.Size > 0 {
				name, sum, err := update.Stage(in, 0o600)
				if baseText = update.StagedText(name); err == nil && sum != r.Sum {
					err = tree.Unexpected(r)
				}
				return err
			} else if r.Sum == sha256.Sum256(nil) {
				baseText = func() ([]byte, error) { return []byte{}, nil }
			}
			return nil
		case r.Kind == tree.KindFile && (base.Path == "" || base.Path == r.Path):
			change, err := update.Add(r, in)
			if err == nil && base.Mode != 0 {
				change.Base, change.BaseText = tree.Version{Mode: base.Mode.Git(), Sum: base.Sum}, baseText
			}
			base = tree.Record{}
			return err
		}
		return tree.Unexpected(r)
	})
}
