package policy

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

const (
	// MaxFiles is how many rule files one set may have.
	MaxFiles = 10_000
	// maxSearched bounds the search of subfolders for files that are left out.
	maxSearched = 20_000
)

// Includes returns the rule files that the include of the file at path names.
func Includes(path string, file *hclfile.Reader) (paths []string) {
	file.OneOrEach("include", func(pattern string) error {
		if !filepath.IsAbs(pattern) {
			pattern = filepath.Join(globLiteral.Replace(filepath.Dir(path)), pattern)
		}
		matches, err := filepath.Glob(pattern)
		if err != nil {
			return fmt.Errorf("%q: %w", pattern, err)
		}
		before := len(paths)
		for _, match := range matches {
			// A pattern also finds what lies beside the rule files.
			found, err := Files(match)
			if plain := match == pattern; plain && err != nil {
				return err
			} else if plain || !strings.HasPrefix(filepath.Base(match), ".") && err == nil && isRuleFile(filepath.Base(found[0])) {
				paths = append(paths, found...)
			}
		}
		if len(paths) == before {
			return fmt.Errorf("there is no rule file at %s", pattern)
		}
		return nil
	})
	return paths
}

var globLiteral = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

func isRuleFile(name string) bool {
	return strings.EqualFold(filepath.Ext(name), ".hcl") && name[0] != '.'
}

// readFiles parses files, and with follow set, those that they include.
func (l *loader) readFiles(files []File, follow bool) {
	known := map[string]bool{}
	isNew := func(path string) bool {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			path, _ = filepath.Abs(resolved)
		}
		was := known[path]
		known[path] = true
		return !was
	}
	for _, f := range files {
		if follow {
			isNew(f.Path)
		}
	}
	files = slices.Clone(files)
	parsed := map[string]*hclfile.Reader{}
	for i := 0; i < len(files); i++ {
		file := l.source.Parse(files[i].Path, files[i].Text)
		if parsed[files[i].Path] = file; file == nil || !file.Has("include") || !follow {
			continue
		}
		for _, path := range Includes(files[i].Path, file) {
			if len(files) == MaxFiles {
				file.Errorf("include", "the rules may have %d files", MaxFiles)
				break
			} else if !isNew(path) {
				continue
			}
			if text, err := l.read(path); err != nil {
				file.Errorf("include", "%v", err)
			} else {
				files = append(files, File{path, text})
			}
		}
		l.broken = l.broken || file.Failed()
	}
	slices.SortFunc(files, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	for _, f := range files {
		if l.hash(f.Text); parsed[f.Path] == nil {
			l.broken = true
		} else {
			l.files = append(l.files, parsed[f.Path])
		}
	}
	l.Bundle.Files = files
}

// warnOfSubfolders names the folders below dir whose rule files are not read.
func (rs *Rules) warnOfSubfolders(dir string) {
	done, searched := map[string]bool{}, 0
	for _, f := range rs.Bundle.Files {
		done[filepath.Clean(f.Path)] = true
	}
	_ = filepath.WalkDir(dir+"/", func(path string, e fs.DirEntry, err error) error { // what cannot be listed was not meant
		switch folder := filepath.Dir(path); {
		case searched == maxSearched:
			return fs.SkipAll
		case err != nil || path == dir+"/":
		case e.IsDir() && strings.ContainsRune("._", rune(e.Name()[0])):
			return fs.SkipDir
		case !e.IsDir() && isRuleFile(e.Name()) && !done[path] && !done[folder]:
			done[folder] = true
			name, _ := filepath.Rel(dir, folder)
			rs.source.Warnf(hcl.Range{Filename: path, Start: hcl.InitialPos, End: hcl.InitialPos}, "subfolder",
				`this file is not read: add include = [%q] to a file in %s, or begin its folder's name with "_"`, name, dir)
		}
		searched++
		return nil
	})
}
