// Package backup copies what a node cannot make again into an archive, and puts
// it back: the state file, the certificate authorities and the sealing key. It
// must not know how a node runs, and restores only while none does.
package backup

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
	"github.com/weirproject/weir/pkg/internal/daemon/statedir"
	"github.com/weirproject/weir/pkg/internal/secrets/ca"
)

const (
	version      = 1
	manifestName = "manifest.json"
	// MaxSize bounds an archive's content, which is held in memory, and maxFiles its files.
	MaxSize  = 1 << 30
	maxFiles = 4096
)

var memberName = regexp.MustCompile(`^(state\.db|secrets\.key|ca/(authority|retired-[0-9a-f]+)\.pem)$`)

// manifest is an archive's first file.
type manifest struct {
	Version int       `json:"version"`
	Node    string    `json:"node"`
	Created time.Time `json:"created"`
	// Seq and Hash are of a record of the flow log. Every change that the archive lacks comes after it.
	Seq  uint64 `json:"seq"`
	Hash string `json:"hash"`
	// Files has the SHA-256 of each other file.
	Files map[string]string `json:"files"`
}

// Archive is a backup, held in memory.
type Archive struct {
	manifest
	files map[string][]byte
}

func digest(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// Take copies a node's state, which may be in use. FlowLog is its log, if that can be read back.
func Take(cfg *config.Config, db *store.DB, flowLog string) (*Archive, error) {
	if err := statedir.Check(cfg).Err(); err != nil {
		return nil, err
	}
	a := &Archive{manifest{Version: version, Node: cfg.Node, Created: time.Now().UTC()}, map[string][]byte{}}
	// A change is stored before it is logged, so the log's place is taken first.
	if head, err := flowlog.Head(flowLog); err == nil && head.Seq > 0 {
		a.Seq, a.Hash = head.Seq, string(head.Hash[:])
	}
	// An authority is written before a record names it, and deleted after the last that does.
	// So each that the copy needs is there either before it is made or after.
	dir := filepath.Join(cfg.StateDir, statedir.AuthorityDir)
	before, err := ca.ReadStored(dir)
	if err != nil {
		return nil, err
	}
	if a.files[store.FileName], err = db.Copy(); err != nil {
		return nil, err
	}
	after, err := ca.ReadStored(dir)
	if err != nil {
		return nil, err
	}
	for name, text := range merge(after, before).Files() {
		a.files[statedir.AuthorityDir+"/"+name] = text
	}
	if key, err := os.ReadFile(filepath.Join(cfg.StateDir, statedir.KeyFile)); err == nil {
		a.files[statedir.KeyFile] = key
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	a.Files = map[string]string{}
	for name, data := range a.files {
		a.Files[name] = digest(data)
	}
	return a, nil
}

// merge returns the authorities of both. The current one is the first's, if it has one.
func merge(first, second ca.Stored) ca.Stored {
	first.Retired = slices.Concat(first.Retired, second.Retired)
	if first.Current == nil {
		first.Current = second.Current
	} else if second.Current != nil {
		first.Retired = append(first.Retired, second.Current)
	}
	return first
}

// Write writes the archive as a tar file in gzip.
func (a *Archive) Write(w io.Writer) error {
	packed := gzip.NewWriter(w)
	files := tar.NewWriter(packed)
	add := func(name string, data []byte) error {
		err := files.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(data)), ModTime: a.Created})
		if err == nil {
			_, err = files.Write(data)
		}
		return err
	}
	text, _ := json.MarshalIndent(a.manifest, "", "  ") // it holds only plain data
	err := add(manifestName, text)
	for _, name := range slices.Sorted(maps.Keys(a.files)) {
		err = errors.Join(err, add(name, a.files[name]))
	}
	return errors.Join(err, files.Close(), packed.Close())
}

// Read reads a whole archive, and checks it against its manifest.
func Read(r io.Reader) (*Archive, error) {
	packed, err := gzip.NewReader(r)
	if err != nil {
		return nil, errors.New("it is not an archive of `weir backup`")
	}
	var content bytes.Buffer
	if n, err := io.Copy(&content, io.LimitReader(packed, MaxSize+1)); err != nil {
		return nil, fmt.Errorf("it is cut short or damaged: %w", err)
	} else if n > MaxSize {
		return nil, fmt.Errorf("it holds more than %d MiB, which is the limit", MaxSize>>20)
	}
	a, files := &Archive{files: map[string][]byte{}}, tar.NewReader(&content)
	if h, err := files.Next(); err != nil || h.Name != manifestName || json.NewDecoder(io.LimitReader(files, MaxSize)).Decode(&a.manifest) != nil {
		return nil, errors.New("it is not an archive of `weir backup`: it does not begin with a manifest")
	}
	if a.Version != version {
		return nil, fmt.Errorf("it has version %d, and this Weir reads version %d", a.Version, version)
	}
	for {
		h, err := files.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("it is damaged: %w", err)
		}
		// A sparse file could be larger than the archive.
		if h.Typeflag != tar.TypeReg || h.Size > int64(content.Len()) || !memberName.MatchString(h.Name) || a.files[h.Name] != nil || len(a.files) >= maxFiles {
			return nil, fmt.Errorf("it holds %.100q, which does not belong in a backup", h.Name)
		}
		if a.files[h.Name], err = io.ReadAll(files); err != nil || digest(a.files[h.Name]) != a.Files[h.Name] {
			return nil, fmt.Errorf("its %s is not the one that its manifest lists", h.Name)
		}
	}
	for _, name := range append(slices.Sorted(maps.Keys(a.Files)), store.FileName) {
		if a.files[name] == nil {
			return nil, fmt.Errorf("it lacks %.100q", name)
		}
	}
	return a, nil
}
