package checkout

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Names returns the paths of the project's files, sorted.
func (c *Checkout) Names() []string { return slices.Sorted(maps.Keys(c.files)) }

// Remote is one address of a remote, without its credentials.
type Remote struct {
	Name string
	// URL is where git goes on this machine. Configured is what a workspace is given,
	// which differs if the user's settings rewrite it. Either is "" if it cannot be read with certainty.
	URL, Configured string
	// Push says that pushes go here. If not, fetches do.
	Push bool
}

// Remotes returns the remotes that a workspace made from the folder has.
func (c *Checkout) Remotes(ctx context.Context) (remotes []Remote, err error) {
	if !c.isTop {
		return nil, nil
	}
	settings, err := c.repo.settings(ctx)
	if err != nil {
		return nil, err
	}
	configured := map[string]string{}
	for _, s := range settings {
		configured[s.key] = cmp.Or(configured[s.key], s.value)
	}
	plain := func(address string) string {
		if address, ok := plainURL(address); ok {
			return address
		}
		return ""
	}
	out, err := c.repo.output(ctx, nil, "remote", "-v")
	for line := range strings.Lines(out) {
		name, rest, _ := strings.Cut(line, "\t")
		address, _, isFetch := strings.Cut(rest, " (fetch)")
		written := configured["remote."+name+".url"]
		if !isFetch {
			address, written = strings.TrimSuffix(rest, " (push)\n"), cmp.Or(configured["remote."+name+".pushurl"], written)
		}
		if written != "" {
			remotes = append(remotes, Remote{name, plain(address), plain(written), !isFetch})
		}
	}
	return remotes, err
}

// Committed calls visit with each of the folder's files in the last commit, and returns how many it
// left out for being past maxFile, or past maxTotal with those before them. Visit must not keep content.
func (c *Checkout) Committed(ctx context.Context, maxFile, maxTotal int, visit func(name string, content []byte)) (skipped int, err error) {
	if c.repo == nil || c.repo.head(ctx).Commit == "" {
		return 0, nil
	}
	out, err := c.repo.output(ctx, nil, "-C", c.Path, "ls-tree", "-r", "-z", "-l", "HEAD")
	if err != nil {
		return 0, err
	}
	var names, ids []string
	var sizes []int
	for line := range fields(out) {
		about, name, _ := strings.Cut(line, "\t")
		parts := strings.Fields(about) // mode, type, id and size
		if len(parts) != 4 || parts[1] != "blob" {
			continue
		}
		if size, err := strconv.Atoi(parts[3]); err != nil || size > min(maxFile, maxTotal) {
			skipped++
		} else {
			names, ids, sizes, maxTotal = append(names, name), append(ids, parts[2]), append(sizes, size), maxTotal-size
		}
	}
	from, to := io.Pipe()
	defer from.Close()
	go func() { to.CloseWithError(c.repo.run(ctx, linesReader(ids), to, "cat-file", "--batch", "--buffer")) }()
	objects, content := bufio.NewReader(from), make([]byte, maxFile+1)
	for i, name := range names {
		if _, err = objects.ReadSlice('\n'); err == nil {
			_, err = io.ReadFull(objects, content[:sizes[i]+1]) // a line end follows
		}
		if err = cmp.Or(context.Cause(ctx), err); err != nil {
			return skipped + len(names) - i, err
		}
		visit(name, content[:sizes[i]])
	}
	return skipped, nil
}
