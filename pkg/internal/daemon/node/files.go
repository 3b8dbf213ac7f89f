package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

var errListFull = errors.New("the list is full")

// Files carries out an operation on a guest's files, and copies what the guest prints to out.
// Only api.FileWrite has content. What the guest's kernel refuses is an *initclient.FileError.
func (n *Node) Files(ctx context.Context, actor, id string, op api.FileOp, q api.FileQuery, content io.Reader, out io.Writer) error {
	if err := checkFileQuery(op, q); err != nil {
		return as(ErrInvalid, err)
	}
	var answer error // one that is no sign of a lost guest
	err := n.withGuest(ctx, actor, id, func(sb *sandbox, guest *initclient.Client) error {
		if op == api.FileWatch {
			defer sb.watches.Add(-1)
			if sb.watches.Add(1) > api.MaxWatches {
				return errorf(ErrConflict, "sandbox %s has %d watches already, which is the limit", sb.id, api.MaxWatches)
			}
		}
		n.note(sb, actor, "files", fileDetail(op, q))
		err := guest.Files(ctx, op, q, content, out)
		_, refused := errors.AsType[*initclient.FileError](err)
		_, unread := errors.AsType[*api.Error](err)
		if refused || unread && ctx.Err() == nil || errors.Is(err, errListFull) {
			answer, err = err, nil
		}
		return err
	})
	return cmp.Or(err, answer)
}

// DescribeFile is Files for an operation that answers with the file that it concerns.
func (n *Node) DescribeFile(ctx context.Context, actor, id string, op api.FileOp, q api.FileQuery, content io.Reader) (info api.FileInfo, err error) {
	err = n.Files(ctx, actor, id, op, q, content, initclient.Lines(func(line api.FileInfo, _ int) error {
		if info.Path != "" || line.Path == "" {
			return errorf(ErrConflict, "the guest did not describe one file")
		}
		info = line
		return nil
	}))
	return info, err
}

// ListFiles lists a guest's folder.
func (n *Node) ListFiles(ctx context.Context, actor, id string, q api.FileQuery) (api.FileList, error) {
	list, size := api.FileList{Entries: []api.FileInfo{}}, 0
	err := n.Files(ctx, actor, id, api.FileWalk, q, nil, initclient.Lines(func(info api.FileInfo, length int) error {
		if size += length; size > api.MaxListBytes || len(list.Entries) == api.MaxListedFiles {
			return errListFull
		}
		list.Entries = append(list.Entries, info)
		return nil
	}))
	if errors.Is(err, errListFull) {
		list.Truncated, err = true, nil
	}
	return list, err
}

func checkFileQuery(op api.FileOp, q api.FileQuery) error {
	switch _, badMode := strconv.ParseUint(cmp.Or(q.Mode, "0"), 8, 12); {
	case q.Path == "":
		return errors.New("there is no path: give it as ?path=/tmp/notes.txt")
	case op == api.FileRename && q.To == "":
		return errors.New("there is no path to rename to: give it as &to=/tmp/new.txt")
	case op == api.FileWrite && strings.HasSuffix(q.Path, "/"):
		return fmt.Errorf("the path %q names a folder: add the file's name", q.Path)
	case badMode != nil:
		return errors.New("a mode is in octal, such as 644")
	case q.Depth < 0 || q.Depth > api.MaxListDepth:
		return fmt.Errorf("the depth is from 1 to %d", api.MaxListDepth)
	}
	return errors.Join(checkPath("path", q.Path), checkPath("to", q.To), checkPath("user", q.User), checkPath("mode", q.Mode))
}

func checkPath(name, path string) error {
	if len(path) > api.MaxPath || strings.ContainsRune(path, 0) {
		return fmt.Errorf("%s is up to %d bytes, with no NUL", name, api.MaxPath)
	}
	return nil
}

func fileDetail(op api.FileOp, q api.FileQuery) string {
	detail := string(op) + " " + initclient.Printable(q.Path, 300)
	if op == api.FileRename {
		detail += " to " + initclient.Printable(q.To, 300)
	}
	if q.User != "" {
		detail += ", as " + initclient.Printable(q.User, 64)
	}
	return detail
}
