// Package hostkernel says which Linux this host runs, and whether that is enough for Weir.
package hostkernel

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/base/hint"
)

// Release is the kernel's version, as `uname -r` prints it.
func Release() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // fails only for a bad pointer
	return unix.ByteSliceToString(name.Release[:])
}

// AtLeast says whether a release is that version or a later one. One with no number counts as later.
func AtLeast(release string, major, minor int) bool {
	var a, b int
	_, err := fmt.Sscanf(release, "%d.%d", &a, &b)
	return err != nil || a > major || a == major && b >= minor
}

// Check refuses a release that is too old for the bridge and the drivers.
func Check(release string) error {
	if !AtLeast(release, 5, 14) {
		return hint.With(fmt.Errorf("this host runs Linux %s, which is too old", release), "Weir needs Linux 5.14 or later")
	}
	return nil
}
