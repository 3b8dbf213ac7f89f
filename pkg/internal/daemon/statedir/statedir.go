// Package statedir tells a daemon's first start from a state folder that has lost
// something, and names what is damaged. Only Mark writes to the folder. The
// package must not know what is done about the damage.
package statedir

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/weirproject/weir/pkg/internal/base/durable"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
	"github.com/weirproject/weir/pkg/internal/secrets/ca"
)

// Names in the state folder.
const (
	AuthorityDir = "ca"
	KeyFile      = "secrets.key"
	FlowLogFile  = "flows.jsonl"
	// TallyFile counts the records that the flow log has yet to write.
	TallyFile = "unlogged"
	// MarkFile is written once the state file, the authority and the key all exist.
	MarkFile = "started.json"
)

// Remedy is the hint for damage to what a backup holds.
const Remedy = "nothing was changed; with the daemon stopped, `weir restore --only-damaged FILE` takes it from a backup, or without FILE makes it anew"

// mark is the content of MarkFile.
type mark struct {
	// Key is the fingerprint of KeyFile, or fromSystemd.
	Key string `json:"key"`
}

const fromSystemd = "systemd"

func fingerprint(key []byte) string {
	sum := sha256.Sum256(append([]byte("weir state key\x00"), key...))
	return fmt.Sprintf("%x", sum[:8])
}

