package e2b

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"strconv"
	"time"

	"connectrpc.com/connect"

	"github.com/weirproject/weir/pkg/api"
)

const fileService = "/filesystem.Filesystem/"

func (s *server) routeFiles() {
	s.agent.HandleFunc("GET /files", transfer(download))
	s.agent.HandleFunc("POST /files", transfer(upload))
	unary(s, fileService+"Stat", stat)
	unary(s, fileService+"ListDir", listFolder)
	unary(s, fileService+"MakeDir", makeFolder)
	unary(s, fileService+"Move", move)
	unary(s, fileService+"Remove", remove)
}

// file takes an empty path for the folder in which commands start.
func (g *guest) file(path string) api.FileQuery {
	if path == "" {
		path = "."
	}
	return api.FileQuery{Path: path, User: g.user}
}

type entry struct {
	Name          string    `json:"name"`
	Path          string    `json:"path"`
	Type          string    `json:"type"`
	Size          int64     `json:"size,string"`
	Mode          uint64    `json:"mode"`
	Permissions   string    `json:"permissions"`
	Owner         string    `json:"owner"`
	Group         string    `json:"group"`
	ModifiedTime  time.Time `json:"modifiedTime"`
	IsSymlink     bool      `json:"isSymlink,omitempty"`
	SymlinkTarget string    `json:"symlinkTarget,omitempty"`
}

// entryOf gives a link the type of what it leads to. A socket or a device is a file, or the SDKs would not list it.
func entryOf(f api.FileInfo) *entry {
	mode, _ := strconv.ParseUint(f.Mode, 8, 32) // it is the guest's word
	e := &entry{
		Name: f.Name, Path: f.Path, Type: "FILE_TYPE_FILE", Size: f.Size, Mode: mode & 0o777, Owner: f.Owner, Group: f.Group,
		ModifiedTime: f.Modified.UTC(), IsSymlink: f.Type == api.FileSymlink, SymlinkTarget: f.Target,
	}
	if f.Type == api.FileFolder || f.TargetType == api.FileFolder {
		e.Type = "FILE_TYPE_DIRECTORY"
	} else if e.IsSymlink && f.TargetType == "" {
		e.Type = "FILE_TYPE_SYMLINK"
	}
	kind := map[api.FileType]fs.FileMode{api.FileFolder: fs.ModeDir, api.FileSymlink: fs.ModeSymlink}[f.Type]
	e.Permissions = (kind | fs.FileMode(e.Mode)).String()
	return e
}

type pathRequest struct {
	Path string `json:"path"`
}

type entryReply struct {
	Entry *entry `json:"entry"`
}

func stat(ctx context.Context, g *guest, in *pathRequest) (entryReply, error) {
	info, err := g.StatFile(ctx, g.id, g.file(in.Path))
	if errno(err) == "ENOTDIR" { // nothing exists below a file
		err = failure(http.StatusNotFound, "%v", err)
	}
	return entryReply{entryOf(info)}, err
}

type listRequest struct {
	pathRequest
	Depth int `json:"depth"`
}

type listReply struct {
	Entries []*entry `json:"entries,omitempty"`
}

func listFolder(ctx context.Context, g *guest, in *listRequest) (out listReply, _ error) {
	q := g.file(in.Path)
	q.Depth = in.Depth
	list, err := g.ListFiles(ctx, g.id, q)
	if list.Truncated {
		return out, invalid("the list is past the limit of %d entries or %d MiB: ask for less depth", api.MaxListedFiles, api.MaxListBytes>>20)
	}
	for _, f := range list.Entries {
		out.Entries = append(out.Entries, entryOf(f))
	}
	return out, err
}

func makeFolder(ctx context.Context, g *guest, in *pathRequest) (entryReply, error) {
	info, err := g.MakeFolder(ctx, g.id, g.file(in.Path))
	if errno(err) != "EEXIST" {
		return entryReply{entryOf(info)}, err
	}
	// The SDKs take "already exists" to mean that the folder is there.
	there, err := stat(ctx, g, in)
	if err == nil && there.Entry.Type == "FILE_TYPE_DIRECTORY" {
		return there, connect.NewError(connect.CodeAlreadyExists, errors.New("the folder exists"))
	}
	return there, invalid("%.200q exists, and is not a folder", in.Path)
}

type moveRequest struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
}

func move(ctx context.Context, g *guest, in *moveRequest) (entryReply, error) {
	info, err := g.RenameFile(ctx, g.id, api.FileQuery{Path: in.Source, To: in.Destination, User: g.user})
	return entryReply{entryOf(info)}, err
}

// remove takes a path that is not there for removed, as E2B does.
func remove(ctx context.Context, g *guest, in *pathRequest) (empty, error) {
	err := g.RemoveFile(ctx, g.id, api.FileQuery{Path: in.Path, User: g.user, Recursive: true})
	if errno(err) == "ENOENT" {
		err = nil
	}
	return empty{}, err
}
