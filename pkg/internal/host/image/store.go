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

	"github.com/weirproject/weir/pkg/api"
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
	// Owner is empty for the operator.
	Owner string `json:"owner,omitempty"`
	// Committed marks an image that was a sandbox, and Labels are that sandbox's.
	Committed bool     `json:"committed,omitempty"`
	Labels    []string `json:"labels,omitempty"`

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

// Describe returns the image as the API shows it.
func (i *Image) Describe() api.Image {
	return api.Image{
		ID: i.ID, Name: i.Name, Source: i.Source, Size: i.Size, Created: i.Created, Owner: i.Owner, Labels: i.Labels,
		Env: i.Env, User: i.User, WorkingDir: i.WorkingDir, Entrypoint: i.Entrypoint, Cmd: i.Cmd,
	}
}

// key is the image's place in the index. No name has a space.
func (i *Image) key() string { return strings.TrimPrefix(i.Owner+" "+i.Name, " ") }

// Store is a folder of images, which several processes may use at once.
type Store struct {
	dir, owner string
	// quota, unless zero, is the most that a new image may take.
	quota int64
}

// ErrNotFound means that there is no such image, or none that the store's owner may have.
var ErrNotFound = errors.New(api.NoImage)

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
	return &Store{dir: dir}
}

// For returns the store as one developer has it, or the operator if owner is
// empty. A developer adds and removes only their own images, and also uses those
// that the operator pulled or imported. The operator reaches a developer's by id.
func (s *Store) For(owner string) *Store { return &Store{dir: s.dir, owner: owner} }

// UpTo returns a store whose pulls and commits are refused past a size, unless that is zero.
func (s *Store) UpTo(quota int64) *Store { return &Store{s.dir, s.owner, quota} }

func (s *Store) mayChange(i *Image) bool { return s.owner == "" || i.Owner == s.owner }
func (s *Store) mayUse(i *Image) bool    { return s.mayChange(i) || i.Owner == "" && !i.Committed }

// Describe is List as the API shows it.
func (s *Store) Describe() ([]api.Image, error) {
	images, err := s.List()
	list := []api.Image{}
	for _, image := range images {
		list = append(list, image.Describe())
	}
	return list, err
}

// List returns the images, by name.
func (s *Store) List() ([]*Image, error) {
	x, err := s.read()
	images := slices.AppendSeq([]*Image{}, maps.Values(x.Images))
	images = slices.DeleteFunc(images, func(i *Image) bool { return !s.mayUse(i) })
	slices.SortFunc(images, func(a, b *Image) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Owner, b.Owner)) })
	return images, err
}

// Find returns the image with that name or id.
func (s *Store) Find(ref string) (*Image, error) {
	x, err := s.read()
	if err != nil {
		return nil, err
	}
	return x.find(ref, s.owner, s.mayUse)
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
		image, err := x.find(ref, s.owner, s.mayChange)
		if err == nil {
			delete(x.Images, image.key())
		}
		return err
	})
}

// find prefers an owner's image to the operator's of the same name.
func (x *index) find(ref, owner string, allowed func(*Image) bool) (*Image, error) {
	for _, owner := range []string{owner, ""} {
		for _, name := range []string{ref, ref + ":latest", strings.TrimSuffix(ref, ":latest")} {
			if image := x.Images[(&Image{Owner: owner, Name: name}).key()]; image != nil && image.Owner == owner && allowed(image) {
				return image, nil
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(x.Images)) {
		if image := x.Images[key]; len(ref) >= 12 && strings.HasPrefix(image.ID, ref) && allowed(image) {
			return image, nil
		}
	}
	return nil, hint.With(fmt.Errorf("%w %.300q", ErrNotFound, ref), "get it with `weir image pull` or `weir image import`; see `weir image ls`")
}

var (
	validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.:/@+-]{0,254}$`)
	validID   = regexp.MustCompile(`^[0-9a-f]{24}$`)
)

// CheckName says why a text cannot name an image.
func CheckName(name string) error {
	if name == Base || name == driver.HostImage {
		return hint.With(fmt.Errorf("the name %q belongs to a built-in image", name), "choose another name")
	}
	if !validName.MatchString(name) {
		return hint.With(fmt.Errorf("%.300q cannot name an image", name), "choose a name of up to 255 letters, digits and _.:/@+-")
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
