// Package soak tries the built binary under load, abuse and faults. Without the
// build tag soak it has only the tests that are quick and measure no time.
// docs/endurance.md describes them all.
package soak

import (
	"os"
	"testing"

	"github.com/weirproject/weir/test/internal/lab"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == pestCommand {
		os.Exit(pester(os.Args[2], os.Args[3]))
	}
	lab.Main(m)
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
