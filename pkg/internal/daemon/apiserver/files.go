package apiserver

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"reflect"
	"strconv"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

func init() {
	const files = "/v1/sandboxes/{id}/files"
	type query = map[string]string
	info, list := bodyType[api.FileInfo](), bodyType[api.FileList]()
	addFiles(route{
		method: "GET", path: files, name: "ReadFile", summary: "Read a file, or list a folder",
		outMedia: bytesMedia, otherOut: map[string]reflect.Type{"application/json": list},
	}, readFile)
	addFiles(route{
		method: "PUT", path: files, name: "WriteFile", summary: "Write a file, and make the folders above it",
		details: "The body is the content, whatever its Content-Type. A file that is there stays as it was until all has arrived.",
		query:   query{"mode": "In octal. The default is the mode that the file has, or else 644."}, inMedia: bytesMedia, out: info,
	}, describeFile(api.FileWrite))
	addFiles(route{
		method: "DELETE", path: files, name: "RemoveFile", summary: "Remove a file, a link or a folder", status: http.StatusNoContent,
		query: query{"recursive": "true removes a folder with all that it holds."},
	}, removeFile)
	addFiles(route{method: "GET", path: files + "/stat", name: "StatFile", summary: "Describe a file, and a link as itself", out: info}, describeFile(api.FileStat))
	addFiles(route{
		method: "GET", path: files + "/list", name: "ListFiles", summary: "List a folder",
		query: query{"depth": "How many levels to list. The default is one."}, out: list,
	}, listFiles)
	addFiles(route{
		method: "POST", path: files + "/mkdir", name: "MakeFolder", summary: "Make a folder, and those above it",
		details: "If it is there already, the failure has the code EEXIST.", query: query{"mode": "In octal. The default is 755."}, out: info,
	}, describeFile(api.FileMkdir))
	addFiles(route{
		method: "POST", path: files + "/rename", name: "RenameFile", summary: "Move a file or a folder",
		query: query{"to": "The new path. A file that is there is replaced, and the folders above it are made."}, out: info,
	}, describeFile(api.FileRename))
	addFiles(route{
		method: "GET", path: files + "/watch", name: "WatchFiles", summary: "Follow the changes in a folder",
		details: "The reply's head comes once the folder is being watched.",
		query:   query{"recursive": "true watches the folders below it too."}, out: bodyType[api.FileEvent](), outMedia: linesMedia,
	}, watchFiles)
}

func addFiles(r route, serve func(*call, api.FileQuery) error) {
	query := map[string]string{
		"path": "Absolute, or from the user's home with ~/, or from the folder in which commands start.",
		"user": "Whose rights to use, if not those of the sandbox's user.",
	}
	maps.Copy(query, r.query)
	r.query, r.scope, r.slow, r.status = query, ownSandbox, true, cmp.Or(r.status, http.StatusOK)
	r.serve = func(c *call) (err error) {
		v := c.r.URL.Query()
		maps.DeleteFunc(v, func(name string, _ []string) bool { return query[name] == "" }) // as the front does
		q := api.FileQuery{Path: v.Get("path"), User: v.Get("user"), To: v.Get("to"), Mode: v.Get("mode")}
		if q.Depth, err = strconv.Atoi(cmp.Or(v.Get("depth"), "1")); err != nil || q.Depth == 0 {
			return failure(http.StatusBadRequest, "the depth is from 1 to %d", api.MaxListDepth)
		}
		if q.Recursive, err = strconv.ParseBool(cmp.Or(v.Get("recursive"), "false")); err != nil {
			return failure(http.StatusBadRequest, "recursive must be true or false")
		}
		return fileFailure(serve(c, q))
	}
	routes = append(routes, r)
}

// errnoStatus holds those that are not a 409.
var errnoStatus = map[string]int{
	"ENOENT": http.StatusNotFound,
	"EACCES": http.StatusForbidden, "EPERM": http.StatusForbidden, "EROFS": http.StatusForbidden,
	"EINVAL": http.StatusBadRequest, "ENAMETOOLONG": http.StatusBadRequest,
	"ENOSPC": http.StatusInsufficientStorage, "EDQUOT": http.StatusInsufficientStorage,
}

// fileFailure gives what a guest's kernel has refused its status.
func fileFailure(err error) error {
	if refused, ok := errors.AsType[*initclient.FileError](err); ok {
		return &api.Error{Status: cmp.Or(errnoStatus[refused.Code], http.StatusConflict), Code: refused.Code, Detail: refused.Error()}
	}
	return err
}

func hasErrno(err error, name string) bool {
	refused, ok := errors.AsType[*initclient.FileError](err)
	return ok && refused.Code == name
}

func readFile(c *call, q api.FileQuery) error {
	c.Header().Set("Content-Type", bytesMedia)
	switch err := c.node.Files(c.ctx, c.actor, c.id(), api.FileRead, q, nil, c); {
	case c.begun:
		return err
	case hasErrno(err, "EISDIR"):
		return listFiles(c, q)
	default:
		return err
	}
}

func listFiles(c *call, q api.FileQuery) error {
	list, err := c.node.ListFiles(c.ctx, c.actor, c.id(), q)
	if err == nil {
		c.reply(http.StatusOK, "application/json", list)
	}
	return err
}

func describeFile(op api.FileOp) func(*call, api.FileQuery) error {
	return func(c *call, q api.FileQuery) error {
		var content io.Reader
		if op == api.FileWrite {
			content = upload{c}
		}
		info, err := c.node.DescribeFile(c.ctx, c.actor, c.id(), op, q, content)
		if err == nil {
			c.reply(http.StatusOK, "application/json", info)
		}
		return err
	}
}

func removeFile(c *call, q api.FileQuery) error {
	err := c.node.Files(c.ctx, c.actor, c.id(), api.FileRemove, q, nil, io.Discard)
	if err == nil {
		c.WriteHeader(http.StatusNoContent)
	} else if hasErrno(err, "ENOTEMPTY") && !q.Recursive {
		return hint.With(fileFailure(err), "recursive=true removes it with all that it holds")
	}
	return err
}

func watchFiles(c *call, q api.FileQuery) error {
	var lines *json.Encoder
	err := c.node.Files(c.ctx, c.actor, c.id(), api.FileWatch, q, nil, initclient.Lines(func(event api.FileEvent, _ int) error {
		if lines == nil {
			lines = c.beginLines()
			return nil
		}
		return lines.Encode(api.FileEvent{Change: event.Change, Name: event.Name})
	}))
	if err == nil {
		err = failure(http.StatusConflict, "the watch has ended in the sandbox")
	}
	if lines == nil {
		return err
	}
	return lines.Encode(api.FileEvent{Error: problem(fileFailure(err))})
}
