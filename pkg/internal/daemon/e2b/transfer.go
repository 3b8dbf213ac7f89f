package e2b

import (
	"cmp"
	"compress/gzip"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strings"
	"sync/atomic"
)

// maxUploads bounds the files of one request.
const maxUploads = 10_000

// transfer serves a request that moves a file's bytes. Its error is sent unless the reply has begun.
func transfer(serve func(http.ResponseWriter, *http.Request, *guest) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		g := guestOf(r.Context())
		var err error
		for name := range r.URL.Query() {
			if name != "path" && name != "username" {
				err = unsupported("the parameter %.100q", name)
			}
		}
		for name := range r.Header {
			if strings.HasPrefix(name, "X-Metadata-") {
				err = unsupported("metadata on files")
			}
		}
		if err == nil {
			err = g.explain(r.Context(), serve(w, r, g))
		}
		if err != nil {
			// An SDK reads no answer until it has sent all of its file.
			_, _ = io.Copy(io.Discard, r.Body)
			refuse(w, r, err)
		}
	}
}

func download(w http.ResponseWriter, r *http.Request, g *guest) error {
	content, err := g.ReadFile(r.Context(), g.id, g.file(r.URL.Query().Get("path")))
	if err != nil {
		return err
	}
	defer content.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	if _, err := io.Copy(w, content); err != nil {
		panic(http.ErrAbortHandler) // so that the client cannot take it for whole
	}
	return nil
}

type written struct {
	Name string `json:"name"`
	Path string `json:"path"`
	Type string `json:"type"`
}

// upload takes one file as the body, or any number as the parts of a form.
func upload(w http.ResponseWriter, r *http.Request, g *guest) (err error) {
	var body io.Reader = r.Body
	switch coding := r.Header.Get("Content-Encoding"); coding {
	case "", "identity":
	case "gzip":
		if body, err = gzip.NewReader(body); err != nil {
			return invalid("the body is not gzip: %v", err)
		}
	default:
		return unsupported("the content coding %.40q", coding)
	}
	list := []written{}
	write := func(path string, content io.Reader) error {
		if path == "" {
			return invalid("the file has no path")
		}
		source := &noted{Reader: content}
		info, err := g.WriteFile(r.Context(), g.id, g.file(path), source)
		if list = append(list, written{info.Name, info.Path, "file"}); err != nil && source.err.Load() != nil {
			return invalid("the file did not arrive whole: %v", *source.err.Load())
		}
		return err
	}
	path := r.URL.Query().Get("path")
	if media, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); media == "multipart/form-data" {
		err = eachPart(multipart.NewReader(body, params["boundary"]), path, write)
	} else {
		err = write(path, body)
	}
	if err == nil {
		reply(w, http.StatusOK, list)
	}
	return err
}

// formEscapes undoes what a form does to a file's name.
var formEscapes = strings.NewReplacer("%22", `"`, "%0A", "\n", "%0D", "\r")

// eachPart names a part by its whole file name, unless the request has the path of its only one.
func eachPart(form *multipart.Reader, path string, write func(string, io.Reader) error) error {
	for n := 0; ; n++ {
		part, err := form.NextRawPart()
		switch {
		case err == io.EOF && n > 0:
			return nil
		case err != nil:
			return invalid("cannot read the form: %.200v", err)
		case part.FormName() != "file":
			return unsupported("the form field %.100q", part.FormName())
		case n > 0 && path != "":
			return invalid("a request with a path takes one file")
		case n == maxUploads:
			return invalid("a request takes at most %d files, which have been written", maxUploads)
		}
		_, params, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition")) // FormName has read it
		if err := write(cmp.Or(path, formEscapes.Replace(params["filename"])), part); err != nil {
			return err
		}
	}
}

// noted keeps a reader's error, which would otherwise look like the daemon's.
type noted struct {
	io.Reader
	err atomic.Pointer[error]
}

func (n *noted) Read(p []byte) (int, error) {
	count, err := n.Reader.Read(p)
	if err != nil && err != io.EOF {
		n.err.Store(&err)
	}
	return count, err
}