// systemdHasKey reports whether the broker takes its key from a systemd credential.
func systemdHasKey() bool {
	dir := os.Getenv("CREDENTIALS_DIRECTORY")
	return dir != "" && exists(filepath.Join(dir, "weir-state-key"))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// readMark returns nothing for a mark that is damaged: the next start writes it again.
func readMark(dir string) (m mark) {
	text, _ := os.ReadFile(filepath.Join(dir, MarkFile))
	_ = json.Unmarshal(text, &m)
	return m
}

// Mark notes that the folder is complete, and which key belongs to it.
func Mark(dir string) error {
	m := mark{Key: fromSystemd}
	if key, err := os.ReadFile(filepath.Join(dir, KeyFile)); err == nil && !systemdHasKey() {
		m.Key = fingerprint(key)
	}
	if m == readMark(dir) {
		return nil // so that a start on a full disk writes nothing
	}
	text, _ := json.Marshal(m)
	return durable.Replace(filepath.Join(dir, MarkFile), text)
}

// Findings has what is wrong with each part of a state folder.
type Findings struct {
	// Started says that a daemon has made its state here before.
	Started bool
	// InUse says that one is running, so that its records were not read.
	InUse bool
	// A daemon does not start with any of these.
	DB, Authority, Key, Fleet error
	// Records names those that fail only their own sandbox or snapshot.
	Records error
}

// Err returns what keeps a daemon from starting, with its remedy.
func (f Findings) Err() error {
	err := errors.Join(f.DB, f.Authority, f.Key)
	return cmp.Or(hint.With(err, "%s", cmp.Or(hint.Of(err), Remedy)), f.Fleet)
}

// Check examines a daemon's state folder.
func Check(cfg *config.Config) (f Findings) {
	dir := cfg.StateDir
	sign := func(names ...string) string {
		i := slices.IndexFunc(names, func(name string) bool { return exists(filepath.Join(dir, name)) })
		if i < 0 {
			return ""
		}
		return names[i]
	}
	// A first start makes the state file, the authority, the flow log and the key, in that order, and
	// only then anything else. The last release wrote no mark. `weir setup` and `weir run` make none of these.
	afterKey := sign(MarkFile, "machines", "asleep", "snapshots")
	afterAuthority := cmp.Or(afterKey, sign(KeyFile, "spool"))
	if cfg.FlowLog == "" {
		afterAuthority = cmp.Or(afterAuthority, sign(FlowLogFile))
	}
	f.Started = afterAuthority != ""
	missing := func(path, sign string) error {
		if sign == "" {
			return nil
		}
		return fmt.Errorf("%s is missing, although the %s beside it shows that a daemon has run here", path, sign)
	}

	if !store.Exists(dir) {
		f.DB = missing(store.Path(dir), afterAuthority)
	} else if f.Started || !store.Unfinished(dir) {
		f.checkRecords(dir)
	}

	authorities := filepath.Join(dir, AuthorityDir)
	stored, err := ca.ReadStored(authorities)
	// The operator's own authority is only copied here.
	if f.Authority = err; err == nil && stored.Current == nil && cfg.CA == nil {
		f.Authority = missing(ca.CurrentPath(authorities), afterAuthority)
	}

	if path, want := filepath.Join(dir, KeyFile), readMark(dir).Key; !systemdHasKey() && want != fromSystemd {
		if f.Key = checkKey(path, want); errors.Is(f.Key, fs.ErrNotExist) {
			f.Key = missing(path, afterKey)
		}
	}
	if cfg.Fleet != nil {
		f.Fleet = checkFleetID(filepath.Join(dir, "fleet"))
	}
	return f
}

// checkRecords reads the state file, all of whose values are JSON.
func (f *Findings) checkRecords(dir string) {
	var fatal error
	f.DB = store.Check(dir, func(bucket, key string, value []byte) {
		if json.Valid(value) {
			return
		}
		err := fmt.Errorf("%s is damaged: the record %.64q of %q cannot be read", store.Path(dir), key, bucket)
		if slices.Contains([]string{"tokens", "revocations", "budgets"}, bucket) {
			fatal = cmp.Or(fatal, err)
		} else {
			f.Records = cmp.Or(f.Records, hint.With(err, "remove the sandbox or snapshot that it belongs to, or stop the daemon and use `weir restore FILE`"))
		}
	})
	if f.InUse = errors.Is(f.DB, store.ErrLocked); f.InUse {
		f.DB = nil
	}
	f.DB = cmp.Or(f.DB, fatal)
}

func checkKey(path, want string) error {
	const minSize = 16
	key, err := os.ReadFile(path)
	if err == nil && (len(key) < minSize || want != "" && fingerprint(key) != want) {
		return fmt.Errorf("%s is damaged: it is not the key that sealed the secrets in %s", path, store.FileName)
	}
	return err
}

// CheckSystemdKey finds a daemon that has lost the systemd credential that it
// used to have. Only a daemon can ask, since nothing else is given the credential.
func CheckSystemdKey(dir string) error {
	if readMark(dir).Key != fromSystemd || systemdHasKey() {
		return nil
	}
	return hint.With(fmt.Errorf("the state in %s was sealed with the systemd credential weir-state-key, which is missing", dir),
		"give the daemon that credential again; or put a key in %s and remove %s", filepath.Join(dir, KeyFile), filepath.Join(dir, MarkFile))
}

// checkFleetID looks at what names the node in its fleet. The rules beside it are fetched anew at each start.
func checkFleetID(dir string) error {
	const size = 26
	path := filepath.Join(dir, "id")
	if id, err := os.ReadFile(path); err == nil && len(id) != size && exists(filepath.Join(dir, "rules")) {
		return hint.With(fmt.Errorf("%s is damaged", path), "remove it, and the node joins its fleet as a new one")
	}
	return nil
}

// Subfolders lists the folders that lie some levels below dir.
func Subfolders(dir string, levels int) (found []string) {
	if levels == 0 {
		return []string{dir}
	}
	entries, _ := os.ReadDir(dir) // missing until its first use
	for _, e := range entries {
		if e.IsDir() {
			found = append(found, Subfolders(filepath.Join(dir, e.Name()), levels-1)...)
		}
	}
	return found
}

// CheckMachine names the damage to a driver's records in the folder of one machine, if it has a folder.
func CheckMachine(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil // the driver says what that means
	}
	err = fmt.Errorf("the record of its machine is missing from %s", dir)
	for _, e := range entries {
		if path := filepath.Join(dir, e.Name()); filepath.Ext(path) == ".json" {
			if text, _ := os.ReadFile(path); !json.Valid(text) {
				return fmt.Errorf("%s is damaged", path)
			}
			err = nil
		}
	}
	return err
}
