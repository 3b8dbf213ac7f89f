package feed

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/policy/hostlist"
)

// A copy is the header, which has the format's version, a comment with its digest, and a plain list.
// Its time is when its source last gave good entries.
const copyHeader = "# weir list 1\n"

var errNotKept = errors.New("its entries are in force, but no copy could be kept")

func (k *Keeper) copyPath(source string) string {
	return filepath.Join(k.cfg.Dir, fmt.Sprintf("%x.txt", sha256.Sum256([]byte(source))))
}

// readCopy returns nil for a copy that is missing or damaged, whose source then has to answer.
func (k *Keeper) readCopy(source string) (*hostlist.Set, time.Time) {
	if k.cfg.Dir == "" {
		return nil, time.Time{}
	}
	f, err := os.Open(k.copyPath(source))
	if err != nil {
		return nil, time.Time{}
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, time.Time{}
	}
	text := bufio.NewReader(f)
	header, _ := text.ReadString('\n')
	digest, _ := text.ReadString('\n')
	set, err := hostlist.Read(text, info.Size())
	if err != nil || header != copyHeader || digest != "# "+set.Digest+"\n" {
		return nil, time.Time{}
	}
	return set, info.ModTime()
}

func (k *Keeper) writeCopy(source string, old, set *hostlist.Set) error {
	path := k.copyPath(source)
	if k.cfg.Dir == "" || k.cfg.ReadOnly || old != nil && old.Digest == set.Digest && os.Chtimes(path, time.Time{}, time.Now()) == nil {
		return nil
	}
	if err := replace(path, set); err != nil {
		return fmt.Errorf("%w: %w", errNotKept, err)
	}
	return nil
}

func replace(path string, set *hostlist.Set) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer f.Cleanup() //nolint:errcheck // it only removes a draft that failed
	if _, err := fmt.Fprintf(f, "%s# %s\n", copyHeader, set.Digest); err != nil {
		return err
	}
	if err := set.Write(f); err != nil {
		return err
	}
	return f.CloseAtomicallyReplace()
}

// Prune forgets the sources that the rules in force do not name.
func (k *Keeper) Prune(rules *policy.Rules) {
	k.mu.Lock()
	defer k.mu.Unlock()
	feeds, kept := map[string]*feed{}, map[string]bool{}
	for _, l := range rules.Lists() {
		feeds[sourceOf(l)], kept[k.copyPath(sourceOf(l))] = k.feeds[sourceOf(l)], true
	}
	if k.feeds = feeds; k.cfg.Dir == "" || k.cfg.ReadOnly {
		return
	}
	paths, _ := filepath.Glob(filepath.Join(k.cfg.Dir, "[0-9a-f]*.txt"))
	for _, path := range paths {
		if !kept[path] {
			_ = os.Remove(path) // the next reload tries again
		}
	}
}
