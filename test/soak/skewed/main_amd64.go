//go:build soak

// Command skewed is weir with a wall clock that a test can set, since the
// machine's is not the test's to touch. It puts a shim between the Go runtime
// and the kernel's clock_gettime, which adds the seconds held in a shared file.
// As after a real jump, the monotonic clock runs on unchanged.
package main

import (
	"log"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/cli"
)

// install is in shim_amd64.s. It needs the linker's -checklinkname=0.
func install(seconds *int64)

// skewFile is set by the linker, since the gateway has no environment.
var skewFile string

func main() {
	file, err := os.Open(skewFile)
	if err != nil {
		log.Fatal(err)
	}
	shared, err := unix.Mmap(int(file.Fd()), 0, 8, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		log.Fatal(err)
	}
	install((*int64)(unsafe.Pointer(&shared[0])))
	os.Exit(cli.Main(os.Args[1:]))
}
