package tree

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Outcome is what becomes of a change.
type Outcome string

// The outcomes.
const (
	Added    Outcome = "added"
	Modified Outcome = "modified"
	Merged   Outcome = "merged"
	Deleted  Outcome = "deleted"
	// Same means that the folder has the change already.
	Same Outcome = "same"
	// Kept means that the user chose the folder's own version.
	Kept     Outcome = "kept"
	Conflict Outcome = "conflict"
	// LeftOut means that the change is one that may never be made.
	LeftOut Outcome = "left out"
)

// Writes reports whether the folder changes.
func (o Outcome) Writes() bool { return o == Added || o == Modified || o == Merged || o == Deleted }

// Result is what becomes of one path, and for a conflict or a refusal why.
type Result struct {
	Path    string  `json:"path"`
	Outcome Outcome `json:"outcome"`
	Why     string  `json:"why,omitempty"`
}

// Conflicts counts the conflicts of a report.
func Conflicts(report []Result) (n int) {
	for _, r := range report {
		if r.Outcome == Conflict {
			n++
		}
	}
	return n
}

// Choices are the user's answers to conflicts. Each is a file, a folder, or "" for all.
type Choices struct {
	// Keep names where the folder's own version stays, and Overwrite where a conflict goes to the incoming one.
	Keep      []string `json:"keep,omitempty"`
	Overwrite []string `json:"overwrite,omitempty"`
	// DryRun asks for the plan alone.
	DryRun bool `json:"dry_run,omitempty"`
}

// Names reports whether one of paths is name, or a folder above it.
func Names(paths []string, name string) bool {
	return slices.ContainsFunc(paths, func(dir string) bool { return Within(name, dir) })
}

// Plan gives an Outcome to each change that has none yet.
func (u *Update) Plan(ctx context.Context, choices Choices) error {
	slices.SortFunc(u.Changes, func(a, b *Change) int { return strings.Compare(a.Path, b.Path) })
	for _, c := range u.Changes {
		if c.Outcome != "" {
			continue
		}
		if Names(choices.Keep, c.Path) {
			c.Outcome = Kept
		} else if err := cmp.Or(ctx.Err(), u.plan(c, Names(choices.Overwrite, c.Path))); err != nil {
			return err
		}
	}
	return nil
}

func (u *Update) plan(c *Change, overwrite bool) error {
	here, found, err := u.Version(c.Path)
	if err != nil {
		return err
	}
	if c.found = found; here.Mode == Dir {
		here = Version{} // CheckRoom sees whether it can go
	}
	switch {
	case here == c.New:
		c.Outcome = Same
		return nil
	case here.Mode != 0 && !here.Mode.IsFile():
		c.Outcome, c.Why = Conflict, "a device, a pipe or a socket is in its place"
		return nil
	case here == c.Base:
	case c.Base.Mode == 0:
		c.Why = "both sides added it"
	case here.Mode == 0 || c.New.Mode == 0:
		c.Why = "one side changed it and the other deleted it"
	case here.Mode == Link || c.New.Mode == Link || c.Base.Mode == Link:
		c.Why = "both sides changed it, and it is or was a link"
	default:
		if err := u.merge(c, here); err != nil || c.Why == "" {
			return err
		}
	}
	switch {
	case c.Why != "" && !overwrite:
		c.Outcome = Conflict
		return nil
	case c.New.Mode == 0:
		c.Outcome = Deleted
	case here.Mode == 0:
		c.Outcome = Added
	default:
		c.Outcome = Modified
	}
	c.Why = ""
	return nil
}

// merge plans for a regular file that both sides have changed, or says Why it cannot.
func (u *Update) merge(c *Change, here Version) (err error) {
	mode := c.New.Mode
	if mode == c.Base.Mode {
		mode = here.Mode
	}
	sum := c.New.Sum
	switch {
	case here.Sum == c.Base.Sum || here.Sum == c.New.Sum:
	case c.New.Sum == c.Base.Sum:
		file, err := u.Open(c.Path)
		if err != nil {
			return err
		}
		defer file.Close()
		if c.staged, sum, err = u.Stage(file, c.perm); err != nil {
			return err
		}
	default:
		var texts [3][]byte
		for i, read := range []func() ([]byte, error){c.BaseText, u.StagedText(c.Path), u.StagedText(c.staged)} {
			if read != nil {
				if texts[i], err = read(); err != nil {
					return err
				}
			}
			if texts[i] == nil || !IsText(texts[i]) {
				c.Why = "both sides changed it, and it is binary or too large to merge"
				return nil
			}
		}
		merged, ok := Merge(texts[0], texts[1], texts[2])
		if !ok {
			c.Why = "both sides changed the same lines"
			return nil
		}
		if sum, err = u.restage(c, merged); err != nil {
			return err
		}
	}
	if c.Outcome, c.mode = Merged, mode; (Version{mode, sum}) == here {
		c.Outcome = Same
	}
	return nil
}

// CheckRoom turns into a conflict each new file whose place is taken by a folder, or that lies below
// a file or a link. Call it last before Commit, since a deletion that is left out makes no room.
func (u *Update) CheckRoom() (err error) {
	// blockers holds, for each folder seen so far, what at or above it is no folder.
	blockers := map[string]string{"": ""}
	var blocker func(dir string) string
	blocker = func(dir string) string {
		name, seen := blockers[dir]
		if seen {
			return name
		}
		above, _ := Split(dir)
		if name = blocker(above); name == "" {
			st, statErr := u.Lstat(dir)
			err = cmp.Or(err, statErr)
			if c := u.byPath[dir]; c != nil && c.Outcome.Writes() {
				st.Mode = c.mode
			}
			if st.Mode != 0 && st.Mode.Git() != Dir {
				name = dir
			}
		}
		blockers[dir] = name
		return name
	}
	for _, c := range u.Changes {
		if c.Outcome != Added {
			continue
		}
		dir, _ := Split(c.Path)
		if name := blocker(dir); name != "" {
			c.Outcome, c.Why = Conflict, fmt.Sprintf("%s is a file or a link, not a folder", name)
		} else if c.found.Mode.Git() == Dir && !u.emptied(c.Path) {
			c.Outcome, c.Why = Conflict, "a folder with other files is in its place"
		}
	}
	return err
}

// emptied reports whether the planned changes delete all the files in a folder.
func (u *Update) emptied(dir string) bool {
	fd, names, err := u.list(dir)
	if err != nil {
		return false
	}
	_ = unix.Close(fd)
	return !slices.ContainsFunc(names, func(last string) bool {
		c := u.byPath[Join(dir, last)]
		return (c == nil || c.Outcome != Deleted) && !u.emptied(Join(dir, last))
	})
}
