package guestkernel

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sys/unix"
)

// Initramfs returns an archive that holds the programs, by name, at its top,
// and the modules in /modules, where their names sort in the order given. It
// is not compressed: copying is faster than unpacking.
func Initramfs(programs map[string][]byte, modules []Module) []byte {
	var a archive
	a.add("dev", unix.S_IFDIR|0o755, 0, nil)
	a.add("dev/console", unix.S_IFCHR|0o600, unix.Mkdev(5, 1), nil)
	a.add("dev/null", unix.S_IFCHR|0o666, unix.Mkdev(1, 3), nil)
	a.add("modules", unix.S_IFDIR|0o755, 0, nil)
	for i, module := range modules {
		a.add(fmt.Sprintf("modules/%03d-%s.ko", i, module.Name), unix.S_IFREG|0o644, 0, module.ELF)
	}
	for _, name := range slices.Sorted(maps.Keys(programs)) {
		a.add(name, unix.S_IFREG|0o755, 0, programs[name])
	}
	a.add("TRAILER!!!", 0, 0, nil)
	return a.Bytes()
}

// archive writes cpio's "newc" format.
type archive struct {
	bytes.Buffer
	inode int
}

func (a *archive) add(name string, mode uint32, device uint64, content []byte) {
	a.inode++
	a.WriteString("070701")
	for _, field := range []int{
		a.inode, int(mode), 0, 0, 1, 0, len(content), // owner, group, links, time
		0, 0, int(unix.Major(device)), int(unix.Minor(device)), len(name) + 1, 0,
	} {
		fmt.Fprintf(a, "%08x", field)
	}
	a.WriteString(name + "\x00")
	a.pad()
	a.Write(content)
	a.pad()
}

func (a *archive) pad() { a.Write(make([]byte, -a.Len()&3)) }
