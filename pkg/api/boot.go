package api

import (
	"fmt"
	"net/url"
	"strings"
)

// A microVM's disks are, in order: the image, the scratch layer, one for each
// mount, and the writable disks. The kernel's command line tells weir-init where the mounts go.
const (
	// MountedFile is the name, on its disk, of a file that is mounted by itself.
	MountedFile = "file"
	// BootProbe on the command line means that there are no disks. weir-init
	// then only shows that it runs: it prints BootProbeReply, and ends.
	BootProbe      = "weir.probe"
	BootProbeReply = "weir-init runs"

	bootFolder = "weir.folder="
	bootFile   = "weir.file="
)

// BootMount says where a disk is mounted.
type BootMount struct {
	Target string
	Folder bool
}

// String returns the mount as a word of the kernel's command line.
func (m BootMount) String() string {
	escaped := strings.ReplaceAll(url.QueryEscape(m.Target), "%2F", "/")
	if m.Folder {
		return bootFolder + escaped
	}
	return bootFile + escaped
}

// ParseBootMounts returns the mounts on a kernel's command line, in order.
func ParseBootMounts(commandLine string) (mounts []BootMount, err error) {
	for word := range strings.FieldsSeq(commandLine) {
		escaped, folder := strings.CutPrefix(word, bootFolder)
		if !folder {
			var file bool
			if escaped, file = strings.CutPrefix(word, bootFile); !file {
				continue
			}
		}
		target, err := url.QueryUnescape(escaped)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", word, err)
		}
		mounts = append(mounts, BootMount{target, folder})
	}
	return mounts, nil
}
