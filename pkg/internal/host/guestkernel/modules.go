package guestkernel

import (
	"bytes"
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Module is a kernel module, unpacked.
type Module struct {
	Name string
	ELF  []byte
}

// Load returns the named modules and those that they depend on, in an order in
// which they can be inserted. Built-in modules are left out. A name that ends
// in "?" may be missing.
//
// Dependencies are read from the modules themselves, because a package that
// was unpacked and not installed has no modules.dep.
func (k *Kernel) Load(names ...string) ([]Module, error) {
	if k.Modules == "" {
		return nil, nil
	}
	l := loader{kernel: k, files: map[string]string{}, done: map[string]bool{}}
	builtin, _ := os.ReadFile(filepath.Join(k.Modules, "modules.builtin")) // none: nothing is built in
	for path := range strings.FieldsSeq(string(builtin)) {
		l.done[moduleName(path)] = true
	}
	err := filepath.WalkDir(k.Modules, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.Contains(entry.Name(), ".ko") {
			l.files[moduleName(path)] = path
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		name, optional := strings.CutSuffix(name, "?")
		if optional && l.files[moduleName(name)] == "" {
			continue
		}
		if err := l.add(moduleName(name)); err != nil {
			return nil, err
		}
	}
	return l.ordered, nil
}

type loader struct {
	kernel  *Kernel
	files   map[string]string
	done    map[string]bool
	ordered []Module
}

func (l *loader) add(name string) error {
	if l.done[name] {
		return nil
	}
	l.done[name] = true
	path := l.files[name]
	if path == "" {
		return fmt.Errorf("kernel %s has no module %s, which a guest needs; install the rest of its modules "+
			"(linux-modules-extra on Ubuntu), or set %s to another kernel", l.kernel.Release, name, Env)
	}
	packed, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	module, err := decompress(packed)
	var needs []string
	if err == nil {
		needs, err = dependencies(module)
	}
	if err != nil {
		return fmt.Errorf("cannot read the module %s: %w", path, err)
	}
	for _, need := range needs {
		if err := l.add(moduleName(need)); err != nil {
			return err
		}
	}
	l.ordered = append(l.ordered, Module{name, module})
	return nil
}

func moduleName(path string) string {
	name, _, _ := strings.Cut(filepath.Base(path), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

func dependencies(module []byte) ([]string, error) {
	file, err := elf.NewFile(bytes.NewReader(module))
	if err != nil {
		return nil, err
	}
	section := file.Section(".modinfo")
	if section == nil {
		return nil, nil
	}
	info, err := section.Data()
	if err != nil {
		return nil, err
	}
	for field := range strings.SplitSeq(string(info), "\x00") {
		if list, ok := strings.CutPrefix(field, "depends="); ok && list != "" {
			return strings.Split(list, ","), nil
		}
	}
	return nil, nil
}
