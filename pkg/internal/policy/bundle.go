package policy

import (
	"fmt"
	"io/fs"
	"os"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

// Bundle is the text that some Rules were compiled from. It has only exported
// fields of plain types, so that it can be sent to a process that opens no file.
type Bundle struct {
	// WorkDir is the folder that relative paths were taken from.
	WorkDir string `json:"work_dir"`
	// Files are the rule files, in the order in which they were read.
	Files []File `json:"files"`
	// Included has the files that the rules name, such as a ca_file, by their absolute paths.
	Included map[string][]byte `json:"included,omitempty"`
	// Lists has the digest of each list's entries, by its name. They travel by themselves.
	Lists map[string]string `json:"lists,omitempty"`
}

// File is one rule file, as it was saved.
type File struct {
	Path string `json:"path"`
	Text []byte `json:"text"`
}

// Load compiles a file, or the *.hcl files of a folder. If the files could be
// found, its error is an hclfile.Problems with every problem in them.
func Load(path string) (*Rules, error) { return LoadWith(path, FromFile) }

// LoadWith is Load with another source of the lists' entries.
func LoadWith(path string, lists ListLoader) (*Rules, error) {
	paths, err := Files(path)
	if err != nil {
		return nil, err
	}
	files := make([]File, len(paths))
	for i, path := range paths {
		files[i].Path = path
		if files[i].Text, err = hclfile.ReadLimited(path); err != nil {
			return nil, fmt.Errorf("cannot read the rules: %w", err)
		}
	}
	rules, err := compileFromDisk(files, lists)
	if err == nil && paths[0] != path {
		rules.folder = path
	}
	return rules, err
}

// Parse is Load for one file that is already in memory.
func Parse(path string, src []byte) (*Rules, error) {
	return compileFromDisk([]File{{path, src}}, FromFile)
}

func compileFromDisk(files []File, lists ListLoader) (*Rules, error) {
	dir, _ := os.Getwd() // without one, relative paths stay relative
	l := newLoader(dir, hclfile.ReadLimited, lists)
	l.readFiles(files, true)
	return l.compile()
}

// Compile returns the rules that the bundle came from. It opens no file.
func (b *Bundle) Compile(lists ListLoader) (*Rules, error) {
	l := newLoader(b.WorkDir, func(path string) ([]byte, error) {
		text, ok := b.Included[path]
		if !ok {
			return nil, &fs.PathError{Op: "find in the bundle", Path: path, Err: fs.ErrNotExist}
		}
		return text, nil
	}, lists)
	l.readFiles(b.Files, false)
	return l.compile()
}

// include reads a file that the rules name, and adds it to their bundle and their hash.
func (l *loader) include(path string) ([]byte, error) {
	text, known := l.Bundle.Included[path]
	if !known {
		var err error
		if text, err = l.read(path); err != nil {
			return nil, err
		}
		l.Bundle.Included[path] = text
	}
	text, err := hclfile.CleanWhole(path, text)
	l.digest.Write(text)
	return text, err
}
