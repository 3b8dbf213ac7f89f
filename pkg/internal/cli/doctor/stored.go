package doctor

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/weirproject/weir/pkg/internal/audit/export"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/daemon/statedir"
)

// stored looks for the damage that a daemon's start would report.
func (p *checker) stored(context.Context) (string, error) {
	found := statedir.Check(p.cfg)
	if err := found.Err(); err != nil {
		return "", err
	} else if !found.Started {
		return "", errNothing
	}
	lesser := found.Records
	for _, sink := range p.cfg.Sinks {
		lesser = errors.Join(lesser, export.CheckSpool(filepath.Join(p.cfg.StateDir, "spool", sink.Name)))
	}
	for _, dir := range statedir.Subfolders(filepath.Join(p.cfg.StateDir, "machines"), 2) {
		lesser = errors.Join(lesser, hint.With(statedir.CheckMachine(dir), "unless that sandbox is just starting, the next daemon lists it as failed"))
	}
	switch {
	case lesser != nil:
		return "", warning{lesser}
	case found.InUse:
		return "the keys and the state file's header are sound; a daemon has the file open, so its records were not read", nil
	}
	return "the state file and the keys are sound", nil
}
