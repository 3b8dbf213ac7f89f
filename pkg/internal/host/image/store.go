// Package image keeps the read-only roots that guests share. It takes them from
// registries, archives and folders, and makes erofs disks of them and of
// mounts. It trusts no archive, and knows nothing of how a guest is started.
package image

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/diskcache"
	"github.com/weirproject/weir/pkg/internal/host/driver"
)

// The store is one for the whole host: $WEIR_IMAGES, or DefaultDir.
const (
	Env        = "WEIR_IMAGES"
	DefaultDir = "/var/lib/weir/images"
)

// The store holds indexFile, and a folder for each image, named by its ID.
const (
	indexVersion = 1
	indexFile    = "index.json"
	treeFolder   = "root"
	diskFile     = "root.erofs"
	usersFolder  = "users"
)

// Image is a root, and how its maker meant it to be run.
type Image struct {
	ID      string    `json:"id"`
	Name    string    `json:"name"`
	Source  string    `json:"source"`
	Size    int64     `json:"size"`
	Created time.Time `json:"created"`

	Env        []string `json:"env,omitempty"`
	User       string   `json:"user,omitempty"`
	WorkingDir string   `json:"working_dir,omitempty"`
	Entrypoint []string `json:"entrypoint,omitempty"`
	Cmd        []string `json:"cmd,omitempty"`

	// Root is set by Use.
	Root driver.Image `json:"-"`
}

// Command returns what to run for the user's arguments, as Docker does.
func (i *Image) Command(args []string) []string {
	if len(args) == 0 {
		args = i.Cmd
	}
	return slices.Concat(i.Entrypoint, args)
}

// Store is a folder of images, which several processes may use at once.
type Store struct{ dir string }

type index struct {
	Version int               `json:"version"`
	Images  map[string]*Image `json:"images"`
}

// Open returns the store in dir, or the host's if dir is empty.
func Open(dir string) *Store {
	dir = cmp.Or(dir, os.Getenv(Env), DefaultDir)
	if abs, err := filepath.Abs(dir); err == nil {
		dir = abs
	}
	return &Store{dir}
}

// List returns the images, by name.
func (s *Store) List() ([]*Image, error) {
	x, err := s.read()
	images := slices.AppendSeq([]*Image{}, maps.Values(x.Images))
	slices.SortFunc(images, func(a, b *Image) int { return cmp.Compare(a.Name, b.Name) })
	return images, err
}

// Find returns the image with that name or id.
func (s *Store) Find(ref string) (*Image, error) {
	x, err := s.read()
	if err != nil {
		return nil, err
	}
	return x.find(ref)
}

// Use returns an image for the sandbox whose folder is user, and keeps the
// image's files for as long as that folder exists. An empty ref means the
// driver's default.
func (s *Store) Use(ref, user string) (*Image, error) {
	switch ref {
	case "", driver.HostImage:
		return &Image{Name: ref, Root: driver.Image{Ref: ref}}, nil
	case Base:
		disk, err := BaseDisk(context.Background())
		return &Image{Name: ref, Root: driver.Image{Ref: ref, Disk: disk}}, err
	}
	unlock, err := s.lock(context.Background())
	if err != nil {
		return nil, err
	}
	defer unlock()
	image, err := s.Find(ref)
	if err != nil {
		return nil, err
	}

	dir := filepath.Join(s.dir, image.ID)
	image.Root = driver.Image{Ref: image.Name, Dir: filepath.Join(dir, treeFolder)}
	_, err = os.Stat(image.Root.Dir)
	if disk := filepath.Join(dir, diskFile); err == nil {
		if err = CheckDisk(disk); err == nil {
			image.Root.Disk = disk
		} else if errors.Is(err, fs.ErrNotExist) {
			err = nil // the host had no mkfs.erofs then
		}
	}
	if err != nil {
		return nil, hint.With(fmt.Errorf("image %s: %w", ref, err), "`weir image rm` it, and pull or import it again")
	}
	pin := filepath.Join(dir, usersFolder, diskcache.Key(user))
	_ = os.Remove(pin)
	return image, os.Symlink(user, pin)
}

// Remove forgets a name. The files go when no name and no sandbox needs them.
func (s *Store) Remove(ctx context.Context, ref string) error {
	return s.update(ctx, func(x *index) error {
		image, err := x.find(ref)
		if err == nil {
			delete(x.Images, image.Name)
		}
		return err
	})
}

func (x *index) find(ref string) (*Image, error) {
	if image := cmp.Or(x.Images[ref], x.Images[ref+":latest"], x.Images[strings.TrimSuffix(ref, ":latest")]); image != nil {
		return image, nil
	}
	for _, name := range slices.Sorted(maps.Keys(x.Images)) {
		if len(ref) >= 12 && strings.HasPrefix(x.Images[name].ID, ref) {
			return x.Images[name], nil
		}
	}
	return nil, hint.With(fmt.Errorf("there is no image %q", ref), "get it with `weir image pull` or `weir image import`; see `weir image ls`")
}

var (
	validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.:/@+-]{0,254}$`)
	validID   = regexp.MustCompile(`^[0-9a-f]{24}$`)
)

func checkName(name string) error {
	if name == Base || name == driver.HostImage {
		return hint.With(fmt.Errorf("the name %q belongs to a built-in image", name), "choose another with --name")
	}
	if !validName.MatchString(name) {
		return hint.With(fmt.Errorf("%.300q cannot name an image", name), "choose a --name of up to 255 letters, digits and _.:/@+-")
	}
	return nil
}

func (s *Store) read() (*index, error) {
	x := &index{Version: indexVersion, Images: map[string]*Image{}}
	path := filepath.Join(s.dir, indexFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return x, nil
	} else if err != nil {
		return x, needsRoot(err)
	}
	if err = json.Unmarshal(data, x); err == nil && (x.Version != indexVersion || x.Images == nil) {
		err = fmt.Errorf("it has version %d, and this Weir knows %d", x.Version, indexVersion)
	}
	for _, image := range x.Images {
		if image == nil || !validID.MatchString(image.ID) {
			err = errors.New("an entry has no valid id")
		}
	}
	if err != nil {
		return &index{}, hint.With(fmt.Errorf("cannot read %s: %w", path, err), "remove it, and pull or import the images again")
	}
	return x, nil
}

func needsRoot(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return hint.With(err, "run it as root, or set %s to a folder of your own", Env)
	}
	return err
}

func (s *Store) lock(ctx context.Context) (func(), error) {
	unlock, err := diskcache.Lock(ctx, s.dir)
	return unlock, needsRoot(err)
}

// update changes the index, and then removes the files that it no longer needs.
func (s *Store) update(ctx context.Context, change func(*index) error) error {
	unlock, err := s.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	x, err := s.read()
	if err != nil {
		return err
	}
	if err := change(x); err != nil {
		return err
	}
	data, err := json.MarshalIndent(x, "", "  ")
	if err != nil {
		return err
	}
	if err := diskcache.WriteFile(filepath.Join(s.dir, indexFile), data); err != nil {
		return err
	}

	named := map[string]bool{}
	for _, image := range x.Images {
		named[image.ID] = true
	}
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		if dir := filepath.Join(s.dir, entry.Name()); validID.MatchString(entry.Name()) && !inUse(dir) && !named[entry.Name()] {
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}
	return err
}

// pinGrace covers the time between Use and the making of the sandbox's folder.
var pinGrace = time.Minute

// inUse tells whether a sandbox runs from an image, and drops the dead pins.
func inUse(dir string) (used bool) {
	pins, _ := os.ReadDir(filepath.Join(dir, usersFolder))
	for _, pin := range pins {
		path := filepath.Join(dir, usersFolder, pin.Name())
		_, gone := os.Stat(path)
		if info, err := pin.Info(); gone == nil || err == nil && time.Since(info.ModTime()) < pinGrace {
			used = true
		} else {
			_ = os.Remove(path)
		}
	}
	return used
}

// add stores the image that build unpacks at root. It may use the folder work,
// and must fill in the image's ID and Name.
func (s *Store) add(ctx context.Context, build func(work, root string) (*Image, error)) (*Image, error) {
	// One import at a time, so that whatever lies in the folder is a dead one's.
	incoming := filepath.Join(s.dir, "incoming")
	unlock, err := diskcache.Lock(ctx, incoming)
	if err != nil {
		return nil, needsRoot(err)
	}
	defer unlock()
	work := filepath.Join(incoming, "work")
	draft := filepath.Join(work, "image")
	defer func() { _ = os.RemoveAll(work) }()
	if err := errors.Join(os.RemoveAll(work), os.MkdirAll(filepath.Join(draft, usersFolder), 0o700)); err != nil {
		return nil, err
	}

	root := filepath.Join(draft, treeFolder)
	image, err := build(work, root)
	if err == nil {
		err = checkName(image.Name)
	}
	if err == nil && CheckTools() == nil {
		err = writeDisk(ctx, filepath.Join(draft, diskFile), root, KeepOwners)
	}
	if err == nil {
		err = diskcache.Sync(draft)
	}
	if err != nil {
		return nil, err
	}
	image.Created = time.Now().UTC().Truncate(time.Second)
	return image, s.update(ctx, func(x *index) error {
		x.Images[image.Name] = image
		dir := filepath.Join(s.dir, image.ID)
		if _, err := os.Stat(filepath.Join(dir, treeFolder)); err != nil {
			return errors.Join(os.RemoveAll(dir), os.Rename(draft, dir))
		}
		// Sandboxes may run from the same tree. A new disk mends a corrupt one.
		if err := os.Rename(filepath.Join(draft, diskFile), filepath.Join(dir, diskFile)); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
}
