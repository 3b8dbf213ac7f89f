// Package test tries the built binary against real clients and servers, on the
// fake internet of package lab.
package test

import (
	"testing"

	"github.com/weirproject/weir/test/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }
