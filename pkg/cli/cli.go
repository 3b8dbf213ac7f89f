// Package cli is the entry point of the weir command, for programs that embed it.
package cli

import "github.com/weirproject/weir/pkg/internal/cli/command"

// Main runs weir with the given arguments, the program's name not among them,
// on the process's standard streams. It returns the exit status.
func Main(args []string) int { return command.Main(args) }
