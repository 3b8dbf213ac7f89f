//go:build interop

// Package interop takes third-party clients and servers through the built
// binary. The scripts in tools/interop install them.
package interop

import (
	"testing"

	"github.com/weirproject/weir/test/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }
