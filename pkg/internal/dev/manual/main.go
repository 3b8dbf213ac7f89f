// Command manual writes the man pages and shell completions that are packaged
// with Weir, from its commands' own help. It is no part of the product.
//
//	manual DIR     fill DIR, which stands for /usr/share
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"github.com/weirproject/weir/pkg/internal/cli/command"
)

func main() {
	err := errors.New("usage: manual DIR")
	if len(os.Args) == 2 {
		err = write(command.Tree(), os.Args[1])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "manual:", err)
		os.Exit(1)
	}
}

func write(root *cobra.Command, share string) error {
	root.DisableAutoGenTag = true
	for folder, fill := range map[string]func(dir string) error{
		"man/man1": func(dir string) error {
			return doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "Weir", Manual: "Weir manual"}, dir)
		},
		"bash-completion/completions": func(dir string) error { return root.GenBashCompletionFileV2(dir+"/weir", true) },
		"zsh/site-functions":          func(dir string) error { return root.GenZshCompletionFile(dir + "/_weir") },
		"fish/vendor_completions.d":   func(dir string) error { return root.GenFishCompletionFile(dir+"/weir.fish", true) },
	} {
		dir := filepath.Join(share, folder)
		if err := errors.Join(os.MkdirAll(dir, 0o755), fill(dir)); err != nil {
			return err
		}
	}
	return nil
}
