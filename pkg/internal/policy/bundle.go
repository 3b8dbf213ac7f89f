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
}

// File is one rule file, as it was saved.
type File struct {
	Path string `json:"path"`
	Text []byte `json:"text"`
}

// Load compiles a file, or the *.hcl files of a folder. If the files could be
// found, its error is an hclfile.Problems with every problem in them.
func Load(path string) (*Rules, error) {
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
	return compileFromDisk(files)
}

// Parse is Load for one file that is already in memory.
func Parse(path string, src []byte) (*Rules, error) { return compileFromDisk([]File{{path, src}}) }

func compileFromDisk(files []File) (*Rules, error) {
	dir, _ := os.Getwd() // without one, relative paths stay relative
	return newLoader(dir, files, hclfile.ReadLimited).compile()
}

// Compile returns the rules that the bundle came from. It opens no file.
func (b *Bundle) Compile() (*Rules, error) {
	return newLoader(b.WorkDir, b.Files, func(path string) ([]byte, error) {
		text, ok := b.Included[path]
		if !ok {
			return nil, &fs.PathError{Op: "find in the bundle", Path: path, Err: fs.ErrNotExist}
		}
		return text, nil
	}).compile()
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
	l.Included = append(l.Included, path)
	text, err := hclfile.CleanWhole(path, text)
	l.digest.Write(text)
	return text, err
}
