// Weir runs each AI agent in a microVM of its own, and is that VM's only way out.
package main

import (
	"os"

	"github.com/weirproject/weir/pkg/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
