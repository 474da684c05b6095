// Command manual generates berm's documentation from the commands themselves.
//
//	manual FOLDER            writes the man pages and completions, as they go in a prefix's share/
//	manual -reference FILE   writes the Markdown reference of commands and flags
//
// SOURCE_DATE_EPOCH dates the man pages.
package main

import (
	"errors"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"github.com/berm-sandbox/berm/internal/cli/local"
	"github.com/berm-sandbox/berm/internal/cli/serve"
)

func main() {
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 1 && !strings.HasPrefix(args[0], "-"):
		err = write(args[0])
	case len(args) == 2 && args[0] == "-reference":
		err = os.WriteFile(args[1], []byte(reference(commands())), 0o644)
	default:
		err = errors.New("usage: manual FOLDER, or manual -reference FILE")
	}
	if err != nil {
		log.Fatal(err)
	}
}

// commands returns the whole command tree, with the commands that berm passes to berm-service.
func commands() *cobra.Command { return local.Root(serve.Service(nil)) }

func write(share string) (err error) {
	in := func(dir, name string) string {
		err = errors.Join(err, os.MkdirAll(filepath.Join(share, dir), 0o755))
		return filepath.Join(share, dir, name)
	}
	bash, zsh, fish := in("bash-completion/completions", "berm"), in("zsh/site-functions", "_berm"), in("fish/vendor_completions.d", "berm.fish")
	man, root := in("man/man1", ""), commands()
	root.DisableAutoGenTag = true
	escape(root)
	return errors.Join(err, root.GenBashCompletionFileV2(bash, true), root.GenZshCompletionFile(zsh), root.GenFishCompletionFile(fish, true),
		doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "berm", Manual: "berm"}, man))
}

// The help is plain text, which cobra takes for Markdown.
var markdown = strings.NewReplacer("*", `\*`, "<", `\<`, "[", `\[`, "_", `\_`)

func escape(cmd *cobra.Command) {
	cmd.Long = markdown.Replace(cmd.Long)
	for _, below := range cmd.Commands() {
		escape(below)
	}
}
