package test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/weirproject/weir/test/internal/lab"
)

// TestRulesScripts plays the transcripts of `weir rules`. No daemon runs, and no secret is set.
func TestRulesScripts(t *testing.T) {
	t.Parallel()
	bin, ca := filepath.Dir(lab.Binary(t, "weir")), lab.New(t).CA.File
	testscript.Run(t, testscript.Params{
		Dir: "testdata/rules", RequireExplicitExec: true, UpdateScripts: os.Getenv("WEIR_TEST_UPDATE") != "",
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", bin+":"+env.Getenv("PATH"))
			env.Setenv("CA", ca)
			return nil
		},
	})
}
